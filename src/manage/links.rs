//! Adding, reading, changing, signing and removing the database's links.

use serde_json::{Map, Value};

use super::{
    Error,
    domains::{DomainIndex, unknown},
    ensure_writable,
};
use crate::{
    database::{LinkPage, LinkRow, Store, Transaction, native::links, postgres::Timeouts},
    gates::Signer,
    link::{
        Host, Invalid, Moment, Record, Source,
        fields::{Draft, Field, HIDDEN_PASSWORD},
        text,
    },
};

/// A link's fields by name, as a JSON record has them.
pub type Fields = Map<String, Value>;

/// The characters of a random alias: lower case only, without the easily confused 0, o, 1, i and l.
const ALIAS_ALPHABET: &[u8] = b"23456789abcdefghjkmnpqrstuvwxyz";
const ALIAS_LEN: usize = 8;
const PAGE_ROWS: i64 = 5000;

/// A stored link, with warnings about why it may not answer as its owner expects.
pub struct LinkView {
    pub row: LinkRow,
    pub warnings: Vec<String>,
}

/// Without a source, the link gets a random alias on `host`.
pub async fn add(
    store: &mut Store,
    timeouts: Timeouts,
    fields: Fields,
    host: Option<&Host>,
) -> Result<LinkView, Error> {
    ensure_writable(store)?;

    let transaction = store.begin(timeouts).await?;
    let domain_index = DomainIndex::read(&transaction).await?;
    let mut fields = canonical(fields)?;
    let is_generated = !fields.contains_key(Field::Source.name());
    loop {
        if is_generated {
            let source = Source {
                host: host.cloned(),
                path: format!("/{}", random_alias()),
                ..Source::default()
            };
            fields.insert(Field::Source.name().into(), source.to_string().into());
        }
        let row = to_row(&domain_index, &fields)?;
        if links::insert(&transaction, std::slice::from_ref(&row)).await?.is_empty() {
            return commit(transaction, row, warnings(&domain_index, &fields, &fields)).await;
        }
        if !is_generated {
            return Err(Error::Conflict(exists(&row) + "; change it with `hopd link set`"));
        }
    }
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
    let domain_index = DomainIndex::read(transaction).await?;
    let row = get(transaction, &domain_index, source).await?;
    let unserved = domain_index.unserved(row.host.as_deref());
    Ok(LinkView { row, warnings: unserved.into_iter().collect() })
}

/// Changes the given fields. A field that is null or empty is reset to its default.
pub async fn set(
    store: &mut Store,
    timeouts: Timeouts,
    source: &Source,
    changes: Fields,
) -> Result<LinkView, Error> {
    ensure_writable(store)?;
    let mut changes = canonical(changes)?;

    let transaction = store.begin(timeouts).await?;
    let (mut old, domain_index) = get_locked(&transaction, source).await?;
    // Visitors keep changing these counts, so the values just read must not be written back.
    (old.consumed, old.rotation) = (None, None);
    let mut fields = old.to_object();
    // A password hash is shown as a placeholder. If that is sent back, the stored hash is kept.
    let hash = Field::PasswordHash.name();
    changes.retain(|name, value| {
        name != hash || value != HIDDEN_PASSWORD || !fields.contains_key(hash)
    });
    // A new path stays on the link's host, unless it names another.
    if let Some(Value::String(text)) = changes.get_mut(Field::Source.name())
        && let Ok(path @ Source { host: None, .. }) = Source::parse(text)
        && let Some(host) = &old.host
    {
        *text = format!("https://{host}{path}");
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
        (to_row(&domain_index, &fields)?, warnings(&domain_index, &fields, &changes));
    warnings.extend(
        reopens
            .then(|| "it answered 410, and redirects again now that it was given a target".into()),
    );
    row.id = old.id;
    links::update(&transaction, &row)
        .await
        .map_err(|error| Error::on_unique_violation(error, |_| exists(&row)))?;
    commit(transaction, row, warnings).await
}

pub async fn remove(
    store: &mut Store,
    timeouts: Timeouts,
    source: &Source,
) -> Result<LinkRow, Error> {
    ensure_writable(store)?;

    let transaction = store.begin(timeouts).await?;
    let (row, _) = get_locked(&transaction, source).await?;
    links::delete(&transaction, row.id).await?;
    transaction.commit().await?;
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

/// Returns the link's source with a signed query, which opens the link until `expires`.
pub async fn sign(store: &mut Store, source: &Source, expires: Moment) -> Result<String, Error> {
    ensure_writable(store)?;
    let transaction = store.begin(Timeouts::COMMAND).await?;
    let domain_index = DomainIndex::read(&transaction).await?;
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

/// Passes every link that `page` selects to `visit`, a page at a time.
pub async fn for_each<E: From<Error>>(
    transaction: &Transaction<'_>,
    mut page: LinkPage,
    mut visit: impl FnMut(&[LinkRow]) -> Result<(), E>,
) -> Result<(), E> {
    page.limit = PAGE_ROWS;
    loop {
        let rows = transaction.schema.links(transaction, &page).await.map_err(Error::from)?;
        let Some(last) = rows.last() else { return Ok(()) };
        page.after = (last.domain_id, last.lookup_key.clone());
        visit(&rows)?;
    }
}

pub(super) fn exists(row: &LinkRow) -> String {
    format!("there is already a link at {}", row.source())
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

fn to_row(domain_index: &DomainIndex, fields: &Fields) -> Result<LinkRow, Error> {
    let record = Draft::from_object(fields).finish().map_err(Error::Invalid)?;
    let host = record.source.host.clone();
    let row = domain_index.to_row(record)?;
    let domain = &domain_index.find(host.as_ref())?.record;
    if domain.removed {
        return Err(unknown(&domain.domain).into());
    }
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

async fn commit(
    transaction: Transaction<'_>,
    row: LinkRow,
    warnings: Vec<String>,
) -> Result<LinkView, Error> {
    links::set_counts(&transaction, std::slice::from_ref(&row), false).await?;
    let stored = links::get(&transaction, row.domain_id, &row.lookup_key).await?;
    transaction.commit().await?;
    Ok(LinkView { row: stored.unwrap_or(row), warnings })
}

fn random_alias() -> String {
    (0..ALIAS_LEN)
        .map(|_| char::from(ALIAS_ALPHABET[rand::random_range(..ALIAS_ALPHABET.len())]))
        .collect()
}
