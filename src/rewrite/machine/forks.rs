//! Finds the refusals that lie on the other side of a guess.
//!
//! A doubtful rule that sends the request elsewhere, or past other rules, is a fork: the way that hopd did not take may end at a
//! path that is refused. So the request is run again for each fork, with that one guess reversed. Rules that refuse nobody have no forks.

use super::{Answered, Machine, Memory, doubt::Outcome, error_status};
use crate::{
    link::{Found, Note, Verdict, Visit},
    rewrite::{Action, Rule},
};

/// What one run of a request is to do at its forks, and what it has met.
#[derive(Debug, Default)]
pub(super) struct Forks {
    /// The request has been run before, so `hopd explain` has its steps already.
    pub is_repeat: bool,
    /// The number of the fork at which to go the other way.
    reversed: Option<usize>,
    count: usize,
    /// The status with which a rule has turned the visitor away.
    pub refusal: Option<u16>,
}

impl Forks {
    fn ended_in_refusal(&self, found: Found) -> bool {
        match (self.refusal, found.map(|it| it.0)) {
            (_, Some(Verdict::TooMuchWork)) => true,
            // An error page has found the path after all.
            (Some(404), Some(Verdict::Redirect(..) | Verdict::Page(..400))) => false,
            (refusal, _) => refusal.is_some(),
        }
    }
}

impl Memory {
    /// The answer of `run` by hopd's best guess, unless the other way at some fork ends in a refusal.
    pub(in crate::rewrite) fn try_forks<'r>(
        &mut self,
        visit: &Visit,
        mut run: impl FnMut(&mut Self) -> Found<'r>,
    ) -> Found<'r> {
        self.forks = Forks::default();
        let guessed = run(self);
        if self.forks.count == 0 || self.forks.ended_in_refusal(guessed) {
            return guessed;
        }
        let count = self.forks.count;
        let mut repeat = |memory: &mut Self, reversed| {
            memory.forks = Forks { is_repeat: true, reversed, ..Forks::default() };
            if let Some(added) = visit.added {
                added.set_verbatim(&[]);
            }
            run(memory)
        };
        for fork in 0..count {
            let found = repeat(self, Some(fork));
            if self.forks.ended_in_refusal(found) {
                if visit.visitor.wants_steps() {
                    let step =
                        "a rule that hopd cannot test may lead to a refusal, so that applies";
                    visit.visitor.note(Note::Step(step.into()));
                }
                return found;
            }
        }
        // The other runs have overwritten its target and its headers.
        repeat(self, None)
    }
}

impl Machine<'_, '_> {
    /// Notes the verdict of a `Redirect` or a login, before an error page can turn it into another.
    pub(in crate::rewrite) fn note_refusal(&mut self, verdict: Verdict) {
        let refusal = &mut self.memory.forks.refusal;
        *refusal = error_status(Some(&Answered(verdict))).or(*refusal);
    }

    /// Counts a doubtful rule if it is a fork, and reverses its outcome if this run is for that fork.
    pub(super) fn fork(&mut self, rule: &Rule, outcome: &mut Outcome) {
        if !self.can_refuse {
            return;
        }
        let holds = outcome.failed.is_none();
        let is_fork = rule.has_action(Action::is_internal_rewrite)
            || rule.skips_others()
            || holds && rule.has_action(|it| it.may_end_block() || it.redirect_target().is_some());
        let forks = &mut self.memory.forks;
        if is_fork && forks.reversed == Some(forks.count) {
            outcome.failed = holds.then_some(0);
        }
        forks.count += usize::from(is_fork);
    }
}
