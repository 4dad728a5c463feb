//! Finds a file whose rules answer for hosts that another file is for.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Checker,
    findings::{Finding, FindingKind},
    generated::distinct,
    request::Request,
};
use crate::{
    files::ANY_HOST,
    resolve::dry_run::{DryRun, Hop},
};

impl Checker<'_> {
    /// Sends each file's requests to all the files, and then those that another has answered to that file alone.
    pub(super) fn taken_hosts(&self) -> anyhow::Result<Vec<Finding>> {
        let mut findings = Vec::new();
        let has_rules = |file: usize| self.files[file].rules().is_some();
        if self.files.len() < 2 || !(0..self.files.len()).any(has_rules) {
            return Ok(findings);
        }
        for own in 0..self.files.len() {
            let requests =
                distinct(self.generated_for(own).into_iter().filter(|it| it.parts().1 != ANY_HOST));
            // Between two files of links, this is reported entry by entry.
            let taken = self.try_each(&requests, |run, request| {
                let hop = request.ask(run);
                let line @ ((other, _), _) = hop.file_line()?;
                (other != own && (has_rules(own) || has_rules(other)))
                    .then(|| (request.clone(), hop, line))
            })?;
            let all = std::mem::replace(
                &mut self.run.borrow_mut().table.files,
                vec![Arc::clone(&self.files[own])].into(),
            );
            let differs = |run: &mut DryRun, (request, hop, line): &(Request, Hop, _)| {
                let alone = request.ask(run);
                (alone.file_line().is_some() && alone.summary() != hop.summary())
                    .then(|| (request.clone(), *line))
            };
            let differing = self.try_each(&taken, differs);
            self.run.borrow_mut().table.files = all;
            let mut by_host = BTreeMap::<_, Vec<_>>::new();
            for (request, line) in differing? {
                by_host
                    .entry((request.parts().1.to_owned(), line.0.0))
                    .or_default()
                    .push((request, line));
            }
            for ((host, _), all) in by_host {
                let ((first, line), other) = (&all[0], self.paths[own].display());
                let message = format!(
                    "it takes {host} from {other}, as in {first} (requests: {}); change their order, or give it hosts",
                    all.len()
                );
                findings.push(self.finding_at(*line, FindingKind::Taken, message));
            }
        }
        Ok(findings)
    }
}
