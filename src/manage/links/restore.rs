//! Goes back to an earlier version of a link, or undoes its deletion.

use serde_json::Value;
use uuid::Uuid;

use super::{
    Fields, LinkView, exists, get,
    history::{Action, Event, list, without_counters},
    stored, to_row, warnings,
};
use crate::{
    database::{
        LinkRow, Transaction,
        native::{history::Version, links},
    },
    link::{Source, fields::Field},
    manage::{Error, domains::DomainIndex},
};

/// Puts the link back to a version, or with none undoes its last edit or its deletion. It keeps its
/// id, and so its clicks.
pub async fn restore(
    transaction: &Transaction<'_>,
    source: &Source,
    version: Option<usize>,
) -> Result<LinkView, Error> {
    let domain_index = DomainIndex::read(transaction).await?;
    // The history is read again once the link is locked, since the lock's holder may have added to it.
    let mut locked = None;
    let (wanted, newest) = loop {
        let present = match get(transaction, &domain_index, source).await {
            Err(Error::NotFound(_)) => None,
            found => Some(found?.id),
        };
        let (wanted, newest) = choose(&list(transaction, source).await?, source, present, version)?;
        if locked.replace(wanted.id) == Some(wanted.id) {
            break (wanted, newest);
        }
        links::lock(transaction, wanted.id).await?;
    };
    let mut fields = without_counters(wanted.to_object());
    let stays_spent = is_spent(&newest.link) && !is_spent(&wanted);
    for field in [Field::MaxClicks, Field::OneTime].into_iter().filter(|_| stays_spent) {
        fields.insert(field.name().into(), newest.link.columns.get(field).clone());
    }
    let mut row = to_row(&domain_index, &fields)?;
    row.id = wanted.id;
    let taken = format!("{}; remove that one first", exists(&row));
    if newest.is_current {
        links::update(transaction, &row)
            .await
            .map_err(|error| Error::on_unique_violation(error, |_| taken))?;
    } else if links::insert(transaction, std::slice::from_ref(&row)).await?.is_empty() {
        (row.consumed, row.rotation) = (newest.link.consumed, newest.link.rotation);
    } else {
        return Err(Error::Conflict(taken));
    }
    let mut warnings = warnings(&domain_index, &fields, &Fields::new());
    warnings
        .extend(stays_spent.then(|| "its clicks are spent, so it keeps its click limit".into()));
    stored(transaction, LinkView { row, warnings }).await
}

/// The version to restore, and the newest version of the same link.
fn choose(
    events: &[Event],
    source: &Source,
    present: Option<Uuid>,
    version: Option<usize>,
) -> Result<(LinkRow, Version), Error> {
    let of_link = |id| events.iter().rev().filter(move |it| it.state.link.id == id);
    // The history may also have links that were here before, and have since been edited elsewhere.
    let last = match present {
        Some(id) => of_link(id).next(),
        None => events.last(),
    };
    let wanted = match (version, last) {
        (Some(number), _) => match events.iter().find(|it| it.version == number) {
            Some(Event { action: Action::Deleted, .. }) => {
                return Err(Error::Conflict(format!(
                    "version {number} is a deletion; give the one before it"
                )));
            }
            found => {
                found.ok_or_else(|| Error::NotFound(format!("{source} has no version {number}")))?
            }
        },
        (None, last) => last
            .filter(|it| matches!(it.action, Action::Changed | Action::Deleted))
            .and_then(|last| of_link(last.state.link.id).nth(1))
            .ok_or_else(|| {
                Error::Conflict(format!(
                    "{source} has no edit to undo; give a version from its history"
                ))
            })?,
    };
    let newest = of_link(wanted.state.link.id).next().unwrap_or(wanted);
    Ok((wanted.state.link.clone(), newest.state.clone()))
}

fn is_spent(link: &LinkRow) -> bool {
    let one_time = (link.columns.get(Field::OneTime) == &Value::Bool(true)).then_some(1);
    let limit = link.columns.get(Field::MaxClicks).as_i64().into_iter().chain(one_time).min();
    limit.is_some_and(|limit| link.consumed.unwrap_or(0) >= limit)
}
