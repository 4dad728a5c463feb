//! Changing or removing all the links of a tag or a domain.

use std::collections::BTreeSet;

use super::{Fields, LinkFilter, LinkView, PAGE_ROWS, canonical, edit::changed, ensure_storable};
use crate::{
    database::{LinkPage, LinkRow, Transaction, native::links},
    link::{Invalid, fields::Field},
    manage::{Error, domains::DomainIndex},
};

/// Makes the changes to every link that the filter selects, as [`set`](super::set) would. Returns
/// their number, and the distinct warnings.
pub async fn set_all(
    transaction: &Transaction<'_>,
    filter: &LinkFilter,
    changes: Fields,
) -> Result<(u64, BTreeSet<String>), Error> {
    let changes = canonical(changes)?;
    if changes.contains_key(Field::Source.name()) {
        return Err(Invalid("a source cannot be given to many links".into()).into());
    }
    edit_all(transaction, filter, |_| changes.clone()).await
}

/// Like [`set_all`], with changes that depend on each link.
pub async fn edit_all(
    transaction: &Transaction<'_>,
    filter: &LinkFilter,
    decide: impl Fn(&LinkRow) -> Fields,
) -> Result<(u64, BTreeSet<String>), Error> {
    let domain_index = DomainIndex::read(transaction).await?;
    let mut page = LinkPage { limit: PAGE_ROWS, ..narrowed(filter, &domain_index)? };
    let (mut count, mut all_warnings) = (0, BTreeSet::new());
    loop {
        let old_rows = links::page(transaction, &page, true).await?;
        let Some(last) = old_rows.last() else { return Ok((count, all_warnings)) };
        page.after = (last.domain_id, last.lookup_key.clone());
        let mut rows = Vec::new();
        for old in old_rows {
            let (source, changes) = (old.source(), decide(&old));
            let LinkView { row, warnings } =
                changed(&domain_index, old, changes).map_err(|it| it.about(&source))?;
            all_warnings.extend(warnings);
            rows.push(row);
        }
        ensure_storable(transaction, &rows).await?;
        links::replace(transaction, &rows).await?;
        links::set_counts(transaction, &rows, false).await?;
        count += rows.len() as u64;
    }
}

pub async fn remove_all(transaction: &Transaction<'_>, filter: &LinkFilter) -> Result<u64, Error> {
    let page = narrowed(filter, &DomainIndex::read(transaction).await?)?;
    Ok(links::delete_all(transaction, &page).await?)
}

/// A filter that was left out by mistake must not select every link.
fn narrowed(filter: &LinkFilter, domain_index: &DomainIndex) -> Result<LinkPage, Invalid> {
    if filter.host.is_none() && filter.tag.is_none()
        || filter.tag.as_ref().is_some_and(|it| it.trim().is_empty())
    {
        return Err(Invalid("give a tag or a host, to say which links are meant".into()));
    }
    filter.page(domain_index)
}
