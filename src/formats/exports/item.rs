//! One record of an export, whatever its service calls its keys.

use serde_json::Value;

use crate::formats::fields::boolean;

/// A record with its keys in lower case and letters only.
pub(super) struct Item(Vec<(String, Value)>);

impl Item {
    pub fn new<'a>(fields: impl Iterator<Item = (&'a str, Value)>) -> Self {
        Self(
            fields
                .map(|(key, value)| {
                    (
                        key.replace(|c: char| !c.is_ascii_alphabetic(), "").to_ascii_lowercase(),
                        value,
                    )
                })
                .collect(),
        )
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.iter().any(|(name, _)| name == key)
    }

    /// The first of these keys, separated by spaces, that has a value.
    pub fn get(&self, keys: &str) -> &Value {
        let filled = |key| {
            self.0.iter().find(|(name, value)| name == key && !value.is_null() && value != "")
        };
        keys.split(' ').find_map(filled).map_or(&Value::Null, |(_, value)| value)
    }

    pub fn text(&self, keys: &str) -> Option<String> {
        match self.get(keys) {
            Value::Number(number) => Some(number.to_string()),
            other => other.as_str().map(str::to_owned),
        }
    }

    /// Anything but a clear no counts, since these flags close a link.
    pub fn is_set(&self, keys: &str) -> bool {
        let is_no = |value: &Value| {
            value.is_null()
                || *value == false
                || *value == 0
                || value.as_str().is_some_and(|text| boolean(text) == Ok(false))
        };
        !keys.split(' ').all(|key| is_no(self.get(key)))
    }

    pub fn tags(&self) -> Value {
        let name = |tag: &Value| tag.get("name").unwrap_or(tag).clone();
        self.get("tags")
            .as_array()
            .map_or_else(|| self.get("tags").clone(), |tags| tags.iter().map(name).collect())
    }

    /// Whether one of these flags clearly says no.
    pub fn is_unset(&self, keys: &str) -> bool {
        !self.get(keys).is_null() && !self.is_set(keys)
    }
}
