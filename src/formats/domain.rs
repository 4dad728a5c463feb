use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::link::{Host, Invalid, Matching, Target};

/// A domain as exports and `--json` have it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DomainRecord {
    pub domain: String,
    /// Kept by an export, since signatures cover it. Left out, the database chooses or keeps one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<Uuid>,
    pub verified: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub removed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub root_target: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_found_target: Option<String>,
    pub matching: Matching,
}

impl DomainRecord {
    /// The name of the domain that serves every host with none of its own.
    pub const DEFAULT: &str = "default";

    pub fn named(host: &Host) -> Self {
        let domain = host.as_str().to_owned();
        Self { verified: domain == Self::DEFAULT, domain, ..Self::default() }
    }

    pub fn is_default(&self) -> bool {
        self.domain == Self::DEFAULT
    }

    /// With its name and targets in their stored spelling.
    pub fn checked(mut self) -> Result<Self, Invalid> {
        self.domain = Host::parse(&self.domain)?.as_str().to_owned();
        if !self.domain.chars().all(|c| c.is_ascii_alphanumeric() || "_.:-[]".contains(c)) {
            return Err(Invalid::new(&self.domain, "is not a hostname"));
        }
        if self.is_default() && self.removed {
            return Err(Invalid("the default domain cannot be removed".into()));
        }
        self.verified |= self.is_default();
        self.id = self.id.filter(|_| !self.is_default());
        for url in [&mut self.root_target, &mut self.not_found_target] {
            let given = url.as_deref().map(str::trim).filter(|url| !url.is_empty());
            *url = given.map(Target::parse).transpose()?.map(String::from);
        }
        Ok(self)
    }
}
