//! Keeps the host table in step with the link files, on a thread of its own.

mod file;
mod last_good;
mod watch;

use std::{
    io::{self, Read, Write},
    os::unix::net::UnixStream,
    path::Path,
    sync::Arc,
    time::Duration,
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tracing::{error, info, warn};

use self::{
    last_good::LastGood,
    watch::{WatchState, Watcher},
};
use super::{
    Problem,
    build::unanswerable_rules,
    dialects::{Format, NO_LINKS},
};
use crate::{
    metrics::Metrics,
    table::{FileTable, Published},
};

pub use file::{FileKind, Loaded, WatchedFile};

/// After a rename, time for a writer that we were not yet watching to show itself.
const SETTLE: Duration = Duration::from_millis(20);
/// How often to look again at what no event will announce.
const RECHECK: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
/// At start nothing older can serve, so a writer that has been silent this long is not waited for.
const WRITER_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Latest {
    Serving,
    Refused,
    /// The fault may pass with no change to the file, as a lack of descriptors does.
    Unreadable,
}

impl Latest {
    fn failure(bytes: &io::Result<Vec<u8>>) -> Self {
        match bytes {
            Err(error) if error.kind() != io::ErrorKind::InvalidData => Self::Unreadable,
            _ => Self::Refused,
        }
    }
}

pub struct Reloader {
    files: Vec<WatchedFile>,
    latest: Vec<Latest>,
    /// A SIGHUP has already been told that this file is being written.
    deferred: Vec<bool>,
    watcher: Watcher,
    last_good: LastGood,
    table: Arc<Published>,
    metrics: Arc<Metrics>,
}

/// Asks the reloader to read every file again.
pub struct Trigger(UnixStream);

impl Trigger {
    pub fn pull(&self) {
        // A full socket means that a reload is already due.
        _ = (&self.0).write(&[0]);
    }
}

impl Reloader {
    /// Loads every file into `table`, or the last good version of one that is bad. It logs every problem
    /// in all of them before it fails.
    pub fn load(
        files: Vec<WatchedFile>,
        state_dir: Option<&Path>,
        table: Arc<Published>,
        metrics: Arc<Metrics>,
    ) -> anyhow::Result<Self> {
        // Watching starts first, so that no change can fall between the two.
        let watcher = Watcher::new(files.iter().map(|file| file.path.clone()).collect());
        files.iter().for_each(wait_for_writer);
        let mut reloader = Self {
            latest: vec![Latest::Serving; files.len()],
            deferred: vec![false; files.len()],
            last_good: LastGood::new(state_dir, files.iter().map(|file| file.path.as_path())),
            files,
            watcher,
            table,
            metrics,
        };
        let loaded: Vec<_> =
            (0..reloader.files.len()).map(|index| reloader.load_first(index)).collect();
        let Some(loaded) = loaded.into_iter().collect::<Option<Vec<_>>>() else {
            anyhow::bail!("the files have errors");
        };
        reloader.table.update(|table| {
            (0..).zip(loaded).for_each(|(index, loaded)| loaded.install(index, table))
        });
        // Only now is it known whether anything is served besides a file with no links.
        let table = reloader.table.load();
        for index in (0..table.files.len()).filter(|&it| table.files[it].entries() == 0) {
            reloader.settle_empty(index)?;
        }
        (0..table.files.len()).for_each(|index| reloader.warn_of_places(index));
        reloader.update_gauges();
        Ok(reloader)
    }

    fn load_first(&mut self, index: usize) -> Option<Loaded> {
        let file = &self.files[index];
        let bytes = file.read();
        match (report(file, file.build(&bytes)), &bytes) {
            (Some(loaded), Ok(bytes)) => {
                if !loaded.is_empty() {
                    self.last_good.keep(&file.path, bytes);
                }
                Some(loaded)
            }
            _ => self.fall_back(index, Latest::failure(&bytes)),
        }
    }

    /// Decides at start what a reload would have decided of a file with no links.
    fn settle_empty(&mut self, index: usize) -> anyhow::Result<()> {
        let bytes = self.files[index].read()?;
        if !self.refuses_empty(index, &bytes) {
            self.last_good.keep(&self.files[index].path, &bytes);
            return Ok(());
        }
        match self.fall_back(index, Latest::Refused) {
            Some(loaded) => self.table.update(|table| loaded.install(index, table)),
            None => anyhow::ensure!(self.serves_besides(index), "there is nothing to serve"),
        }
        Ok(())
    }

    /// A blank file is more likely a failed write than a wish to take its links down, and so is one
    /// that would leave nothing to serve.
    fn refuses_empty(&self, index: usize, bytes: &[u8]) -> bool {
        bytes.trim_ascii().is_empty() || !self.serves_besides(index)
    }

    /// Whether the daemon has anything to serve apart from this file.
    fn serves_besides(&self, file: usize) -> bool {
        let has_entries = |(index, it): (usize, &Arc<FileTable>)| index != file && it.entries() > 0;
        let features = self.metrics.features;
        features.postgres
            || features.origin
            || self.table.load().files.iter().enumerate().any(has_entries)
    }

    fn fall_back(&mut self, index: usize, failure: Latest) -> Option<Loaded> {
        let file = &self.files[index];
        let loaded = file.build(&self.last_good.read(&file.path)).0?;
        warn!(file = %file.path.display(), "not loaded; the last good version is served, from the state directory");
        self.latest[index] = failure;
        Some(loaded)
    }

    /// For a link file, of its own rules; for the `--geoip` file, of every link file's.
    fn warn_of_places(&self, changed: usize) {
        let table = self.table.load();
        for (index, (file, links)) in self.files.iter().zip(&table.files).enumerate() {
            if changed == index || changed >= table.files.len() {
                unanswerable_rules(links, table.geo.as_deref())
                    .for_each(|it| warn!("{}", it.in_file(&file.path)));
            }
        }
    }

    /// Returns the trigger, and the loop to run on a thread until the trigger is dropped.
    pub fn into_loop(mut self) -> io::Result<(Trigger, impl FnOnce() -> io::Result<()>)> {
        let (trigger, requests) = UnixStream::pair()?;
        trigger.set_nonblocking(true)?;
        requests.set_nonblocking(true)?;
        Ok((Trigger(trigger), move || self.run(&requests)))
    }

    fn run(&mut self, mut requests: &UnixStream) -> io::Result<()> {
        loop {
            if !self.watcher.any_due() {
                let is_unsettled =
                    self.watcher.any_writing() || self.latest.contains(&Latest::Unreadable);
                let timeout = (self.table.reclaim() || is_unsettled).then_some(&RECHECK);
                let mut sources = vec![PollFd::new(&requests, PollFlags::IN)];
                sources.extend(
                    self.watcher.fd().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)),
                );
                if rustix::io::retry_on_intr(|| poll(&mut sources, timeout))? == 0 {
                    self.recheck();
                }
            }
            self.watcher.catch_up();
            match requests.read(&mut [0; 256]) {
                Ok(0) => return Ok(()),
                Ok(_) => self.mark_all(),
                Err(_) => {}
            }
            if self.watcher.any_due() {
                self.watcher.follow_paths();
                std::thread::sleep(SETTLE);
                self.watcher.catch_up();
                (0..self.files.len()).for_each(|index| self.reload_if_due(index));
                self.table.reclaim();
            }
        }
    }

    /// Changing a file's time or length by name looks like a write that is never closed.
    fn recheck(&mut self) {
        for (index, file) in self.files.iter().enumerate() {
            let change = self.watcher.change(index);
            let is_ready = match change {
                WatchState::Writing => file.has_writer() == Some(false),
                _ => {
                    self.latest[index] == Latest::Unreadable
                        && Latest::failure(&file.read()) != Latest::Unreadable
                }
            };
            if is_ready {
                *change = WatchState::Due;
            }
        }
    }

    fn mark_all(&mut self) {
        for (index, file) in self.files.iter().enumerate() {
            let (change, name) = (self.watcher.change(index), file.path.display());
            match file.has_writer() {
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
        if file.has_writer() == Some(true) {
            *self.watcher.change(index) = WatchState::Writing;
            return;
        }
        let bytes = file.read();
        self.watcher.catch_up();
        if self.watcher.was_written(index) {
            return;
        }
        let failure = Latest::failure(&bytes);
        let (mut loaded, mut problems) = file.build(&bytes);
        let is_refused = |it: &mut Loaded| {
            it.is_empty() && bytes.as_ref().is_ok_and(|bytes| self.refuses_empty(index, bytes))
        };
        if loaded.take_if(is_refused).is_some() {
            problems.retain(|it| it.message != NO_LINKS);
            problems.push(Problem::of_file(NO_LINKS));
        }
        let loaded = report(file, (loaded, problems));
        self.latest[index] = if loaded.is_some() { Latest::Serving } else { failure };
        self.deferred[index] = false;
        match loaded {
            Some(loaded) => {
                self.table.update(|table| loaded.install(index, table));
                bytes.iter().for_each(|bytes| self.last_good.keep(&file.path, bytes));
                self.warn_of_places(index);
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
        self.metrics
            .files
            .failing
            .set(self.latest.iter().filter(|&&latest| latest != Latest::Serving).count() as u64);
    }
}

fn wait_for_writer(file: &WatchedFile) {
    let silence = || std::fs::metadata(&file.path).ok()?.modified().ok()?.elapsed().ok();
    while file.has_writer() == Some(true) {
        if silence().is_none_or(|silence| silence > WRITER_PATIENCE) {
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
        match problem.is_error() {
            true => error!("{}", problem.in_file(&file.path)),
            false => warn!("{}", problem.in_file(&file.path)),
        }
    }
    let name = file.path.display();
    loaded.inspect(|loaded| match (loaded, file.holds) {
        (Loaded::Links(table), FileKind::Links(options, _)) => {
            if options.is_assumed && options.format == Format::Netlify {
                info!(file = %name, "read as Netlify's, by its name; for Cloudflare Pages, give --format cloudflare-pages");
            }
            info!(file = %name, format = %options.format.name(), entries = table.entries(), "loaded")
        }
        (Loaded::Places(geo), _) if !geo.has_ipv6() => {
            warn!(file = %name, "loaded, but it has IPv4 addresses only: visitors on IPv6 have no place")
        }
        _ => info!(file = %name, "loaded"),
    })
}
