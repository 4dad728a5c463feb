//! Tells which of the rules for any host name the request's host in a condition.
//!
//! On a host that has a domain, only those may answer. So may the rules that they lead to, by rewriting the
//! path or by setting a variable. The other rules still run, but their redirects are passed over.

use super::{Flow, Machine, Step};
use crate::{
    link::host,
    link::template::{Piece, Template},
    rewrite::{Action, Check, Rule},
};

impl Template {
    pub(super) fn has_host(&self) -> bool {
        self.0.iter().any(|it| matches!(it, Piece::Host | Piece::Authority))
    }
}

impl<'r> Machine<'r, '_> {
    /// Whether the check asks for some of the host's own name.
    pub(super) fn spells_host(&self, check: &Check) -> bool {
        match check {
            Check::Equals { other, .. } => other.fixed().is_some_and(|it| {
                host::is_spelled_in(it.to_ascii_lowercase().as_bytes(), self.host)
            }),
            Check::Matches(regex, _) => regex.spells_host(self.host),
            _ => false,
        }
    }

    /// Takes the actions of a rule that holds, unless it would redirect a host that it does not name.
    pub(super) fn act_for_host(&mut self, rule: &'r Rule, names_host: bool) -> Step<Option<Flow>> {
        let (was_named, mentions) = (self.is_host_named, self.host_mentions);
        self.is_host_named |= names_host;
        if let Some(target) = rule.actions.iter().find_map(Action::redirect_target)
            && !self.is_host_named
        {
            let target = self.render(target)?;
            self.memory.recycle(target);
            if self.host_mentions == mentions {
                self.trace(|_| "  it is passed over, since it does not name the host".into());
                return Ok(None);
            }
            self.is_host_named = true;
        }
        let flow = self.take_actions(rule)?;
        self.is_host_named &= was_named || self.is_rewritten;
        Ok(Some(flow))
    }
}
