//! Adding, verifying, changing, removing and erasing the database's domains.

mod index;
mod ownership;

use std::net::SocketAddr;

pub use index::DomainIndex;
use serde::{Deserialize, Serialize};
use url::Url;

use super::{Editor, Error, trial::Trial};
use crate::{
    database::{
        Caller, DomainRow, Transaction,
        native::{self, domains},
    },
    link::{DomainBots, DomainRecord, HeaderSet, Host, Invalid, Matching, fields::Cause},
};

/// Changes to a domain. A setting that is left out keeps its value.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, clap::Args)]
pub struct DomainSettings {
    /// Where / leads; empty for nowhere
    #[arg(long, value_name = "URL")]
    root_target: Option<String>,

    /// Where unknown paths lead; empty for the 404 page
    #[arg(long, value_name = "URL")]
    not_found_target: Option<String>,

    /// How paths are compared with its sources
    #[arg(long, value_name = "HOW")]
    matching: Option<Matching>,

    /// What bots get from its links
    #[arg(long, value_name = "POLICY")]
    bots: Option<DomainBots>,

    /// Added to all its answers, as 'Name: value' or {"Name": "value", …}; empty for none
    #[arg(long, value_name = "HEADERS", value_parser = HeaderSet::parse)]
    headers: Option<HeaderSet>,
}

impl DomainSettings {
    fn apply(self, record: &mut DomainRecord) {
        record.root_target = self.root_target.or(record.root_target.take());
        record.not_found_target = self.not_found_target.or(record.not_found_target.take());
        record.matching = self.matching.unwrap_or(record.matching);
        record.bots = self.bots.unwrap_or(record.bots);
        record.headers = self.headers.unwrap_or(std::mem::take(&mut record.headers));
    }
}

/// A domain as an operator is shown it.
#[derive(Debug, Serialize)]
pub struct DomainView {
    #[serde(flatten)]
    pub record: DomainRecord,
    ssl_status: String,
    /// The DNS record to publish. `None` once the domain is verified.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub txt_record: Option<DnsRecord>,
    /// The DNS record with which a browser uses HTTP/3 on its first visit, if hopd serves that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub https_record: Option<DnsRecord>,
    /// The record for TCP that goes with it, if QUIC has a port of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub https_fallback_record: Option<DnsRecord>,
}

#[derive(Debug, Serialize)]
pub struct DnsRecord {
    pub name: String,
    pub value: String,
}

impl From<DomainRow> for DomainView {
    fn from(row: DomainRow) -> Self {
        let txt_record = (!row.record.verified).then(|| ownership::challenge(&row));
        Self {
            record: row.record.without_secret(),
            ssl_status: row.ssl_status,
            txt_record,
            https_record: None,
            https_fallback_record: None,
        }
    }
}

impl DomainView {
    /// Adds the HTTPS records for the port at which visitors reach QUIC, if they can.
    pub fn with_http3(mut self, quic_port: Option<u16>) -> Self {
        let record =
            |value: &str| Some(DnsRecord { name: self.record.domain.clone(), value: value.into() });
        (self.https_record, self.https_fallback_record) =
            match quic_port.filter(|_| !self.record.is_default()) {
                None => (None, None),
                Some(443) => (record(r#"1 . alpn="h3,h2""#), None),
                // A record's port is for all its protocols, and those include HTTP/1.1 unless it says
                // otherwise (RFC 9460, 7.1 and 7.2).
                Some(port) => (
                    record(&format!(r#"1 . alpn="h3" no-default-alpn port={port}"#)),
                    record(r#"2 . alpn="h2""#),
                ),
            };
        self
    }
}

/// A domain that may be marked as verified. Only [`prove`] creates one.
pub struct Proven(Host);

/// Checks the domain's TXT record at `dns_server`, or else through the system's resolvers, unless
/// `is_forced`. It takes no database connection, since DNS can be slow.
pub async fn prove(
    domain: DomainView,
    caller: &Caller,
    is_forced: bool,
    dns_server: Option<SocketAddr>,
) -> Result<Proven, Error> {
    if is_forced && caller.domains.is_some() {
        let why = "only a key that has all domains may skip the DNS check";
        return Err(Error::Forbidden(why.into()));
    }
    if !is_forced && let Some(challenge) = &domain.txt_record {
        ownership::check(challenge, dns_server).await?;
    }
    Ok(Proven(Host::parse(&domain.record.domain)?))
}

pub async fn list(transaction: &Transaction<'_>) -> Result<Vec<DomainView>, Error> {
    let domain_index = DomainIndex::read(transaction).await?;
    let mut rows = Vec::from_iter(domain_index.rows().filter(|row| !row.record.removed).cloned());
    rows.sort_by_key(|row| !row.record.is_default());
    Ok(rows.into_iter().map(Into::into).collect())
}

/// Up to `limit` of the domains that [`list`] has, in the order of their names, from the first
/// above `after`.
pub async fn page(
    transaction: &Transaction<'_>,
    after: &str,
    limit: usize,
) -> Result<Vec<DomainView>, Error> {
    if index::is_native(transaction) {
        let own = transaction.caller.domains.as_deref();
        let rows = domains::page(transaction, own, after, limit as i64).await?;
        return Ok(rows.into_iter().map(Into::into).collect());
    }
    let mut all = list(transaction).await?;
    all.retain(|it| *it.record.domain > *after);
    all.sort_by(|a, b| a.record.domain.cmp(&b.record.domain));
    all.truncate(limit);
    Ok(all)
}

pub async fn get(transaction: &Transaction<'_>, host: &Host) -> Result<DomainView, Error> {
    let domain_index = DomainIndex::of(transaction, Some(host)).await?;
    Ok(domain_index.find_present(Some(host)).map_err(Error::NotFound)?.clone().into())
}

/// Whether a new domain may take a host on which the default domain's links are served.
#[derive(Debug, Clone)]
pub enum Takeover {
    Confirmed,
    /// It has the caller's own `--public-url`, besides those that replicas have stored.
    Unconfirmed(Option<Host>),
}

impl Takeover {
    pub fn new(is_confirmed: bool, public_url: Option<&Url>) -> Self {
        if is_confirmed { Self::Confirmed } else { Self::Unconfirmed(public_host(public_url)) }
    }

    /// Whether adding `host` would silence the default domain's links with no confirmation.
    pub async fn needs_confirming(
        &self,
        transaction: &Transaction<'_>,
        host: &Host,
    ) -> Result<bool, Error> {
        let Self::Unconfirmed(public_host) = self else { return Ok(false) };
        let domain_index = DomainIndex::of(transaction, Some(host)).await?;
        let is_taken = domain_index.find(Some(host)).is_ok_and(|it| !it.record.released);
        if is_taken || domain_index.is_limited() {
            return Ok(false);
        }
        let public_host = public_host.as_ref().map(Host::as_str);
        Ok(domains::serves_default_links(transaction, host.as_str(), public_host).await?)
    }
}

pub fn public_host(public_url: Option<&Url>) -> Option<Host> {
    Host::parse(public_url?.host_str()?).ok()
}

/// Adding a domain that was removed brings it back unverified, with its links.
pub async fn add(
    transaction: &Editor<'_>,
    host: &Host,
    settings: DomainSettings,
    takeover: &Takeover,
) -> Result<DomainView, Error> {
    domains::lock(transaction).await?;
    if takeover.needs_confirming(transaction, host).await? {
        return Err(Error::conflict(Cause::Takeover(host.as_str().into())));
    }
    let domain = write(transaction, host, |domain_index| {
        domain_index
            .ensure_reach(host.as_str())
            .map_err(|why| Error::Forbidden(why.to_string()))?;
        let mut record = match domain_index.find(Some(host)).ok().map(|row| row.record.clone()) {
            Some(record) if !record.removed => {
                return Err(Error::conflict(format!("{} is already a domain", record.domain)));
            }
            Some(record) if record.released && domain_index.is_limited() => {
                let why = "only a key that has all domains may add a domain that was released";
                return Err(Error::Forbidden(why.into()));
            }
            Some(record) => DomainRecord { verified: false, removed: false, ..record },
            None => DomainRecord::named(host),
        };
        settings.apply(&mut record);
        Ok(record)
    })
    .await?;
    if domain.record.root_target.is_some() {
        Trial::of_root(transaction, host).await?;
    }
    Ok(domain)
}

pub async fn set(
    editor: &Editor<'_>,
    host: &Host,
    settings: DomainSettings,
) -> Result<DomainView, Error> {
    let has_root_target = settings.root_target.is_some();
    let domain = edit(editor, host, |record| settings.apply(record)).await?;
    if has_root_target {
        Trial::of_root(editor, host).await?;
    }
    Ok(domain)
}

pub async fn verify(
    transaction: &Transaction<'_>,
    Proven(host): &Proven,
) -> Result<DomainView, Error> {
    edit(transaction, host, |record| record.verified = true).await
}

pub async fn remove(transaction: &Transaction<'_>, host: &Host) -> Result<DomainView, Error> {
    edit(transaction, host, |record| record.removed = true).await
}

/// What happens to a domain besides its removal.
#[derive(Debug, Clone, Copy)]
pub struct Removal {
    pub erase: bool,
    pub release: bool,
}

impl Removal {
    pub async fn apply(self, transaction: &Transaction<'_>, host: &Host) -> Result<(), Error> {
        if self.release {
            release(transaction, host).await?;
        }
        if self.erase {
            erase(transaction, host).await?;
        } else if !self.release {
            remove(transaction, host).await?;
        }
        Ok(())
    }
}

/// Removes the domain, if that has not been done, and gives its host back to the default domain.
pub async fn release(transaction: &Transaction<'_>, host: &Host) -> Result<DomainView, Error> {
    write(transaction, host, |domain_index| {
        let record = domain_index.find(Some(host)).map_err(Error::NotFound)?.record.clone();
        // The host would serve the default domain's links, which are not this key's.
        if domain_index.is_limited() {
            let why = "only a key that has all domains may release a domain";
            return Err(Error::Forbidden(why.into()));
        }
        Ok(DomainRecord { removed: true, released: true, ..record })
    })
    .await
}

/// Removes the domain, and deletes its links, their history, its clicks and its certificates. A domain
/// that was removed before can be erased too.
pub async fn erase(transaction: &Transaction<'_>, host: &Host) -> Result<(), Error> {
    domains::lock(transaction).await?;
    let domain_index = DomainIndex::of(transaction, Some(host)).await?;
    let domain = domain_index.find(Some(host)).map_err(Error::NotFound)?;
    if domain.record.is_default() {
        return Err(Invalid("the default domain cannot be erased".into()).into());
    }
    native::erase::erase(transaction, domain).await?;
    Ok(domains::renew_id(transaction, domain.id).await?)
}

async fn edit(
    transaction: &Transaction<'_>,
    host: &Host,
    change: impl FnOnce(&mut DomainRecord),
) -> Result<DomainView, Error> {
    write(transaction, host, |domain_index| {
        let mut record =
            domain_index.find_present(Some(host)).map_err(Error::NotFound)?.record.clone();
        change(&mut record);
        Ok(record)
    })
    .await
}

async fn write(
    transaction: &Transaction<'_>,
    host: &Host,
    decide: impl FnOnce(&DomainIndex) -> Result<DomainRecord, Error>,
) -> Result<DomainView, Error> {
    domains::lock(transaction).await?;
    let record = decide(&DomainIndex::of(transaction, Some(host)).await?)?.checked()?;
    put(transaction, &record).await?;
    Ok(DomainIndex::of(transaction, Some(host)).await?.find(Some(host))?.clone().into())
}

pub(super) async fn put(transaction: &Transaction<'_>, record: &DomainRecord) -> Result<(), Error> {
    let describe = |detail: &str| Cause::SharedPath(record.domain.clone(), detail.into()).into();
    domains::put(transaction, record)
        .await
        .map_err(|error| Error::on_unique_violation(error, describe))
}
