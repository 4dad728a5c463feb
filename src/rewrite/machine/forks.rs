//! Finds what lies on the other side of a guess.
//!
//! A doubtful rule that sends the request elsewhere, or past other rules, is a fork: the way that hopd did not take may end at a
//! path that is refused. So the request is run again for each fork, with that one guess reversed. If the rule is one that hopd
//! skips, a redirect is sent only if both ways lead to it. Where nobody is refused, only such rules are forks.

use std::ptr;

use super::{Answered, Machine, Memory, Step, doubt::Outcome, error_status};
use crate::{
    link::{Found, Note, RedirectStatus, Verdict, Visit},
    rewrite::{Action, Rule},
};

/// A rule's address, and how often the run has had that rule as a fork before.
#[derive(Debug, Clone, Copy)]
struct Fork {
    rule: usize,
    earlier: usize,
}

fn address(rule: &Rule) -> usize {
    ptr::from_ref(rule).addr()
}

/// What one run of a request is to do at its forks, and what it has met.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Forks {
    /// The request has been run before, so `hopd explain` has its steps already.
    pub is_repeat: bool,
    /// The fork at which to go the other way.
    reversed: Option<Fork>,
    /// That fork is a rule that hopd skips.
    has_reversed_skip: bool,
    /// The fork at which to answer 404.
    closed: Option<Fork>,
    /// How often this run has had the rule of either as a fork.
    count: usize,
    /// Some rule turns visitors away, so every fork has to be tried.
    can_refuse: bool,
    /// The status with which a rule has turned the visitor away.
    pub refusal: Option<u16>,
}

impl Forks {
    /// Whether this run is for reversing a fork of some other rule.
    pub fn reverses_another(&self, rule: &Rule) -> bool {
        self.reversed.is_some_and(|it| it.rule != address(rule))
    }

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
        self.forked_rules.clear();
        let guessed = run(self, location);
        if self.forked_rules.is_empty() || self.forks.ended_in_refusal(guessed) {
            return guessed;
        }
        let (can_refuse, redirect) = (self.forks.can_refuse, redirect_status(guessed));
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
        for at in 0..self.forked_rules.len() {
            let rule = self.forked_rules[at];
            let earlier = self.forked_rules[..at].iter().filter(|it| **it == rule).count();
            let fork = Fork { rule, earlier };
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
        if !forks.is_repeat {
            forks.can_refuse = self.can_refuse;
            self.memory.forked_rules.push(address(rule));
            return Ok(());
        }
        let chosen = forks.reversed.or(forks.closed).filter(|it| it.rule == address(rule));
        let Some(Fork { earlier, .. }) = chosen else { return Ok(()) };
        forks.count += 1;
        if forks.count != earlier + 1 {
            return Ok(());
        }
        if forks.closed.is_some() {
            (self.place, self.is_refused) = (Some(&rule.place), true);
            return Err(Answered(Verdict::NotFound));
        }
        (outcome.failed, forks.has_reversed_skip) = (holds.then_some(0), is_skipped);
        Ok(())
    }
}
