//! Keeps the list of files current, as globs match other files and the config file names others.

use std::{
    collections::{BTreeMap, HashMap, HashSet, VecDeque},
    mem,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use arc_swap::ArcSwap;
use tracing::error;

use super::{Change, Reloader, SETTLE, Served, WatchedFile, watch::WatchState};
use crate::files::{Cache, MaxRemoved, absolute};

/// How long a file that has gone is given to come back. Some editors rename a file before they write it anew.
const REPLACEMENT_TIME: Duration = Duration::from_secs(1);
/// Files that keep going must not hold up the other changes for ever.
const MAX_WAITS: usize = 3;

/// For the absolute form of each glob, the files that it matched when its directory was last there.
pub type Matches = BTreeMap<PathBuf, Vec<PathBuf>>;

/// The operator's settings for which files are served.
pub trait FileList: Send {
    /// The files as the globs match now, in order. `cache` learns of the directories that this depends on.
    fn files(&self, cache: &mut Cache, matches: &mut Matches) -> anyhow::Result<Vec<WatchedFile>>;

    /// Whether it has neither a file of links nor a glob.
    fn is_empty(&self) -> bool;

    /// Whether this file is listed by its own name, and not by a glob.
    fn names(&self, path: &Path) -> bool;

    /// Reads the config file again.
    fn read_again(&mut self) -> anyhow::Result<()>;

    fn max_removed(&self) -> Option<MaxRemoved>;
}

/// The files that are listed now.
pub type Listed = Arc<ArcSwap<Vec<WatchedFile>>>;

impl Reloader {
    /// The index at which the watcher has the directories that the globs search.
    pub(super) fn list_index(&self) -> usize {
        self.served.len()
    }

    fn search(&mut self) -> anyhow::Result<Vec<WatchedFile>> {
        let mut searched = Cache::new(self.control.stop_flag());
        let files = self.list.files(&mut searched, &mut self.matches);
        self.watcher.watch_parts(self.list_index(), &searched.take_fresh(), |it| searched.has(it));
        *self.watcher.changes(self.list_index()) = Default::default();
        files
    }

    /// Lists the files, once those that are being replaced are back. Other changes wait too, so
    /// that they are judged together with the removals.
    fn search_patiently(&mut self) -> anyhow::Result<Vec<WatchedFile>> {
        let (mut files, mut awaited) = (self.search()?, HashSet::new());
        for _ in 0..MAX_WAITS {
            let listed = HashSet::<_>::from_iter(files.iter().map(WatchedFile::path));
            let served = self.served.iter().filter(|it| it.loaded.is_some());
            let mut gone = Vec::from_iter(served.map(|it| it.file.path()));
            gone.retain(|it| !listed.contains(it) && awaited.insert(it.to_path_buf()));
            if gone.is_empty() {
                break;
            }
            let deadline = Instant::now() + REPLACEMENT_TIME;
            while gone.iter().any(|it| !it.exists())
                && Instant::now() < deadline
                && !self.control.is_stopped()
            {
                std::thread::sleep(SETTLE);
            }
            self.watcher.process_events();
            files = self.search()?;
        }
        Ok(files)
    }

    /// Puts the listed files in place of the present ones. Those that have gone are served until
    /// their removal is accepted.
    pub(super) fn relist(&mut self) -> anyhow::Result<()> {
        let files = self.search_patiently()?;
        let (watched, mut places) = (self.served.len(), HashMap::<_, VecDeque<_>>::new());
        for (at, served) in self.all().enumerate() {
            places.entry(absolute(served.file.path())).or_default().push_back(at);
        }
        let old = mem::take(&mut self.served).into_iter().chain(mem::take(&mut self.unlisted));
        let (mut old, mut origins) = (Vec::from_iter(old.map(Some)), Vec::new());
        for file in &files {
            let at = places.get_mut(&absolute(file.path())).and_then(VecDeque::pop_front);
            let (known, at) = (at.and_then(|at| old[at].take()), at.filter(|at| *at < watched));
            let mut served = match known {
                Some(known) if at.is_some() => known,
                // It was not watched while it was unlisted, so only what it serves still holds.
                Some(Served { file, loaded, old_settings, state, .. }) => {
                    Served { loaded, old_settings, state, ..Served::new(file, &self.control) }
                }
                None => Served::new(file.clone(), &self.control),
            };
            if served.file != *file {
                served.old_settings.get_or_insert(mem::replace(&mut served.file, file.clone()));
                (served.digest, served.change) = (None, None);
                if let Some(at) = at {
                    *self.watcher.change(at) = WatchState::Due;
                }
            }
            origins.push(at.ok_or_else(|| file.path().to_owned()));
            self.served.push(served);
        }
        let moved =
            origins.iter().zip(0..).filter_map(|(old, new)| Some((*old.as_ref().ok()?, new)));
        let moved = BTreeMap::<usize, usize>::from_iter(moved);
        for (at, served) in old.into_iter().enumerate() {
            let Some(mut served) = served.filter(|it| it.loaded.is_some()) else { continue };
            if at < watched {
                (served.change, served.stands_before) = (Some(Change::REMOVAL), at);
            }
            let next = moved.range(served.stands_before..).next();
            served.stands_before = next.map_or(files.len(), |it| *it.1);
            self.unlisted.push(served);
        }
        self.watcher.rearrange(origins);
        self.listed.store(files.into());
        Ok(())
    }

    /// Lists the files again if that is due.
    pub(super) fn relist_if_due(&mut self) -> bool {
        if !self.watcher.take_due(self.list_index()) {
            return false;
        }
        let outcome = self
            .relist()
            .inspect_err(|error| error!("the list of files stays as it was: {error:#}"));
        self.is_list_failing = outcome.is_err();
        true
    }

    /// Deletes the last good copies of these files, which could bring back links that were taken
    /// down. A file that is listed twice keeps its copy while it is served at all.
    pub(super) fn forget_copies<'a>(&self, paths: impl IntoIterator<Item = &'a Path>) {
        let mut paths = HashSet::<_>::from_iter(
            paths.into_iter().filter(|it| self.last_good.has(it)).map(absolute),
        );
        if paths.is_empty() {
            return;
        }
        for served in self.all().filter(|it| it.loaded.is_some()) {
            paths.remove(&absolute(served.file.path()));
        }
        for path in &paths {
            self.last_good.forget(path);
        }
    }
}
