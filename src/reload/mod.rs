//! Keeps the host table in step with the link files, on a thread of its own.

mod file;
mod watch;

use std::{
    io::{self, Read, Write},
    os::unix::net::UnixStream,
    sync::Arc,
    time::Duration,
};

pub use file::{Holds, Loaded, WatchedFile};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tracing::{error, info, warn};

use self::watch::{Change, Watcher};
use crate::{formats::Problem, metrics::Metrics, table::Published};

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

pub struct Reloader {
    files: Vec<WatchedFile>,
    latest: Vec<Latest>,
    /// A SIGHUP has already been told that this file is being written.
    deferred: Vec<bool>,
    watcher: Watcher,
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
    /// Loads every file into `table`, and logs every problem in all of them before it fails.
    pub fn load(
        files: Vec<WatchedFile>,
        table: Arc<Published>,
        metrics: Arc<Metrics>,
    ) -> anyhow::Result<Self> {
        // Watching starts first, so that no change can fall between the two.
        let watcher = Watcher::new(files.iter().map(|file| file.path.clone()).collect());
        files.iter().for_each(wait_for_writer);
        let loaded: Vec<_> = files.iter().map(|file| report(file, file.load())).collect();
        let Some(loaded) = loaded.into_iter().collect::<Option<Vec<_>>>() else {
            anyhow::bail!("the files have errors");
        };
        table.update(|table| {
            (0..).zip(loaded).for_each(|(index, loaded)| loaded.install(index, table))
        });
        let reloader = Self {
            latest: vec![Latest::Serving; files.len()],
            deferred: vec![false; files.len()],
            files,
            watcher,
            table,
            metrics,
        };
        reloader.update_gauges();
        Ok(reloader)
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
                Change::Writing => file.has_writer() == Some(false),
                _ => self.latest[index] == Latest::Unreadable && file.read().is_ok(),
            };
            if is_ready {
                *change = Change::Due;
            }
        }
    }

    fn mark_all(&mut self) {
        for (index, file) in self.files.iter().enumerate() {
            let (change, name) = (self.watcher.change(index), file.path.display());
            match file.has_writer() {
                Some(true) => info!(file = %name, "still being written; it is read once closed"),
                None if *change == Change::Writing && !self.deferred[index] => {
                    warn!(file = %name, "written and not seen closed; another SIGHUP reads it anyway");
                    self.deferred[index] = true;
                }
                _ => *change = Change::Due,
            }
        }
    }

    fn reload_if_due(&mut self, index: usize) {
        if !self.watcher.take_due(index) {
            return;
        }
        let file = &self.files[index];
        if file.has_writer() == Some(true) {
            *self.watcher.change(index) = Change::Writing;
            return;
        }
        let bytes = file.read();
        self.watcher.catch_up();
        if self.watcher.was_written(index) {
            return;
        }
        let failure = if bytes.is_ok() { Latest::Refused } else { Latest::Unreadable };
        let loaded = report(file, file.build(bytes));
        self.latest[index] = if loaded.is_some() { Latest::Serving } else { failure };
        self.deferred[index] = false;
        match loaded {
            Some(loaded) => {
                self.table.update(|table| loaded.install(index, table));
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
    loaded.inspect(|loaded| match loaded {
        Loaded::Links(table) => {
            info!(file = %file.path.display(), entries = table.entries(), "loaded")
        }
        Loaded::Places(_) => info!(file = %file.path.display(), "loaded"),
    })
}
