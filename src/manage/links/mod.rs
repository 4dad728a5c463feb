//! The database's links: finding one, and what all ways of writing one have in common.

mod add;
pub(super) mod aliases;
pub mod bulk;
mod edit;
pub mod history;
pub mod list;
pub mod qr;
mod restore;
mod search;
pub(super) mod spent;

pub use add::{add, add_all};
pub use edit::{edit, remove, set};
pub use list::LinkFilter;
pub use restore::restore;
use serde_json::{Map, Value};

use super::{Error, domains::DomainIndex, ensure_writable};
use crate::{
    database::{LinkRow, Store, Transaction, native::links, postgres::Timeouts},
    gates::Signer,
    link::{
        Host, Invalid, Moment, Record, Source,
        fields::{Draft, Field},
        text,
    },
};

/// A link's fields by name, as a JSON record has them.
pub type Fields = Map<String, Value>;

/// How the error for a source that is taken begins.
pub const EXISTS: &str = "there is already a link at";
const PAGE_ROWS: i64 = 5000;

/// A stored link, with warnings about why it may not answer as its owner expects.
pub struct LinkView {
    pub row: LinkRow,
    pub warnings: Vec<String>,
}

pub async fn get(
    transaction: &Transaction<'_>,
    domain_index: &DomainIndex,
    source: &Source,
) -> Result<LinkRow, Error> {
    let domain = match domain_index.find(source.host.as_ref()) {
        Err(_) if transaction.schema.takes_any_host_for_default() => domain_index.find(None)?,
        found => found.map_err(|why| Error::NotFound(why.0))?,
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
    row.ok_or_else(|| Error::NotFound(format!("there is no link at {source}")))
}

pub async fn show(transaction: &Transaction<'_>, source: &Source) -> Result<LinkView, Error> {
    let domain_index = DomainIndex::of(transaction, source.host.as_ref()).await?;
    let row = get(transaction, &domain_index, source).await?;
    let unserved = domain_index.unserved(row.host.as_deref());
    Ok(LinkView { row, warnings: unserved.into_iter().collect() })
}

/// Returns the link's source with a signed query, which opens the link until `expires`.
pub async fn sign(store: &mut Store, source: &Source, expires: Moment) -> Result<String, Error> {
    ensure_writable(store)?;
    let transaction = store.begin(Timeouts::COMMAND).await?;
    let domain_index = DomainIndex::of(&transaction, source.host.as_ref()).await?;
    let row = get(&transaction, &domain_index, source).await?;
    if !row.to_object().contains_key(Field::RequireSignature.name()) {
        return Err(Error::Conflict(format!(
            "{source} opens without a signature; set --require-signature on it first"
        )));
    }
    let signing_key = domain_index.find(source.host.as_ref())?.signing_key();
    let query = signing_key.and_then(|key| Signer(&key).sign(row.lookup_key.as_bytes(), expires));
    Ok(format!(
        "{}?{}",
        row.source(),
        query.ok_or_else(|| Invalid("the domain has no signing secret".into()))?
    ))
}

pub(super) fn exists(row: &LinkRow) -> String {
    format!("{EXISTS} {}", row.source())
}

/// Gives each field its canonical name, so that an alias such as `url` overwrites `target`.
pub fn canonical(fields: Fields) -> Result<Fields, Error> {
    let mut named = Fields::new();
    for (name, value) in fields {
        if let Some(field) = Field::named(&name)?
            && named.insert(field.name().to_owned(), value).is_some()
        {
            return Err(Invalid(format!("{} is given twice", field.name())).into());
        }
    }
    Ok(named)
}

/// The host that the source among these fields names, if it names one.
fn host_in(fields: &Fields) -> Option<String> {
    let source = Source::parse(fields.get(Field::Source.name())?.as_str()?).ok()?;
    Some(source.host?.as_str().to_owned())
}

fn to_row(domain_index: &DomainIndex, fields: &Fields) -> Result<LinkRow, Error> {
    let record = Draft::from_object(fields).finish().map_err(Error::Invalid)?;
    let host = record.source.host.clone();
    let row = domain_index.to_row(record)?;
    domain_index.find_present(host.as_ref())?;
    Ok(row)
}

/// The warnings for a link with these `fields`, of which `changed` have just been written.
fn warnings(domain_index: &DomainIndex, fields: &Fields, changed: &Fields) -> Vec<String> {
    let mut warnings: Vec<_> =
        Draft::from_object(changed).warnings().into_iter().map(|it| it.0).collect();
    if let Ok(record) = Draft::from_object(fields).finish() {
        warnings.extend(domain_index.unserved(record.source.host.as_ref().map(Host::as_str)));
        warnings.extend(without_effect(&record, |field| {
            changed.get(field.name()).is_some_and(|it| !it.is_null() && it != "")
        }));
        let root_target = domain_index
            .find(record.source.host.as_ref())
            .is_ok_and(|it| it.record.root_target.is_some());
        warnings.extend(
            (root_target && record.source.path == "/")
                .then(|| "the domain's root target answers / before this link does".into()),
        );
    }
    warnings
}

/// Returns a warning if a target or fallback that was just written can never be served.
pub(super) fn without_effect(
    record: &Record,
    is_changed: impl Fn(Field) -> bool,
) -> Option<String> {
    let (program, controls) = (record.snapshot().program, record.controls.as_deref()?);
    let (hidden, by) = match program.split_serves_everyone() {
        true if is_changed(Field::Fallback) && controls.fallback.is_some() => {
            (Field::Fallback, Field::Split)
        }
        true => (Field::Target, Field::Split),
        false => (Field::Target, controls.fallback.as_ref().map(|_| Field::Fallback)?),
    };
    // Someone who sets both fields at once knows about both, and needs no warning.
    let [hidden_name, by_name] = [hidden, by].map(Field::name);
    (is_changed(hidden) && !is_changed(by)).then(|| {
        format!("the {hidden_name} is stored but has no effect, since the link's {by_name} takes every visitor; change or clear the {by_name}")
    })
}

/// Reads a link back that has just been written.
async fn stored(
    transaction: &Transaction<'_>,
    LinkView { row, mut warnings }: LinkView,
) -> Result<LinkView, Error> {
    let stored = links::get(transaction, row.domain_id, &row.lookup_key).await?;
    if let Some((given, kept)) = row.consumed.zip(stored.as_ref().and_then(|it| it.consumed))
        && given < kept
    {
        warnings.push(format!("consumed stays at {kept}, since only a reset lowers it"));
    }
    Ok(LinkView { row: stored.unwrap_or(row), warnings })
}

/// Adds the host to a source that is only a path.
fn put_on_host(fields: &mut Fields, host: &str) {
    if let Some(Value::String(text)) = fields.get_mut(Field::Source.name())
        && let Ok(path @ Source { host: None, .. }) = Source::parse(text)
    {
        *text = format!("https://{host}{path}");
    }
}
