//! Finds the files of an Apache server: its includes, its maps, and its trees of `.htaccess` files.

use std::io;

use super::{Gatherer, cache::Role};
use crate::files::dialects::Needs;

/// How deep includes, and included directories, can be nested.
const MAX_DEPTH: usize = 32;

impl Gatherer<'_> {
    /// A file that has just been read may name further ones, so this asks until none is lacking.
    pub(super) fn read_apache_server(&mut self) -> io::Result<()> {
        let mut needs = Needs::of(&self.bundle);
        for _ in 0..=MAX_DEPTH {
            if needs.files.is_empty() {
                break;
            }
            for pattern in needs.files {
                if !self.bundle.includes.contains_key(&pattern) {
                    let paths = self.files_at(&pattern, 0)?;
                    self.include(pattern, paths)?;
                }
            }
            needs = Needs::of(&self.bundle);
        }
        let mut walked = Vec::<String>::new();
        needs.trees.sort_unstable();
        needs.trees.dedup();
        for root in needs.trees {
            if !walked.iter().any(|it| root.strip_prefix(it).is_some_and(|it| it.starts_with('/')))
            {
                self.read_tree(&root)?;
                walked.push(root);
            }
        }
        Ok(())
    }

    /// Unlike nginx, Apache includes all that is in a directory.
    fn files_at(&mut self, pattern: &str, depth: usize) -> io::Result<Vec<String>> {
        let mut files = Vec::new();
        for path in self.expand(pattern)? {
            let located = self.locate(&path);
            if located.is_dir() && depth < MAX_DEPTH {
                files.extend(self.files_at(&format!("{path}/*"), depth + 1)?);
            } else if located.try_exists().is_ok_and(|exists| !exists) {
                // It may be a symlink whose target is yet to come.
                self.note_read(located, Role::File, None);
            } else {
                files.push(path);
            }
        }
        Ok(files)
    }
}
