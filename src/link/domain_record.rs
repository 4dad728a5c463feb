use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::{DomainBots, HeaderSet, Host, Invalid, Matching, Target, text};

/// A domain in the form that exports and `--json` output use.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DomainRecord {
    pub domain: String,
    /// Exports keep the id, since URL signatures cover it. If it is left out, the database keeps
    /// the existing id or generates one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<Uuid>,
    pub verified: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub removed: bool,
    /// It was removed, and its host is served as if it had never been a domain.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub released: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub root_target: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_found_target: Option<String>,
    pub matching: Matching,
    pub bots: DomainBots,
    #[serde(skip_serializing_if = "HeaderSet::is_empty")]
    pub headers: HeaderSet,
    /// In hex. If it is left out, the database keeps the existing secret or generates one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signing_secret: Option<String>,
}

impl DomainRecord {
    /// The name of the default domain, which serves every host that has no domain of its own.
    pub const DEFAULT: &str = "default";

    pub fn named(host: &Host) -> Self {
        let domain = host.as_str().to_owned();
        Self { verified: domain == Self::DEFAULT, domain, ..Self::default() }
    }

    pub fn is_default(&self) -> bool {
        self.domain == Self::DEFAULT
    }

    pub fn secret(&self) -> Option<Vec<u8>> {
        let hex = self
            .signing_secret
            .as_ref()
            .filter(|hex| hex.len() == 64 && hex.bytes().all(|it| it.is_ascii_hexdigit()))?;
        (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).ok()).collect()
    }

    /// Removes the signing secret, which only an export may contain.
    pub fn without_secret(self) -> Self {
        Self { signing_secret: None, ..self }
    }

    /// Validates the record, and normalises its name and targets to the spelling that is stored.
    pub fn checked(mut self) -> Result<Self, Invalid> {
        self.domain = Host::parse(&self.domain)?.as_str().to_owned();
        if !self.domain.chars().all(|c| c.is_ascii_alphanumeric() || "_.:-[]".contains(c)) {
            return Err(Invalid::new(&self.domain, "is not a hostname"));
        }
        if self.is_default() && self.removed {
            return Err(Invalid("the default domain cannot be removed".into()));
        }
        if self.signing_secret.is_some() && self.secret().is_none() {
            return Err(Invalid("a signing_secret is 64 hex digits".into()));
        }
        self.verified |= self.is_default();
        self.released &= self.removed;
        self.id = self.id.filter(|_| !self.is_default());
        for url in [&mut self.root_target, &mut self.not_found_target] {
            let given = url.as_deref().map(text::trim).filter(|url| !url.is_empty());
            *url = given.map(Target::parse).transpose()?.map(String::from);
        }
        Ok(self)
    }
}

/// A domain as written in a file, which may give only some of its settings.
#[derive(Debug, Clone, Deserialize)]
pub struct WrittenDomain(Map<String, Value>);

impl WrittenDomain {
    pub fn checked(self) -> Result<Self, Invalid> {
        self.over(None).map(|_| self)
    }

    /// Applies these settings on top of `old`. An exported domain lists every setting that is set,
    /// so it replaces `old` entirely.
    pub fn over(&self, old: Option<&DomainRecord>) -> Result<DomainRecord, Invalid> {
        let is_exported =
            ["verified", "matching", "bots"].iter().all(|key| self.0.contains_key(*key));
        let mut settings = json!(old.filter(|_| !is_exported).unwrap_or(&DomainRecord::default()));
        self.0.iter().for_each(|(key, value)| settings[key] = value.clone());
        let unreadable = |error| format!("invalid JSON: {error}").replace(char::is_control, "?");
        DomainRecord::deserialize(settings).map_err(|error| Invalid(unreadable(error)))?.checked()
    }
}
