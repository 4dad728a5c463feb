use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Matching, Target, Verdict, Visit, forward};

/// A hostname in the database, or the default domain that stands for all others.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Domain {
    pub id: Uuid,
    /// `None` for the default domain.
    pub host: Option<String>,
    /// Verified, and not removed.
    pub is_served: bool,
    pub matching: Matching,
    pub landing: Landing,
}

/// Where a domain sends the visitors that none of its links took.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Landing {
    pub root_target: Option<Target>,
    pub not_found_target: Option<Target>,
}

impl Landing {
    pub fn root(&self, visit: &Visit, location: &mut Vec<u8>) -> Option<Verdict> {
        let target = self.root_target.as_ref().filter(|_| visit.path == b"/")?;
        target.as_bytes().clone_into(location);
        forward::add_query(visit.query, location);
        (!visit.is_at(location)).then_some(Verdict::FOUND)
    }

    /// The one answer for unknown, disabled, archived and not yet started links.
    pub fn not_found(&self, visit: &Visit, location: &mut Vec<u8>) -> Verdict {
        match &self.not_found_target {
            Some(target) if !visit.is_at(target.as_bytes()) => {
                target.as_bytes().clone_into(location);
                Verdict::FOUND
            }
            _ => Verdict::NotFound,
        }
    }

    pub fn or(self, other: &Self) -> Self {
        Self {
            root_target: self.root_target.or_else(|| other.root_target.clone()),
            not_found_target: self.not_found_target.or_else(|| other.not_found_target.clone()),
        }
    }
}
