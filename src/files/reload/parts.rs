//! The watches on the files and directories of a bundle, and which of those an event is about.

use std::{
    collections::{BTreeSet, HashMap},
    ffi::{OsStr, OsString},
    path::Path,
    sync::Arc,
};

use inotify::{Event, EventMask, WatchDescriptor};

use super::watch::Watch;
use crate::files::gather::{Changes, Role};

#[derive(Default)]
pub(super) struct Parts {
    by_path: HashMap<Arc<Path>, (Role, Vec<Watch>)>,
    /// Each watch with each part that has it. The order keeps those of one descriptor together.
    by_watch: BTreeSet<(Watch, Arc<Path>)>,
}

impl Parts {
    /// Returns the watches that the part had before.
    pub fn insert(&mut self, path: &Path, role: Role, watches: Vec<Watch>) -> Vec<Watch> {
        let path = Arc::<Path>::from(path);
        let old = self.remove(&path);
        self.by_watch.extend(watches.iter().map(|it| (it.clone(), Arc::clone(&path))));
        self.by_path.insert(path, (role, watches));
        old
    }

    /// Returns the watches of the parts that it removes.
    pub fn retain(&mut self, keeps: impl Fn(&Path) -> bool) -> Vec<Watch> {
        let gone = Vec::from_iter(self.by_path.keys().filter(|it| !keeps(it)).cloned());
        gone.iter().flat_map(|it| self.remove(it)).collect()
    }

    fn remove(&mut self, path: &Arc<Path>) -> Vec<Watch> {
        let watches = self.by_path.remove(path).map(|it| it.1).unwrap_or_default();
        for watch in &watches {
            self.by_watch.remove(&(watch.clone(), Arc::clone(path)));
        }
        watches
    }

    fn starting_at(&self, watch: Watch) -> impl Iterator<Item = &(Watch, Arc<Path>)> {
        self.by_watch.range((watch, Arc::from(Path::new("")))..)
    }

    pub fn uses(&self, descriptor: &WatchDescriptor) -> bool {
        self.starting_at((descriptor.clone(), None)).next().is_some_and(|it| it.0.0 == *descriptor)
    }

    fn watching(&self, watch: Watch) -> impl Iterator<Item = &Arc<Path>> {
        self.starting_at(watch.clone()).take_while(move |it| it.0 == watch).map(|it| &it.1)
    }

    /// Adds to `changes` what the event may have changed. Returns false if that is nothing.
    pub fn note(&self, event: &Event<&OsStr>, changes: &mut Changes) -> bool {
        // A part's own watch reports the writes to it.
        if event.name.is_some() && event.mask.intersects(EventMask::MODIFY | EventMask::CLOSE_WRITE)
        {
            return false;
        }
        let mut has_changed = false;
        for path in self.watching((event.wd.clone(), event.name.map(OsString::from))) {
            changes.subtrees.insert(path.to_path_buf());
            has_changed = true;
        }
        let Some(name) = event.name else { return has_changed };
        for directory in self.watching((event.wd.clone(), None)) {
            let path = directory.join(name);
            let may_be_directory = || event.mask.contains(EventMask::ISDIR) || path.is_symlink();
            if self.by_path.get(directory).is_some_and(|it| it.0.depends_on(name, may_be_directory))
            {
                changes.paths.insert(directory.to_path_buf());
                changes.subtrees.insert(path);
                has_changed = true;
            }
        }
        has_changed
    }
}
