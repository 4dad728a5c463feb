//! The host table: all that a worker can answer without asking anyone. Immutable once built.

mod file;
mod frozen;
mod links;
mod patterns;
mod published;

use std::sync::Arc;

pub use file::FileTable;
pub use frozen::Prefetch;
pub use published::{Published, Reader};

use crate::link::{Landing, Matching, Verdict, Visit, host, key};

#[derive(Debug, Clone, Default)]
pub struct HostTable {
    /// In the order given, which is the order of precedence.
    pub files: Vec<Arc<FileTable>>,
    pub matching: Matching,
    pub landing: Landing,
}

/// Buffers that lookups reuse, so that they allocate nothing.
#[derive(Debug, Default)]
pub struct Scratch {
    /// The `Location` of the last redirect decided.
    pub location: Vec<u8>,
    name: Vec<u8>,
    patterns: patterns::Scratch,
}

/// Which entries a lookup is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Scope {
    /// Those that name the visited host.
    Named,
    /// Those that name none.
    Default,
}

/// A visit's host followed by its path's key, which is how entries are filed.
#[derive(Debug, Clone, Copy)]
struct Name<'a> {
    bytes: &'a [u8],
    host_len: usize,
}

impl<'a> Name<'a> {
    fn of(visit: &Visit, matching: Matching, buffer: &'a mut Vec<u8>) -> Self {
        buffer.clear();
        host::write(visit.authority, buffer);
        let host_len = buffer.len();
        key::write(visit.path, matching, buffer);
        Self { bytes: buffer, host_len }
    }

    fn host(self) -> &'a [u8] {
        &self.bytes[..self.host_len]
    }

    fn key(self) -> &'a [u8] {
        &self.bytes[self.host_len..]
    }

    fn cut_to(self, key_len: usize) -> Self {
        Self { bytes: &self.bytes[..self.host_len + key_len], ..self }
    }

    fn within(self, scope: Scope) -> &'a [u8] {
        match scope {
            Scope::Named => self.bytes,
            Scope::Default => self.key(),
        }
    }
}

impl HostTable {
    /// The answer of the first entry that matches, or `None` if no entry does.
    pub fn find(&self, visit: &Visit, scratch: &mut Scratch) -> Option<Verdict> {
        let Scratch { location, name, patterns } = scratch;
        let name = Name::of(visit, self.matching, name);
        let found = self.search(|file, scope| file.find(scope, name, visit, patterns, location));
        found.or_else(|| self.landing.root(visit, location)).or_else(|| {
            let trimmed = key::without_punctuation(name.key());
            let name = name.cut_to(trimmed.filter(|_| self.matching == Matching::Forgiving)?.len());
            self.search(|file, scope| file.links.exact(scope, name, visit, location))
        })
    }

    /// Starts a lookup's waits for memory early, on the guess that `path` is its own key.
    pub fn prefetch(&self, path: &[u8], what: Prefetch) {
        self.files.iter().for_each(|file| file.links.prefetch(path, what));
    }

    fn search(
        &self,
        mut find: impl FnMut(&FileTable, Scope) -> Option<Verdict>,
    ) -> Option<Verdict> {
        let mut in_scope = |scope| self.files.iter().find_map(|file| find(file, scope));
        in_scope(Scope::Named).or_else(|| in_scope(Scope::Default))
    }
}
