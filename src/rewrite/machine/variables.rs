//! The variables that rules have set for the current request.

use crate::link::template::{Name, Text};
use hashbrown::HashMap;

#[derive(Debug, Default)]
pub(super) struct Value {
    pub text: Text,
    /// It depends on something that hopd cannot test, so the real server's may differ.
    pub is_doubtful: bool,
    pub is_set: bool,
    /// A rule or a map that names the request's host gave it this value.
    pub is_for_host: bool,
}

#[derive(Debug, Default)]
pub(super) struct Variables {
    /// By the name's id, and the round in which it had no `REDIRECT_` before it.
    values: HashMap<(u32, i16), Value>,
    round: i16,
}

impl Variables {
    pub fn clear(&mut self, mut recycle: impl FnMut(Text)) {
        self.round = 0;
        if !self.values.is_empty() {
            self.values.drain().for_each(|(_, value)| recycle(value.text));
        }
    }

    /// Puts one more `REDIRECT_` before every name, as Apache does.
    pub fn start_round(&mut self) {
        self.round += 1;
    }

    pub fn get(&self, name: Name) -> Option<&Value> {
        self.values.get(&self.key(name))
    }

    /// An unset variable becomes an empty one, with a buffer from `spare`.
    pub fn get_mut(&mut self, name: Name, spare: &mut Vec<Text>) -> &mut Value {
        let empty = || Value { text: spare.pop().unwrap_or_default(), ..Value::default() };
        self.values.entry(self.key(name)).or_insert_with(empty)
    }

    fn key(&self, name: Name) -> (u32, i16) {
        (name.id, self.round - i16::from(name.redirects))
    }
}
