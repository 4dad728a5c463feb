//! The files from `--static`, as rendered responses.

use hashbrown::HashMap;

use crate::http::{ByHost, Page};

#[derive(Debug, Default)]
pub struct StaticFiles {
    /// By the exact key of their path.
    by_key: HashMap<Vec<u8>, ByHost<Page>>,
}

impl StaticFiles {
    /// `host` is `None` for a file that all hosts have.
    pub fn insert(&mut self, host: Option<&str>, key: Vec<u8>, page: Page) {
        self.by_key.entry(key).or_default().insert(host, page);
    }

    pub(super) fn at(&self, key: &[u8]) -> Option<&ByHost<Page>> {
        self.by_key.get(key)
    }
}
