//! What is stored about each name and about the account. The state directory and the database hold
//! the same JSON.
//!
//! Records contain private keys, so they do not implement `Debug`.

use std::{collections::BTreeMap, sync::Arc};

use rustls_pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde::{Deserialize, Serialize};

use crate::{certificates::certificate::Certificate, link::Moment};

/// The name of the account's record. No host has it.
pub(super) const ACCOUNT: &str = "@account";

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Record {
    pub name: String,
    /// A random number that every write replaces. A write succeeds only if the stored record still
    /// has the version that was read, which is how replicas avoid doing the same work.
    pub version: i64,
    pub attempts: Attempts,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order: Option<OpenOrder>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub issued: Option<Issued>,
    /// Only in the account's record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub registration: Option<Registration>,
}

/// For a name, the attempts to get its certificate. For the account, those to reach the authority.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Attempts {
    /// How many in a row have failed. An order counts as failed from its start until it succeeds,
    /// so that a crash cannot skip the back-off.
    pub failures: u32,
    pub error: Option<String>,
    pub last_at: Moment,
    /// When the latest retries began, for the limit that all names share.
    pub retried_at: Vec<Moment>,
    /// When the back-off ends. While an order is open, this is when any replica may continue it.
    pub next_at: Moment,
    /// The authority's `Retry-After`.
    pub refused_until: Moment,
    /// Whether to use TLS-ALPN-01, if both challenges are possible.
    pub prefers_tls: bool,
}

/// All that another replica, or this one after a restart, needs to finish an order.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct OpenOrder {
    pub url: String,
    /// The new certificate's private key, in PEM.
    pub key: String,
    /// Set while a challenge must be answered.
    pub key_authorization: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Issued {
    #[serde(flatten)]
    pub pair: Pair,
    pub obtained_at: Moment,
    pub renew_at: Moment,
    /// The window that the authority last suggested for the renewal (RFC 9773).
    pub window: Option<[Moment; 2]>,
    /// When to ask for that window again.
    pub check_at: Moment,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Registration {
    pub email: String,
    /// The ACME client's `AccountCredentials`, which cannot be cloned.
    pub credentials: serde_json::Value,
}

/// A certificate with its key. It is stored as PEM, but that text is not kept in memory.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "PemPair", into = "PemPair")]
pub(super) struct Pair {
    pub certificate: Arc<Certificate>,
    key: String,
}

#[derive(Serialize, Deserialize)]
pub(super) struct PemPair {
    pub chain: String,
    pub key: String,
}

impl TryFrom<PemPair> for Pair {
    type Error = anyhow::Error;

    fn try_from(PemPair { chain, key }: PemPair) -> anyhow::Result<Self> {
        let mut chain: Vec<_> =
            CertificateDer::pem_slice_iter(chain.as_bytes()).collect::<Result<_, _>>()?;
        chain.shrink_to_fit();
        let certificate = Certificate::new(chain, PrivateKeyDer::from_pem_slice(key.as_bytes())?)?;
        Ok(Self { certificate: Arc::new(certificate), key })
    }
}

impl From<Pair> for PemPair {
    fn from(Pair { certificate, key }: Pair) -> Self {
        let blocks =
            certificate.key.cert.iter().map(|it| pem::Pem::new("CERTIFICATE", it.to_vec()));
        let unix = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        Self { chain: pem::encode_many_config(&Vec::from_iter(blocks), unix), key }
    }
}

#[cfg(test)]
impl From<Certificate> for Pair {
    fn from(certificate: Certificate) -> Self {
        Self { certificate: Arc::new(certificate), key: String::new() }
    }
}

impl Record {
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    /// `None` if the text is damaged. The parser's error is dropped, since it could quote a key.
    pub fn parse(json: &[u8]) -> Option<Self> {
        serde_json::from_slice(json).ok().filter(|it: &Self| !it.name.is_empty())
    }

    pub fn certificate(&self) -> Option<&Arc<Certificate>> {
        self.issued.as_ref().map(|it| &it.pair.certificate)
    }
}

/// This replica's view of the store.
#[derive(Default)]
pub struct Records {
    pub(super) by_name: BTreeMap<String, Record>,
    /// Certificates from authorities that were configured before. Each is served until the present
    /// authority has replaced it.
    pub(super) former: Vec<Record>,
    /// Why nothing can be ordered, if the store itself is failing.
    pub(super) store_error: Option<String>,
    /// When the operator last asked for failed orders to be tried again.
    pub(super) early_retry_at: Moment,
}

impl Records {
    /// If a name comes twice, its later certificate is the one to serve.
    pub(in crate::certificates) fn certificates(
        &self,
    ) -> impl Iterator<Item = (&str, &Arc<Certificate>)> {
        let records = self.former.iter().chain(self.by_name.values());
        records.filter_map(|it| Some((it.name.as_str(), it.certificate()?)))
    }

    /// Why the name's last order failed, or why the one that is due cannot be made.
    pub fn error(&self, name: &str, now: Moment) -> Option<&str> {
        let error_of = |name| self.by_name.get(name)?.attempts.error.as_deref();
        let is_due = self.by_name.get(name).is_none_or(|it| it.renew_at() <= now);
        let general = self.store_error.as_deref().or(error_of(ACCOUNT));
        general.filter(|_| is_due).or(error_of(name))
    }

    /// A copy of the record to change and save. It is empty if there is none yet.
    pub(super) fn get(&self, name: &str) -> Record {
        self.by_name.get(name).cloned().unwrap_or_else(|| Record::named(name))
    }
}
