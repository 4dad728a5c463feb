//! What a dry run has read from the database, and what it has found that it lacks.

use std::{mem, sync::Arc};

use hashbrown::{HashMap, HashSet};
use tokio_postgres::{Client, Error};
use uuid::Uuid;

use crate::{
    database::{
        Caller, DomainRow, Schema, Store, Transaction,
        native::{domains, lookup},
    },
    link::{Domain, DomainRecord, StoredKey, StoredLink, host},
    table::{DomainState, Domains, HostTable, LinkLookup, StoredLinks},
};

const KEYS_AT_ONCE: usize = 1000;
/// Once the links take this much, a further large one counts as absent.
const MAX_BYTES: usize = 16 << 20;

/// A connection that a dry run reads through.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub(super) client: &'a Client,
    pub(super) schema: &'static dyn Schema,
    /// This caller's unverified domains count as served.
    pub verified_for: Option<&'a Caller>,
}

impl<'a> From<&'a Store> for Reader<'a> {
    fn from(store: &'a Store) -> Self {
        Self { client: &store.connection.client, schema: store.schema, verified_for: None }
    }
}

impl<'a> From<&'a Transaction<'_>> for Reader<'a> {
    fn from(transaction: &'a Transaction) -> Self {
        Self { client: transaction, schema: transaction.schema, verified_for: None }
    }
}

impl Reader<'_> {
    fn domain(&self, mut row: DomainRow) -> Domain {
        row.record.verified |= self.verified_for.is_some_and(|it| it.sees(&row.record.domain));
        row.into()
    }
}

/// A key or a host that has not been read counts as absent, and is noted as missing.
#[derive(Default)]
pub(super) struct Known {
    payloads: HashMap<StoredKey, Vec<u8>>,
    bytes: usize,
    /// The links that have rules or a split.
    pub varied: HashSet<Uuid>,
    missing_keys: Vec<StoredKey>,
    /// The hosts that have been looked for among the domains. `None` if the table has them all.
    hosts: Option<HashSet<Vec<u8>>>,
    missing_hosts: Vec<Vec<u8>>,
}

impl StoredLinks for Known {
    fn get(&mut self, domain: Uuid, key: &[u8]) -> LinkLookup<'_> {
        let key = StoredKey::new(domain, key);
        let Some(payload) = self.payloads.get(&key) else {
            self.missing_keys.push(key);
            return LinkLookup::Absent;
        };
        StoredLink::unpack(payload).map_or(LinkLookup::Absent, LinkLookup::Link)
    }
}

impl Known {
    /// Puts the default domain in `table`. The others are read as they are needed, if the schema allows that.
    pub async fn open(reader: Reader<'_>, table: &mut HostTable) -> Result<Self, Error> {
        let is_own = reader.schema.read_only_reason().is_none();
        let rows = if is_own {
            domains::named(reader.client, &[DomainRecord::DEFAULT.into()]).await?
        } else {
            reader.schema.domains(reader.client).await?
        };
        let rows = Vec::from_iter(rows.into_iter().map(|it| reader.domain(it)));
        let domains = Domains::new(Uuid::nil(), reader.schema.serving_policy(), &rows, table);
        table.database = DomainState::Read(Arc::new(domains));
        Ok(Self { hosts: is_own.then(HashSet::new), ..Self::default() })
    }

    pub fn need_host(&mut self, authority: &[u8]) {
        let Some(hosts) = &self.hosts else { return };
        let mut name = Vec::new();
        host::write(authority, &mut name);
        if !hosts.contains(&name) {
            self.missing_hosts.push(name);
        }
    }

    /// How often something has been found missing since the last fetch.
    pub fn misses(&self) -> usize {
        self.missing_keys.len() + self.missing_hosts.len()
    }

    pub fn insert(&mut self, key: StoredKey, payload: Vec<u8>) {
        self.bytes += key.as_bytes().len() + payload.len();
        let varied = StoredLink::unpack(&payload).filter(|it| !it.snapshot.program.0.is_empty());
        self.varied.extend(varied.map(|it| it.id));
        self.payloads.insert(key, payload);
    }

    pub fn forget_links(&mut self) {
        self.payloads.clear();
        self.varied.clear();
        self.bytes = 0;
    }

    /// Reads the missing domains, or else the missing links, since a link's key depends on its domain.
    pub async fn fetch(&mut self, reader: Reader<'_>, table: &mut HostTable) -> Result<(), Error> {
        let keys = HashSet::<StoredKey>::from_iter(mem::take(&mut self.missing_keys));
        if self.missing_hosts.is_empty() {
            return self.fetch_links(reader, Vec::from_iter(&keys)).await;
        }
        let hosts = HashSet::<Vec<u8>>::from_iter(mem::take(&mut self.missing_hosts));
        let texts =
            hosts.iter().filter_map(|it| str::from_utf8(it).ok()).filter(|it| !it.contains('\0'));
        let names = texts.flat_map(|it| [it, it.strip_prefix("www.").unwrap_or(it)]);
        let rows = domains::named(reader.client, &Vec::from_iter(names.map(String::from))).await?;
        let changes =
            rows.into_iter().map(|it| (it.record.domain.clone(), Some(reader.domain(it))));
        if let DomainState::Read(domains) = &table.database {
            table.database = DomainState::Read(Arc::new(domains.with(&changes.collect(), table)));
        }
        self.hosts.get_or_insert_default().extend(hosts);
        Ok(())
    }

    async fn fetch_links(
        &mut self,
        reader: Reader<'_>,
        keys: Vec<&StoredKey>,
    ) -> Result<(), Error> {
        for keys in keys.chunks(KEYS_AT_ONCE) {
            let (_, payloads) = reader.schema.look_up(reader.client, keys).await?;
            for (&key, mut payload) in keys.iter().zip(payloads) {
                if payload == StoredLink::TOO_LARGE && self.bytes < MAX_BYTES {
                    let rows = lookup::large(reader.client, std::slice::from_ref(key), i64::MAX);
                    payload = rows.await?.payloads()?.1.concat();
                }
                self.insert(key.clone(), payload);
            }
        }
        Ok(())
    }
}
