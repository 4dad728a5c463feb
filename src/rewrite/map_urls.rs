//! Sample requests for the keys of nginx's maps, which no rule spells out.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::{Map, Rules};
use crate::link::{ANY_WORD, template::Piece};

const NOT_IN_URL: &AsciiSet = &CONTROLS.add(b' ').add(b'#');
/// A path is tried on each server's host, for as many hosts as keep a map's URLs below this.
const MAX_URLS: usize = 1_000_000;

impl Rules {
    pub fn map_urls(&self) -> Vec<String> {
        let Self::Nginx(servers) = self else { return Vec::new() };
        let hosts = servers.hosts.iter().filter(|it| !it.starts_with('.'));
        let origins = Vec::from_iter(
            [String::new()].into_iter().chain(hosts.map(|it| format!("https://{it}"))),
        );
        let mut urls = Vec::new();
        for map in servers.maps.values() {
            let keys = map.keys();
            let origins = origins.iter().take((MAX_URLS / keys.len().max(1)).max(2));
            let starts = match &map.key.0[..] {
                [Piece::Host | Piece::Authority, ..] => vec!["https://".into()],
                [Piece::Path | Piece::RequestTarget, ..] => origins.cloned().collect(),
                [Piece::Query] => origins.map(|it| format!("{it}/?")).collect(),
                [Piece::Parameter(name)] => origins.map(|it| format!("{it}/?{name}=")).collect(),
                _ => Vec::new(),
            };
            for start in starts {
                urls.extend(
                    keys.iter()
                        .map(|key| format!("{start}{}", utf8_percent_encode(key, NOT_IN_URL))),
                );
            }
        }
        // A server that listens only for plain HTTP is not reached by the others.
        let plain = Vec::from_iter(
            urls.iter().filter_map(|it| Some(format!("http{}", it.strip_prefix("https")?))),
        );
        urls.extend(plain);
        urls.sort_unstable();
        urls
    }
}

impl Map {
    /// An expression is represented by an example.
    fn keys(&self) -> Vec<String> {
        let tests = self.expressions.rules.iter().flat_map(|it| &it.tests);
        let examples = tests.filter_map(|it| Some(it.regex()?.example(ANY_WORD)));
        self.values
            .exact_names()
            .map(|it| String::from_utf8_lossy(it).into())
            .chain(examples)
            .collect()
    }
}
