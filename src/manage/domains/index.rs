use std::collections::BTreeMap;

use crate::{
    database::{DomainRow, LinkRow, Transaction},
    link::{DomainRecord, Host, Invalid, MAX_KEY_BYTES, Record},
    manage::Error,
};

/// The database's domains by name, as far as the caller may see them.
///
/// This is what keeps a key to its domains. Every call reaches links, history and clicks through a
/// domain that it finds here, and to the caller a domain that is left out does not exist.
pub struct DomainIndex {
    by_name: BTreeMap<String, DomainRow>,
    is_limited: bool,
}

impl DomainIndex {
    pub async fn read(transaction: &Transaction<'_>) -> Result<Self, Error> {
        let (caller, rows) = (transaction.caller, transaction.schema.domains(transaction).await?);
        let seen = rows.into_iter().filter(|row| caller.sees(&row.record.domain));
        Ok(Self {
            by_name: seen.map(|row| (row.record.domain.clone(), row)).collect(),
            is_limited: caller.domains.is_some(),
        })
    }

    /// Whether the caller has only some domains.
    pub fn is_limited(&self) -> bool {
        self.is_limited
    }

    pub fn rows(&self) -> impl Iterator<Item = &DomainRow> {
        self.by_name.values()
    }

    pub fn has(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    /// Fails for a name that a limited caller does not have. Any other caller may use any name.
    pub fn ensure_reach(&self, name: &str) -> Result<(), Invalid> {
        (!self.is_limited || self.has(name)).then_some(()).ok_or_else(|| self.unknown(name))
    }

    /// The domain that a source with no host is on. For a caller with one domain, it is that one.
    fn implied(&self) -> &str {
        let only =
            self.by_name.keys().next().filter(|_| self.is_limited && self.by_name.len() == 1);
        only.map_or(DomainRecord::DEFAULT, String::as_str)
    }

    fn unknown(&self, name: &str) -> Invalid {
        Invalid(match (self.is_limited, name) {
            (true, DomainRecord::DEFAULT) => "this key does not have the default domain; name one of its own, as in https://HOST/PATH".into(),
            (true, _) => format!("{name} is not a domain of this key"),
            (false, _) => format!("{name} is not a domain here; add it with `hopd domain add {name}`"),
        })
    }

    /// Like [`find`](Self::find), but a removed domain is unknown.
    pub fn find_present(&self, host: Option<&Host>) -> Result<&DomainRow, Invalid> {
        let row = self.find(host)?;
        (!row.record.removed).then_some(row).ok_or_else(|| self.unknown(&row.record.domain))
    }

    /// Also finds a removed domain, whose links are still there.
    pub fn find(&self, host: Option<&Host>) -> Result<&DomainRow, Invalid> {
        let name = host.map_or(self.implied(), Host::as_str);
        self.by_name.get(name).ok_or_else(|| self.unknown(name))
    }

    /// The domain named `host`, or else the one named `host` without its leading `www.`.
    pub fn serving(&self, host: &Host) -> Option<&DomainRow> {
        self.by_name
            .get(host.as_str())
            .or_else(|| self.by_name.get(host.as_str().strip_prefix("www.")?))
    }

    /// Why the links on `host` answer 404, if they all do.
    pub fn unserved(&self, host: Option<&str>) -> Option<String> {
        let DomainRecord { domain, verified, removed, .. } = &self.by_name.get(host?)?.record;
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
        let mut row = LinkRow::new(record, key, *id, domain.matching);
        if row.host.is_none() && !domain.is_default() {
            row.host = Some(domain.domain.clone());
        }
        Ok(row)
    }
}
