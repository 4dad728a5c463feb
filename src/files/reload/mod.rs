//! Keeps the host table in step with the link files, on a thread of its own.

mod file;
mod last_good;
mod parts;
mod watch;

use std::{
    collections::HashSet,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    io,
    os::fd::OwnedFd,
    path::Path,
    sync::Arc,
    time::Duration,
};

pub use file::{FileKind, Loaded, WatchedFile};
use tokio::{
    io::unix::AsyncFd,
    time::{Instant, sleep_until},
};
use tracing::{error, info, warn};

use self::{
    last_good::LastGood,
    watch::{WatchState, Watcher},
};
use super::{
    Problem, Severity,
    build::unanswerable_rules,
    dialects::{Bundle, Format},
    gather::{Cache, Role},
};
use crate::{
    link::fields::Cause,
    metrics::Metrics,
    system::{control::Control, file_lease::has_writer},
    table::{FileTable, Published},
};

/// The pause before a changed file is read. After a rename, it gives a writer that was not yet
/// being watched time to cause an event.
const SETTLE: Duration = Duration::from_millis(20);
/// How often to poll for the changes that cause no inotify event.
const RECHECK: Duration = Duration::from_millis(100);
/// At startup there is no older version to serve meanwhile, so the daemon stops waiting for a
/// writer that has not modified the file for this long.
const WRITER_IDLE_TIMEOUT: Duration = Duration::from_secs(2);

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

pub struct Reloader {
    files: Vec<WatchedFile>,
    load_states: Vec<LoadState>,
    /// For each file: a SIGHUP has already skipped it because it seemed to be being written, so the
    /// next SIGHUP reads it anyway.
    deferred: Vec<bool>,
    /// For each tree, or configuration with includes: a digest of what was last loaded. Much happens in
    /// their directories that leaves them as they were.
    digests: Vec<Option<u64>>,
    caches: Vec<Cache>,
    /// A stop ends even a walk through a tree.
    control: Control,
    /// Events must not put this off, since a busy neighbour of a file causes them too.
    recheck_at: Option<Instant>,
    watcher: Watcher,
    last_good: LastGood,
    /// The files as they were loaded at start. Copying a large one takes a while, so the reloader does
    /// it on its own thread, and the start does not wait.
    copies_to_keep: Vec<(usize, Vec<u8>)>,
    table: Arc<Published>,
    metrics: Arc<Metrics>,
}

impl Reloader {
    /// Loads every file into `table`, using the last good version of any that is bad. The problems
    /// of all files are logged before an error is returned.
    pub fn load(
        files: Vec<WatchedFile>,
        state_dir: Option<&Path>,
        table: Arc<Published>,
        metrics: Arc<Metrics>,
        control: Control,
    ) -> anyhow::Result<Self> {
        // Watch before reading, so that no change is missed in between.
        let watcher = Watcher::new(files.iter().map(|file| file.path.clone()).collect());
        files.iter().for_each(wait_for_writer);

        let mut reloader = Self {
            caches: files.iter().map(|_| Cache::new(control.stop_flag())).collect(),
            control,
            recheck_at: None,
            load_states: vec![LoadState::Serving; files.len()],
            deferred: vec![false; files.len()],
            digests: vec![None; files.len()],
            last_good: LastGood::new(state_dir, files.iter().map(|file| file.path.as_path())),
            copies_to_keep: Vec::new(),
            files,
            watcher,
            table,
            metrics,
        };
        let loaded: Vec<_> =
            (0..reloader.files.len()).map(|index| reloader.load_at_start(index)).collect();
        let Some(loaded) = loaded.into_iter().collect::<Option<Vec<_>>>() else {
            anyhow::bail!("the files have errors");
        };
        reloader.table.update(|table| {
            (0..).zip(loaded).for_each(|(index, loaded)| loaded.install(index, table))
        });
        // Whether a file with no links is acceptable depends on what else is served, which is known
        // only after all files have loaded.
        let table = reloader.table.load();
        for index in (0..table.files.len()).filter(|&it| table.files[it].entries() == 0) {
            reloader.handle_empty_at_start(index)?;
        }
        (0..table.files.len()).for_each(|index| reloader.warn_of_geo_rules(index));
        reloader.update_gauges();
        Ok(reloader)
    }

    fn load_at_start(&mut self, index: usize) -> Option<Loaded> {
        let bytes = self.read(index);
        self.digests[index] = self.watch_parts(index, &bytes).map(|it| it.0);
        let (failure, mut bytes) = (LoadState::failure(&bytes), bytes);
        let (built, state) = self.build(index, &mut bytes);
        self.load_states[index] = state;
        match (report(&self.files[index], built), bytes) {
            (Some(loaded), Ok(bytes)) => {
                if !loaded.is_empty() {
                    self.copies_to_keep.push((index, bytes));
                }
                Some(loaded)
            }
            _ => self.fall_back(index, failure),
        }
    }

    fn read(&mut self, index: usize) -> io::Result<Vec<u8>> {
        self.caches[index].forget(std::mem::take(self.watcher.changes(index)));
        self.files[index].read_changed(&mut self.caches[index])
    }

    /// In a tree, each broken file is replaced in `bytes` by its last good version, if there is one. The
    /// state that is returned is the one for a build that succeeds.
    fn build(
        &self,
        index: usize,
        bytes: &mut io::Result<Vec<u8>>,
    ) -> ((Option<Loaded>, Vec<Problem>), LoadState) {
        let file = &self.files[index];
        let (mut loaded, problems) = file.build(bytes);
        let broken: HashSet<_> = problems
            .iter()
            .filter(|it| it.severity == Severity::Contained)
            .filter_map(|it| it.part.as_deref())
            .collect();
        if broken.is_empty() {
            return ((loaded, problems), LoadState::Serving);
        }
        warn!(file = %file.path.display(), "each broken file is served in its last good version; without one, its directory answers 404");
        if let Some(mended) =
            bytes.as_ref().ok().and_then(|it| self.last_good.mend(&file.path, it, &broken))
        {
            *bytes = Ok(mended);
            loaded = file.build(bytes).0;
        }
        ((loaded, problems), LoadState::Refused)
    }

    /// If `bytes` is a bundle, watches its files and directories. Returns its digest, and whether one of
    /// its files is still being written.
    fn watch_parts(&mut self, index: usize, bytes: &io::Result<Vec<u8>>) -> Option<(u64, bool)> {
        let bytes = bytes.as_ref().ok().filter(|it| Bundle::is_in(it))?;
        let fresh = self.caches[index].take_fresh();
        self.watcher.watch_parts(index, &fresh, |path| self.caches[index].has(path));
        let unfinished = Vec::from_iter(
            fresh
                .into_iter()
                .filter(|it| matches!(it.1, Role::File) && has_writer(&it.0) == Some(true)),
        );
        let is_being_written = !unfinished.is_empty();
        self.watcher.changes(index).paths.extend(unfinished.into_iter().map(|it| it.0));
        Some((BuildHasherDefault::<DefaultHasher>::default().hash_one(bytes), is_being_written))
    }

    /// At startup, accepts or refuses a file with no links by the same rule as a reload does.
    fn handle_empty_at_start(&mut self, index: usize) -> anyhow::Result<()> {
        let bytes = self.files[index].read()?;
        if !self.refuses_empty(index, &bytes) {
            self.last_good.keep(&self.files[index].path, &bytes);
            return Ok(());
        }
        match self.fall_back(index, LoadState::Refused) {
            Some(loaded) => self.table.update(|table| loaded.install(index, table)),
            None => anyhow::ensure!(self.serves_besides(index), "there is nothing to serve"),
        }
        Ok(())
    }

    /// Whether to refuse a file that has no links. If it is blank, or would leave nothing to serve,
    /// it is more likely a failed write than a deliberate removal of its links.
    fn refuses_empty(&self, index: usize, bytes: &[u8]) -> bool {
        bytes.trim_ascii().is_empty() || !self.serves_besides(index)
    }

    /// Whether the daemon has anything to serve apart from this file.
    fn serves_besides(&self, file: usize) -> bool {
        let has_entries = |(index, it): (usize, &Arc<FileTable>)| index != file && it.entries() > 0;
        let features = self.metrics.features;
        features.postgres
            || features.origin
            || features.statics
            || self.table.load().files.iter().enumerate().any(has_entries)
    }

    fn fall_back(&mut self, index: usize, failure: LoadState) -> Option<Loaded> {
        let file = &self.files[index];
        let loaded = file.build(&self.last_good.read(&file.path)).0?;
        warn!(file = %file.path.display(), "not loaded; the last good version is served, from the state directory");
        self.load_states[index] = failure;
        Some(loaded)
    }

    /// Warns of rules that the GeoIP data cannot answer. If `changed` is a link file, only its
    /// rules are checked. If it is the `--geoip` file, the rules of every link file are.
    fn warn_of_geo_rules(&self, changed: usize) {
        let table = self.table.load();
        for (index, (file, links)) in self.files.iter().zip(&table.files).enumerate() {
            if changed == index || changed >= table.files.len() {
                unanswerable_rules(links, table.geo.as_deref())
                    .for_each(|it| warn!("{}", it.in_file(&file.path)));
            }
        }
    }

    pub async fn run(mut self, on_ready: impl FnOnce()) -> io::Result<()> {
        let inotify = self.watcher.readiness()?;
        on_ready();
        for (index, bytes) in std::mem::take(&mut self.copies_to_keep) {
            self.last_good.keep(&self.files[index].path, &bytes);
        }
        while !self.control.is_stopped() {
            if !self.watcher.any_due() {
                self.wait_for_news(inotify.as_ref()).await;
            }
            self.watcher.process_events();
            if self.control.take_reload() {
                self.mark_all_due();
            }
            if self.watcher.any_due() {
                self.watcher.follow_paths();
                std::thread::sleep(SETTLE);
                self.watcher.process_events();
                (0..self.files.len()).for_each(|index| self.reload_if_due(index));
                self.table.reclaim();
            }
        }
        Ok(())
    }

    /// Sleeps until an event or a signal, and polls only while there is something to poll for.
    async fn wait_for_news(&mut self, inotify: Option<&AsyncFd<OwnedFd>>) {
        let is_unsettled = self.table.reclaim()
            || self.watcher.any_writing()
            || self.load_states.contains(&LoadState::Unreadable);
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
        for (index, file) in self.files.iter().enumerate() {
            let change = self.watcher.change(index);
            let is_ready = match change {
                WatchState::Writing => has_writer(&file.path) == Some(false),
                _ => {
                    self.load_states[index] == LoadState::Unreadable
                        && LoadState::failure(&file.read_changed(&mut self.caches[index]))
                            != LoadState::Unreadable
                }
            };
            if is_ready {
                *change = WatchState::Due;
            }
        }
    }

    /// Handles SIGHUP: marks every file as due, except those that are still being written.
    fn mark_all_due(&mut self) {
        self.digests.fill(None);
        for (index, file) in self.files.iter().enumerate() {
            self.watcher.changes(index).is_everything = true;
            let (change, name) = (self.watcher.change(index), file.path.display());
            match has_writer(&file.path) {
                Some(true) => info!(file = %name, "still being written; it is read once closed"),
                None if *change == WatchState::Writing && !self.deferred[index] => {
                    warn!(file = %name, "written and not seen closed; another SIGHUP reads it anyway");
                    self.deferred[index] = true;
                }
                _ => *change = WatchState::Due,
            }
        }
    }

    fn reload_if_due(&mut self, index: usize) {
        if !self.watcher.take_due(index) {
            return;
        }
        let file = &self.files[index];
        if has_writer(&file.path) == Some(true) {
            *self.watcher.change(index) = WatchState::Writing;
            return;
        }
        let bytes = self.read(index);
        self.watcher.process_events();
        // If the file changed while it was being read, the bytes may be inconsistent.
        if self.watcher.was_written(index) || self.control.is_stopped() {
            return;
        }
        let digest = match self.watch_parts(index, &bytes) {
            Some((_, true)) => return *self.watcher.change(index) = WatchState::Writing,
            Some((digest, _)) if self.digests[index] == Some(digest) => return,
            other => other.map(|it| it.0),
        };
        self.digests[index] = digest;
        let (file, failure, mut bytes) = (&self.files[index], LoadState::failure(&bytes), bytes);
        let ((mut loaded, mut problems), state) = self.build(index, &mut bytes);
        let is_refused = |it: &mut Loaded| {
            it.is_empty() && bytes.as_ref().is_ok_and(|bytes| self.refuses_empty(index, bytes))
        };
        if loaded.take_if(is_refused).is_some() {
            problems.retain(|it| it.remark.cause != Cause::NoLinks);
            problems.push(Problem::of_file(Cause::NoLinks));
        }
        let loaded = report(file, (loaded, problems));
        self.load_states[index] = if loaded.is_some() { state } else { failure };
        self.deferred[index] = false;
        match loaded {
            Some(loaded) => {
                self.table.update(|table| loaded.install(index, table));
                if let Ok(bytes) = &bytes {
                    self.last_good.keep(&file.path, bytes);
                }
                self.warn_of_geo_rules(index);
                self.metrics.files.reloads.add(1);
            }
            None => {
                warn!(file = %file.path.display(), "not reloaded; the last good version is still served");
                self.metrics.files.failed_reloads.add(1);
            }
        }
        self.update_gauges();
    }

    fn update_gauges(&self) {
        let entries: usize = self.table.load().files.iter().map(|file| file.entries()).sum();
        self.metrics.files.entries.set(entries as u64);
        let failing = self.load_states.iter().filter(|&&state| state != LoadState::Serving);
        self.metrics.files.failing.set(failing.count() as u64);
    }
}

fn wait_for_writer(file: &WatchedFile) {
    let idle_time = || std::fs::metadata(&file.path).ok()?.modified().ok()?.elapsed().ok();
    while has_writer(&file.path) == Some(true) {
        if idle_time().is_none_or(|idle_time| idle_time > WRITER_IDLE_TIMEOUT) {
            return warn!(file = %file.path.display(), "open for writing; it is read again once closed");
        }
        std::thread::sleep(SETTLE);
    }
}

fn report(
    file: &WatchedFile,
    (loaded, problems): (Option<Loaded>, Vec<Problem>),
) -> Option<Loaded> {
    for problem in problems {
        if problem.severity != Severity::Warning {
            error!("{}", problem.in_file(&file.path))
        } else {
            warn!("{}", problem.in_file(&file.path))
        }
    }
    let name = file.path.display();
    match (loaded.as_ref()?, file.kind) {
        (Loaded::Links(table), FileKind::Links(options, _)) => {
            if options.is_format_inferred && options.format == Format::Netlify {
                info!(file = %name, "read as Netlify's, by its name; for Cloudflare Pages, give --format cloudflare-pages");
            }
            info!(file = %name, format = %options.format.name(), entries = table.entries(), "loaded")
        }
        (Loaded::GeoIp(geo), _) if !geo.has_ipv6() => {
            warn!(file = %name, "loaded, but it has IPv4 addresses only: visitors on IPv6 have no place")
        }
        _ => info!(file = %name, "loaded"),
    }
    loaded
}
