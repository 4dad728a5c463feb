//! Decides whether a rule holds, and what happens if hopd cannot be sure.
//!
//! A test is doubtful if it reads something that hopd does not have, or a variable that depends on such a
//! thing. The rule then goes by hopd's best guess, except that any refusal in it is sent. So a
//! restriction that cannot be tested lets nobody through, and one that can be is left as narrow as it is.

use super::{Machine, Step};
use crate::rewrite::{Action, Check, Rule, Test};

#[derive(Clone, Copy)]
pub(super) struct Outcome {
    /// The number of the test that failed, by the best guess.
    pub failed: Option<usize>,
    pub is_doubtful: bool,
    /// One of the tests that held names the request's host.
    pub names_host: bool,
}

impl Rule {
    /// Whether it is skipped, and leaves [`Machine::act_in_doubt`] nothing to do. It then has no effect unless its
    /// own fork is reversed.
    pub(in crate::rewrite) fn is_idle(&self) -> bool {
        let acts =
            |it: &Action| matches!(it, Action::Set(..) | Action::Unset(_)) || it.is_refusal();
        self.is_skipped() && !self.has_action(acts)
    }
}

impl<'r> Machine<'r, '_> {
    pub(super) fn test(&mut self, rule: &'r Rule) -> Step<Outcome> {
        self.spend(8)?;
        let mut outcome = Outcome { failed: None, is_doubtful: false, names_host: false };
        if self.is_subrequest
            && rule
                .actions
                .iter()
                .any(|it| matches!(it, Action::Substitute(it) if it.status.is_some()))
        {
            return Ok(Outcome { failed: Some(0), ..outcome });
        }
        let (mentions, mut count) = (self.host_mentions, 0);
        for group in rule.tests.split_inclusive(|it| !it.is_or_next) {
            count += group.len();
            let (doubts, mut holds) = (self.doubts, false);
            for test in group {
                holds = holds || self.holds(test)?;
            }
            // A last test that is joined to no other always lets the rule hold.
            if !holds && group.last().is_some_and(|it| !it.is_or_next) {
                outcome.failed = outcome.failed.or(Some(count - 1));
                if self.doubts == doubts {
                    return Ok(Outcome { is_doubtful: false, ..outcome });
                }
            }
            outcome.is_doubtful |= self.doubts != doubts;
        }
        Ok(Outcome { names_host: self.host_mentions != mentions, ..outcome })
    }

    /// For a rule that may hold: sends any refusal in it, and makes the variables that it sets doubtful.
    pub(super) fn act_in_doubt(&mut self, rule: &'r Rule) -> Step {
        for action in &rule.actions {
            match action {
                Action::Set(name, _) | Action::Unset(name) => self.memory.doubt(*name),
                Action::Answer(status, _) if action.is_refusal() => {
                    self.place = Some(&rule.place);
                    self.trace(|_| "  hopd cannot test this restriction, so it applies".into());
                    let no_text = self.memory.text();
                    return Err(self.answer(*status, no_text));
                }
                Action::Run(block) => self.run_in_doubt(&block.rules, false)?,
                Action::Chain(rules) => self.run_in_doubt(rules, true)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// Makes doubtful what the test captures, or would capture if it held.
    pub(super) fn doubt_groups(&mut self, test: &Test) {
        if let Check::Matches(regex, bank) = &test.check {
            self.has_doubtful_groups[*bank as usize] = true;
            regex.variables.iter().for_each(|it| self.memory.doubt(it.1));
        }
    }

    pub(super) fn run_in_doubt(&mut self, rules: &'r [Rule], is_chain: bool) -> Step {
        for rule in rules {
            let Outcome { failed, is_doubtful, .. } = self.test(rule)?;
            if failed.is_none() || is_doubtful {
                self.act_in_doubt(rule)?;
            } else if is_chain {
                break;
            }
        }
        Ok(())
    }
}
