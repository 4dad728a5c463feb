use std::collections::HashSet;

use serde::Serialize;

use super::Checker;
use crate::table::Scratch;

#[derive(Debug, Serialize)]
pub struct ChangedAnswer {
    pub source: String,
    pub before: String,
    pub after: String,
    /// The entry that answers now, or else the one that did.
    pub place: Option<String>,
}

impl Checker {
    /// Asks both for every source of either. A pattern is asked for by its examples.
    pub fn changes_since(&self, old: &Self) -> Vec<ChangedAnswer> {
        let (mut scratch, mut seen) = (Scratch::default(), HashSet::new());
        let urls = old
            .probes
            .iter()
            .chain(&self.probes)
            .flat_map(|probe| [Some(&probe.url), probe.other_url.as_ref()])
            .flatten();
        let change = |url: &String| {
            let [before, after] = [old, self].map(|survey| survey.ask(url, &mut scratch));
            if (before.status, &before.location) == (after.status, &after.location)
                || !seen.insert(url.clone())
            {
                return None;
            }
            let place = after
                .place
                .map(|it| self.name(it, None))
                .or_else(|| Some(old.name(before.place?, None)));
            Some(ChangedAnswer {
                source: url.clone(),
                before: before.summary(),
                after: after.summary(),
                place,
            })
        };
        urls.filter_map(change).collect()
    }
}
