//! Keeps the host table in step with the link files, on a thread of its own.

mod batch;
mod file;
mod last_good;
mod last_run;
mod list;
mod names;
mod parts;
mod report;
mod start;
mod watch;

use std::{collections::HashSet, io, os::fd::OwnedFd, sync::Arc, time::Duration};

pub use file::{Loaded, WatchedFile};
pub use list::{FileList, Listed, Matches};
use tokio::{
    io::unix::AsyncFd,
    time::{Instant, sleep_until},
};
use tracing::{error, info, warn};

use self::{
    batch::Change,
    last_good::LastGood,
    report::report,
    watch::{WatchState, Watcher},
};
use super::{
    Problem, Severity,
    build::unanswerable_rules,
    dialects::Bundle,
    gather::{Cache, Role},
};
use crate::{
    link::fields::Cause,
    metrics::Metrics,
    system::{control::Control, file_lease::has_writer},
    table::Published,
};

/// The pause before a changed file is read. After a rename, it gives a writer that was not yet
/// being watched time to cause an event.
const SETTLE: Duration = Duration::from_millis(20);
/// How often to poll for the changes that cause no inotify event.
const RECHECK: Duration = Duration::from_millis(100);

/// The result of the latest attempt to load a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum LoadState {
    Serving,
    Refused,
    /// The error may clear with no change to the file, as running out of file descriptors does.
    Unreadable,
}

impl LoadState {
    fn failure(bytes: &io::Result<Vec<u8>>) -> Self {
        match bytes {
            Err(error) if error.kind() != io::ErrorKind::InvalidData => Self::Unreadable,
            _ => Self::Refused,
        }
    }
}

struct Served {
    file: WatchedFile,
    /// `None` for a file that has never loaded.
    loaded: Option<Loaded>,
    /// The settings that `loaded` was built with, if the file's have changed since.
    old_settings: Option<WatchedFile>,
    change: Option<Change>,
    /// While its changes are refused: how many entries all the files had at the first refusal. A share is
    /// taken of that, so that the growth of other files lets no removal through.
    held_at_total: Option<usize>,
    /// Once it is no longer listed: the index of the listed file that it is still tried before.
    stands_before: usize,
    state: LoadState,
    /// A SIGHUP has already skipped it because it seemed to be being written, so the next SIGHUP reads it anyway.
    is_deferred: bool,
    /// For a tree, or a configuration with includes: a digest of what was last loaded. Much happens in
    /// their directories that leaves them as they were.
    digest: Option<u64>,
    cache: Cache,
}

impl Served {
    fn new(file: WatchedFile, control: &Control) -> Self {
        let cache = Cache::new(control.stop_flag());
        Self {
            file,
            loaded: None,
            old_settings: None,
            change: None,
            held_at_total: None,
            stands_before: 0,
            state: LoadState::Serving,
            is_deferred: false,
            digest: None,
            cache,
        }
    }
}

pub struct Reloader {
    list: Box<dyn FileList>,
    is_list_failing: bool,
    matches: Matches,
    listed: Listed,
    /// The watcher has each at the same index.
    served: Vec<Served>,
    /// Those that are no longer listed, and whose removal is not yet decided or has been refused.
    unlisted: Vec<Served>,
    /// A stop ends even a walk through a tree.
    control: Control,
    /// Events must not put this off, since a busy neighbour of a file causes them too.
    recheck_at: Option<Instant>,
    watcher: Watcher,
    last_good: LastGood,
    /// The files as they were just loaded. Copying a large one takes a while, so they are served first.
    copies_to_keep: Vec<(usize, Vec<u8>)>,
    table: Arc<Published>,
    metrics: Arc<Metrics>,
}

impl Reloader {
    pub fn listed(&self) -> Listed {
        Arc::clone(&self.listed)
    }

    pub async fn run(mut self, on_ready: impl FnOnce()) -> io::Result<()> {
        let inotify = self.watcher.readiness()?;
        on_ready();
        self.keep_copies();
        while !self.control.is_stopped() {
            if !self.watcher.any_due() {
                self.wait_for_news(inotify.as_ref()).await;
            }
            self.watcher.process_events();
            if self.control.take_reload() {
                self.mark_all_due();
            }
            if self.watcher.any_due() {
                self.watcher.follow_changed_paths();
                std::thread::sleep(SETTLE);
                self.watcher.process_events();
                self.reload_all_due();
            }
        }
        Ok(())
    }

    /// Files that change together, as when rows move from one to another, are published together.
    fn reload_all_due(&mut self) {
        let is_relisted = self.relist_if_due();
        let tried = Vec::from_iter((0..self.served.len()).filter_map(|it| self.reload_if_due(it)));
        if is_relisted || !tried.is_empty() {
            let outcome = self.settle_changes();
            self.publish(&outcome.changed);
            self.keep_copies();
            let failures = tried.iter().filter(|has_loaded| !**has_loaded).count() as u64;
            self.metrics.files.reloads.add(outcome.reloads);
            self.metrics.files.failed_reloads.add(failures + outcome.refusals);
        }
        self.table.reclaim();
    }

    fn all(&self) -> impl Iterator<Item = &Served> {
        self.served.iter().chain(&self.unlisted)
    }

    /// The same, in the order that they are tried.
    fn in_order(&self) -> impl Iterator<Item = &Served> {
        let unlisted = self.unlisted.iter().map(|it| (it.stands_before, it));
        let mut all = Vec::from_iter(unlisted.chain(self.served.iter().enumerate()));
        all.sort_by_key(|it| it.0);
        all.into_iter().map(|it| it.1)
    }

    fn keep_copies(&mut self) {
        for (index, bytes) in std::mem::take(&mut self.copies_to_keep) {
            self.last_good.keep(self.served[index].file.path(), &bytes);
        }
        self.keep_list();
    }

    /// Sleeps until an event or a signal, and polls only while there is something to poll for.
    async fn wait_for_news(&mut self, inotify: Option<&AsyncFd<OwnedFd>>) {
        let is_unsettled = self.table.reclaim()
            || self.watcher.any_writing()
            || self.served.iter().any(|it| it.state == LoadState::Unreadable);
        let recheck_at = self.recheck_at.unwrap_or_else(|| Instant::now() + RECHECK);
        self.recheck_at = is_unsettled.then_some(recheck_at);
        // A clone leaves the signal for `take_reload` to find.
        let mut control = self.control.clone();
        tokio::select! {
            Some(mut events) = async { inotify?.readable().await.ok() } => events.clear_ready(),
            () = control.next_signal() => {}
            () = sleep_until(recheck_at), if is_unsettled => self.recheck(),
        }
    }

    /// Marks as due the files whose writer has gone, and those that have become readable again.
    ///
    /// Changing a file's modification time or length by path causes a modify event with no close
    /// event, so it looks like a write that never ends.
    fn recheck(&mut self) {
        self.recheck_at = None;
        for (index, Served { file, state, cache, .. }) in self.served.iter_mut().enumerate() {
            let change = self.watcher.change(index);
            let is_ready = match change {
                WatchState::Writing => {
                    file.path().is_dir() || has_writer(file.path()) == Some(false)
                }
                _ => {
                    *state == LoadState::Unreadable
                        && LoadState::failure(&file.read(cache)) != LoadState::Unreadable
                }
            };
            if is_ready {
                *change = WatchState::Due;
            }
        }
    }

    /// Handles SIGHUP: marks the list and every file as due, except those that are still being written.
    fn mark_all_due(&mut self) {
        // A mount changes where a path leads, and causes no event.
        (0..self.served.len()).for_each(|index| self.watcher.follow_path(index));
        match self.list.read_again() {
            Ok(()) => *self.watcher.change(self.list_index()) = WatchState::Due,
            Err(error) => {
                error!("the list of files stays as it was: {error:#}");
                self.is_list_failing = true;
                self.metrics.files.failed_reloads.add(1);
            }
        }
        for (index, served) in self.served.iter_mut().enumerate() {
            (served.digest, self.watcher.changes(index).is_everything) = (None, true);
            let (change, name) = (self.watcher.change(index), served.file.path().display());
            match has_writer(served.file.path()) {
                Some(true) => info!(file = %name, "still being written; it is read once closed"),
                None if *change == WatchState::Writing
                    && !served.is_deferred
                    && !served.file.path().is_dir() =>
                {
                    warn!(file = %name, "written and not seen closed; another SIGHUP reads it anyway");
                    served.is_deferred = true;
                }
                _ => *change = WatchState::Due,
            }
        }
    }

    /// Makes the file's new version its `change`. Returns whether it has loaded, or `None` if that was not tried.
    fn reload_if_due(&mut self, index: usize) -> Option<bool> {
        self.watcher.take_due(index).then_some(())?;
        if has_writer(self.served[index].file.path()) == Some(true) {
            *self.watcher.change(index) = WatchState::Writing;
            return None;
        }
        let bytes = self.read(index);
        self.watcher.process_events();
        // If the file changed while it was being read, the bytes may be inconsistent.
        if self.watcher.was_written(index) || self.control.is_stopped() {
            return None;
        }
        self.served[index].digest = match self.watch_parts(index, &bytes) {
            Some((_, true)) => {
                *self.watcher.change(index) = WatchState::Writing;
                return None;
            }
            Some((digest, _)) if self.served[index].digest == Some(digest) => return None,
            other => other.map(|it| it.0),
        };
        let (failure, mut bytes) = (LoadState::failure(&bytes), bytes);
        let ((mut loaded, mut problems), state) = self.build(index, &mut bytes);
        let is_blank = bytes.as_deref().is_ok_and(is_blank);
        if loaded.take_if(|it| is_blank && it.is_empty()).is_some() {
            problems.retain(|it| it.remark.cause != Cause::NoLinks);
            problems.push(Problem::of_file(Cause::NoLinks));
        }
        report(&self.served[index].file, None, &problems);
        let has_loaded = loaded.is_some();
        self.served[index].change = if has_loaded {
            Some(Change::new(loaded, bytes.ok(), state))
        } else {
            self.served[index].state = failure;
            self.handle_failure(index)
        };
        self.served[index].is_deferred = false;
        Some(has_loaded)
    }

    /// New settings apply even to a file that does not load, since they may take a host from it.
    fn handle_failure(&self, index: usize) -> Option<Change> {
        let Served { file, loaded, state, old_settings, .. } = &self.served[index];
        let name = file.path().display();
        if loaded.is_none() {
            warn!(file = %name, "not loaded");
            // Any copy is of an earlier file of this name, which must not come back at the next start.
            self.forget_copies([file.path()]);
            return None;
        }
        warn!(file = %name, "not reloaded; the last good version is still served");
        old_settings.as_ref()?;
        let Some(copy) = self.build_copy(file) else {
            error!(file = %name, "its old settings still apply, since --state-dir has no copy that loads with the new ones");
            return None;
        };
        Some(Change::new(Some(copy), None, *state))
    }

    fn build_copy(&self, file: &WatchedFile) -> Option<Loaded> {
        file.build(&self.last_good.read(file.path()), self.list.max_removed().is_some()).0
    }

    fn read(&mut self, index: usize) -> io::Result<Vec<u8>> {
        let Served { file, cache, .. } = &mut self.served[index];
        cache.forget(std::mem::take(self.watcher.changes(index)));
        file.read(cache)
    }

    /// In a tree, each broken file is replaced in `bytes` by its last good version, if there is one. The
    /// state that is returned is the one for a build that succeeds.
    fn build(
        &self,
        index: usize,
        bytes: &mut io::Result<Vec<u8>>,
    ) -> ((Option<Loaded>, Vec<Problem>), LoadState) {
        let (file, keeps_names) = (&self.served[index].file, self.list.max_removed().is_some());
        let (mut loaded, problems) = file.build(bytes, keeps_names);
        let broken: HashSet<_> = problems
            .iter()
            .filter(|it| it.severity == Severity::Contained)
            .filter_map(|it| it.part.as_deref())
            .collect();
        if broken.is_empty() {
            return ((loaded, problems), LoadState::Serving);
        }
        warn!(file = %file.path().display(), "each broken file is served in its last good version; without one, its directory answers 404");
        if let Some(mended) =
            bytes.as_ref().ok().and_then(|it| self.last_good.mend(file.path(), it, &broken))
        {
            *bytes = Ok(mended);
            loaded = file.build(bytes, keeps_names).0;
        }
        ((loaded, problems), LoadState::Refused)
    }

    /// If `bytes` is a bundle, watches its files and directories. Returns its digest, and whether one of
    /// its files is still being written.
    fn watch_parts(&mut self, index: usize, bytes: &io::Result<Vec<u8>>) -> Option<(u64, bool)> {
        let bytes = bytes.as_ref().ok().filter(|it| Bundle::is_in(it))?;
        let fresh = self.served[index].cache.take_fresh();
        self.watcher.watch_parts(index, &fresh, |path| self.served[index].cache.has(path));
        let unfinished = Vec::from_iter(
            fresh
                .into_iter()
                .filter(|it| matches!(it.1, Role::File) && has_writer(&it.0) == Some(true)),
        );
        let is_being_written = !unfinished.is_empty();
        self.watcher.changes(index).paths.extend(unfinished.into_iter().map(|it| it.0));
        Some((file::hash(bytes), is_being_written))
    }

    fn serves_besides_files(&self) -> bool {
        let features = self.metrics.features;
        features.postgres || features.origin || features.statics
    }

    /// Serves what has loaded. `changed` are the indexes of the files that are new to the table, in order.
    fn publish(&self, changed: &[usize]) {
        let loaded = || self.in_order().filter_map(|it| it.loaded.as_ref());
        self.table.update(|table| Loaded::install(loaded(), table));
        let (table, files) = (self.table.load(), &self.metrics.files);
        let has_new_geo = changed.iter().any(|&it| self.served[it].file.links().is_none());
        for (_, it) in self
            .served
            .iter()
            .enumerate()
            .filter(|it| has_new_geo || changed.binary_search(&it.0).is_ok())
        {
            let links = it.loaded.as_ref().and_then(Loaded::links);
            for problem in
                links.into_iter().flat_map(|it| unanswerable_rules(it, table.geo.as_deref()))
            {
                warn!("{}", problem.in_file(it.file.path()));
            }
        }
        files.entries.set(table.files.iter().map(|it| it.entries() as u64).sum());
        let failing = self.all().filter(|it| it.state != LoadState::Serving).count();
        files.failing.set(failing as u64 + u64::from(self.is_list_failing));
    }
}

/// A blank file is more likely a failed write than a deliberate removal of its links.
fn is_blank(bytes: &[u8]) -> bool {
    bytes.trim_ascii().is_empty()
}
