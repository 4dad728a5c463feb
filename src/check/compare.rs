//! Compares the answers of two sets of link files, for `hopd check --against`.

use std::collections::HashSet;

use serde::Serialize;

use super::{BATCH, Checker};
use crate::resolve::dry_run::DryRun;

#[derive(Debug, Serialize)]
pub struct ChangedAnswer {
    pub source: String,
    pub before: String,
    pub after: String,
    /// The file and line of the entry that answers in the new files, or else of the one that
    /// answered in the old.
    pub place: Option<String>,
}

impl Checker<'_> {
    /// Requests every source of either version from both, and returns the answers that differ. A
    /// pattern is represented by its example URLs.
    pub fn changes_since(&self, old: &Self) -> anyhow::Result<Vec<ChangedAnswer>> {
        let samples = old.samples.iter().chain(&self.samples);
        let urls = samples.flat_map(|it| [Some(&it.url), it.other_url.as_ref()]).flatten();
        let mut seen = HashSet::new();
        let urls = Vec::from_iter(
            urls.chain(&old.map_urls).chain(&self.map_urls).filter(|it| seen.insert(*it)),
        );
        let mut changes = Vec::new();
        for urls in urls.chunks(BATCH) {
            let ask = |run: &mut DryRun, url: &&String| Some(run.ask(url.to_string()));
            for (before, after) in
                old.try_each(urls, ask)?.into_iter().zip(self.try_each(urls, ask)?)
            {
                if (before.status, &before.location) != (after.status, &after.location) {
                    let place = after.file_line().map(|it| self.describe_line(it, None));
                    changes.push(ChangedAnswer {
                        before: before.summary(),
                        after: after.summary(),
                        place: place.or_else(|| Some(old.describe_line(before.file_line()?, None))),
                        source: after.url,
                    });
                }
            }
        }
        Ok(changes)
    }
}
