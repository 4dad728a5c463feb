//! On whose behalf the database is used.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Each role may do all that those before it may.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Reads links, domains, reports and clicks
    Viewer,
    /// Also changes links
    Editor,
    /// Also changes domains and keys
    Admin,
}

#[derive(Debug, Clone)]
pub struct Caller {
    /// Who a link's history says made an edit. With `None` it names the database's role.
    pub author: Option<String>,
    pub role: Role,
    /// The only domains that exist for this caller. `None` stands for all.
    pub domains: Option<Vec<String>>,
    /// The domains whose turns its calls take. They are more than its own if a tenant made it for some of theirs.
    pub tenant_domains: Vec<String>,
    /// `None` for the admin token and for commands.
    pub key: Option<Uuid>,
}

impl Caller {
    /// A command, or hopd itself. Only the database's own privileges limit it.
    pub const OPERATOR: Self = Self {
        author: None,
        role: Role::Admin,
        domains: None,
        tenant_domains: Vec::new(),
        key: None,
    };

    pub fn sees(&self, host: &str) -> bool {
        self.domains.as_ref().is_none_or(|own| own.iter().any(|it| it == host))
    }
}
