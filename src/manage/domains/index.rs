use std::collections::BTreeMap;

use crate::{
    database::{DomainRow, LinkRow, Transaction, native::domains},
    link::{
        DomainRecord, Host, Invalid, MAX_KEY_BYTES, Record,
        fields::{Cause, Field, Remark},
    },
    manage::Error,
};

/// The database's domains by name, as far as the caller may see them.
///
/// This is what keeps a key to its domains. Every call reaches links, history and clicks through a
/// domain that it finds here, and to the caller a domain that is left out does not exist.
pub struct DomainIndex {
    by_name: BTreeMap<String, DomainRow>,
    is_limited: bool,
    /// It has every domain that the caller may see, and not only those that were asked for.
    is_whole: bool,
}

impl DomainIndex {
    /// Reads every domain that the caller may see. Work on a few links uses [`of`](Self::of).
    pub async fn read(transaction: &Transaction<'_>) -> Result<Self, Error> {
        let caller = transaction.caller;
        let rows = match &caller.domains {
            Some(own) if is_native(transaction) => domains::named(transaction, own).await?,
            _ => {
                let mut all = transaction.schema.domains(transaction).await?;
                all.retain(|row| caller.sees(&row.record.domain));
                all
            }
        };
        Ok(Self {
            by_name: by_name(rows).collect(),
            is_limited: caller.domains.is_some(),
            is_whole: true,
        })
    }

    /// Reads what is needed to find `host` and a source with no host, at a cost that does not grow
    /// with other callers' domains. Any further host must be [included](Self::include).
    pub async fn of(transaction: &Transaction<'_>, host: Option<&Host>) -> Result<Self, Error> {
        if transaction.caller.domains.is_some() || !is_native(transaction) {
            return Self::read(transaction).await;
        }
        let mut index = Self { by_name: BTreeMap::new(), is_limited: false, is_whole: false };
        let mut names = vec![DomainRecord::DEFAULT.to_owned()];
        if let Some(host) = host.map(Host::as_str) {
            names.push(host.to_owned());
            names.extend(host.strip_prefix("www.").map(str::to_owned));
        }
        index.include(transaction, names).await?;
        Ok(index)
    }

    /// Also reads the domains with these names, unless it has them already.
    pub async fn include(
        &mut self,
        transaction: &Transaction<'_>,
        mut names: Vec<String>,
    ) -> Result<(), Error> {
        names.retain(|name| !self.is_whole && !self.by_name.contains_key(name));
        names.sort_unstable();
        names.dedup();
        if !names.is_empty() {
            self.by_name.extend(by_name(domains::named(transaction, &names).await?));
        }
        Ok(())
    }

    /// Whether the caller has only some domains.
    pub fn is_limited(&self) -> bool {
        self.is_limited
    }

    /// Every domain that the caller may see. The caller must be limited, or the index [whole](Self::read).
    pub fn rows(&self) -> impl Iterator<Item = &DomainRow> {
        debug_assert!(self.is_whole);
        self.by_name.values()
    }

    /// Whether the caller may see what is on this host.
    pub fn has(&self, name: &str) -> bool {
        !self.is_limited || self.by_name.contains_key(name)
    }

    /// Fails for a name that a limited caller does not have. Any other caller may use any name.
    pub fn ensure_reach(&self, name: &str) -> Result<(), Remark> {
        self.has(name).then_some(()).ok_or_else(|| self.unknown(name))
    }

    /// The domain that a source with no host is on. For a caller with one domain, it is that one.
    fn implied(&self) -> &str {
        let only =
            self.by_name.keys().next().filter(|_| self.is_limited && self.by_name.len() == 1);
        only.map_or(DomainRecord::DEFAULT, String::as_str)
    }

    fn unknown(&self, name: &str) -> Remark {
        match (self.is_limited, name) {
            (true, DomainRecord::DEFAULT) => Cause::NoDomainNamed.into(),
            (true, _) => format!("{name} is not a domain of this key").into(),
            (false, _) => Cause::UnknownDomain(name.into()).into(),
        }
    }

    /// Like [`find`](Self::find), but a removed domain is unknown.
    pub fn find_present(&self, host: Option<&Host>) -> Result<&DomainRow, Remark> {
        let row = self.find(host)?;
        (!row.record.removed).then_some(row).ok_or_else(|| self.unknown(&row.record.domain))
    }

    /// Also finds a removed domain, whose links are still there.
    pub fn find(&self, host: Option<&Host>) -> Result<&DomainRow, Remark> {
        let name = host.map_or(self.implied(), Host::as_str);
        self.by_name.get(name).ok_or_else(|| self.unknown(name))
    }

    /// The domain named `host`, or else the one named `host` without its leading `www.`.
    pub fn serving(&self, host: &Host) -> Option<&DomainRow> {
        let named = |name| self.by_name.get(name).filter(|it| !it.record.released);
        named(host.as_str()).or_else(|| named(host.as_str().strip_prefix("www.")?))
    }

    /// Why the links on `host` answer 404, if they all do.
    pub fn unserved(&self, host: Option<&str>) -> Option<Remark> {
        let DomainRecord { domain, verified, removed, .. } = &self.by_name.get(host?)?.record;
        if *removed {
            let why = "was removed, so its links answer 404 until it is added and verified again";
            return Some(format!("{domain} {why}").into());
        }
        (!verified).then(|| Cause::Unverified(domain.clone()).into())
    }

    /// Builds the row for a record. Fails if its domain is unknown, or the database cannot hold it.
    pub fn to_row(&self, mut record: Record) -> Result<LinkRow, Remark> {
        if !record.source.is_plain() {
            record.source.host.take_if(|it| it.as_str() == DomainRecord::DEFAULT);
            let why = "has a * or a query, which only a file can serve";
            let why = Invalid::new(&record.source.to_string(), why).0;
            return Err(Remark::at(Field::Source, Cause::OnlyInFiles(why)));
        }
        let DomainRow { id, record: domain, .. } = self.find(record.source.host.as_ref())?;
        record.source.host = None;
        let refuse = |cause: fn(String) -> Cause, why| {
            Err(Remark::at(Field::Source, cause(Invalid::new(&record.source.to_string(), why).0)))
        };
        let key = record.source.key(domain.matching);
        if key.len() > MAX_KEY_BYTES {
            return refuse(Cause::Plain, "is longer than the 2000 bytes that the database takes");
        }
        if record.forward_path
            && key[1..].split_once('/').is_some_and(|(_, below)| !below.is_empty())
        {
            return refuse(Cause::OnlyInFiles, "forwards its path below several segments");
        }
        let mut row = LinkRow::new(record, key, *id, domain.matching);
        row.host = (!domain.is_default()).then(|| domain.domain.clone());
        Ok(row)
    }
}

/// Another program's domains can only be read all together.
pub(super) fn is_native(transaction: &Transaction<'_>) -> bool {
    transaction.schema.read_only_reason().is_none()
}

fn by_name(rows: Vec<DomainRow>) -> impl Iterator<Item = (String, DomainRow)> {
    rows.into_iter().map(|row| (row.record.domain.clone(), row))
}
