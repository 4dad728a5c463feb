//! Compares the answers of two sets of link files, for `hopd check --against`.

use hashbrown::HashSet;
use serde::Serialize;

use super::{
    BATCH, Checker,
    generated::{QUERY, distinct},
    request::Request,
};
use crate::resolve::dry_run::{Answerer, DryRun, Hop};

#[derive(Debug, Serialize)]
pub struct ChangedAnswer {
    pub source: String,
    pub before: String,
    pub after: String,
    /// The file and line of the entry that answers in the new files, or else of the one that
    /// answered in the old.
    pub place: Option<String>,
}

#[derive(Default)]
pub struct Changes {
    pub answers: Vec<ChangedAnswer>,
    /// How many of the old entries and keys of maps answered a request, and how many have lost one.
    pub used: usize,
    pub removed: usize,
}

impl Checker<'_> {
    /// Sends both versions the requests that are made from either, and the `replayed` ones.
    pub fn changes_since(&self, old: &Self, replayed: &[Request]) -> anyhow::Result<Changes> {
        let requests =
            distinct([old.generated(), self.generated(), replayed.to_vec()].into_iter().flatten());
        let (mut answers, mut changed) = (Vec::new(), HashSet::new());
        let (mut used, mut removed) = (HashSet::new(), HashSet::new());
        old.run.borrow_mut().notes_uses = true;
        for requests in requests.chunks(BATCH) {
            let ask = |run: &mut DryRun, request: &Request| Some(request.ask(run));
            let hops = old.try_each(requests, ask)?.into_iter().zip(self.try_each(requests, ask)?);
            for (request, (before, after)) in requests.iter().zip(hops) {
                let key = before.uses.iter().rfind(|it| {
                    before
                        .file_line()
                        .is_some_and(|at| old.map_keys.contains(&((at.0.0, it.0), it.1)))
                });
                // A file may have all its entries on one line, so they go by their names too.
                if let (Answerer::File(line, name), false) = (&before.by, before.is_not_found) {
                    let entry = (*line, name.clone(), key.copied());
                    removed.extend(is_lost(&before, &after).then(|| entry.clone()));
                    used.insert(entry);
                }
                // One line is enough for a URL that has changed under both schemes, and with any query.
                let (_, host, local) = request.parts();
                if (before.status, &before.location) != (after.status, &after.location)
                    && changed.insert((host, local.trim_end_matches(QUERY), &request.headers))
                {
                    let place = after.file_line().map(|it| self.describe_line(it, None));
                    answers.push(ChangedAnswer {
                        before: before.summary(),
                        after: after.summary(),
                        place: place.or_else(|| Some(old.describe_line(before.file_line()?, None))),
                        source: request.to_string(),
                    });
                }
            }
        }
        Ok(Changes { answers, used: used.len(), removed: removed.len() })
    }
}

/// A request that falls to a catch-all or a default server is as lost as one that is not found.
fn is_lost(before: &Hop, after: &Hop) -> bool {
    let is_same_entry =
        matches!((&before.by, &after.by), (Answerer::File(_, a), Answerer::File(_, b)) if a == b);
    after.is_not_found
        || !is_same_entry && (before.status, &before.location) != (after.status, &after.location)
}
