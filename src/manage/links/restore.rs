//! Goes back to an earlier version of a link, or undoes its deletion.

use super::{
    Change, LinkView, apply,
    edit::on_present_domain,
    exists, get,
    history::{Action, History},
    spent, stored,
};
use crate::{
    database::{
        LinkRow,
        native::{history::Version, links},
    },
    link::{
        DomainRecord, Host, Source,
        fields::{FieldSet, Patch, Remark},
    },
    manage::{Editor, Error, domains::DomainIndex, trial::Trial},
};

/// Puts the link back to a version, or with none undoes its last edit or its deletion. It keeps its
/// id, and so its clicks.
pub async fn restore(
    transaction: &Editor<'_>,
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
    let mut patch = Patch::default();
    wanted.copy_to(&mut patch, |_| true)?;
    // The version names its own domain, which may be the default one.
    patch.put_on(Host::parse(DomainRecord::DEFAULT).ok().as_ref());
    let mut link =
        on_present_domain(apply(Some(&newest.link), patch, &domain_index)?, &domain_index)?;
    (link.row.consumed, link.row.rotation, link.change) =
        (wanted.consumed, wanted.rotation, Change::Answer);
    let (row, taken) =
        (&link.row, Remark::from(format!("{}; remove that one first", exists(&link.row))));
    if !newest.mark.is_deletion {
        links::update(transaction, row)
            .await
            .map_err(|error| Error::on_unique_violation(error, |_| taken))?;
    } else if !links::insert(transaction, std::slice::from_ref(row)).await?.is_empty() {
        return Err(Error::Conflict(taken));
    }
    links::set_counts(transaction, std::slice::from_ref(row), FieldSet::default()).await?;
    link.warnings.extend(stays_spent.then(|| spent::KEEPS_LIMIT.into()));
    Trial::of_one(transaction, &mut link).await?;
    stored(transaction, link).await
}

fn numbered(version: Option<Version>, source: &Source, number: usize) -> Result<LinkRow, Error> {
    match version {
        None => Err(Error::not_found(format!("{source} has no version {number}"))),
        Some(Version { mark, .. }) if mark.is_deletion => {
            Err(Error::conflict(format!("version {number} is a deletion; give the one before it")))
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
    Err(Error::conflict(format!("{source} {why}")))
}
