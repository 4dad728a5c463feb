use serde_json::{Map, Value};
use tokio_postgres::{Client, GenericClient, Transaction};

use super::{
    Error,
    domains::{Directory, unknown},
    ensure_writable,
};
use crate::{
    formats::fields::{Draft, Field},
    link::{Host, Invalid, Moment, Schema, Source},
    store::postgres::{
        LinkRow, begin,
        links::{self, Page},
        schema,
    },
};

/// A link's fields by name, as a JSON record has them.
pub type Fields = Map<String, Value>;

/// Lower case only, and none of 0, o, 1, i and l.
const ALIAS_ALPHABET: &[u8] = b"23456789abcdefghjkmnpqrstuvwxyz";
const ALIAS_LEN: usize = 8;
const PAGE_ROWS: i64 = 5000;

/// Without a source, the link gets a random alias on `host`.
pub async fn add(
    client: &mut Client,
    fields: Fields,
    host: Option<&Host>,
) -> Result<LinkRow, Error> {
    ensure_writable(client).await?;

    let transaction = begin(client).await?;
    let directory = Directory::read(&transaction).await?;
    let mut fields = canonical(fields)?;
    let is_generated = !fields.contains_key(Field::Source.name());
    loop {
        if is_generated {
            let source = Source { host: host.cloned(), path: format!("/{}", random_alias()) };
            fields.insert(Field::Source.name().into(), source.to_string().into());
        }
        let row = place(&directory, &fields)?;
        if links::insert(&transaction, std::slice::from_ref(&row)).await?.is_empty() {
            return commit(transaction, row).await;
        }
        if !is_generated {
            return Err(Error::Conflict(exists(&row) + "; change it with `hopd link set`"));
        }
    }
}

pub async fn get(client: &impl GenericClient, source: &Source) -> Result<LinkRow, Error> {
    let directory = Directory::read(client).await?;
    let domain = match directory.find(source.host.as_ref()) {
        // LinkCtrl's short URLs name a host for the default domain too.
        Err(_) if schema::kind(client).await? == Schema::LinkCtrl => directory.find(None)?,
        found => found.map_err(|why| Error::NotFound(why.0))?,
    };
    let row = links::get(client, domain.id, &source.key(domain.record.matching)).await?;
    row.ok_or_else(|| Error::NotFound(format!("there is no link at {source}")))
}

/// Changes the fields given. A null or empty one goes back to its default.
pub async fn set(client: &mut Client, source: &Source, changes: Fields) -> Result<LinkRow, Error> {
    ensure_writable(client).await?;
    let mut changes = canonical(changes)?;

    let transaction = begin(client).await?;
    let mut old = get(&transaction, source).await?;
    // Visitors go on counting meanwhile.
    (old.consumed, old.rotation) = (None, None);
    let mut fields = old.to_object();
    // The placeholder that was shown for a hash keeps that hash.
    let hash = Field::PasswordHash.name();
    changes.retain(|name, value| {
        name != hash || value != LinkRow::HIDDEN || !fields.contains_key(hash)
    });
    // A link is gone or has a target, so setting one is enough to drop the other.
    let [status, target] = [Field::Status, Field::Target].map(Field::name);
    let is_gone = |fields: &Fields| fields.get(status).is_some_and(|it| *it == 410 || *it == "410");
    if is_gone(&changes) {
        fields.remove(target);
    } else if is_gone(&fields) && changes.contains_key(target) {
        fields.remove(status);
    }
    fields.extend(changes);
    let mut row = place(&Directory::read(&transaction).await?, &fields)?;
    row.id = old.id;
    links::update(&transaction, &row)
        .await
        .map_err(|error| Error::on_clash(error, |_| exists(&row)))?;
    commit(transaction, row).await
}

pub async fn remove(client: &Client, source: &Source) -> Result<LinkRow, Error> {
    ensure_writable(client).await?;

    let row = get(client, source).await?;
    links::delete(client, row.id).await?;
    Ok(row)
}

/// The link's source with a query that opens it until `expires`.
pub async fn sign(client: &Client, source: &Source, expires: Moment) -> Result<String, Error> {
    ensure_writable(client).await?;

    let row = get(client, source).await?;
    if !row.to_object().contains_key(Field::RequireSignature.name()) {
        return Err(Error::Conflict(format!(
            "{source} opens without a signature; set --require-signature on it first"
        )));
    }
    let signer = Directory::read(client).await?.find(source.host.as_ref())?.signer();
    let query = signer.and_then(|signer| signer.sign(row.lookup_key.as_bytes(), expires));
    Ok(format!(
        "{}?{}",
        row.source(),
        query.ok_or_else(|| Invalid("the domain has no signing secret".into()))?
    ))
}

/// Hands over every link that `page` selects, a page at a time.
pub async fn for_each<E: From<Error>>(
    client: &impl GenericClient,
    mut page: Page,
    mut visit: impl FnMut(&[LinkRow]) -> Result<(), E>,
) -> Result<(), E> {
    page.limit = PAGE_ROWS;
    loop {
        let rows = links::page(client, &page).await.map_err(Error::from)?;
        let Some(last) = rows.last() else { return Ok(()) };
        page.after = (last.domain_id, last.lookup_key.clone());
        visit(&rows)?;
    }
}

pub(super) fn exists(row: &LinkRow) -> String {
    format!("there is already a link at {}", row.source())
}

/// Under their own names, so that `url` replaces `target`.
pub fn canonical(fields: Fields) -> Result<Fields, Error> {
    let mut named = Fields::new();
    for (name, value) in fields {
        named.extend(Field::named(&name)?.map(|field| (field.name().to_owned(), value)));
    }
    Ok(named)
}

fn place(directory: &Directory, fields: &Fields) -> Result<LinkRow, Error> {
    let record = Draft::from_object(fields).finish().map_err(Error::Invalid)?;
    let domain = &directory.find(record.source.host.as_ref())?.record;
    if domain.removed {
        return Err(unknown(&domain.domain).into());
    }
    Ok(directory.place(record)?)
}

/// Returns the link as it is stored.
async fn commit(transaction: Transaction<'_>, row: LinkRow) -> Result<LinkRow, Error> {
    links::set_counts(&transaction, std::slice::from_ref(&row), false).await?;
    let stored = links::get(&transaction, row.domain_id, &row.lookup_key).await?;
    transaction.commit().await?;
    Ok(stored.unwrap_or(row))
}

fn random_alias() -> String {
    (0..ALIAS_LEN)
        .map(|_| char::from(ALIAS_ALPHABET[rand::random_range(..ALIAS_ALPHABET.len())]))
        .collect()
}
