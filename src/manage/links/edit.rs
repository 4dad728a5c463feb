//! Adding, changing and removing links.

use std::collections::HashSet;

use serde_json::Value;

use super::{
    Fields, LinkView, aliases::random_paths, canonical, ensure_storable, exists, get, stored,
    to_row, warnings,
};
use crate::{
    database::{LinkRow, Transaction, native::links},
    link::{
        Host, Moment, Source,
        fields::{Field, HIDDEN_PASSWORD},
    },
    manage::{Error, domains::DomainIndex},
};

/// Without a source, the link gets a random alias. `host` is its domain, unless its source names one.
pub async fn add(
    transaction: &Transaction<'_>,
    fields: Fields,
    host: Option<&Host>,
) -> Result<LinkView, Error> {
    let in_full = |_, error| match error {
        Error::Conflict(why) => Error::Conflict(why + "; change it with `hopd link set`"),
        other => other,
    };
    Ok(insert(transaction, vec![fields], host, in_full).await?.remove(0))
}

/// Like [`add`], for many links. An error says which it is about, counting from zero.
pub async fn add_all(
    transaction: &Transaction<'_>,
    all: Vec<Fields>,
    host: Option<&Host>,
) -> Result<Vec<LinkView>, Error> {
    insert(transaction, all, host, |index, error| error.about(&format!("links[{index}]"))).await
}

async fn insert(
    transaction: &Transaction<'_>,
    all: Vec<Fields>,
    host: Option<&Host>,
    describe: impl Fn(usize, Error) -> Error,
) -> Result<Vec<LinkView>, Error> {
    let domain_index = DomainIndex::read(transaction).await?;
    let all = all
        .into_iter()
        .enumerate()
        .map(|(index, it)| canonical(it).map_err(|why| describe(index, why)));
    let mut all = all.collect::<Result<Vec<_>, _>>()?;
    let source = Field::Source.name();
    let unnamed =
        Vec::from_iter(all.iter_mut().filter(|it| it.get(source).is_none_or(Value::is_null)));
    if !unnamed.is_empty() {
        let paths = random_paths(transaction, domain_index.find(host)?.id, unnamed.len()).await?;
        for (fields, path) in unnamed.into_iter().zip(paths) {
            fields.insert(source.into(), path.into());
        }
    }
    if let Some(host) = host {
        all.iter_mut().for_each(|fields| put_on_host(fields, host.as_str()));
    }
    let (now, mut paths, mut rows) =
        (Value::from(Moment::now().timestamp().to_string()), HashSet::new(), Vec::new());
    for (index, fields) in all.iter().enumerate() {
        let mut row = to_row(&domain_index, fields).map_err(|why| describe(index, why))?;
        if !paths.insert((row.domain_id, row.lookup_key.clone())) {
            return Err(describe(
                index,
                Error::Conflict(format!("{} is given twice", row.source())),
            ));
        }
        if row.columns.get(Field::CreatedAt).is_null() {
            row.columns.set(Field::CreatedAt, now.clone());
        }
        rows.push(row);
    }
    ensure_storable(transaction, &rows).await?;
    if let Some(&index) = links::insert(transaction, &rows).await?.first() {
        return Err(describe(index, Error::Conflict(exists(&rows[index]))));
    }
    links::set_counts(transaction, &rows, false).await?;
    let view = |(row, fields)| LinkView { row, warnings: warnings(&domain_index, fields, fields) };
    Ok(rows.into_iter().zip(&all).map(view).collect())
}

/// Changes the given fields. A field that is null or empty is reset to its default.
pub async fn set(
    transaction: &Transaction<'_>,
    source: &Source,
    changes: Fields,
) -> Result<LinkView, Error> {
    let changes = canonical(changes)?;
    edit(transaction, source, |_| Ok(changes)).await
}

/// Like [`set`], with changes that depend on the link. It is locked before `decide` sees it.
pub async fn edit(
    transaction: &Transaction<'_>,
    source: &Source,
    decide: impl FnOnce(&LinkRow) -> Result<Fields, Error>,
) -> Result<LinkView, Error> {
    let (old, domain_index) = get_locked(transaction, source).await?;
    let changes = decide(&old)?;
    let link = changed(&domain_index, old, changes)?;
    ensure_storable(transaction, std::slice::from_ref(&link.row)).await?;
    links::update(transaction, &link.row)
        .await
        .map_err(|error| Error::on_unique_violation(error, |_| exists(&link.row)))?;
    stored(transaction, link).await
}

/// The row that `changes` make of `old`.
pub(super) fn changed(
    domain_index: &DomainIndex,
    mut old: LinkRow,
    mut changes: Fields,
) -> Result<LinkView, Error> {
    // Visitors keep changing these counts, so the values just read must not be written back.
    (old.consumed, old.rotation) = (None, None);
    let mut fields = old.to_object();
    // A password hash is shown as a placeholder. If that is sent back, the stored hash is kept.
    let hash = Field::PasswordHash.name();
    changes.retain(|name, value| {
        name != hash || value != HIDDEN_PASSWORD || !fields.contains_key(hash)
    });
    // A new path stays on the link's host, unless it names another.
    if let Some(host) = &old.host {
        put_on_host(&mut changes, host);
    }
    // Giving a target to a link that is gone makes it redirect again.
    let [status, target] = [Field::Status, Field::Target].map(Field::name);
    let reopens = fields[status] == 410
        && !changes.contains_key(status)
        && changes.get(target).and_then(Value::as_str).is_some_and(|it| !it.is_empty());
    if reopens {
        fields.remove(status);
    }
    // A client may send back the whole record, so keep only the fields that really change.
    changes.retain(|name, value| fields.get(name) != Some(value));
    fields.extend(changes.clone());
    let (mut row, mut warnings) =
        (to_row(domain_index, &fields)?, warnings(domain_index, &fields, &changes));
    warnings.extend(
        reopens
            .then(|| "it answered 410, and redirects again now that it was given a target".into()),
    );
    row.id = old.id;
    Ok(LinkView { row, warnings })
}

/// Adds the host to a source that is only a path.
fn put_on_host(fields: &mut Fields, host: &str) {
    if let Some(Value::String(text)) = fields.get_mut(Field::Source.name())
        && let Ok(path @ Source { host: None, .. }) = Source::parse(text)
    {
        *text = format!("https://{host}{path}");
    }
}

pub async fn remove(transaction: &Transaction<'_>, source: &Source) -> Result<LinkRow, Error> {
    let (row, _) = get_locked(transaction, source).await?;
    links::delete(transaction, row.id).await?;
    Ok(row)
}

/// Finds a link and locks its row. The link is read again once it is locked, since the lock's
/// previous holder may have changed or moved it.
async fn get_locked(
    transaction: &Transaction<'_>,
    source: &Source,
) -> Result<(LinkRow, DomainIndex), Error> {
    let mut locked = None;
    loop {
        let domain_index = DomainIndex::read(transaction).await?;
        let row = get(transaction, &domain_index, source).await?;
        if locked.replace(row.id) == Some(row.id) {
            return Ok((row, domain_index));
        }
        links::lock(transaction, row.id).await?;
    }
}
