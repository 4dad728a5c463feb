//! Decides which of the changes that were found together are served.
//!
//! They are judged with each other and with those that are held, since rows may move between files, and many
//! small losses make a large one.

use std::{collections::BTreeMap, mem};

use tracing::{error, info, warn};

use super::{
    LoadState, Loaded, Reloader, Served,
    names::{Names, count_lost},
    report::report,
};
use crate::{
    files::{MaxRemoved, Problem},
    link::Invalid,
};

/// What is to take the place of a file's served version.
pub(super) struct Change {
    /// `None` if the file is no longer listed.
    pub loaded: Option<Loaded>,
    /// `None` unless it was read from the file itself.
    pub bytes: Option<Vec<u8>>,
    pub state: LoadState,
    /// Its refusal has been logged. It is kept because a later change may bring back what it removes.
    is_reported: bool,
}

impl Change {
    pub const REMOVAL: Self = Self::new(None, None, LoadState::Serving);

    pub const fn new(loaded: Option<Loaded>, bytes: Option<Vec<u8>>, state: LoadState) -> Self {
        Self { loaded, bytes, state, is_reported: false }
    }
}

/// The changes that are refused, each by the position of its file in [`Reloader::all`].
type Refusals = BTreeMap<usize, Invalid>;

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
        let (total, mut refusals) = (self.total_entries(), Refusals::new());
        // A refused change may have been the new home of another's rows, so the rest are judged again.
        while let more = self.refuse_more(&refusals, total)
            && !more.is_empty()
        {
            refusals.extend(more);
        }
        let (mut outcome, listed) = (Outcome::default(), self.served.len());
        let mut take = |at: usize, served: &mut Served| {
            let change = served.change.as_mut()?;
            let Some(why) = refusals.get(&at) else {
                served.held_at_total = None;
                return served.change.take();
            };
            served.held_at_total.get_or_insert(total);
            if mem::replace(&mut change.is_reported, true) {
                return None;
            }
            let name = served.file.path().display();
            if change.loaded.is_some() {
                report(&served.file, None, &[Problem::of_file(why.clone())]);
                warn!(file = %name, "not reloaded; the last good version is still served");
            } else {
                error!(file = %name, "no longer listed, but still served: {why}");
            }
            served.state = LoadState::Refused;
            outcome.refusals += 1;
            None
        };
        for (index, served) in self.served.iter_mut().enumerate() {
            let Some(Change { loaded, bytes, state, .. }) = take(index, served) else { continue };
            if let Some(bytes) = bytes {
                report(&served.file, loaded.as_ref(), &[]);
                self.copies_to_keep.push((index, bytes));
                outcome.reloads += 1;
            }
            (served.loaded, served.state, served.old_settings) = (loaded, state, None);
            outcome.changed.push(index);
        }
        let mut gone = Vec::new();
        for (mut served, at) in mem::take(&mut self.unlisted).into_iter().zip(listed..) {
            if take(at, &mut served).is_some() {
                info!(file = %served.file.path().display(), "no longer served");
                gone.push(served.file);
            } else {
                self.unlisted.push(served);
            }
        }
        self.forget_copies(gone.iter().map(|it| it.path()));
        outcome
    }

    fn total_entries(&self) -> usize {
        self.all().filter_map(|it| it.loaded.as_ref()?.names()).map(Names::count).sum()
    }

    /// Returns nothing if all the changes but the `refused` ones may be made together.
    fn refuse_more(&self, refused: &Refusals, total: usize) -> Refusals {
        let (mut replaced, mut old, mut after) = (Vec::new(), Vec::new(), Vec::new());
        for (at, served) in self.all().enumerate().filter(|it| it.1.file.links().is_some()) {
            let Some(change) = served.change.as_ref().filter(|_| !refused.contains_key(&at)) else {
                after.extend(&served.loaded);
                continue;
            };
            after.extend(&change.loaded);
            if let Some(loaded) = served.loaded.as_ref().filter(|it| it.has_entries()) {
                replaced.push((at, served.held_at_total));
                old.push(loaded);
            }
        }
        if let Err(why) = self.check_something_is_left(&after) {
            return replaced.iter().map(|it| (it.0, why.clone())).collect();
        }
        let Some(most) = self.list.max_removed().filter(|_| !old.is_empty()) else {
            return Refusals::new();
        };
        let losses = replaced.into_iter().zip(count_lost(&old, &after)).filter(|it| it.1 > 0);
        let losses = losses.map(|((at, held_at_total), lost)| Loss { at, lost, held_at_total });
        refuse_losses(&Vec::from_iter(losses), most, total)
    }

    /// Refuses what a start would refuse too. A glob may match nothing, since its files come and go.
    fn check_something_is_left(&self, after: &[&Loaded]) -> Result<(), Invalid> {
        match after {
            _ if self.serves_besides_files() => Ok(()),
            [] if !self.list.is_empty() => Ok(()),
            [] => Err(Invalid("it would leave no file of links".into())),
            _ if after.iter().any(|it| it.has_entries()) => Ok(()),
            _ => Err(Invalid("it would leave nothing to serve".into())),
        }
    }
}

/// How many entries one file's change removes.
#[derive(Clone, Copy)]
struct Loss {
    at: usize,
    lost: usize,
    held_at_total: Option<usize>,
}

/// Refuses the changes that are too large by themselves, or else those that were held already, or else all. So
/// a change that is held does not stand in the way of the others.
fn refuse_losses(losses: &[Loss], most: MaxRemoved, total: usize) -> Refusals {
    let judge = |group: &[Loss], total: usize| -> Refusals {
        let refusal = most.check(group.iter().map(|it| it.lost).sum(), total).err();
        group.iter().filter_map(|it| Some((it.at, refusal.clone()?))).collect()
    };
    let alone = losses.iter().flat_map(|it| judge(&[*it], it.held_at_total.unwrap_or(total)));
    let held = Vec::from_iter(losses.iter().copied().filter(|it| it.held_at_total.is_some()));
    let held_at_total = held.iter().filter_map(|it| it.held_at_total).min().unwrap_or(total);
    let in_turn = [alone.collect(), judge(&held, held_at_total), judge(losses, total)];
    in_turn.into_iter().find(|it| !it.is_empty()).unwrap_or_default()
}
