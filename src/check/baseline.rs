//! Leaves out the findings of an earlier check, for `hopd check --baseline`.

use hashbrown::HashMap;
use regex::Regex;
use serde::Deserialize;

use super::findings::{Finding, FindingKind};

/// What is read of the output of `hopd check --json`.
#[derive(Deserialize)]
pub struct Baseline {
    findings: Vec<Known>,
}

#[derive(Deserialize)]
struct Known {
    file: String,
    kind: FindingKind,
    message: String,
}

impl Baseline {
    /// A finding is the same if only line numbers or counts of requests have changed. One that is there more
    /// often than before is new. A file that does not load is never left out, since nothing else was checked.
    pub fn remove_known(self, findings: &mut Vec<Finding>, has_loaded: bool) {
        let numbers = Regex::new(r"(line |requests: |\.[[:alpha:]]+:)[0-9]+")
            .expect("it is a valid expression");
        let key = |file: &str, kind, message: &str| {
            (file.to_owned(), kind, numbers.replace_all(message, "$1").into_owned())
        };
        let mut known = HashMap::<_, usize>::new();
        for it in self.findings.iter().filter(|it| has_loaded || it.kind != FindingKind::Invalid) {
            *known.entry(key(&it.file, it.kind, &it.message)).or_default() += 1;
        }
        findings.retain(|it| {
            let left = known.get_mut(&key(&it.file, it.kind, &it.message)).filter(|it| **it > 0);
            left.map(|it| *it -= 1).is_none()
        });
    }
}
