use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::link::StoredKey;

/// A point in the change log. It identifies the state of the database after that change.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position(pub i64);

/// What one statement changed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Change {
    Links(Vec<(Uuid, String)>),
    /// The domains with these names.
    Hosts(Vec<String>),
    /// Any domain.
    Domains,
    /// The domain with this id was erased. Its keys have been taken out of the changes before this
    /// one, so any link may have changed.
    Erased(Uuid),
    All,
}

impl Change {
    pub fn may_be_of_any_link(&self) -> bool {
        matches!(self, Self::All | Self::Erased(_))
    }

    pub fn keys(links: &[(Uuid, String)]) -> Arc<[StoredKey]> {
        links.iter().map(|(domain, key)| StoredKey::new(*domain, key.as_bytes())).collect()
    }
}

/// A change and its position. Rows of the change log, Postgres notifications and Redis messages all
/// have this form.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Announcement {
    pub position: Position,
    pub change: Change,
}
