//! Goes back to an earlier version of a link, or undoes its deletion.

use super::{
    Fields, LinkView, exists, get,
    history::{Action, History},
    spent, stored, to_row, warnings,
};
use crate::{
    database::{
        LinkRow, Transaction,
        native::{history::Version, links},
    },
    link::{Source, fields::FieldSet},
    manage::{Error, domains::DomainIndex},
};

/// Puts the link back to a version, or with none undoes its last edit or its deletion. It keeps its
/// id, and so its clicks.
pub async fn restore(
    transaction: &Transaction<'_>,
    source: &Source,
    version: Option<usize>,
) -> Result<LinkView, Error> {
    let mut domain_index = DomainIndex::of(transaction, source.host.as_ref()).await?;
    // The history is read again once the link is locked, since the lock's holder may have added to it.
    let mut locked = None;
    let (mut wanted, newest) = loop {
        let present = match get(transaction, &domain_index, source).await {
            Err(Error::NotFound(_)) => None,
            found => Some(found?.id),
        };
        let history = History::of(transaction, source).await?;
        let wanted = match version {
            Some(number) => numbered(history.numbered(number).await?, source, number)?,
            None => undone(history.last(present).await?, source)?,
        };
        if locked.replace(wanted.id) == Some(wanted.id)
            && let Some(newest) = history.last(Some(wanted.id)).await?
        {
            break (wanted, newest);
        }
        links::lock(transaction, wanted.id).await?;
    };
    domain_index.include(transaction, Vec::from_iter(wanted.host.clone())).await?;
    let stays_spent = spent::carry_over(&newest.link, &mut wanted);
    let fields = wanted.to_object();
    let mut row = to_row(&domain_index, &fields)?;
    row.id = wanted.id;
    let taken = format!("{}; remove that one first", exists(&row));
    if !newest.mark.is_deletion {
        links::update(transaction, &row)
            .await
            .map_err(|error| Error::on_unique_violation(error, |_| taken))?;
    } else if !links::insert(transaction, std::slice::from_ref(&row)).await?.is_empty() {
        return Err(Error::Conflict(taken));
    }
    let mut warnings = warnings(&domain_index, &fields, &Fields::new());
    warnings.extend(stays_spent.then(|| spent::KEEPS_LIMIT.into()));
    links::set_counts(transaction, std::slice::from_ref(&row), FieldSet::default()).await?;
    stored(transaction, LinkView { row, warnings }).await
}

fn numbered(version: Option<Version>, source: &Source, number: usize) -> Result<LinkRow, Error> {
    match version {
        None => Err(Error::NotFound(format!("{source} has no version {number}"))),
        Some(Version { mark, .. }) if mark.is_deletion => {
            Err(Error::Conflict(format!("version {number} is a deletion; give the one before it")))
        }
        Some(Version { link, .. }) => Ok(link),
    }
}

/// The link as it was before its last event.
fn undone(last: Option<Version>, source: &Source) -> Result<LinkRow, Error> {
    let why = match last.map(|it| (Action::of(&it), it)) {
        Some((Action::Deleted, Version { link, .. })) => return Ok(link),
        Some((Action::Changed, Version { reset: Some(_), .. })) => {
            "last had a counter changed, which a restore leaves alone; set the counter, or give a version"
        }
        Some((Action::Changed, Version { previous: Some((link, _)), .. })) => return Ok(link),
        _ => "has no edit to undo; give a version from its history",
    };
    Err(Error::Conflict(format!("{source} {why}")))
}
