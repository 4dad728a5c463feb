//! Finds a header, a cookie or a query parameter by its name. The visitor chooses how long their list is,
//! so it is read only once, however many rules ask.

use std::{hash::BuildHasher, ops::Range};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

#[derive(Debug, Default)]
pub(super) struct Fields {
    is_read: bool,
    /// The hash of a name in lower case, and where that name and its first value are in the text.
    table: HashTable<(u64, Range<usize>, Range<usize>)>,
    hasher: RandomState,
    folded: Vec<u8>,
}

impl Fields {
    /// Call this when the text changes.
    pub fn forget(&mut self) {
        self.is_read = false;
    }

    /// Takes the names and values that `split` finds in `text`, unless it has them already. Returns the
    /// steps of work that this took.
    pub fn read<'t, I: Iterator<Item = (&'t [u8], &'t [u8])>>(
        &mut self,
        text: &'t [u8],
        split: impl FnOnce(&'t [u8]) -> I,
    ) -> usize {
        if std::mem::replace(&mut self.is_read, true) {
            return 0;
        }
        // One request with thousands of fields must not make the table slow to clear for all later ones.
        if self.table.capacity() > 256 {
            self.table = HashTable::new();
        }
        self.table.clear();
        let span = |part: &[u8]| {
            let start = part.as_ptr().addr() - text.as_ptr().addr();
            start..start + part.len()
        };
        let mut steps = text.len() / 2;
        for (name, value) in split(text) {
            let hash = self.hash(name);
            let is_same = |it: &(_, Range<_>, _)| text[it.1.clone()].eq_ignore_ascii_case(name);
            self.table.entry(hash, is_same, |it| it.0).or_insert((hash, span(name), span(value)));
            steps += 8;
        }
        steps
    }

    /// Where the first field of this name, in any case, has its value in the text that was read.
    pub fn get(&mut self, text: &[u8], name: &str) -> Range<usize> {
        let hash = self.hash(name.as_bytes());
        let found =
            self.table.find(hash, |it| text[it.1.clone()].eq_ignore_ascii_case(name.as_bytes()));
        found.map_or(0..0, |it| it.2.clone())
    }

    fn hash(&mut self, name: &[u8]) -> u64 {
        name.clone_into(&mut self.folded);
        self.folded.make_ascii_lowercase();
        self.hasher.hash_one(&self.folded)
    }
}
