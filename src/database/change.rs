use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::link::StoredKey;

/// Names a state of the database: that after the change logged at this position.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position(pub i64);

/// What one statement changed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Change {
    Links(Vec<(Uuid, String)>),
    Domains,
    All,
}

impl Change {
    pub fn keys(links: &[(Uuid, String)]) -> Arc<[StoredKey]> {
        links.iter().map(|(domain, key)| StoredKey::new(*domain, key.as_bytes())).collect()
    }
}

/// A row of the change log, a Postgres notification and a Redis message alike.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Announcement {
    pub position: Position,
    pub change: Change,
}
