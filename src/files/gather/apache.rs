//! Finds the files of an Apache server: its includes, its maps, and its trees of `.htaccess` files.

use std::{collections::HashSet, fs, io, os::unix::fs::MetadataExt};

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
                    let paths = self.files_at(&pattern, 0, &mut HashSet::new())?;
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

    /// Unlike nginx, Apache includes all that is in a directory. `walked` has the device and inode of each
    /// directory so far, since symlinks can give one more paths than could ever be listed.
    fn files_at(
        &mut self,
        pattern: &str,
        depth: usize,
        walked: &mut HashSet<(u64, u64)>,
    ) -> io::Result<Vec<String>> {
        let mut files = Vec::new();
        for path in self.expand(pattern)? {
            let located = self.locate(&path);
            if let Ok(metadata) = fs::metadata(&located)
                && metadata.is_dir()
                && depth < MAX_DEPTH
            {
                if walked.insert((metadata.dev(), metadata.ino())) {
                    files.extend(self.files_at(&format!("{path}/*"), depth + 1, walked)?);
                }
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
