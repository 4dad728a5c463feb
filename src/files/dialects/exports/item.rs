//! One record of an export. Keys are normalised, so that `longUrl` and `Long URL` are the same.

use std::cell::Cell;

use serde_json::Value;

use crate::link::fields::{Field, boolean, names};

/// Keys in the services' exports that look as if they restrict a link, but never close one.
const HARMLESS_KEYS: [&str; 7] =
    ["archived", "domain", "domainid", "bannedbyid", "publicstats", "teststartedat", "hidden"];

pub(super) struct Item(Vec<Entry>);

struct Entry {
    /// The name, in lower case and with everything but letters removed.
    key: String,
    /// The name as the export spells it.
    name: String,
    value: Value,
    is_read: Cell<bool>,
}

impl Item {
    pub fn new<N: Into<String>>(fields: impl IntoIterator<Item = (N, Value)>) -> Self {
        let entry = |(name, value): (N, Value)| {
            let name: String = name.into();
            let key = name.replace(|c: char| !c.is_ascii_alphabetic(), "").to_ascii_lowercase();
            Entry { key, name, value, is_read: Cell::new(false) }
        };
        Self(fields.into_iter().map(entry).collect())
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.iter().any(|it| it.key == key)
    }

    /// The names of the columns that nothing has read, and that could close this link.
    pub fn unread_controls(&self) -> Vec<&str> {
        let unread = self
            .0
            .iter()
            .filter(|it| !it.is_read.get() && !HARMLESS_KEYS.contains(&it.key.as_str()));
        let unread: Vec<_> =
            unread.filter(|it| !matches!(Field::named(&it.name), Ok(None))).collect();
        let could_close = |it: &&Entry| {
            it.value.as_str().is_some_and(names::says_closed)
                || (self.is_set(&it.key) && !names::is_harmless(&it.name))
        };
        unread.into_iter().filter(could_close).map(|it| it.name.as_str()).collect()
    }

    /// Returns the first value that is neither null nor empty among `keys`, which are separated by
    /// spaces. Marks all those keys as read.
    pub fn get(&self, keys: &str) -> &Value {
        let named = |key| self.0.iter().filter(move |it| it.key == key);
        let entries = keys.split(' ').flat_map(named);
        entries.clone().for_each(|it| it.is_read.set(true));
        entries.map(|it| &it.value).find(|it| !it.is_null() && *it != "").unwrap_or(&Value::Null)
    }

    pub fn text(&self, keys: &str) -> Option<String> {
        match self.get(keys) {
            Value::Number(number) => Some(number.to_string()),
            other => other.as_str().map(str::to_owned),
        }
    }

    /// Whether any of these flags is set. Anything but a clear "no" counts as set, since these
    /// flags close a link.
    pub fn is_set(&self, keys: &str) -> bool {
        let is_no = |value: &Value| {
            value.is_null()
                || *value == false
                || *value == 0
                || value.as_str().is_some_and(|text| boolean(text) == Ok(false))
        };
        keys.split(' ').filter(|key| !is_no(self.get(key))).count() > 0
    }

    pub fn tags(&self) -> Value {
        let name = |tag: &Value| tag.get("name").unwrap_or(tag).clone();
        self.get("tags")
            .as_array()
            .map_or_else(|| self.get("tags").clone(), |tags| tags.iter().map(name).collect())
    }

    /// Whether these flags clearly say "no": at least one has a value, and none is set.
    pub fn is_unset(&self, keys: &str) -> bool {
        !self.get(keys).is_null() && !self.is_set(keys)
    }
}
