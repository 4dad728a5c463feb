//! Changing and removing a link.

use serde_json::Value;

use super::{
    Fields, LinkView, canonical, exists, get, host_in, put_on_host, stored, to_row, warnings,
};
use crate::{
    database::{LinkRow, Transaction, native::links},
    link::{
        Source,
        fields::{Field, FieldSet, HIDDEN_PASSWORD},
    },
    manage::{Error, domains::DomainIndex},
};

/// Changes the given fields. A field that is null or empty goes back to its default.
///
/// A whole link that is sent back may have been read before the latest visits. So counters count only
/// if the changes have nothing else, and can then only rise, unless they are among the `resets`.
pub async fn set(
    transaction: &Transaction<'_>,
    source: &Source,
    changes: Fields,
    resets: FieldSet,
) -> Result<LinkView, Error> {
    let changes = canonical(changes)?;
    edit(transaction, source, |_| Ok(changes), resets).await
}

/// Like [`set`], with changes that depend on the link. It is locked before `decide` sees it.
pub async fn edit(
    transaction: &Transaction<'_>,
    source: &Source,
    decide: impl FnOnce(&LinkRow) -> Result<Fields, Error>,
    resets: FieldSet,
) -> Result<LinkView, Error> {
    let (old, mut domain_index) = get_locked(transaction, source).await?;
    let changes = decide(&old)?;
    domain_index.include(transaction, Vec::from_iter(host_in(&changes))).await?;
    let link = changed(&domain_index, old, changes, resets)?;
    links::update(transaction, &link.row)
        .await
        .map_err(|error| Error::on_unique_violation(error, |_| exists(&link.row)))?;
    links::edit_counts(transaction, std::slice::from_ref(&link.row), resets).await?;
    stored(transaction, link).await
}

/// The row that `changes` make of `old`.
pub(super) fn changed(
    domain_index: &DomainIndex,
    mut old: LinkRow,
    mut changes: Fields,
    resets: FieldSet,
) -> Result<LinkView, Error> {
    // A link is never shown with a counter of zero, so whoever sends one means to reset it.
    let mut has_ignored_reset = false;
    if changes.keys().any(|name| Field::counters().all(|it| it.name() != name)) {
        for counter in Field::counters().filter(|&it| !resets.contains(it)) {
            has_ignored_reset |= changes.shift_remove(counter.name()).is_some_and(|it| it == 0);
        }
    }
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
    warnings.extend(
        has_ignored_reset
            .then(|| "a counter is reset only by a change that has nothing else".into()),
    );
    row.check_limits(Some(&old)).map_err(Error::Invalid)?;
    row.id = old.id;
    Ok(LinkView { row, warnings })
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
        let domain_index = DomainIndex::of(transaction, source.host.as_ref()).await?;
        let row = get(transaction, &domain_index, source).await?;
        if locked.replace(row.id) == Some(row.id) {
            return Ok((row, domain_index));
        }
        links::lock(transaction, row.id).await?;
    }
}
