//! The database's links: finding one, and what all ways of writing one have in common.

mod add;
pub(super) mod aliases;
mod apply;
pub mod bulk;
mod edit;
pub mod history;
pub mod list;
pub mod qr;
mod restore;
mod search;
pub(super) mod spent;

pub use add::{add, add_all};
pub(super) use apply::apply;
pub use edit::{edit, remove};
pub use list::LinkFilter;
pub use restore::restore;
use serde_json::{Map, Value};

use super::{Error, domains::DomainIndex, ensure_writable};
use crate::{
    database::{LinkRow, Store, Transaction, native::links, postgres::Timeouts},
    link::{
        Invalid, Moment, Source,
        fields::{Cause, Field, Remark},
        text,
    },
};

/// A link's fields by name, as a JSON record has them.
pub type Fields = Map<String, Value>;

const PAGE_ROWS: i64 = 5000;

/// A stored link, with warnings about why it may not answer as its owner expects.
pub struct LinkView {
    pub row: LinkRow,
    pub warnings: Vec<Remark>,
    pub change: Change,
}

/// How far a write has changed a link.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    Nothing,
    /// Only what leads nobody anywhere else, such as its title.
    Labels,
    Answer,
}

pub async fn get(
    transaction: &Transaction<'_>,
    domain_index: &DomainIndex,
    source: &Source,
) -> Result<LinkRow, Error> {
    let domain = match domain_index.find(source.host.as_ref()) {
        Err(_) if transaction.schema.takes_any_host_for_default() => domain_index.find(None)?,
        found => found.map_err(Error::NotFound)?,
    };
    let get = async |source: &Source| {
        transaction.schema.link(transaction, domain.id, &source.key(domain.record.matching)).await
    };
    // A stored source may contain an invisible character, and another link may have the same source
    // without it. So try the exact source first, and the trimmed one only after that.
    let mut row = get(source).await?;
    let trimmed = format!("/{}", text::trim(&source.path[1..]).trim_start_matches('/'));
    if row.is_none() && source.path.contains(text::is_invisible) {
        row = get(&Source { path: trimmed, ..source.clone() }).await?;
    }
    row.ok_or_else(|| Error::not_found(format!("there is no link at {source}")))
}

pub async fn show(transaction: &Transaction<'_>, source: &Source) -> Result<LinkView, Error> {
    let domain_index = DomainIndex::of(transaction, source.host.as_ref()).await?;
    let row = get(transaction, &domain_index, source).await?;
    let unserved = domain_index.unserved(row.host.as_deref());
    Ok(LinkView { row, warnings: unserved.into_iter().collect(), change: Change::Nothing })
}

/// Returns the link's source with a signed query, which opens the link until `expires`.
pub async fn sign(store: &mut Store, source: &Source, expires: Moment) -> Result<String, Error> {
    ensure_writable(store)?;
    let transaction = store.begin(Timeouts::COMMAND).await?;
    let domain_index = DomainIndex::of(&transaction, source.host.as_ref()).await?;
    let row = get(&transaction, &domain_index, source).await?;
    if !row.to_object().contains_key(Field::RequireSignature.name()) {
        return Err(Error::conflict(format!(
            "{source} opens without a signature; set --require-signature on it first"
        )));
    }
    let signing_key = domain_index.find(source.host.as_ref())?.signing_key();
    let query = signing_key.map(|key| key.sign(row.lookup_key.as_bytes(), expires));
    let query = query.ok_or_else(|| Invalid("the domain has no signing secret".into()))?;
    Ok(format!("{}?{query}", row.source()))
}

pub(super) fn exists(row: &LinkRow) -> Remark {
    Remark::at(Field::Source, Cause::Exists(row.source()))
}

/// Reads a link back that has just been written.
async fn stored(transaction: &Transaction<'_>, mut link: LinkView) -> Result<LinkView, Error> {
    let stored = links::get(transaction, link.row.domain_id, &link.row.lookup_key).await?;
    if let Some((given, kept)) = link.row.consumed.zip(stored.as_ref().and_then(|it| it.consumed))
        && given < kept
    {
        let why = format!("stays at {kept}, since only a reset lowers it");
        link.warnings.push(Remark::at(Field::Consumed, why));
    }
    Ok(LinkView { row: stored.unwrap_or(link.row), ..link })
}
