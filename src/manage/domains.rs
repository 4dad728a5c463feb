use std::collections::HashMap;

use tokio_postgres::{Client, GenericClient};

use super::Error;
use crate::{
    formats::DomainRecord,
    link::{Host, Invalid, MAX_KEY_BYTES, Record},
    store::postgres::{
        LinkRow,
        domains::{self, DomainRow},
    },
};

/// The database's domains by name.
pub struct Directory(HashMap<String, DomainRow>);

impl Directory {
    pub async fn read(client: &impl GenericClient) -> Result<Self, Error> {
        let rows = domains::all(client).await?;
        Ok(Self(rows.into_iter().map(|row| (row.record.domain.clone(), row)).collect()))
    }

    /// Also finds a removed domain, whose links are still there.
    pub fn find(&self, host: Option<&Host>) -> Result<&DomainRow, Invalid> {
        let name = host.map_or(DomainRecord::DEFAULT, Host::as_str);
        self.0.get(name).ok_or_else(|| unknown(name))
    }

    /// The row for a record, and its key, if the database can hold it.
    pub fn place(&self, record: Record) -> Result<LinkRow, Invalid> {
        let DomainRow { id, record: domain } = self.find(record.source.host.as_ref())?;
        let key = record.source.key(domain.matching);
        let refuse = |why| Err(Invalid::new(&record.source.to_string(), why));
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

pub async fn list(client: &Client) -> Result<Vec<DomainRecord>, Error> {
    Ok(domains::all(client)
        .await?
        .into_iter()
        .map(|row| row.record.without_secret())
        .filter(|it| !it.removed)
        .collect())
}

/// A name that was removed comes back unverified, with its links.
pub async fn add(
    client: &mut Client,
    host: &Host,
    change: impl FnOnce(&mut DomainRecord),
) -> Result<DomainRecord, Error> {
    write(client, host, |existing| {
        let mut record = match existing {
            Some(record) if !record.removed => {
                return Err(Error::Conflict(format!("{} is already a domain", record.domain)));
            }
            Some(record) => DomainRecord { verified: false, removed: false, ..record },
            None => DomainRecord::named(host),
        };
        change(&mut record);
        Ok(record)
    })
    .await
}

pub async fn set(
    client: &mut Client,
    host: &Host,
    change: impl FnOnce(&mut DomainRecord),
) -> Result<DomainRecord, Error> {
    write(client, host, |existing| {
        let mut record = existing
            .filter(|it| !it.removed)
            .ok_or_else(|| Error::NotFound(unknown(host.as_str()).0))?;
        change(&mut record);
        Ok(record)
    })
    .await
}

async fn write(
    client: &mut Client,
    host: &Host,
    decide: impl FnOnce(Option<DomainRecord>) -> Result<DomainRecord, Error>,
) -> Result<DomainRecord, Error> {
    let transaction = client.transaction().await?;
    domains::lock(&transaction).await?;
    let existing = Directory::read(&transaction).await?.0.remove(host.as_str());
    let record = decide(existing.map(|row| row.record))?.checked()?;
    put(&transaction, &record).await?;
    transaction.commit().await?;
    Ok(record.without_secret())
}

pub(super) async fn put(client: &impl GenericClient, record: &DomainRecord) -> Result<(), Error> {
    let describe = |detail: &str| {
        format!("with this matching, two links of {} would share a path: {detail:?}", record.domain)
    };
    domains::put(client, record).await.map_err(|error| Error::on_clash(error, describe))
}
