//! Limits the work that one request may spend on patterns, and runs an expression within that
//! limit.

use regex_automata::{
    nfa::thompson::{NFA, State},
    util::primitives::StateID,
};

/// The limit for one request. A step is one NFA state visited at one byte of the subject, or other
/// work that takes about as long.
pub const MAX_STEPS: usize = 600_000;
/// Once a connection's requests have taken this many steps together, the others get their turn.
const TURN_STEPS: usize = MAX_STEPS / 2;

#[derive(Debug, Default)]
pub struct WorkBudget {
    spent: usize,
    /// What the earlier requests of this turn have spent.
    earlier: usize,
}

impl WorkBudget {
    /// Counts `steps` as spent. Returns `None` once the limit is exceeded.
    pub fn spend(&mut self, steps: usize) -> Option<()> {
        self.spent = self.spent.saturating_add(steps);
        (!self.is_exhausted()).then_some(())
    }

    /// Moves what `other` has spent to this budget.
    pub fn absorb(&mut self, other: &mut Self) {
        self.spend(std::mem::take(&mut other.spent));
    }

    #[inline(always)]
    pub fn start_request(&mut self) {
        self.earlier = self.earlier.saturating_add(std::mem::take(&mut self.spent));
    }

    /// Moves what `other` has spent to the turn, without charging the request for it.
    pub fn add_to_turn(&mut self, other: &mut Self) {
        self.earlier = self.earlier.saturating_add(std::mem::take(&mut other.spent));
    }

    #[inline(always)]
    pub fn has_used_its_turn(&self) -> bool {
        self.earlier.saturating_add(self.spent) >= TURN_STEPS
    }

    pub(super) fn remaining(&self) -> usize {
        MAX_STEPS.saturating_sub(self.spent)
    }

    pub fn is_exhausted(&self) -> bool {
        self.spent > MAX_STEPS
    }

    /// Spends `steps` and returns true, but only if the total stays within a sixteenth of the
    /// limit. An overestimate therefore cannot use up the budget.
    pub(super) fn spend_if_cheap(&mut self, steps: usize) -> bool {
        self.spent + steps <= MAX_STEPS / 16 && self.spend(steps).is_some()
    }
}

/// Simulates an expression's NFA without capture groups, counting the steps and stopping at the
/// limit. The engines of `regex_automata` cannot be stopped partway.
#[derive(Debug, Default)]
pub(super) struct StepCounter {
    pending: Vec<StateID>,
    next: Vec<StateID>,
    /// For each state, the last `position` at which it was reached. Positions keep counting across
    /// runs, so this never needs clearing.
    reached_at: Vec<u64>,
    position: u64,
}

impl StepCounter {
    /// Returns the number of steps taken, if `nfa` matches `subject` within the limit.
    pub fn run(&mut self, nfa: &NFA, subject: &[u8], work: &mut WorkBudget) -> Option<usize> {
        let Self { pending, next, reached_at, position } = self;
        reached_at.resize(reached_at.len().max(nfa.states().len()), 0);
        pending.clear();
        next.clear();
        let (before, mut has_matched) = (work.spent, false);
        for at in 0..=subject.len() {
            *position += 1;
            if !has_matched && (at == 0 || !nfa.is_always_start_anchored()) {
                pending.push(nfa.start_anchored());
            }
            if pending.is_empty() {
                break;
            }
            let (byte, mut steps) = (subject.get(at).copied(), 1);
            while let Some(id) = pending.pop() {
                steps += 1;
                if std::mem::replace(&mut reached_at[id], *position) == *position {
                    continue;
                }
                match nfa.state(id) {
                    State::ByteRange { trans } => {
                        next.extend(byte.filter(|&it| trans.matches_byte(it)).map(|_| trans.next))
                    }
                    State::Sparse(ranges) => {
                        next.extend(byte.and_then(|it| ranges.matches_byte(it)))
                    }
                    State::Dense(table) => next.extend(byte.and_then(|it| table.matches_byte(it))),
                    State::Look { look, next } => pending
                        .extend(nfa.look_matcher().matches(*look, subject, at).then_some(*next)),
                    State::Union { alternates } => pending.extend_from_slice(alternates),
                    State::BinaryUnion { alt1, alt2 } => pending.extend([*alt1, *alt2]),
                    State::Capture { next, .. } => pending.push(*next),
                    State::Match { .. } => has_matched = true,
                    State::Fail => {}
                }
            }
            work.spend(steps)?;
            std::mem::swap(pending, next);
        }
        has_matched.then_some(work.spent - before)
    }
}
