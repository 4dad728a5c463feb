//! Compares the answers of two sets of link files, for `hopd check --against`.

use std::collections::HashSet;

use serde::Serialize;

use super::Checker;
use crate::table::Scratch;

#[derive(Debug, Serialize)]
pub struct ChangedAnswer {
    pub source: String,
    pub before: String,
    pub after: String,
    /// The file and line of the entry that answers in the new files, or else of the one that
    /// answered in the old.
    pub place: Option<String>,
}

impl Checker {
    /// Requests every source of either version from both, and returns the answers that differ. A
    /// pattern is represented by its example URLs.
    pub fn changes_since(&self, old: &Self) -> Vec<ChangedAnswer> {
        let (mut scratch, mut seen) = (Scratch::default(), HashSet::new());
        let urls = old
            .samples
            .iter()
            .chain(&self.samples)
            .flat_map(|sample| [Some(&sample.url), sample.other_url.as_ref()])
            .flatten();
        let change = |url: &String| {
            let [before, after] = [old, self].map(|checker| checker.ask(url, &mut scratch));
            if (before.status, &before.location) == (after.status, &after.location)
                || !seen.insert(url.clone())
            {
                return None;
            }
            let place = after
                .file_line
                .map(|it| self.describe_line(it, None))
                .or_else(|| Some(old.describe_line(before.file_line?, None)));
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
