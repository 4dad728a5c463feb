//! Keeps a copy of each file's last good version in the state directory, so that the daemon can
//! start even if the file has since been broken.

use std::{
    collections::{HashMap, HashSet},
    fs::{self, File},
    io::{self, Read},
    net::SocketAddr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use tracing::warn;
use uuid::Uuid;

use crate::{
    files::{absolute, dialects::Bundle},
    system::private_file,
};

/// A copy is deleted once no daemon with this state directory has been started with its file for
/// this long.
const UNUSED_FOR: Duration = Duration::from_secs(90 * 24 * 3600);

pub(super) struct LastGood {
    directory: Option<PathBuf>,
    /// The name, among the copies, of the list of the files that this daemon serves.
    list: String,
    has_warned: bool,
}

impl LastGood {
    /// One user's daemons share the default state directory, so each list goes by its daemon's `admin` address.
    pub fn new(state_dir: Option<&Path>, admin: SocketAddr) -> Self {
        let (directory, list) =
            (state_dir.map(|it| it.join("files")), format!("list-{admin}.json"));
        Self { directory, list, has_warned: false }
    }

    /// Marks the copies of the `served` files as in use, and deletes copies that have long been
    /// unused.
    pub fn prune<'a>(&self, served: impl Iterator<Item = &'a Path>) {
        served
            .map(name_of)
            .chain([self.list.clone()])
            .filter_map(|it| self.open(&it).ok())
            .for_each(|it| _ = it.set_modified(SystemTime::now()));
        for copy in self.directory.iter().flat_map(fs::read_dir).flatten().flatten() {
            let age = copy.metadata().ok().and_then(|it| it.modified().ok()?.elapsed().ok());
            if age.is_some_and(|age| age > UNUSED_FOR) {
                _ = fs::remove_file(copy.path());
            }
        }
    }

    pub fn read(&self, original: &Path) -> io::Result<Vec<u8>> {
        self.read_named(&name_of(original))
    }

    pub fn read_list(&self) -> io::Result<Vec<u8>> {
        self.read_named(&self.list)
    }

    fn read_named(&self, name: &str) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open(name)?.read_to_end(&mut bytes)?;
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
        if let Err(error) = self.write(&name_of(original), bytes) {
            self.forget(original);
            if !std::mem::replace(&mut self.has_warned, true) {
                warn!(file = %original.display(), "cannot keep a copy in --state-dir, so a bad edit would stop the next start: {error}");
            }
        }
    }

    /// `None` removes the list, as a failure to write it does, so that an outdated one is never read.
    pub fn keep_list(&self, bytes: Option<&[u8]>) {
        if bytes.is_none_or(|it| self.write(&self.list, it).is_err()) {
            _ = self.path(&self.list).and_then(fs::remove_file);
        }
    }

    pub fn has(&self, original: &Path) -> bool {
        self.path(&name_of(original)).is_ok_and(|it| it.exists())
    }

    pub fn holds(&self, original: &Path, bytes: &[u8]) -> bool {
        self.holds_named(&name_of(original), bytes)
    }

    pub fn forget(&self, original: &Path) {
        _ = self.path(&name_of(original)).and_then(fs::remove_file);
    }

    fn holds_named(&self, name: &str, bytes: &[u8]) -> bool {
        let metadata = self.path(name).and_then(fs::metadata);
        metadata.is_ok_and(|it| it.len() == bytes.len() as u64)
            && self.read_named(name).is_ok_and(|kept| kept == bytes)
    }

    fn write(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        if self.holds_named(name, bytes) {
            return Ok(());
        }
        private_file::replace(&self.path(name)?, bytes)
    }

    /// Opens the copy only if it and its directory are writable. Otherwise [`keep`](Self::keep)
    /// could neither have replaced nor removed it, so it may be out of date.
    fn open(&self, name: &str) -> io::Result<File> {
        let path = self.path(name)?;
        rustix::fs::access(path.parent().unwrap_or(&path), rustix::fs::Access::WRITE_OK)?;
        File::options().read(true).write(true).open(path)
    }

    fn path(&self, name: &str) -> io::Result<PathBuf> {
        Ok(self.directory.as_ref().ok_or_else(|| io::Error::other("there is none"))?.join(name))
    }
}

/// A copy is named by a hash of the original's absolute path.
fn name_of(original: &Path) -> String {
    Uuid::new_v5(&Uuid::NAMESPACE_URL, absolute(original).as_os_str().as_bytes())
        .simple()
        .to_string()
}
