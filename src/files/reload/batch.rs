//! Decides which of the changes that were found together are served.
//!
//! They are judged as one, since rows may move between files, and many small losses make a large one.

use std::mem;

use tracing::{error, info, warn};

use super::{
    LoadState, Loaded, Reloader, Served,
    names::{Names, count_lost},
    report::report,
};
use crate::{files::Problem, link::Invalid};

/// What is to take the place of a file's served version.
pub(super) struct Change {
    /// `None` if the file is no longer listed.
    pub loaded: Option<Loaded>,
    /// `None` unless it was read from the file itself.
    pub bytes: Option<Vec<u8>>,
    pub state: LoadState,
    /// It has been refused. It is kept because a later change may bring back what it removes.
    pub is_held: bool,
}

impl Change {
    pub const REMOVAL: Self =
        Self { loaded: None, bytes: None, state: LoadState::Serving, is_held: false };

    fn removes_nothing_from(&self, old: Option<&Loaded>) -> bool {
        let Some(old) = old.filter(|it| it.has_entries()) else { return true };
        self.loaded.as_ref().is_some_and(|new| new.has_entries() && count_lost(&[old], &[new]) == 0)
    }
}

/// What has come of a batch.
#[derive(Default)]
pub(super) struct Outcome {
    /// The indexes of the files that are new to the table.
    pub changed: Vec<usize>,
    pub reloads: u64,
    pub refusals: u64,
}

impl Reloader {
    /// Makes the changes that may be made, and holds the others.
    pub(super) fn settle_changes(&mut self) -> Outcome {
        let has_held = self.all().any(|it| it.change.as_ref().is_some_and(|it| it.is_held));
        let takes_held = has_held && self.check(|_| true).is_ok();
        // What is held must not stand in the way of other changes.
        let refusal = if takes_held { None } else { self.check(|it| !it.is_held).err() };
        let mut outcome = Outcome::default();
        let mut take = |served: &mut Served| {
            let change = served.change.as_mut().filter(|it| takes_held || !it.is_held)?;
            let Some(why) =
                refusal.as_ref().filter(|_| !change.removes_nothing_from(served.loaded.as_ref()))
            else {
                return served.change.take();
            };
            let name = served.file.path().display();
            if change.loaded.is_some() {
                report(&served.file, None, &[Problem::of_file(why.clone())]);
                warn!(file = %name, "not reloaded; the last good version is still served");
            } else {
                error!(file = %name, "no longer listed, but still served: {why}");
            }
            (change.is_held, served.state) = (true, LoadState::Refused);
            outcome.refusals += 1;
            None
        };
        for (index, served) in self.served.iter_mut().enumerate() {
            let Some(Change { loaded, bytes, state, .. }) = take(served) else { continue };
            if let Some(bytes) = bytes {
                report(&served.file, loaded.as_ref(), &[]);
                self.copies_to_keep.push((index, bytes));
                outcome.reloads += 1;
            }
            (served.loaded, served.state, served.has_old_settings) = (loaded, state, false);
            outcome.changed.push(index);
        }
        let mut gone = Vec::new();
        for mut served in mem::take(&mut self.unlisted) {
            if take(&mut served).is_some() {
                info!(file = %served.file.path().display(), "no longer served");
                gone.push(served.file);
            } else {
                self.unlisted.push(served);
            }
        }
        self.forget_copies(gone.iter().map(|it| it.path()));
        outcome
    }

    /// Whether the changes that `includes` picks may be made together.
    fn check(&self, includes: impl Fn(&Change) -> bool) -> Result<(), Invalid> {
        let (mut replaced, mut after) = (Vec::new(), Vec::new());
        for served in self.all().filter(|it| it.file.links().is_some()) {
            match served.change.as_ref().filter(|it| includes(it)) {
                Some(change) => {
                    replaced.extend(&served.loaded);
                    after.extend(&change.loaded);
                }
                None => after.extend(&served.loaded),
            }
        }
        if !replaced.iter().any(|it| it.has_entries()) {
            return Ok(());
        }
        // As with a blank file, these are more likely accidents than deliberate.
        if after.is_empty() {
            return Err(Invalid("it would leave no file of links".into()));
        }
        if !self.serves_besides_files() && !after.iter().any(|it| it.has_entries()) {
            return Err(Invalid("it would leave nothing to serve".into()));
        }
        let Some(most) = self.list.max_removed() else { return Ok(()) };
        let before = self.all().filter_map(|it| it.loaded.as_ref()?.names());
        most.check(count_lost(&replaced, &after), before.map(Names::count).sum())
    }
}
