//! A link's history.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::Fields;
use crate::{
    database::{
        LinkRow, Transaction,
        native::history::{self, Version},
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
    pub(super) state: Version,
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

pub(super) fn without_counters(mut fields: Fields) -> Fields {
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
