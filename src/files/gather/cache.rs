//! What was last read of a tree or a configuration, so that a reload reads only what has changed.

use std::{
    collections::{HashMap, HashSet},
    ffi::OsStr,
    path::{Path, PathBuf},
    sync::{Arc, atomic::AtomicBool},
};

use super::{includes, tree};

#[derive(Default)]
pub struct Cache {
    /// Every file and directory that the last gathering depended on.
    pub(super) paths: HashMap<PathBuf, Cached>,
    /// Once this is set, gathering fails at once.
    pub(super) is_cancelled: Arc<AtomicBool>,
}

pub(super) struct Cached {
    pub role: Role,
    /// `None` if it has to be read again.
    pub contents: Option<Contents>,
    /// It has been read since the last call of [`Cache::take_fresh`].
    pub is_fresh: bool,
}

#[derive(Clone)]
pub(super) enum Contents {
    Text(String),
    Listing(Arc<tree::Listing>),
}

/// Why a path was read, which decides the changes to it that matter.
#[derive(Debug, Clone)]
pub enum Role {
    File,
    TreeDirectory,
    /// Includes look in it for these names.
    IncludeDirectory(Vec<glob::Pattern>),
}

impl Role {
    /// Whether it matters that this name has appeared in the directory, or has gone from it.
    pub fn depends_on(&self, name: &OsStr, may_be_directory: impl FnOnce() -> bool) -> bool {
        match self {
            Self::File => false,
            Self::TreeDirectory => {
                name == tree::FILE || tree::is_served(name) && may_be_directory()
            }
            Self::IncludeDirectory(patterns) => {
                patterns.iter().any(|it| includes::matches(it, name))
            }
        }
    }
}

/// The paths that may no longer be as they were read.
#[derive(Default)]
pub struct Changes {
    pub is_everything: bool,
    pub paths: HashSet<PathBuf>,
    /// These, and all below them.
    pub subtrees: HashSet<PathBuf>,
}

impl Cache {
    pub fn new(is_cancelled: Arc<AtomicBool>) -> Self {
        Self { paths: HashMap::new(), is_cancelled }
    }

    pub fn forget(&mut self, Changes { is_everything, paths, subtrees }: Changes) {
        if is_everything {
            return self.paths.clear();
        }
        for path in &paths {
            self.paths.remove(path);
        }
        if !subtrees.is_empty() {
            self.paths.retain(|path, _| !path.ancestors().any(|it| subtrees.contains(it)));
        }
    }

    pub fn has(&self, path: &Path) -> bool {
        self.paths.contains_key(path)
    }

    /// The paths that have been read from the disk since this was last called.
    pub fn take_fresh(&mut self) -> Vec<(PathBuf, Role)> {
        let fresh = self.paths.iter_mut().filter_map(|(path, it)| {
            std::mem::take(&mut it.is_fresh).then(|| (path.clone(), it.role.clone()))
        });
        fresh.collect()
    }
}
