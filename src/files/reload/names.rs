//! The names of a file's entries, by which `--max-removed` counts what a change loses.

use hashbrown::{HashMap, HashSet};
use smallvec::SmallVec;

use super::{Loaded, file::hash};
use crate::{files::Entry, link::Matching, table::Placement};

/// A hash of each name, under the one host that its entry is for. That is empty if there is no such host.
#[derive(Default)]
pub struct Names(HashMap<String, HashSet<u64>>);

impl Names {
    pub(super) fn add(&mut self, entry: &Entry, matching: Matching) {
        let host = match entry {
            Entry::Link(it, _) if !it.source.is_for_subdomains => it.source.host.as_ref(),
            Entry::Pattern(it) => {
                it.site.as_ref().filter(|it| !it.includes_subdomains).map(|it| &it.host)
            }
            _ => None,
        };
        let names = self.0.entry_ref(host.map_or("", |it| it.as_str())).or_default();
        match entry {
            Entry::Rules(rules, _) => {
                names.extend(rules.map_keys().iter().map(|it| hash(it.name.as_bytes())))
            }
            _ => _ = names.insert(hash(&entry.name(matching))),
        }
    }

    pub(super) fn count(&self) -> usize {
        self.0.values().map(HashSet::len).sum()
    }
}

/// Each entry's name and host, with the placement of its file.
fn entries<'a>(files: &[&'a Loaded]) -> impl Iterator<Item = (u64, &'a str, &'a Placement)> {
    let files = files.iter().filter_map(|it| Some((it.names()?, it.links()?.placement())));
    files.flat_map(|(names, placement)| {
        names.0.iter().flat_map(move |(host, names)| {
            names.iter().map(move |name| (*name, host.as_str(), placement))
        })
    })
}

/// How many entries of `old` answer for a host for which no file of `new` has them.
pub(super) fn count_lost(old: &[&Loaded], new: &[&Loaded]) -> usize {
    let mut kept: HashMap<_, SmallVec<[&Placement; 1]>> =
        entries(old).map(|it| (it.0, SmallVec::new())).collect();
    for (name, _, placement) in entries(new) {
        if let Some(placements) = kept.get_mut(&name) {
            placements.push(placement);
        }
    }
    let is_lost = |(name, host, placement): &(u64, &str, &Placement)| {
        let now = kept.get(name).map_or(&[][..], |it| it);
        let loses = |host: &str| !now.iter().any(|it| it.admits(host));
        if !host.is_empty() {
            placement.admits(host) && loses(host)
        } else if placement.hosts.is_empty() {
            !now.iter().any(|it| it.hosts.is_empty())
        } else {
            placement.hosts.iter().any(|it| loses(it))
        }
    };
    entries(old).filter(is_lost).count()
}
