//! Keeps the host table in step with the link files, on a thread of its own.

mod file;
mod watch;

use std::{
    io::{self, Read, Write},
    os::unix::net::UnixStream,
    sync::Arc,
    time::Duration,
};

pub use file::LinkFile;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tracing::{error, info, warn};

use self::watch::{Change, Watcher};
use crate::{
    formats::Problem,
    metrics::Metrics,
    table::{FileTable, Published},
};

/// After a rename, time for a writer that we were not yet watching to show itself.
const SETTLE: Duration = Duration::from_millis(20);
const RECLAIM_EVERY: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

pub struct Reloader {
    files: Vec<LinkFile>,
    failing: Vec<bool>,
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
        files: Vec<LinkFile>,
        table: Arc<Published>,
        metrics: Arc<Metrics>,
    ) -> anyhow::Result<Self> {
        // Watching starts first, so that no change can fall between the two.
        let watcher = Watcher::new(files.iter().map(|file| file.path.clone()).collect());
        let loaded: Vec<_> = files.iter().map(|file| report(file, file.load())).collect();
        let Some(loaded) = loaded.into_iter().collect() else {
            anyhow::bail!("the link files have errors");
        };
        table.update(|table| table.files = loaded);
        let reloader = Self { failing: vec![false; files.len()], files, watcher, table, metrics };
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
                let timeout = self.table.reclaim().then_some(&RECLAIM_EVERY);
                let mut sources = vec![PollFd::new(&requests, PollFlags::IN)];
                sources.extend(
                    self.watcher.fd().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)),
                );
                rustix::io::retry_on_intr(|| poll(&mut sources, timeout))?;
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

    fn mark_all(&mut self) {
        for (index, file) in self.files.iter().enumerate() {
            match self.watcher.change(index) {
                Change::Writing => {
                    info!(file = %file.path.display(), "still being written; it is read once closed")
                }
                change => *change = Change::Due,
            }
        }
    }

    fn reload_if_due(&mut self, index: usize) {
        if !self.watcher.take_due(index) {
            return;
        }
        let file = &self.files[index];
        let bytes = file.read();
        self.watcher.catch_up();
        if self.watcher.was_written(index) {
            return;
        }
        let loaded = report(file, file.build(bytes));
        self.failing[index] = loaded.is_none();
        match loaded {
            Some(loaded) => {
                self.table.update(|table| table.files[index] = loaded);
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
            .set(self.failing.iter().filter(|&&failing| failing).count() as u64);
    }
}

fn report(
    file: &LinkFile,
    (table, problems): (Option<FileTable>, Vec<Problem>),
) -> Option<Arc<FileTable>> {
    for problem in problems {
        match problem.is_error() {
            true => error!("{}", problem.in_file(&file.path)),
            false => warn!("{}", problem.in_file(&file.path)),
        }
    }
    table
        .inspect(|table| info!(file = %file.path.display(), entries = table.entries(), "loaded"))
        .map(Arc::new)
}
