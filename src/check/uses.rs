//! Which entries, rules and keys of maps have had a part in some requests.

use hashbrown::HashSet;

use super::{
    Checker,
    findings::{Finding, FindingKind},
};
use crate::resolve::dry_run::{Answerer, FileLine, Hop};

#[derive(Default)]
pub(super) struct Uses {
    /// The rules that have applied, and the keys of maps that were found.
    lines: HashSet<FileLine>,
    /// The entries that have answered. A file may have all of them on one line, so they go by their names too.
    answerers: HashSet<(FileLine, Vec<u8>)>,
}

impl Uses {
    /// Counts the steps that led to the answer as those of this file.
    pub fn note_steps(&mut self, hop: &Hop, file: usize) {
        self.lines.extend(hop.uses.iter().map(|&(part, line)| ((file, part), line)));
    }

    pub fn note_answerer(&mut self, answerer: Answerer) {
        if let Answerer::File(line, name) = answerer {
            self.answerers.insert((line, name));
        }
    }

    /// The entries that have had no part, each with its name. The checker must have kept the names.
    pub fn others<'a>(
        &self,
        checker: &'a Checker,
    ) -> impl Iterator<Item = &'a (FileLine, Vec<u8>)> {
        let is_used =
            |it: &(FileLine, _)| self.answerers.contains(it) || self.lines.contains(&it.0);
        checker.names.iter().filter(move |it| !is_used(it))
    }
}

impl Checker<'_> {
    pub(super) fn finding_of(
        &self,
        (line, name): &(FileLine, Vec<u8>),
        kind: FindingKind,
        what: &str,
    ) -> Finding {
        self.finding_at(*line, kind, format!("{} {what}", String::from_utf8_lossy(name)))
    }
}
