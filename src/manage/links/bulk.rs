//! Changing or removing all the links of a tag or a domain.

use std::collections::BTreeSet;

use super::{Fields, LinkFilter, LinkView, PAGE_ROWS, canonical, edit::changed};
use crate::{
    database::{LinkPage, LinkRow, Transaction, batch, native::links},
    link::{
        Invalid,
        fields::{Field, FieldSet},
    },
    manage::{Error, Pace, domains::DomainIndex},
};

/// Makes the changes to every link that the filter selects, as [`set`](super::set) would. Returns
/// their number, and the distinct warnings.
pub async fn set_all(
    transaction: &Transaction<'_>,
    filter: &LinkFilter,
    changes: Fields,
    resets: FieldSet,
) -> Result<(u64, BTreeSet<String>), Error> {
    let changes = canonical(changes)?;
    if changes.contains_key(Field::Source.name()) {
        return Err(Invalid("a source cannot be given to many links".into()).into());
    }
    edit_all(transaction, filter, |_| changes.clone(), resets).await
}

/// Like [`set_all`], with changes that depend on each link.
pub async fn edit_all(
    transaction: &Transaction<'_>,
    filter: &LinkFilter,
    decide: impl Fn(&LinkRow) -> Fields,
    resets: FieldSet,
) -> Result<(u64, BTreeSet<String>), Error> {
    let mut domain_index = DomainIndex::of(transaction, filter.host.as_ref()).await?;
    let mut page = LinkPage { limit: PAGE_ROWS, ..narrowed(filter, &domain_index)? };
    let (mut count, mut all_warnings, mut pace) = (0, BTreeSet::new(), Pace::default());
    loop {
        let old_rows = links::page(transaction, &page, true).await?.items;
        let Some(last) = old_rows.last() else { return Ok((count, all_warnings)) };
        page.after = (last.domain_id, last.lookup_key.clone());
        let hosts = Vec::from_iter(old_rows.iter().filter_map(|it| it.host.clone()));
        domain_index.include(transaction, hosts).await?;
        count += old_rows.len() as u64;
        // The changes may make each link far larger, so one page may take many batches.
        let mut old_rows = old_rows.into_iter();
        while old_rows.len() > 0 {
            let (mut rows, mut weight) = (Vec::new(), 0);
            while weight < batch::MAX_WEIGHT
                && let Some(old) = old_rows.next()
            {
                let (source, changes) = (old.source(), decide(&old));
                let LinkView { row, warnings } =
                    changed(&domain_index, old, changes, resets).map_err(|it| it.about(&source))?;
                all_warnings.extend(warnings);
                weight += row.weight();
                rows.push(row);
                pace.keep().await;
            }
            links::replace(transaction, &rows).await?;
            links::edit_counts(transaction, &rows, resets).await?;
        }
    }
}

pub async fn remove_all(transaction: &Transaction<'_>, filter: &LinkFilter) -> Result<u64, Error> {
    let page = narrowed(filter, &DomainIndex::of(transaction, filter.host.as_ref()).await?)?;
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
