//! Uses inotify to learn when a path has new contents, and when they are complete.
//!
//! A path's contents change when its file is rewritten, but also when any component of the path is
//! replaced: a directory, a symlink or a symlink's target. So each directory along the path is
//! watched for changes to the next component.

use std::{
    collections::{BTreeSet, HashMap},
    ffi::{OsStr, OsString},
    fs, io,
    os::fd::{AsFd, OwnedFd},
    path::{Component, Path, PathBuf},
};

use inotify::{EventMask, Inotify, WatchDescriptor, WatchMask};
use tokio::io::{Interest, unix::AsyncFd};
use tracing::warn;

use super::parts::Parts;
use crate::files::gather::{Changes, Role};

/// The kernel's own limit on symlinks in one lookup.
const MAX_SYMLINKS: usize = 40;
const WRITES: WatchMask = WatchMask::MODIFY.union(WatchMask::CLOSE_WRITE);
const NAMES: WatchMask = WatchMask::CREATE.union(WatchMask::DELETE).union(WatchMask::MOVE);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum WatchState {
    #[default]
    None,
    /// The file has been written to, and not closed since.
    Writing,
    /// The file has changed and should be reloaded.
    Due,
}

/// A watch on a directory for the entry of this name, or on all of a file or directory.
pub(super) type Watch = (WatchDescriptor, Option<OsString>);

#[derive(Default)]
struct Watched {
    path: PathBuf,
    change: WatchState,
    /// Whether the file has been modified since the last [`Watcher::take_due`].
    written: bool,
    /// Each directory along the path, with the name of the next component. The last watch is on the
    /// file itself and has no name. It catches writes through a bind mount or a hard link.
    watches: Vec<Watch>,
    /// For a tree, or a configuration with includes: its files and its directories.
    parts: Parts,
    changes: Changes,
}

pub(super) struct Watcher {
    inotify: Option<Inotify>,
    files: Vec<Watched>,
    /// Each watch with the index of each file that has it, so that an event costs the same however
    /// many files there are. The watches of a file's parts are here without their names.
    users: BTreeSet<(Watch, usize)>,
}

impl Watcher {
    /// After the files, it always has one entry with no path, whose parts are the directories that globs search.
    pub fn new() -> Self {
        let inotify = Inotify::init()
            .inspect_err(|error| warn!(%error, "cannot watch files; they reload on SIGHUP only"));
        Self { inotify: inotify.ok(), files: vec![Watched::default()], users: BTreeSet::new() }
    }

    /// Takes, for each file from now on, its present index, or else its path. A new file is due.
    pub fn rearrange(&mut self, origins: Vec<Result<usize, PathBuf>>) {
        let mut old = std::mem::take(&mut self.files);
        let mut moves = HashMap::new();
        for origin in origins.into_iter().chain([Ok(old.len() - 1)]) {
            let file = match origin {
                Ok(index) => {
                    moves.insert(index, self.files.len());
                    std::mem::take(&mut old[index])
                }
                Err(path) => Watched { path, change: WatchState::Due, ..Watched::default() },
            };
            self.files.push(file);
        }
        let mut unwatched = BTreeSet::new();
        for (watch, index) in std::mem::take(&mut self.users) {
            match moves.get(&index) {
                Some(index) => self.users.insert((watch, *index)),
                None => unwatched.insert(watch.0),
            };
        }
        self.follow_changed_paths();
        for watch in unwatched {
            self.remove_if_unused(watch);
        }
    }

    /// A descriptor that becomes readable when there are events to process.
    #[expect(unsafe_code)]
    pub fn readiness(&self) -> io::Result<Option<AsyncFd<OwnedFd>>> {
        let Some(inotify) = &self.inotify else { return Ok(None) };
        let copy = inotify.as_fd().try_clone_to_owned()?;
        // SAFETY: an `OwnedFd` stays open and unchanged until it is dropped.
        Ok(Some(unsafe { AsyncFd::register_with_interest(copy, Interest::READABLE) }?))
    }

    pub fn change(&mut self, index: usize) -> &mut WatchState {
        &mut self.files[index].change
    }

    /// The parts that have changed since the caller last emptied this.
    pub fn changes(&mut self, index: usize) -> &mut Changes {
        &mut self.files[index].changes
    }

    pub fn any_due(&self) -> bool {
        self.files.iter().any(|file| file.change == WatchState::Due)
    }

    pub fn any_writing(&self) -> bool {
        self.files.iter().any(|file| file.change == WatchState::Writing)
    }

    /// Returns true if the file is due for a reload, and then resets its state.
    pub fn take_due(&mut self, index: usize) -> bool {
        if self.files[index].change != WatchState::Due {
            return false;
        }
        self.follow_path(index);
        (self.files[index].change, self.files[index].written) = (WatchState::None, false);
        true
    }

    /// Whether the file was modified after [`take_due`](Self::take_due), so that what has been read
    /// since may be inconsistent.
    pub fn was_written(&self, index: usize) -> bool {
        self.files[index].written
    }

    pub fn follow_changed_paths(&mut self) {
        for index in 0..self.files.len() {
            if self.files[index].change != WatchState::None {
                self.follow_path(index);
            }
        }
    }

    /// Moves the watches to wherever the path leads now.
    pub fn follow_path(&mut self, index: usize) {
        let (Some(inotify), file) = (&self.inotify, &mut self.files[index]) else { return };
        let mut outdated = std::mem::replace(&mut file.watches, watch_path(inotify, &file.path));
        let new = file.watches.iter().filter(|it| !outdated.contains(it));
        self.users.extend(new.map(|it| (it.clone(), index)));
        outdated.retain(|it| !file.watches.contains(it));
        self.release(index, outdated);
    }

    /// Watches the parts of a bundle that have just been read, and forgets those that are not `in_use`.
    /// If a watch is new, the bundle is due again, since that part may have changed after it was read.
    pub fn watch_parts(
        &mut self,
        index: usize,
        fresh: &[(PathBuf, Role)],
        in_use: impl Fn(&Path) -> bool,
    ) {
        let Some(inotify) = &self.inotify else { return };
        let file = &mut self.files[index];
        let mut outdated = file.parts.retain(in_use);
        for (path, role) in fresh {
            // Its own directory tells of a change to any other part.
            let needs_whole_path = matches!(role, Role::IncludeDirectory(_))
                || !fs::symlink_metadata(path).is_ok_and(|it| !it.is_symlink());
            let mut watches = if needs_whole_path { watch_path(inotify, path) } else { Vec::new() };
            let own =
                add_watch(inotify, path, if matches!(role, Role::File) { WRITES } else { NAMES });
            let is_unwatched = own.is_none();
            watches.extend(own.map(|it| (it, None)));
            self.users.extend(watches.iter().map(|it| ((it.0.clone(), None), index)));
            let old = file.parts.insert(path, role.clone(), watches.clone());
            let is_new = watches.iter().any(|it| !old.contains(it));
            if is_new || is_unwatched {
                file.changes.paths.insert(path.clone());
            }
            if is_new && file.change == WatchState::None {
                file.change = WatchState::Due;
            }
            outdated.extend(old);
        }
        self.release(index, outdated.into_iter().map(|it| (it.0, None)));
    }

    /// Takes these watches from the file, unless it still needs them.
    fn release(&mut self, index: usize, watches: impl IntoIterator<Item = Watch>) {
        for watch in watches {
            let file = &self.files[index];
            let is_needed =
                file.watches.contains(&watch) || watch.1.is_none() && file.parts.uses(&watch.0);
            if !is_needed && self.users.remove(&(watch.clone(), index)) {
                self.remove_if_unused(watch.0);
            }
        }
    }

    fn remove_if_unused(&self, descriptor: WatchDescriptor) {
        let Some(inotify) = &self.inotify else { return };
        let next = self.users.range(((descriptor.clone(), None), 0)..).next();
        if next.is_none_or(|(watch, _)| watch.0 != descriptor) {
            _ = inotify.watches().remove(descriptor);
        }
    }

    /// Reads the queued inotify events, and updates each file's state.
    pub fn process_events(&mut self) {
        let Some(inotify) = &mut self.inotify else { return };
        let mut buffer = [0; 4096];
        // This many reads drain a full queue, but the limit keeps a busy directory from holding the
        // thread here for ever.
        for _ in 0..2048 {
            let Ok(events) = inotify.read_events(&mut buffer) else { return };
            for event in events {
                let overflowed = event.mask.contains(EventMask::Q_OVERFLOW);
                let users = |name: Option<&OsStr>| {
                    let watch = (event.wd.clone(), name.map(OsStr::to_owned));
                    self.users.range((watch.clone(), 0)..=(watch, usize::MAX)).map(|it| it.1)
                };
                let concerned: BTreeSet<_> = if overflowed {
                    (0..self.files.len()).collect()
                } else {
                    users(event.name).chain(users(None)).collect()
                };
                for index in concerned {
                    let file = &mut self.files[index];
                    let is_of_whole = overflowed || file.is_named_by(&event.wd, event.name);
                    file.changes.is_everything |= is_of_whole;
                    if is_of_whole || file.parts.note(&event, &mut file.changes) {
                        file.apply_event(event.mask);
                    }
                }
            }
        }
    }
}

impl Watched {
    fn is_named_by(&self, watch: &WatchDescriptor, name: Option<&OsStr>) -> bool {
        self.watches.iter().any(|(ours, our_name)| ours == watch && our_name.as_deref() == name)
    }

    fn apply_event(&mut self, event: EventMask) {
        // A new file that is empty is about to be written. One that already has contents was either
        // linked in complete, or its modify events are next in the queue.
        let is_empty = || fs::symlink_metadata(&self.path).is_ok_and(|file| file.len() == 0);
        self.written |= event.contains(EventMask::MODIFY);
        self.change = match event.difference(EventMask::ISDIR) {
            EventMask::MODIFY => WatchState::Writing,
            EventMask::CREATE if is_empty() => WatchState::Writing,
            EventMask::IGNORED | EventMask::UNMOUNT => self.change,
            _ => WatchState::Due,
        };
    }
}

/// Resolves `path` as the kernel would, adding a watch to each directory before looking inside it.
fn watch_path(inotify: &Inotify, path: &Path) -> Vec<Watch> {
    let mut watches = Vec::new();
    let mut watch = |at: &Path, name: Option<&OsStr>, mask| {
        watches.extend(add_watch(inotify, at, mask).map(|it| (it, name.map(OsStr::to_owned))))
    };
    let (mut at, mut remaining, mut symlinks) = (PathBuf::from("."), path.to_owned(), 0);
    while let Some(next) = remaining.components().next() {
        let mut rest: PathBuf = remaining.components().skip(1).collect();
        if let Component::Normal(name) = next {
            let is_last = rest.as_os_str().is_empty();
            watch(&at, Some(name), if is_last { NAMES | WRITES } else { NAMES });
        }
        match fs::read_link(at.join(next)) {
            Ok(target) if symlinks < MAX_SYMLINKS => {
                symlinks += 1;
                rest = target.components().chain(rest.components()).collect();
            }
            _ => at.push(next),
        }
        remaining = rest;
    }
    // A tree's own directories are watched as its parts.
    if !at.is_dir() {
        watch(&at, None, WRITES);
    }
    watches
}

fn add_watch(inotify: &Inotify, path: &Path, mask: WatchMask) -> Option<WatchDescriptor> {
    match inotify.watches().add(path, mask | WatchMask::MASK_ADD | WatchMask::EXCL_UNLINK) {
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
            warn!(?path, %error, "cannot watch; a change there needs SIGHUP");
            None
        }
        other => other.ok(),
    }
}
