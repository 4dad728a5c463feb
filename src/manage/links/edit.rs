//! Changing and removing a link.

use super::{LinkView, apply, exists, get, stored};
use crate::{
    database::{LinkRow, Transaction, native::links},
    link::{
        Host, Source,
        fields::{Field, Patch, Remark},
    },
    manage::{Editor, Error, Serving, domains::DomainIndex, trial::Trial},
};

/// Applies the patch that `decide` makes. The link is locked before `decide` sees it.
pub async fn edit(
    editor: &Editor<'_>,
    source: &Source,
    decide: impl FnOnce(&LinkRow) -> Result<Patch, Error>,
) -> Result<LinkView, Error> {
    let (old, mut domain_index) = get_locked(editor, source).await?;
    let patch = decide(&old)?;
    check_source(&patch, editor.serving)?;
    let resets = patch.resets;
    domain_index.include(editor, hosts_of([&patch])).await?;
    let mut link = written(Some(&old), patch, &domain_index)?;
    links::update(editor, &link.row)
        .await
        .map_err(|error| Error::on_unique_violation(error, |_| exists(&link.row)))?;
    links::edit_counts(editor, std::slice::from_ref(&link.row), resets).await?;
    Trial::of_one(editor, &mut link).await?;
    stored(editor, link).await
}

pub(super) fn check_source(patch: &Patch, serving: &Serving) -> Result<(), Error> {
    let source = &patch.values.source;
    if source.is_health_check() && !serving.table.frees_health_paths {
        return Err(Remark::at(Field::Source, Source::reserved(&source.path)).into());
    }
    Ok(())
}

/// [`apply`], with the checks for what a person writes: the domain must be there, and each new value within its limit.
pub(super) fn written(
    old: Option<&LinkRow>,
    patch: Patch,
    domain_index: &DomainIndex,
) -> Result<LinkView, Error> {
    let link = on_present_domain(apply(old, patch, domain_index)?, domain_index)?;
    link.row.check_limits(old)?;
    Ok(link)
}

pub(super) fn on_present_domain(
    mut link: LinkView,
    domain_index: &DomainIndex,
) -> Result<LinkView, Error> {
    let host = link.row.host.as_deref();
    domain_index.find_present(host.map(Host::parse).transpose()?.as_ref())?;
    link.warnings.extend(domain_index.unserved(host));
    Ok(link)
}

/// The hosts that the patches' sources name.
pub(super) fn hosts_of<'a>(patches: impl IntoIterator<Item = &'a Patch>) -> Vec<String> {
    patches
        .into_iter()
        .filter_map(|it| Some(it.values.source.host.as_ref()?.as_str().into()))
        .collect()
}

pub async fn remove(transaction: &Transaction<'_>, source: &Source) -> Result<LinkRow, Error> {
    let (row, _) = get_locked(transaction, source).await?;
    links::delete(transaction, row.id).await?;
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
        let domain_index = DomainIndex::of(transaction, source.host.as_ref()).await?;
        let row = get(transaction, &domain_index, source).await?;
        if locked.replace(row.id) == Some(row.id) {
            return Ok((row, domain_index));
        }
        links::lock(transaction, row.id).await?;
    }
}
