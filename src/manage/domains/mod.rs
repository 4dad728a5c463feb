//! Adding, verifying, changing, removing and erasing the database's domains.

mod index;
mod ownership;

use std::net::SocketAddr;

pub use index::DomainIndex;
use serde::{Deserialize, Serialize};

use self::ownership::Challenge;
use super::{Error, ensure_current};
use crate::{
    database::{
        Caller, DomainRow, Transaction,
        native::{self, domains},
    },
    link::{DomainBots, DomainRecord, HeaderSet, Host, Invalid, Matching},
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
    pub txt_record: Option<Challenge>,
    /// The DNS record with which a browser uses HTTP/3 on its first visit. The default domain has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub https_record: Option<HttpsRecord>,
}

#[derive(Debug, Serialize)]
pub struct HttpsRecord {
    pub name: String,
    pub value: &'static str,
}

impl From<DomainRow> for DomainView {
    fn from(row: DomainRow) -> Self {
        let txt_record = (!row.record.verified).then(|| Challenge::of(&row));
        let https_record = (!row.record.is_default())
            .then(|| HttpsRecord { name: row.record.domain.clone(), value: r#"1 . alpn="h3,h2""# });
        Self {
            record: row.record.without_secret(),
            ssl_status: row.ssl_status,
            txt_record,
            https_record,
        }
    }
}

/// How the operator shows that they control a domain.
pub enum Proof {
    /// No check is made, as with `--force`.
    Forced,
    /// The TXT record is looked up at this server, or else through the system's resolvers.
    Dns(Option<SocketAddr>),
}

/// A domain that may be marked as verified. Only [`Proof::establish`] creates one.
pub struct Proven(Host);

impl Proof {
    /// Carries out the check. It takes no database connection, since DNS can be slow.
    pub async fn establish(self, domain: DomainView, caller: &Caller) -> Result<Proven, Error> {
        if matches!(self, Self::Forced) && caller.domains.is_some() {
            return Err(Error::Forbidden(
                "only a key that has all domains may skip the DNS check".into(),
            ));
        }
        if let (Self::Dns(server), Some(challenge)) = (self, domain.txt_record) {
            challenge.check(server).await?;
        }
        Ok(Proven(Host::parse(&domain.record.domain)?))
    }
}

pub async fn list(transaction: &Transaction<'_>) -> Result<Vec<DomainView>, Error> {
    let domain_index = DomainIndex::read(transaction).await?;
    let mut rows = Vec::from_iter(domain_index.rows().filter(|row| !row.record.removed).cloned());
    rows.sort_by_key(|row| !row.record.is_default());
    Ok(rows.into_iter().map(Into::into).collect())
}

pub async fn get(transaction: &Transaction<'_>, host: &Host) -> Result<DomainView, Error> {
    Ok(DomainIndex::read(transaction)
        .await?
        .find_present(Some(host))
        .map_err(not_found)?
        .clone()
        .into())
}

fn not_found(why: Invalid) -> Error {
    Error::NotFound(why.0)
}

/// Adding a domain that was removed brings it back unverified, with its links.
pub async fn add(
    transaction: &Transaction<'_>,
    host: &Host,
    settings: DomainSettings,
) -> Result<DomainView, Error> {
    write(transaction, host, |domain_index| {
        domain_index.ensure_reach(host.as_str()).map_err(|why| Error::Forbidden(why.0))?;
        let mut record = match domain_index.find(Some(host)).ok().map(|row| row.record.clone()) {
            Some(record) if !record.removed => {
                return Err(Error::Conflict(format!("{} is already a domain", record.domain)));
            }
            Some(record) => DomainRecord { verified: false, removed: false, ..record },
            None => DomainRecord::named(host),
        };
        settings.apply(&mut record);
        Ok(record)
    })
    .await
}

pub async fn set(
    transaction: &Transaction<'_>,
    host: &Host,
    settings: DomainSettings,
) -> Result<DomainView, Error> {
    edit(transaction, host, |record| settings.apply(record)).await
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

/// Removes the domain, and deletes its links, their history, its clicks and its certificates. A domain
/// that was removed before can be erased too.
pub async fn erase(transaction: &Transaction<'_>, host: &Host) -> Result<(), Error> {
    ensure_current(transaction).await?;
    domains::lock(transaction).await?;
    let domain_index = DomainIndex::read(transaction).await?;
    let domain = domain_index.find(Some(host)).map_err(not_found)?;
    if domain.record.is_default() {
        return Err(Invalid("the default domain cannot be erased".into()).into());
    }
    Ok(native::erase::erase(transaction, domain).await?)
}

async fn edit(
    transaction: &Transaction<'_>,
    host: &Host,
    change: impl FnOnce(&mut DomainRecord),
) -> Result<DomainView, Error> {
    write(transaction, host, |domain_index| {
        let mut record = domain_index.find_present(Some(host)).map_err(not_found)?.record.clone();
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
    let record = decide(&DomainIndex::read(transaction).await?)?.checked()?;
    put(transaction, &record).await?;
    Ok(DomainIndex::read(transaction).await?.find(Some(host))?.clone().into())
}

pub(super) async fn put(transaction: &Transaction<'_>, record: &DomainRecord) -> Result<(), Error> {
    let describe = |detail: &str| {
        format!("with this matching, two links of {} would share a path: {detail:?}", record.domain)
    };
    domains::put(transaction, record)
        .await
        .map_err(|error| Error::on_unique_violation(error, describe))
}
