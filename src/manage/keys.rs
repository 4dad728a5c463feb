//! API keys. Only a hash of each secret is stored.
//!
//! A key reaches no further than the key that it was made with: it has no other domains, expires no
//! later, and is revoked with it.

use std::{collections::BTreeSet, time::Duration};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::{Error, domains::DomainIndex, ensure_own};
use crate::{
    database::{
        Caller, Role, Transaction,
        native::keys::{self, KeyRow},
    },
    link::{Host, Invalid, Moment, text},
    values,
};

/// Lets people and scanners recognise a secret that has leaked.
const PREFIX: &str = "hopd_";
const MAX_NAME_CHARS: usize = 64;
const MAX_DOMAINS: usize = 1000;
/// How many keys tenants may make for one domain. Every list of all keys has to hold them.
const MAX_MADE_BY_TENANTS: i64 = 1000;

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

#[derive(Serialize)]
pub struct RevokedKey {
    #[serde(flatten)]
    pub key: KeyRow,
    /// The keys that were made with it, at any depth, and went with it.
    pub also_revoked: Vec<KeyRow>,
    /// The keys that were made with it, and have passed to its maker.
    pub kept: Vec<KeyRow>,
}

/// Whether the text could be a key's secret, and so is worth looking up.
pub fn is_secret(text: &str) -> bool {
    text.starts_with(PREFIX)
}

/// The key that a secret stands for. It is read for every call, so a revoked key stops at once.
pub async fn identify(
    transaction: &Transaction<'_>,
    secret: &str,
) -> Result<Option<KeyRow>, tokio_postgres::Error> {
    if transaction.schema.read_only_reason().is_some() {
        return Ok(None);
    }
    keys::valid(transaction, &Sha256::digest(secret)).await
}

pub fn caller_with(KeyRow { id, name, role, domains, tenant_domains, .. }: KeyRow) -> Caller {
    let tenant_domains = tenant_domains.or_else(|| domains.clone()).unwrap_or_default();
    Caller { author: Some(format!("key {name}")), role, domains, tenant_domains, key: Some(id) }
}

/// The keys that reach no further than the caller does, by name.
pub async fn list(transaction: &Transaction<'_>) -> Result<Vec<KeyRow>, Error> {
    ensure_own(transaction)?;
    let mut all = keys::within(transaction, transaction.caller.domains.as_deref()).await?;
    all.sort_by(|a, b| (&a.name, a.id).cmp(&(&b.name, b.id)));
    Ok(all)
}

pub async fn add(transaction: &Transaction<'_>, new: &NewKey) -> Result<CreatedKey, Error> {
    let (name, now) = (text::trim(&new.name), Moment::now());
    if !(1..=MAX_NAME_CHARS).contains(&name.chars().count()) || name.contains(char::is_control) {
        let why = format!("is not a name of 1 to {MAX_NAME_CHARS} printable characters");
        return Err(Invalid::new(name, why).into());
    }
    ensure_own(transaction)?;
    let domains = domains_for(transaction, new).await?;
    let maker = begin(transaction).await?;
    if list(transaction).await?.iter().any(|it| it.name == name) {
        return Err(Error::conflict(format!("there is already a key named {name}")));
    }
    if let Some((own, wanted)) =
        maker.as_ref().and_then(|it| it.domains.as_ref()).zip(domains.as_ref())
    {
        // One of the maker's domains may have been erased since the call began.
        if let Some(lost) = wanted.iter().find(|it| !own.contains(it)) {
            return Err(Invalid::new(lost, "is not a domain of this key").into());
        }
        if keys::count_made_for(transaction, wanted).await? >= MAX_MADE_BY_TENANTS {
            let why = format!(
                "{MAX_MADE_BY_TENANTS} keys have been made for these domains; revoke some first"
            );
            return Err(Error::conflict(why));
        }
    }
    let makers_expiry = maker.as_ref().and_then(|it| it.expires_at);
    let key = KeyRow {
        id: uuid::Uuid::new_v4(),
        name: name.into(),
        role: new.role,
        domains,
        created_at: now,
        expires_at: new.expires_in.map(|it| now + it).into_iter().chain(makers_expiry).min(),
        made_by: None,
        maker_id: maker.map(|it| it.id),
        last_used_at: None,
        tenant_domains: None,
    };
    let secret = PREFIX.to_owned() + &BASE64.encode(rand::random::<[u8; 32]>());
    let key = keys::insert(transaction, &key, &Sha256::digest(&secret)).await?;
    Ok(CreatedKey { key, secret })
}

/// The new key's domains, which cannot be erased until the transaction ends.
async fn domains_for(
    transaction: &Transaction<'_>,
    new: &NewKey,
) -> Result<Option<Vec<String>>, Error> {
    let Some(hosts) = &new.domains else {
        let inherited = transaction.caller.domains.clone();
        keys::hold_domains(transaction, inherited.as_deref().unwrap_or_default()).await?;
        return Ok(inherited);
    };
    if hosts.is_empty() {
        return Err(Invalid("domains is empty; leave it out for all domains".into()).into());
    }
    if hosts.len() > MAX_DOMAINS {
        return Err(Invalid(format!("domains lists more than {MAX_DOMAINS}")).into());
    }
    let names = BTreeSet::from_iter(hosts.iter().map(|it| it.as_str().to_owned()));
    let names = Vec::from_iter(names);
    keys::hold_domains(transaction, &names).await?;
    let mut domain_index = DomainIndex::of(transaction, None).await?;
    domain_index.include(transaction, names.clone()).await?;
    for host in hosts {
        domain_index.find_present(Some(host))?;
    }
    Ok(Some(names))
}

/// Waits for other edits of keys, and returns the caller's own key as it is after them.
async fn begin(transaction: &Transaction<'_>) -> Result<Option<KeyRow>, Error> {
    keys::lock(transaction).await?;
    of_caller(transaction).await
}

/// Reads the caller's key again, since a call may have waited for long after it was checked.
pub(super) async fn of_caller(transaction: &Transaction<'_>) -> Result<Option<KeyRow>, Error> {
    let Some(id) = transaction.caller.key else { return Ok(None) };
    let gone = || Error::Forbidden("your key has just been revoked, or has expired".into());
    Ok(Some(keys::by_id(transaction, id).await?.ok_or_else(gone)?))
}

/// Revokes a key. The keys that were made with it go too, or else pass to its maker.
///
/// `name` may also be the key's id, since two customers can each have a key of the same name.
pub async fn remove(
    transaction: &Transaction<'_>,
    name: &str,
    keeps_made: bool,
) -> Result<RevokedKey, Error> {
    ensure_own(transaction)?;
    let own = begin(transaction).await?.map(|it| it.id);
    let mut found = list(transaction).await?;
    found.retain(|it| it.name == text::trim(name) || it.id.to_string() == name);
    let key = found.pop().ok_or_else(|| Error::not_found(Invalid::new(name, "is not a key").0))?;
    if !found.is_empty() {
        return Err(Error::conflict(format!("several keys are named {name}: give the id of one")));
    }
    let (mut also_revoked, mut kept) = (keys::descendants(transaction, key.id).await?, Vec::new());
    if keeps_made && !also_revoked.is_empty() {
        // Otherwise a key's holder could put a spare key out of reach before that key is revoked.
        if also_revoked.iter().chain([&key]).any(|it| Some(it.id) == own) {
            return Err(Error::Forbidden(format!(
                "the keys made with {} cannot be kept by that key, or by one of them",
                key.name
            )));
        }
        (also_revoked, kept) = (Vec::new(), keys::pass_to_maker(transaction, key.id).await?);
    }
    keys::delete(transaction, key.id).await?;
    Ok(RevokedKey { key, also_revoked, kept })
}
