//! API keys. Only a hash of each secret is stored.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use serde::Serialize;
use sha2::{Digest, Sha256};
use tokio_postgres::Client;

use super::{Error, domains::DomainIndex, ensure_current};
use crate::{
    database::{
        Caller, Role, Transaction,
        native::{
            keys::{self, KeyRow},
            migrations,
        },
    },
    link::{Host, Invalid, Moment, text},
    values,
};

/// Lets people and scanners recognise a secret that has leaked.
const PREFIX: &str = "hopd_";
const MAX_NAME_CHARS: usize = 64;

#[derive(Debug, Clone, clap::Args)]
pub struct NewKey {
    /// What the key is for; a link's history shows this name
    pub name: String,

    #[arg(long)]
    pub role: Role,

    /// Limit the key to this domain; may be repeated [default: all domains]
    #[arg(long = "domain", value_name = "HOST", value_parser = Host::parse, value_delimiter = ',')]
    pub domains: Option<Vec<Host>>,

    /// Such as 90d [default: never]
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub expires_in: Option<Duration>,
}

#[derive(Serialize)]
pub struct CreatedKey {
    #[serde(flatten)]
    pub key: KeyRow,
    pub secret: String,
}

/// Whether the text could be a key's secret, and so is worth looking up.
pub fn is_secret(text: &str) -> bool {
    text.starts_with(PREFIX)
}

/// The caller that a secret stands for. It is read for every call, so a revoked key stops at once.
pub async fn identify(
    client: &Client,
    secret: &str,
) -> Result<Option<Caller>, tokio_postgres::Error> {
    if !migrations::is_current(client).await? {
        return Ok(None);
    }
    Ok(keys::valid(client, &Sha256::digest(secret)).await?.map(caller_with))
}

pub(super) fn caller_with(KeyRow { name, role, domains, expires_at, .. }: KeyRow) -> Caller {
    Caller { author: Some(format!("key {name}")), role, domains, expires_at }
}

/// The keys that reach no further than the caller does, by name.
pub async fn list(transaction: &Transaction<'_>) -> Result<Vec<KeyRow>, Error> {
    ensure_current(transaction).await?;
    let (caller, mut all) = (transaction.caller, keys::all(transaction).await?);
    all.retain(|key| match &key.domains {
        Some(domains) => domains.iter().all(|host| caller.sees(host)),
        None => caller.domains.is_none(),
    });
    all.sort_by(|a, b| (&a.name, a.id).cmp(&(&b.name, b.id)));
    Ok(all)
}

/// The new key has no domain that the caller lacks, and expires no later than the caller's.
pub async fn add(transaction: &Transaction<'_>, new: &NewKey) -> Result<CreatedKey, Error> {
    let (caller, name, now) = (transaction.caller, text::trim(&new.name), Moment::now());
    if !(1..=MAX_NAME_CHARS).contains(&name.chars().count()) || name.contains(char::is_control) {
        return Err(Invalid::new(
            name,
            format_args!("is not a name of 1 to {MAX_NAME_CHARS} printable characters"),
        )
        .into());
    }
    if list(transaction).await?.iter().any(|it| it.name == name) {
        return Err(Error::Conflict(format!("there is already a key named {name}")));
    }
    let domains = match &new.domains {
        None => caller.domains.clone(),
        Some(hosts) if hosts.is_empty() => {
            return Err(Invalid("domains is empty; leave it out for all domains".into()).into());
        }
        Some(hosts) => {
            let domain_index = DomainIndex::read(transaction).await?;
            let names = hosts
                .iter()
                .map(|host| Ok(domain_index.find_present(Some(host))?.record.domain.clone()));
            Some(
                names
                    .collect::<Result<std::collections::BTreeSet<_>, Invalid>>()?
                    .into_iter()
                    .collect(),
            )
        }
    };
    let expires_at = new.expires_in.map(|it| now + it).into_iter().chain(caller.expires_at).min();
    let key = KeyRow {
        id: uuid::Uuid::new_v4(),
        name: name.into(),
        role: new.role,
        domains,
        created_at: now,
        expires_at,
    };
    let secret = PREFIX.to_owned() + &BASE64.encode(rand::random::<[u8; 32]>());
    keys::insert(transaction, &key, &Sha256::digest(&secret)).await?;
    Ok(CreatedKey { key, secret })
}

/// `name` may also be the key's id, since two customers can each have a key of the same name.
pub async fn remove(transaction: &Transaction<'_>, name: &str) -> Result<KeyRow, Error> {
    let mut found = list(transaction).await?;
    found.retain(|it| it.name == text::trim(name) || it.id.to_string() == name);
    let key = found.pop().ok_or_else(|| Error::NotFound(Invalid::new(name, "is not a key").0))?;
    if !found.is_empty() {
        return Err(Error::Conflict(format!("several keys are named {name}: give the id of one")));
    }
    keys::delete(transaction, key.id).await?;
    Ok(key)
}
