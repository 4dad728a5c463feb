//! A link's history.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use uuid::Uuid;

use super::Fields;
use crate::{
    database::{
        LinkRow, Transaction,
        batch::Batch,
        native::history::{Links, Mark, Span, Version},
    },
    link::{Source, fields::Field},
    manage::{Error, domains::DomainIndex},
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
    #[serde(skip)]
    mark: Mark,
}

/// Where a page of events ended.
#[derive(Debug, Default, Clone, Copy, Serialize, Deserialize)]
pub struct Cursor(u32, Option<Mark>);

impl Event {
    fn of(version: usize, stored: Version) -> Self {
        let (action, Version { mark, link, previous, by, reset, .. }) =
            (Action::of(&stored), stored);
        let mut changes = previous.map(|(it, _)| differences(&it, &link)).unwrap_or_default();
        // A version has the counters as they are now, so only a reset says how one changed.
        changes = without_counters(changes);
        changes.extend(reset.into_iter().flatten().filter(|_| !mark.is_deletion));
        let link = (!mark.is_deletion).then(|| without_counters(link.to_public_object()));
        Self { version, at: mark.at, by, action, changes, link, mark }
    }

    pub fn cursor(&self) -> Cursor {
        Cursor(self.version as u32, Some(self.mark))
    }
}

impl Action {
    pub(super) fn of(version: &Version) -> Self {
        match version.previous {
            _ if version.mark.is_deletion => Self::Deleted,
            Some((_, true)) => Self::Restored,
            None if !version.is_edit => Self::Added,
            _ => Self::Changed,
        }
    }
}

/// The events of every link that is or was at a source, numbered from the oldest.
pub struct History<'a> {
    transaction: &'a Transaction<'a>,
    links: Links<'a>,
}

impl<'a> History<'a> {
    pub async fn of(transaction: &'a Transaction<'a>, source: &Source) -> Result<Self, Error> {
        let domain_index = DomainIndex::of(transaction, source.host.as_ref()).await?;
        let domain = domain_index.find(source.host.as_ref()).map_err(Error::NotFound)?;
        let links =
            Links::at(transaction, (domain, source), transaction.caller.domains.as_deref()).await?;
        if links.ids.is_empty() {
            return Err(Error::not_found(format!(
                "there is no link at {source}, and none in the history"
            )));
        }
        Ok(Self { transaction, links })
    }

    /// The number of the newest event.
    pub async fn newest(&self) -> Result<usize, Error> {
        Ok(self.links.count_events(self.transaction).await?)
    }

    /// Up to `limit` events, oldest first.
    pub async fn after(
        &self,
        Cursor(number, after): Cursor,
        limit: usize,
    ) -> Result<Batch<Event>, Error> {
        let Batch { items, is_cut } = self.read(Span { after, limit, ..Span::default() }).await?;
        let events = (number as usize + 1..).zip(items).map(|(number, it)| Event::of(number, it));
        Ok(Batch { items: events.collect(), is_cut })
    }

    /// Up to `limit` of the events that are numbered below `number`, newest first.
    pub async fn before(
        &self,
        number: usize,
        newest: usize,
        limit: usize,
    ) -> Result<Vec<Event>, Error> {
        let first = number.saturating_sub(1).min(newest);
        let span = Span { is_newest_first: true, skip: newest - first, limit, after: None };
        let numbered = (1..=first).rev().zip(self.read(span).await?.items);
        Ok(numbered.map(|(number, it)| Event::of(number, it)).collect())
    }

    pub(super) async fn numbered(&self, number: usize) -> Result<Option<Version>, Error> {
        let Some(skip) = number.checked_sub(1) else { return Ok(None) };
        Ok(self.read(Span { skip, limit: 1, ..Span::default() }).await?.items.pop())
    }

    /// The last event of one link, or of any.
    pub(super) async fn last(&self, link: Option<Uuid>) -> Result<Option<Version>, Error> {
        let Some(id) = link else {
            let span = Span { is_newest_first: true, limit: 1, ..Span::default() };
            return Ok(self.read(span).await?.items.pop());
        };
        let mark = self.links.last_mark(self.transaction, id).await?;
        Ok(self.links.versions(self.transaction, mark.as_slice()).await?.items.pop())
    }

    async fn read(&self, span: Span) -> Result<Batch<Version>, Error> {
        let marks = self.links.marks(self.transaction, span).await?;
        Ok(self.links.versions(self.transaction, &marks).await?)
    }
}

/// Changes whenever the link is edited, but not when it is visited.
pub fn fingerprint(link: &LinkRow) -> String {
    let fields = Value::from(without_counters(link.to_object()));
    BASE64.encode(Sha256::new().chain_update(link.id).chain_update(fields.to_string()).finalize())
}

fn without_counters(mut fields: Fields) -> Fields {
    for counter in Field::counters() {
        fields.shift_remove(counter.name());
    }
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
