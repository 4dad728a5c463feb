//! The fields of a link that the model knows.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

pub const PAST: &str = "2020-01-01T00:00:00Z";
pub const FUTURE: &str = "2090-01-01T00:00:00Z";

const NAMES: [&str; 11] = [
    "target",
    "status",
    "state",
    "expires_at",
    "expired_target",
    "title",
    "tags",
    "bots",
    "max_clicks",
    "rules",
    "split",
];

/// The body of a call.
pub type Patch = Map<String, Value>;

/// Holds only the fields that differ from their defaults.
#[derive(Clone, Default, PartialEq)]
pub struct Fields(BTreeMap<&'static str, Value>);

impl Fields {
    /// Reads a link as hopd takes or shows it.
    pub fn of(link: &Patch) -> Self {
        Self::default().patched(link)
    }

    pub fn patched(&self, patch: &Patch) -> Self {
        let mut new = self.clone();
        // A new target makes a link that is gone redirect again.
        if self.status() == 410 && patch.contains_key("target") {
            new.0.remove("status");
        }
        for name in NAMES {
            if let Some(value) = patch.get(name) {
                new.set(name, value);
            }
        }
        new
    }

    pub fn set(&mut self, name: &'static str, value: &Value) {
        let only = |name, list: &Value| {
            Value::from_iter(list.as_array().unwrap().iter().map(|it| match name {
                "rules" => json!({ "when": it["when"], "target": it["target"] }),
                _ => json!({ "target": it["target"] }),
            }))
        };
        let is_default = match name {
            "status" => value == 302,
            "state" => value == "active",
            _ => false,
        };
        match name {
            _ if value.is_null() || is_default => self.0.remove(name),
            "rules" => self.0.insert(name, only(name, value)),
            "split" => self.0.insert(name, only(name, &value["arms"])),
            _ => self.0.insert(name, value.clone()),
        };
    }

    pub fn get(&self, name: &str) -> &Value {
        self.0.get(name).unwrap_or(&Value::Null)
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name).as_str()
    }

    /// The tags, the rules, or the arms of the split.
    pub fn list(&self, name: &str) -> &[Value] {
        self.get(name).as_array().map_or(&[], Vec::as_slice)
    }

    pub fn status(&self) -> u64 {
        self.get("status").as_u64().unwrap_or(302)
    }

    pub fn has_tag(&self, tag: &str) -> bool {
        self.list("tags").iter().any(|it| it.as_str().unwrap().to_lowercase() == tag.to_lowercase())
    }

    pub fn is_spent_by(&self, consumed: u64) -> bool {
        self.get("max_clicks").as_u64().is_some_and(|limit| consumed >= limit)
    }
}

impl std::fmt::Debug for Fields {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{}", json!(self.0))
    }
}
