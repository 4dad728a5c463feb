//! Adding, verifying, changing and removing the database's domains.

use std::{collections::HashMap, net::SocketAddr};

use serde::{Deserialize, Serialize};

use super::{Error, ensure_writable, ownership::Challenge};
use crate::{
    database::{DomainRow, LinkRow, Store, Transaction, native::domains, postgres::Timeouts},
    link::{DomainBots, DomainRecord, HeaderSet, Host, Invalid, MAX_KEY_BYTES, Matching, Record},
};

/// The database's domains by name.
pub struct DomainIndex(HashMap<String, DomainRow>);

impl DomainIndex {
    pub async fn read(transaction: &Transaction<'_>) -> Result<Self, Error> {
        let rows = transaction.schema.domains(transaction).await?;
        Ok(Self(rows.into_iter().map(|row| (row.record.domain.clone(), row)).collect()))
    }

    /// Also finds a removed domain, whose links are still there.
    pub fn find(&self, host: Option<&Host>) -> Result<&DomainRow, Invalid> {
        let name = host.map_or(DomainRecord::DEFAULT, Host::as_str);
        self.0.get(name).ok_or_else(|| unknown(name))
    }

    /// The domain named `host`, or else the one named `host` without its leading `www.`.
    pub fn serving(&self, host: &Host) -> Option<&DomainRow> {
        self.0.get(host.as_str()).or_else(|| self.0.get(host.as_str().strip_prefix("www.")?))
    }

    /// Why the links on `host` answer 404, if they all do.
    pub fn unserved(&self, host: Option<&str>) -> Option<String> {
        let DomainRecord { domain, verified, removed, .. } = &self.0.get(host?)?.record;
        match (removed, verified) {
            (true, _) => Some(format!(
                "{domain} was removed, so its links answer 404 until it is added and verified again"
            )),
            (_, false) => Some(format!(
                "{domain} is not verified, so its links answer 404 until `hopd domain verify {domain}`"
            )),
            _ => None,
        }
    }

    /// Builds the row for a record. Fails if its domain is unknown, or the database cannot hold it.
    pub fn to_row(&self, record: Record) -> Result<LinkRow, Invalid> {
        let refuse = |why| Err(Invalid::new(&record.source.to_string(), why));
        if !record.source.is_plain() {
            return refuse(
                "has a * or a query, which only a file can serve: keep it in one and add --links. For all below a path, the database has forward_path",
            );
        }
        let DomainRow { id, record: domain, .. } = self.find(record.source.host.as_ref())?;
        let key = record.source.key(domain.matching);
        if key.len() > MAX_KEY_BYTES {
            return refuse("is longer than the 2000 bytes that the database takes");
        }
        if record.forward_path
            && key[1..].split_once('/').is_some_and(|(_, below)| !below.is_empty())
        {
            return refuse(
                "forwards its path below several segments: keep it in a file and add --links",
            );
        }
        Ok(LinkRow::new(record, key, *id, domain.matching))
    }
}

pub(super) fn unknown(name: &str) -> Invalid {
    Invalid(format!("{name} is not a domain here; add it with `hopd domain add {name}`"))
}

/// Changes to a domain. A setting that is left out keeps its value.
#[derive(Debug, Default, PartialEq, Deserialize, clap::Args)]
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
}

impl From<DomainRow> for DomainView {
    fn from(row: DomainRow) -> Self {
        let txt_record = (!row.record.verified).then(|| Challenge::of(&row));
        Self { record: row.record.without_secret(), ssl_status: row.ssl_status, txt_record }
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
    pub async fn establish(self, domain: DomainView) -> Result<Proven, Error> {
        if let (Self::Dns(server), Some(challenge)) = (self, domain.txt_record) {
            challenge.check(server).await?;
        }
        Ok(Proven(Host::parse(&domain.record.domain)?))
    }
}

pub async fn list(transaction: &Transaction<'_>) -> Result<Vec<DomainView>, Error> {
    let rows = transaction.schema.domains(transaction).await?;
    Ok(rows.into_iter().filter(|row| !row.record.removed).map(Into::into).collect())
}

pub async fn get(transaction: &Transaction<'_>, host: &Host) -> Result<DomainView, Error> {
    let found = list(transaction).await?.into_iter().find(|it| it.record.domain == host.as_str());
    found.ok_or_else(|| Error::NotFound(unknown(host.as_str()).0))
}

/// Adding a domain that was removed brings it back unverified, with its links.
pub async fn add(
    store: &mut Store,
    host: &Host,
    settings: DomainSettings,
) -> Result<DomainView, Error> {
    write(store, host, |existing| {
        let mut record = match existing {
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
    store: &mut Store,
    host: &Host,
    settings: DomainSettings,
) -> Result<DomainView, Error> {
    edit(store, host, |record| settings.apply(record)).await
}

pub async fn verify(store: &mut Store, Proven(host): Proven) -> Result<DomainView, Error> {
    edit(store, &host, |record| record.verified = true).await
}

pub async fn remove(store: &mut Store, host: &Host) -> Result<DomainView, Error> {
    edit(store, host, |record| record.removed = true).await
}

async fn edit(
    store: &mut Store,
    host: &Host,
    change: impl FnOnce(&mut DomainRecord),
) -> Result<DomainView, Error> {
    write(store, host, |existing| {
        let mut record = existing
            .filter(|it| !it.removed)
            .ok_or_else(|| Error::NotFound(unknown(host.as_str()).0))?;
        change(&mut record);
        Ok(record)
    })
    .await
}

async fn write(
    store: &mut Store,
    host: &Host,
    decide: impl FnOnce(Option<DomainRecord>) -> Result<DomainRecord, Error>,
) -> Result<DomainView, Error> {
    ensure_writable(store)?;
    let transaction = store.begin(Timeouts::DOMAIN_EDIT).await?;
    domains::lock(&transaction).await?;
    let existing = DomainIndex::read(&transaction).await?.0.remove(host.as_str());
    let record = decide(existing.map(|row| row.record))?.checked()?;
    put(&transaction, &record).await?;
    let stored = DomainIndex::read(&transaction).await?.find(Some(host))?.clone();
    transaction.commit().await?;
    Ok(stored.into())
}

pub(super) async fn put(transaction: &Transaction<'_>, record: &DomainRecord) -> Result<(), Error> {
    let describe = |detail: &str| {
        format!("with this matching, two links of {} would share a path: {detail:?}", record.domain)
    };
    domains::put(transaction, record)
        .await
        .map_err(|error| Error::on_unique_violation(error, describe))
}
