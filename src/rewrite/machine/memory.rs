//! What the machine keeps while it runs a request.

use std::mem;

use hashbrown::HashMap;

use super::{candidates::Candidates, fields::Fields, forks::Forks};
use crate::{
    link::pattern::{ExpressionCache, Spans, WorkBudget},
    link::template::{Name, Text},
    rewrite::apache,
};

/// A variable that rules have set for the current request.
#[derive(Debug, Default)]
pub(super) struct Value {
    pub text: Text,
    /// It depends on something that hopd cannot test, so the real server's may differ.
    pub is_doubtful: bool,
    pub is_set: bool,
    /// A rule or a map that names the request's host gave it this value.
    pub is_for_host: bool,
}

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
    /// By the name's id, and the round in which it had no `REDIRECT_` before it.
    variables: HashMap<(u32, i16), Value>,
    /// Each of Apache's rounds puts one more `REDIRECT_` before every variable's name.
    pub(in crate::rewrite) round: i16,
    pub(super) forks: Forks,
    /// The address of the rule at each fork of the request's first run.
    pub(super) forked_rules: Vec<usize>,
    pub(super) headers: Fields,
    pub(super) cookies: Fields,
    pub(super) parameters: Fields,
    /// Rises whenever the subject of a test may have changed.
    pub(super) changes: u64,
    spare_texts: Vec<Text>,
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
        let value = self.variable_mut(name);
        mem::swap(&mut value.text, &mut text);
        (value.is_doubtful, value.is_set, value.is_for_host) = (is_doubtful, true, false);
        self.recycle(text);
        self.changes += 1;
    }

    pub(super) fn variable(&self, name: Name) -> Option<&Value> {
        self.variables.get(&self.key(name))
    }

    /// An unset variable becomes an empty one.
    pub(super) fn variable_mut(&mut self, name: Name) -> &mut Value {
        let key = self.key(name);
        let empty =
            || Value { text: self.spare_texts.pop().unwrap_or_default(), ..Value::default() };
        self.variables.entry(key).or_insert_with(empty)
    }

    fn key(&self, name: Name) -> (u32, i16) {
        (name.id, self.round - i16::from(name.redirects))
    }

    pub(super) fn doubt(&mut self, name: Name) {
        self.variable_mut(name).is_doubtful = true;
        self.changes += 1;
    }

    pub(super) fn clear_variables(&mut self) {
        self.round = 0;
        if !self.variables.is_empty() {
            for (_, Value { mut text, .. }) in self.variables.drain() {
                text.clear();
                self.spare_texts.push(text);
            }
        }
    }
}
