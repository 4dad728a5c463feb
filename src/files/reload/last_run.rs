//! Keeps the list of what is served in the state directory, so that a start can be judged as a reload is.

use std::{collections::HashMap, mem, path::Path};

use serde::{Deserialize, Serialize};

use super::{Change, LastGood, Matches, Reloader, Served, WatchedFile};
use crate::files::{LinkFile, absolute};

#[derive(Default, Serialize, Deserialize)]
pub(super) struct LastRun {
    pub matches: Matches,
    /// In the order that they were tried.
    files: Vec<Earlier>,
}

#[derive(Serialize, Deserialize)]
struct Earlier {
    /// With its absolute path, and the settings that its copy was served with.
    file: LinkFile,
    held_at_total: Option<usize>,
}

impl LastRun {
    pub fn read(last_good: &LastGood) -> Self {
        let bytes = last_good.read_list().unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.files.iter().map(|it| &*it.file.path)
    }
}

impl Reloader {
    pub(super) fn keep_list(&self) {
        let earlier = |served: &Served| {
            served.loaded.as_ref()?;
            let file = served.old_settings.as_ref().unwrap_or(&served.file).links()?;
            let file = LinkFile { path: absolute(&file.path), ..file.clone() };
            Some(Earlier { file, held_at_total: served.held_at_total })
        };
        let files = Vec::from_iter(self.in_order().filter_map(earlier));
        let is_needed = !files.is_empty() || !self.matches.is_empty();
        let bytes = serde_json::to_vec(&LastRun { matches: self.matches.clone(), files });
        self.last_good.keep_list(bytes.ok().filter(|_| is_needed).as_deref());
    }

    /// Puts back what the last run served, and makes changes of all that has just loaded and differs from it.
    pub(super) fn resume(&mut self, last_run: LastRun) {
        let mut places = HashMap::<_, Vec<_>>::new();
        for (index, served) in self.served.iter().enumerate() {
            places.entry(absolute(served.file.path())).or_default().push(index);
        }
        let mut read = HashMap::<_, _>::from_iter(mem::take(&mut self.copies_to_keep));
        for (index, served) in self.served.iter_mut().enumerate() {
            if served.file.links().is_some() && served.loaded.is_some() {
                let change = Change::new(served.loaded.take(), read.remove(&index), served.state);
                served.change = Some(change);
            }
        }
        self.copies_to_keep.extend(read);
        let mut stands_before = self.served.len();
        for Earlier { file, held_at_total } in last_run.files.into_iter().rev() {
            if let Some(index) = places.get_mut(&file.path).and_then(Vec::pop) {
                self.resume_listed(index, file);
                (self.served[index].held_at_total, stands_before) = (held_at_total, index);
                continue;
            }
            let file = WatchedFile::Links(file);
            if let loaded @ Some(_) = self.build_copy(&file) {
                let (change, new) = (Some(Change::REMOVAL), Served::new(file, &self.control));
                self.unlisted.push(Served { loaded, change, held_at_total, stands_before, ..new });
            }
        }
        self.unlisted.reverse();
    }

    fn resume_listed(&mut self, index: usize, earlier: LinkFile) {
        let Served { file, change: Some(change), .. } = &self.served[index] else { return };
        let earlier = WatchedFile::Links(LinkFile { path: file.path().into(), ..earlier });
        let old_settings = Some(earlier).filter(|it| it != file);
        // Most files are as they were, and need not be built twice.
        let is_same = old_settings.is_none()
            && change.bytes.as_ref().is_none_or(|it| self.last_good.holds(file.path(), it));
        let loaded = if is_same {
            change.loaded.clone()
        } else {
            self.build_copy(old_settings.as_ref().unwrap_or(file))
        };
        (self.served[index].loaded, self.served[index].old_settings) = (loaded, old_settings);
    }
}
