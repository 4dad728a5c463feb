//! Keeps the list of files current, as globs match other files and the config file names others.

use std::{mem, sync::Arc};

use arc_swap::ArcSwap;
use tracing::{error, info};

use super::{LoadState, Reloader, Served, WatchedFile, watch::WatchState};
use crate::files::{Cache, MaxRemoved};

/// The operator's settings for which files are served.
pub trait FileList: Send {
    /// The files as the globs match now, in order. `cache` learns of the directories that this depends on.
    fn files(&self, cache: &mut Cache) -> anyhow::Result<Vec<WatchedFile>>;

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

    /// Puts the listed files in place of the present ones. Returns those that are no longer listed.
    pub(super) fn relist(&mut self) -> anyhow::Result<Vec<Served>> {
        let mut searched = Cache::new(self.control.stop_flag());
        let files = self.list.files(&mut searched);
        self.watcher.watch_parts(self.list_index(), &searched.take_fresh(), |it| searched.has(it));
        *self.watcher.changes(self.list_index()) = Default::default();
        let files = files?;
        let mut old = Vec::from_iter(mem::take(&mut self.served).into_iter().map(Some));
        let mut origins = Vec::new();
        for file in &files {
            let at = old
                .iter()
                .position(|it| it.as_ref().is_some_and(|it| it.file.path() == file.path()));
            let known = at.and_then(|at| old[at].take());
            let is_changed = known.as_ref().is_some_and(|it| it.file != *file);
            let mut served = known.unwrap_or_else(|| Served::new(file.clone(), &self.control));
            if let Some(at) = at.filter(|_| is_changed) {
                (served.file, served.digest) = (file.clone(), None);
                *self.watcher.change(at) = WatchState::Due;
            }
            origins.push(at.ok_or_else(|| file.path().to_owned()));
            self.served.push(served);
        }
        self.watcher.rearrange(origins);
        self.listed.store(files.into());
        Ok(old.into_iter().flatten().collect())
    }

    /// Lists the files again if that is due. Those that have gone are served until the new ones have loaded.
    pub(super) fn relist_if_due(&mut self) -> bool {
        if !self.watcher.take_due(self.list_index()) {
            return false;
        }
        let outcome = self
            .relist()
            .inspect_err(|error| error!("the list of files stays as it was: {error:#}"));
        self.is_list_failing = outcome.is_err();
        self.unlisted.extend(outcome.into_iter().flatten().filter(|it| it.loaded.is_some()));
        true
    }

    /// Stops serving the files that are no longer listed, unless that would remove too much.
    pub(super) fn drop_unlisted(&mut self) {
        let is_back = |gone: &Served| {
            self.served.iter().any(|it| it.file.path() == gone.file.path() && it.loaded.is_some())
        };
        let unlisted =
            Vec::from_iter(mem::take(&mut self.unlisted).into_iter().filter(|it| !is_back(it)));
        let gone = Vec::from_iter(unlisted.iter().filter_map(|it| it.loaded.as_ref()));
        let outcome = self.check_removal(&gone, None);
        for mut served in unlisted {
            let name = served.file.path().display();
            match &outcome {
                Ok(()) => info!(file = %name, "no longer served"),
                Err(why) => {
                    if mem::replace(&mut served.state, LoadState::Refused) != LoadState::Refused {
                        error!(file = %name, "no longer listed, but still served: {why}");
                        self.metrics.files.failed_reloads.add(1);
                    }
                    self.unlisted.push(served);
                }
            }
        }
    }
}
