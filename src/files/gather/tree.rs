//! Walks a tree of `.htaccess` files.

use std::{ffi::OsStr, fs, io, os::unix::fs::MetadataExt, path::Path, sync::Arc};

use super::{
    Gatherer, MAX_PATHS,
    cache::{Contents, Role},
};
use crate::{files::input::invalid_data, link::Invalid};

pub(super) const FILE: &str = ".htaccess";
/// Directories that link to each other have more paths than could ever be listed. So only this many
/// symlinks are followed from directories that were themselves reached by one.
const MAX_NESTED_SYMLINKS: usize = 10_000;

/// A device and an inode.
type Identity = (u64, u64);

#[derive(Default)]
pub(super) struct Listing {
    identity: Identity,
    /// The names of its directories and symlinks, in order, each with whether it is a symlink.
    children: Vec<(String, bool)>,
    entries: usize,
    has_file: bool,
    is_complete: bool,
}

struct Walk {
    /// The directories that lead to the current one, including those above the tree.
    ancestors: Vec<Identity>,
    nested_symlinks: usize,
}

/// Hidden directories, such as `.git`, are not part of the site.
pub(super) fn is_served(name: &OsStr) -> bool {
    name == ".well-known" || !name.as_encoded_bytes().starts_with(b".")
}

impl Listing {
    /// `None` if it is not a directory. In one that cannot be listed, the `.htaccess` then fails.
    /// A loop back to one of `ancestors` is left empty.
    fn of(path: &Path, ancestors: &[Identity]) -> Option<Self> {
        let metadata = fs::metadata(path).ok().filter(fs::Metadata::is_dir)?;
        let identity = (metadata.dev(), metadata.ino());
        if ancestors.contains(&identity) {
            return Some(Self { identity, ..Self::default() });
        }
        let (listed, mut children, mut entries) = (fs::read_dir(path), Vec::new(), 0);
        let is_complete = listed.is_ok();
        for entry in listed.into_iter().flatten().map_while(Result::ok).take(MAX_PATHS) {
            let name = entry.file_name();
            entries += usize::from(is_served(&name));
            if let Ok(kind) = entry.file_type()
                && (kind.is_dir() || kind.is_symlink())
                && is_served(&name)
            {
                children.extend(name.into_string().map(|it| (it, kind.is_symlink())));
            }
        }
        children.sort_unstable();
        let lacks_file = fs::symlink_metadata(path.join(FILE))
            .is_err_and(|it| it.kind() == io::ErrorKind::NotFound);
        Some(Self { identity, children, entries, has_file: !lacks_file, is_complete })
    }
}

impl Gatherer<'_> {
    pub(super) fn read_tree(&mut self, name: &str) -> io::Result<()> {
        let Some(listing) = self.listing(name, &[]) else { return Ok(()) };
        let real = fs::canonicalize(self.locate(name))?;
        let above = real.ancestors().skip(1).flat_map(fs::metadata).map(|it| (it.dev(), it.ino()));
        let mut walk = Walk { ancestors: above.collect(), nested_symlinks: 0 };
        self.visit(name, &listing, false, &mut walk)
    }

    /// `is_linked` says that the directory's path has a symlink.
    fn visit(
        &mut self,
        name: &str,
        listing: &Listing,
        is_linked: bool,
        walk: &mut Walk,
    ) -> io::Result<()> {
        self.count(listing.entries)?;
        self.bundle.directories.push(name.to_owned());
        let below = |child: &str| {
            if name.is_empty() { child.to_owned() } else { format!("{name}/{child}") }
        };
        if listing.has_file {
            self.add(below(FILE))?;
        }
        walk.ancestors.push(listing.identity);
        for (child, is_symlink) in &listing.children {
            let path = below(child);
            self.count(0)?;
            let Some(inner) = self.listing(&path, &walk.ancestors) else { continue };
            walk.nested_symlinks += usize::from(*is_symlink && is_linked);
            if walk.nested_symlinks > MAX_NESTED_SYMLINKS {
                let why = format!("its symlinks lead to each other too often, as at {path}");
                return Err(invalid_data(Invalid(why)));
            }
            if !walk.ancestors.contains(&inner.identity) {
                self.visit(&path, &inner, is_linked || *is_symlink, walk)?;
            }
        }
        walk.ancestors.pop();
        Ok(())
    }

    fn listing(&mut self, name: &str, ancestors: &[Identity]) -> Option<Arc<Listing>> {
        let path = self.locate(name);
        if let Some(Contents::Listing(known)) = self.reuse(&path) {
            return Some(known);
        }
        let Some(listing) = Listing::of(&path, ancestors).map(Arc::new) else {
            // The missing target of a symlink is watched, since it may come back as a directory.
            if path.try_exists().is_ok_and(|exists| !exists) {
                self.note_read(path, Role::TreeDirectory, None);
            }
            return None;
        };
        if !ancestors.contains(&listing.identity) {
            let contents = listing.is_complete.then(|| Contents::Listing(Arc::clone(&listing)));
            self.note_read(path, Role::TreeDirectory, contents);
        }
        Some(listing)
    }
}
