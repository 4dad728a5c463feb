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

/// Each entry's name and host.
fn entries(file: &Loaded) -> impl Iterator<Item = (u64, &str)> {
    let by_host = file.names().into_iter().flat_map(|it| &it.0);
    by_host.flat_map(|(host, names)| names.iter().map(|name| (*name, host.as_str())))
}

/// The files that have an entry of one name.
#[derive(Default)]
struct Holders {
    /// One of them answers every host.
    is_for_any_host: bool,
    /// The indexes of those that have `hosts`, in order.
    confined: SmallVec<[usize; 1]>,
}

/// For each file of `old`, how many of its entries answer for a host for which no file of `new` has them.
pub(super) fn count_lost(old: &[&Loaded], new: &[&Loaded]) -> Vec<usize> {
    let old_entries = old.iter().flat_map(|it| entries(it));
    let mut by_name = HashMap::<_, _>::from_iter(old_entries.map(|it| (it.0, Holders::default())));
    let mut by_host = HashMap::<&str, Vec<usize>>::new();
    for (index, file) in new.iter().enumerate() {
        let Some(Placement { hosts, .. }) = file.links().map(|it| it.placement()) else { continue };
        for host in hosts {
            by_host.entry(host).or_default().push(index);
        }
        for (name, _) in entries(file) {
            match by_name.get_mut(&name) {
                Some(holders) if hosts.is_empty() => holders.is_for_any_host = true,
                Some(holders) => holders.confined.push(index),
                None => {}
            }
        }
    }
    let is_lost = |(name, host): (u64, &str), placement: &Placement| {
        let Some(holders) = by_name.get(&name).filter(|it| !it.is_for_any_host) else {
            return false;
        };
        let loses = |host: &str| {
            let mut admitting = Placement::names_admitting(host).filter_map(|it| by_host.get(it));
            !admitting.any(|it| overlap(it, &holders.confined))
        };
        if host.is_empty() {
            placement.hosts.is_empty() || placement.hosts.iter().any(|it| loses(it))
        } else {
            placement.admits(host) && loses(host)
        }
    };
    let count = |file: &&Loaded| {
        let Some(links) = file.links() else { return 0 };
        entries(file).filter(|it| is_lost(*it, links.placement())).count()
    };
    old.iter().map(count).collect()
}

/// Both lists are sorted. Hundreds of files may share a path, or a host, so only the shorter is walked.
fn overlap(a: &[usize], b: &[usize]) -> bool {
    let (short, long) = if a.len() < b.len() { (a, b) } else { (b, a) };
    short.iter().any(|it| long.binary_search(it).is_ok())
}
