//! A link's history, and going back in it.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::{Fields, LinkView, exists, get, stored, to_row, warnings};
use crate::{
    database::{
        LinkRow, Transaction,
        native::{
            history::{self, Version},
            links,
        },
    },
    link::{
        DomainRecord, Source,
        fields::{Field, Role},
    },
    manage::{Error, domains::DomainIndex, ensure_current},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Added,
    Changed,
    Deleted,
    Restored,
}

#[derive(Debug, Serialize)]
pub struct Event {
    pub version: usize,
    pub at: Timestamp,
    pub by: Option<String>,
    pub action: Action,
    /// Each field that differs from the version before, with its values `from` and `to`.
    pub changes: Fields,
    /// The link as this event left it. `None` if it deleted the link.
    link: Option<Fields>,
    /// The same, or for a deletion what was deleted.
    #[serde(skip)]
    state: Version,
}

/// The events of every link that is or was at `source`, oldest first.
pub async fn list(transaction: &Transaction<'_>, source: &Source) -> Result<Vec<Event>, Error> {
    ensure_current(transaction).await?;
    let domain_index = DomainIndex::read(transaction).await?;
    let domain = domain_index.find(source.host.as_ref()).map_err(|why| Error::NotFound(why.0))?;
    let is_seen =
        |it: &&Version| domain_index.has(it.link.host.as_deref().unwrap_or(DomainRecord::DEFAULT));
    let mut events = Vec::new();
    for versions in history::versions(transaction, domain, source)
        .await?
        .chunk_by(|a, b| a.link.id == b.link.id)
    {
        // A link that has moved to a domain which the caller cannot see is no longer theirs.
        if versions.last().is_some_and(|newest| is_seen(&newest)) {
            add_events(versions.iter().filter(is_seen), &mut events);
        }
    }
    if events.is_empty() {
        return Err(Error::NotFound(format!(
            "there is no link at {source}, and none in the history"
        )));
    }
    events.sort_by_key(|event| event.at);
    (1..).zip(&mut events).for_each(|(number, event)| event.version = number);
    Ok(events)
}

/// Adds the events of one link. Their times never go back, even if a clock did.
fn add_events<'a>(versions: impl Iterator<Item = &'a Version>, events: &mut Vec<Event>) {
    let (mut previous, mut latest) = (None::<&Version>, Timestamp::MIN);
    for version in versions {
        let mut add = |action, at: Timestamp, by, changes, link| {
            latest = latest.max(at);
            events.push(Event {
                version: 0,
                at: latest,
                by,
                action,
                changes,
                link,
                state: version.clone(),
            });
        };
        let action = match previous {
            Some(Version { deletion: Some(_), .. }) => Action::Restored,
            None if !version.is_edit => Action::Added,
            _ => Action::Changed,
        };
        let changes = previous.map(|it| differences(&it.link, &version.link)).unwrap_or_default();
        add(
            action,
            version.at,
            version.by.clone(),
            changes,
            Some(without_counters(version.link.to_public_object())),
        );
        if let Some((at, by)) = &version.deletion {
            add(Action::Deleted, *at, Some(by.clone()), Fields::new(), None);
        }
        previous = Some(version);
    }
}

/// Changes whenever the link is edited, but not when it is visited.
pub fn fingerprint(link: &LinkRow) -> String {
    let fields = Value::from(without_counters(link.to_object()));
    BASE64.encode(Sha256::new().chain_update(link.id).chain_update(fields.to_string()).finalize())
}

fn without_counters(mut fields: Fields) -> Fields {
    Field::all()
        .filter(|it| it.role() == Role::Counter)
        .for_each(|it| _ = fields.shift_remove(it.name()));
    fields
}

/// Each field that differs, with its values `from` and `to`.
pub(in crate::manage) fn differences(old: &LinkRow, new: &LinkRow) -> Fields {
    let [before, after] = [old, new].map(LinkRow::to_object);
    let [from, to] = [old, new].map(LinkRow::to_public_object);
    let names =
        Field::all_as_shown().map(Field::name).filter(|&name| before.get(name) != after.get(name));
    names.map(|name| (name.into(), json!({ "from": from.get(name), "to": to.get(name) }))).collect()
}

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
