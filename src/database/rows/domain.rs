use serde::{Deserialize, Serialize};
use tracing::warn;
use uuid::Uuid;

use crate::link::{Domain, DomainPolicy, DomainRecord, SigningKey, Target};

/// Whether a verified domain has a valid certificate.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum SslStatus {
    Pending,
    Active,
    Error,
}

#[derive(Debug, Clone, Deserialize)]
pub struct DomainRow {
    pub id: Uuid,
    pub ssl_status: String,
    pub record: DomainRecord,
}

impl DomainRow {
    pub fn signing_key(&self) -> Option<SigningKey> {
        Some(SigningKey { domain: self.id, secret: self.record.secret()? })
    }
}

impl From<DomainRow> for Domain {
    fn from(row: DomainRow) -> Self {
        let (signing_key, DomainRow { id, record, .. }) = (row.signing_key(), row);
        let target = |url: &Option<String>| {
            let target =
                Target::parse(url.as_deref().map(str::trim).filter(|url| !url.is_empty())?);
            target.inspect_err(|why| warn!(domain = %record.domain, "not served: {why}")).ok()
        };
        Self {
            id,
            is_served: record.verified && !record.removed,
            is_released: record.released,
            matching: record.matching,
            policy: DomainPolicy {
                root_target: target(&record.root_target),
                not_found_target: target(&record.not_found_target),
                bots: record.bots,
                signing_key,
            },
            host: (!record.is_default()).then_some(record.domain),
            headers: record.headers,
            keyed_after: 0,
        }
    }
}
