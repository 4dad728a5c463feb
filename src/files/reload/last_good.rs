//! Keeps a copy of each file's last good version in the state directory, so that the daemon can
//! start even if the file has since been broken.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File},
    io::{self, Read},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use tracing::warn;
use uuid::Uuid;

use crate::{files::dialects::Bundle, system::private_file};

/// A copy is deleted once no daemon with this state directory has been started with its file for
/// this long.
const UNUSED_FOR: Duration = Duration::from_secs(90 * 24 * 3600);

pub(super) struct LastGood {
    directory: Option<PathBuf>,
    has_warned: bool,
}

impl LastGood {
    pub fn new(state_dir: Option<&Path>) -> Self {
        Self { directory: state_dir.map(|it| it.join("files")), has_warned: false }
    }

    /// Marks the copies of the `served` files as in use, and deletes copies that have long been
    /// unused.
    pub fn prune<'a>(&self, served: impl Iterator<Item = &'a Path>) {
        served
            .filter_map(|it| self.open(it).ok())
            .for_each(|it| _ = it.set_modified(SystemTime::now()));
        for copy in self.directory.iter().flat_map(fs::read_dir).flatten().flatten() {
            let age = copy.metadata().ok().and_then(|it| it.modified().ok()?.elapsed().ok());
            if age.is_some_and(|age| age > UNUSED_FOR) {
                _ = fs::remove_file(copy.path());
            }
        }
    }

    pub fn read(&self, original: &Path) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open(original)?.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// Returns the tree in `bytes` with its `broken` files as they are in the copy, unless that changes nothing.
    pub fn mend(&self, original: &Path, bytes: &[u8], broken: &HashSet<&Path>) -> Option<Vec<u8>> {
        let (mut tree, kept) =
            (Bundle::from_bytes(bytes)?, Bundle::from_bytes(&self.read(original).ok()?)?);
        let mut texts: HashMap<_, _> = kept
            .parts
            .into_iter()
            .filter(|it| broken.contains(&*tree.locate(&it.path)))
            .map(|it| (it.path, it.text))
            .collect();
        for part in &mut tree.parts {
            if let Some(text) = texts.remove(&part.path) {
                part.text = text;
            }
        }
        tree.to_bytes().ok().filter(|it| it != bytes)
    }

    /// Saves `bytes` as the copy of `original`. If that fails, the old copy is removed, because it
    /// could bring back links that have been taken down.
    pub fn keep(&mut self, original: &Path, bytes: &[u8]) {
        if let Err(error) = self.write(original, bytes) {
            self.forget(original);
            if !std::mem::replace(&mut self.has_warned, true) {
                warn!(file = %original.display(), "cannot keep a copy in --state-dir, so a bad edit would stop the next start: {error}");
            }
        }
    }

    pub fn has(&self, original: &Path) -> bool {
        self.path(original).is_ok_and(|it| it.exists())
    }

    pub fn forget(&self, original: &Path) {
        _ = self.path(original).and_then(fs::remove_file);
    }

    fn write(&self, original: &Path, bytes: &[u8]) -> io::Result<()> {
        let path = self.path(original)?;
        let has_same_length = fs::metadata(&path).is_ok_and(|it| it.len() == bytes.len() as u64);
        if has_same_length && self.read(original).is_ok_and(|kept| kept == bytes) {
            return Ok(());
        }
        private_file::replace(&path, bytes)
    }

    /// Opens the copy only if it and its directory are writable. Otherwise [`keep`](Self::keep)
    /// could neither have replaced nor removed it, so it may be out of date.
    fn open(&self, original: &Path) -> io::Result<File> {
        let path = self.path(original)?;
        rustix::fs::access(path.parent().unwrap_or(&path), rustix::fs::Access::WRITE_OK)?;
        File::options().read(true).write(true).open(path)
    }

    /// The copy is named by a hash of the original's absolute path. Symlinks are not resolved,
    /// since a deployment may swap them.
    fn path(&self, original: &Path) -> io::Result<PathBuf> {
        let directory = self.directory.as_ref().ok_or_else(|| io::Error::other("there is none"))?;
        let absolute = std::path::absolute(original)?;
        let name = Uuid::new_v5(&Uuid::NAMESPACE_URL, absolute.as_os_str().as_bytes());
        Ok(directory.join(name.simple().to_string()))
    }
}
