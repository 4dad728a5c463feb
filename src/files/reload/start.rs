//! Loads the files when the daemon starts, when only the state directory has older versions to go on serving.

use std::{net::SocketAddr, path::Path, sync::Arc, time::Duration};

use tracing::warn;

use super::{
    FileList, LoadState, Loaded, Reloader, SETTLE, Served, WatchedFile, is_blank,
    last_good::LastGood, last_run::LastRun, report::report, watch::Watcher,
};
use crate::{
    files::Cache,
    metrics::Metrics,
    system::{control::Control, file_lease::has_writer},
    table::Published,
};

/// The daemon stops waiting for a writer that has not modified the file for this long.
const WRITER_IDLE_TIMEOUT: Duration = Duration::from_secs(2);

impl Reloader {
    /// Loads every file into `table`, using the last good version of any that is bad. The problems
    /// of all files are logged before an error is returned.
    pub fn load(
        list: Box<dyn FileList>,
        state_dir: Option<&Path>,
        admin: SocketAddr,
        table: Arc<Published>,
        metrics: Arc<Metrics>,
        control: Control,
    ) -> anyhow::Result<Self> {
        let last_good = LastGood::new(state_dir, admin);
        let mut last_run = LastRun::read(&last_good);
        let mut reloader = Self {
            list,
            is_list_failing: false,
            matches: std::mem::take(&mut last_run.matches),
            listed: Default::default(),
            served: Vec::new(),
            unlisted: Vec::new(),
            control,
            recheck_at: None,
            watcher: Watcher::new(),
            last_good,
            copies_to_keep: Vec::new(),
            table,
            metrics,
        };
        // This watches the files before they are read, so that no change is missed in between.
        reloader.relist()?;
        let listed = reloader.served.iter().map(|it| it.file.path());
        reloader.last_good.prune(listed.chain(last_run.paths()));
        let all = 0..reloader.served.len();
        for index in all.clone() {
            reloader.watcher.take_due(index);
            wait_for_writer(&reloader.served[index].file);
            reloader.served[index].loaded = reloader.load_at_start(index);
        }
        // A running daemon goes on when a glob finds a broken file, so that must not stop the next start.
        let can_start = |(index, it): (usize, &Served)| {
            it.loaded.is_some()
                || !reloader.list.names(it.file.path()) && reloader.serves_besides(index)
        };
        anyhow::ensure!(reloader.served.iter().enumerate().all(can_start), "the files have errors");
        // Whether a file with no links is acceptable depends on what else is served, which is known
        // only after all files have loaded.
        for index in all.clone() {
            if reloader.served[index].loaded.as_ref().is_some_and(Loaded::is_empty) {
                reloader.handle_empty_at_start(index)?;
            }
        }
        if reloader.list.max_removed().is_some() {
            reloader.resume(last_run);
        }
        for (index, _) in &reloader.copies_to_keep {
            let Served { file, loaded, .. } = &reloader.served[*index];
            report(file, loaded.as_ref(), &[]);
        }
        reloader.settle_changes();
        reloader.publish(&Vec::from_iter(all));
        Ok(reloader)
    }

    fn load_at_start(&mut self, index: usize) -> Option<Loaded> {
        let bytes = self.read(index);
        self.served[index].digest = self.watch_parts(index, &bytes).map(|it| it.0);
        let (failure, mut bytes) = (LoadState::failure(&bytes), bytes);
        let ((loaded, problems), state) = self.build(index, &mut bytes);
        self.served[index].state = state;
        report(&self.served[index].file, None, &problems);
        match (loaded, bytes) {
            (Some(loaded), Ok(bytes)) => {
                if !loaded.is_empty() {
                    self.copies_to_keep.push((index, bytes));
                }
                Some(loaded)
            }
            _ => {
                self.served[index].state = failure;
                self.fall_back(index, failure)
            }
        }
    }

    /// Accepts or refuses a file with no links by the same rule as a reload does.
    fn handle_empty_at_start(&mut self, index: usize) -> anyhow::Result<()> {
        let bytes = self.served[index].file.read(&mut Cache::default())?;
        if !is_blank(&bytes) && self.serves_besides(index) {
            self.copies_to_keep.push((index, bytes));
            return Ok(());
        }
        match self.fall_back(index, LoadState::Refused) {
            Some(loaded) => self.served[index].loaded = Some(loaded),
            None => anyhow::ensure!(self.serves_besides(index), "there is nothing to serve"),
        }
        Ok(())
    }

    /// Whether the daemon has anything to serve apart from this file.
    fn serves_besides(&self, file: usize) -> bool {
        let has_entries = |(index, it): (usize, &Served)| {
            index != file && it.loaded.as_ref().is_some_and(Loaded::has_entries)
        };
        self.serves_besides_files() || self.served.iter().enumerate().any(has_entries)
    }

    fn fall_back(&mut self, index: usize, failure: LoadState) -> Option<Loaded> {
        let file = &self.served[index].file;
        let loaded = self.build_copy(file)?;
        warn!(file = %file.path().display(), "not loaded; the last good version is served, from the state directory");
        self.served[index].state = failure;
        Some(loaded)
    }
}

fn wait_for_writer(file: &WatchedFile) {
    let idle_time = || std::fs::metadata(file.path()).ok()?.modified().ok()?.elapsed().ok();
    while has_writer(file.path()) == Some(true) {
        if idle_time().is_none_or(|idle_time| idle_time > WRITER_IDLE_TIMEOUT) {
            return warn!(file = %file.path().display(), "open for writing; it is read again once closed");
        }
        std::thread::sleep(SETTLE);
    }
}
