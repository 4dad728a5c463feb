//! Leaves out the findings of an earlier check, for `hopd check --baseline`.

use hashbrown::{HashMap, HashSet};
use regex::{Captures, Regex};
use serde::Deserialize;

use super::{
    Checker,
    findings::{Difference, Finding, FindingKind},
};

/// What is read of the output of `hopd check --json`.
#[derive(Default, Deserialize)]
pub struct Baseline {
    findings: Vec<Known>,
}

#[derive(Deserialize)]
struct Known {
    file: String,
    kind: FindingKind,
    message: String,
    difference: Option<Difference>,
}

impl Baseline {
    pub fn add(&mut self, other: Self) {
        self.findings.extend(other.findings);
    }

    /// A finding is the same if only line numbers or counts of requests have changed. One that is there more
    /// often than before is new. A file that does not load is never left out, since nothing else was checked.
    pub fn remove_known(self, findings: &mut Vec<Finding>, checker: &Checker) {
        let parts = checker.files.iter().flat_map(|it| it.parts.iter());
        let paths = HashSet::<_>::from_iter(
            checker.paths.iter().chain(parts).map(|it| it.to_string_lossy()),
        );
        // Only the name before the colon tells a file's line from a host's port.
        let ends_in_path = |text: &str| {
            text.rmatch_indices([' ', '(']).any(|(at, _)| paths.contains(&text[at + 1..]))
        };
        let numbers = Regex::new(r"((?:^|[ (])line |\(requests: |:)[0-9]+")
            .expect("it is a valid expression");
        let key = |file: &str, kind, message: &str| {
            let masked = numbers.replace_all(message, |found: &Captures| {
                let is_masked =
                    &found[1] != ":" || ends_in_path(&message[..found.get_match().start()]);
                found[usize::from(is_masked)].to_owned()
            });
            (file.to_owned(), kind, masked.into_owned())
        };
        let mut known = HashMap::<_, usize>::new();
        for it in
            self.findings.iter().filter(|it| checker.loaded() || it.kind != FindingKind::Invalid)
        {
            *known.entry(key(&it.file, it.kind, &it.message)).or_default() += 1;
        }
        // `--compare` and `--expect` report one difference in other words, and at other places.
        let differences =
            HashSet::<_>::from_iter(self.findings.iter().filter_map(|it| it.difference.as_ref()));
        findings.retain(|it| {
            if let Some(difference) = &it.difference {
                return !differences.contains(&difference);
            }
            let left = known.get_mut(&key(&it.file, it.kind, &it.message)).filter(|it| **it > 0);
            left.map(|it| *it -= 1).is_none()
        });
    }
}
