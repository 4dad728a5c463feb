//! Finds what lies on the other side of a guess.
//!
//! A doubtful rule that sends the request elsewhere, or past other rules, is a fork: the way that hopd did not take may end at a
//! path that is refused. So the request is run again for each fork, with that one guess reversed. If the rule is one that hopd
//! skips, a redirect is sent only if both ways lead to it. Where nobody is refused, only such rules are forks.

use super::{Answered, Machine, Memory, Step, doubt::Outcome, error_status};
use crate::{
    link::{Found, Note, RedirectStatus, Verdict, Visit},
    rewrite::{Action, Rule},
};

/// What one run of a request is to do at its forks, and what it has met.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Forks {
    /// The request has been run before, so `hopd explain` has its steps already.
    pub is_repeat: bool,
    /// The number of the fork at which to go the other way.
    reversed: Option<usize>,
    /// That fork is a rule that hopd skips.
    has_reversed_skip: bool,
    /// The number of the fork at which to answer 404.
    closed: Option<usize>,
    count: usize,
    /// Some rule turns visitors away, so every fork has to be tried.
    can_refuse: bool,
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
    /// The answer of `run` by hopd's best guess, unless the other way at some fork rules that out. `run` writes a
    /// redirect's target to `location`.
    pub(in crate::rewrite) fn try_forks<'r>(
        &mut self,
        visit: &Visit,
        location: &mut Vec<u8>,
        mut run: impl FnMut(&mut Self, &mut Vec<u8>) -> Found<'r>,
    ) -> Found<'r> {
        self.forks = Forks::default();
        let guessed = run(self, location);
        if self.forks.count == 0 || self.forks.ended_in_refusal(guessed) {
            return guessed;
        }
        let (Forks { count, can_refuse, .. }, redirect) = (self.forks, redirect_status(guessed));
        if !can_refuse && redirect.is_none() {
            return guessed;
        }
        let mut target = self.text();
        target.bytes.extend_from_slice(location);
        let mut repeat = |memory: &mut Self, location: &mut Vec<u8>, forks| {
            memory.forks = Forks { is_repeat: true, ..forks };
            if let Some(added) = visit.added {
                added.set_verbatim(&[]);
            }
            run(memory, location)
        };
        let explain = |step: &str| {
            if visit.visitor.wants_steps() {
                visit.visitor.note(Note::Step(step.into()));
            }
        };
        let mut closed = None;
        for fork in 0..count {
            let found = repeat(self, location, Forks { reversed: Some(fork), ..Forks::default() });
            if self.forks.ended_in_refusal(found) {
                explain("a rule that hopd cannot test may lead to a refusal, so that applies");
                self.recycle(target);
                return found;
            }
            let is_same = redirect_status(found) == redirect && *location == target.bytes;
            if self.forks.has_reversed_skip && redirect.is_some() && !is_same {
                closed.get_or_insert(fork);
                if !can_refuse {
                    break;
                }
            }
        }
        self.recycle(target);
        if closed.is_some() {
            explain("a rule that hopd cannot test would change this redirect, so it is not sent");
        }
        // The other runs have overwritten its target and its headers.
        repeat(self, location, Forks { closed, ..Forks::default() })
    }
}

fn redirect_status(found: Found) -> Option<RedirectStatus> {
    match found?.0 {
        Verdict::Redirect(status, ..) => Some(status),
        _ => None,
    }
}

impl<'r> Machine<'r, '_> {
    /// Notes the verdict of a `Redirect` or a login, before an error page can turn it into another.
    pub(in crate::rewrite) fn note_refusal(&mut self, verdict: Verdict) {
        let refusal = &mut self.memory.forks.refusal;
        *refusal = error_status(Some(&Answered(verdict))).or(*refusal);
    }

    /// Counts a doubtful rule if it is a fork, and reverses its outcome if this run is for that fork.
    pub(super) fn fork(&mut self, rule: &'r Rule, outcome: &mut Outcome) -> Step {
        let (holds, is_skipped) = (outcome.failed.is_none(), rule.is_skipped());
        let is_fork = (self.can_refuse || is_skipped)
            && (rule.has_action(Action::is_internal_rewrite)
                || rule.skips_others()
                || holds && rule.has_action(|it| it.may_end_block() || it.redirects())
                || is_skipped && rule.has_action(Action::redirects));
        if !is_fork {
            return Ok(());
        }
        let forks = &mut self.memory.forks;
        let number = Some(forks.count);
        (forks.count, forks.can_refuse) = (forks.count + 1, self.can_refuse);
        if forks.reversed == number {
            (outcome.failed, forks.has_reversed_skip) = (holds.then_some(0), is_skipped);
        } else if forks.closed == number {
            (self.place, self.is_refused) = (Some(&rule.place), true);
            return Err(Answered(Verdict::NotFound));
        }
        Ok(())
    }
}
