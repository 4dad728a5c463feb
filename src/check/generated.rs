//! The requests that reach each entry, each rule and each key of a map.

use hashbrown::HashSet;

use super::{Checker, request::Request};
use crate::{
    files::ANY_HOST,
    link::{ANY_WORD, Scheme},
    rewrite::Example,
};

/// Some requests are made again with this query, to show whether it is passed on.
pub(super) const QUERY: &str = "?any=a%20b";

impl Checker<'_> {
    /// Each once, in the order of the files.
    pub fn generated(&self) -> Vec<Request> {
        distinct((0..self.files.len()).flat_map(|file| self.generated_for(file)))
    }

    pub(super) fn generated_for(&self, file: usize) -> Vec<Request> {
        let mut requests = Vec::new();
        if let Some(rules) = self.files[file].rules() {
            let paths = |list| self.redirect_paths.get(&(file, list)).cloned().unwrap_or_default();
            rules.examples(
                &paths,
                &mut |scheme, method, Example { host, path, query, headers, .. }| {
                    let origin = match host.as_deref().or(self.own_hosts[file].as_deref()) {
                        None if scheme == Scheme::Https => String::new(),
                        host => format!("{}://{}", scheme.name(), host.unwrap_or(ANY_HOST)),
                    };
                    let url =
                        [&*origin, path, if query.is_empty() { "" } else { "?" }, query].concat();
                    requests.push(Request { method, url, headers: headers.clone() });
                },
            );
        } else {
            let start = self.samples.partition_point(|it| it.file_line.0.0 < file);
            let own = self.samples[start..].iter().take_while(|it| it.file_line.0.0 == file);
            requests.extend(
                own.flat_map(|it| [&it.url].into_iter().chain(&it.other_url))
                    .cloned()
                    .map(Request::from),
            );
        }
        let varied =
            requests.iter().filter(|it| it.parts().2.contains(ANY_WORD) && !it.url.contains('?'));
        let varied =
            Vec::from_iter(varied.map(|it| Request { url: it.url.clone() + QUERY, ..it.clone() }));
        requests.extend(varied);
        requests
    }
}

pub fn distinct(requests: impl IntoIterator<Item = Request>) -> Vec<Request> {
    let mut all = Vec::from_iter(requests);
    let mut seen = HashSet::new();
    let mut is_first = Vec::from_iter(all.iter().map(|it| seen.insert(it))).into_iter();
    drop(seen);
    all.retain(|_| is_first.next() == Some(true));
    all
}
