//! What the machine keeps while it runs a request.

use std::mem;

use super::{
    candidates::Candidates,
    fields::Fields,
    forks::Forks,
    variables::{self, Variables},
};
use crate::{
    link::pattern::{ExpressionCache, Spans, WorkBudget},
    link::template::{Name, Text},
    rewrite::apache,
};

/// One thread's buffers, which every request reuses.
#[derive(Debug, Default)]
pub struct Memory {
    pub(in crate::rewrite) expressions: ExpressionCache,
    pub(in crate::rewrite) path: Text,
    pub(super) query: Text,
    pub(in crate::rewrite) subject: Text,
    pub(in crate::rewrite) apache: apache::Round,
    /// Each [`Bank`](crate::link::template::Bank)'s subject, and its groups there.
    pub(super) groups: [(Text, Spans); 2],
    pub(super) variables: Variables,
    pub(super) forks: Forks,
    pub(super) headers: Fields,
    pub(super) cookies: Fields,
    pub(super) parameters: Fields,
    /// Rises whenever the subject of a test may have changed.
    pub(super) changes: u64,
    pub(super) spare_texts: Vec<Text>,
    pub(super) spare_candidates: Vec<Candidates>,
}

impl Memory {
    /// The work that rules have done since this was last reset.
    pub fn work(&mut self) -> &mut WorkBudget {
        &mut self.expressions.work
    }

    /// An empty buffer. [`recycle`](Self::recycle) returns it.
    pub(in crate::rewrite) fn text(&mut self) -> Text {
        self.spare_texts.pop().unwrap_or_default()
    }

    pub(in crate::rewrite) fn recycle(&mut self, mut text: Text) {
        text.clear();
        self.spare_texts.push(text);
    }

    pub(in crate::rewrite) fn query(&self) -> &Text {
        &self.query
    }

    pub(in crate::rewrite) fn query_mut(&mut self) -> &mut Text {
        self.parameters.forget();
        &mut self.query
    }

    pub(in crate::rewrite) fn set(&mut self, name: Name, mut text: Text, is_doubtful: bool) {
        let value = self.variables.get_mut(name, &mut self.spare_texts);
        mem::swap(&mut value.text, &mut text);
        (value.is_doubtful, value.is_set, value.is_for_host) = (is_doubtful, true, false);
        self.recycle(text);
        self.changes += 1;
    }

    pub(super) fn variable(&mut self, name: Name) -> &mut variables::Value {
        self.variables.get_mut(name, &mut self.spare_texts)
    }

    pub(super) fn doubt(&mut self, name: Name) {
        self.variable(name).is_doubtful = true;
        self.changes += 1;
    }

    pub(in crate::rewrite) fn start_round(&mut self) {
        self.variables.start_round();
    }
}
