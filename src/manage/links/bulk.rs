//! Changing or removing all the links of a tag or a domain.

use super::{Change, LinkFilter, LinkView, PAGE_ROWS, edit::written};
use crate::{
    database::{LinkPage, LinkRow, Transaction, batch, native::links},
    link::{
        Invalid,
        fields::{Field, Patch, Remark},
    },
    manage::{Editor, Error, Pace, domains::DomainIndex, trial::Trial},
};

const MAX_WARNINGS: usize = 100;

/// What an edit of many links has done.
#[derive(Default)]
pub struct Edited {
    /// The links that were as asked already do not count.
    pub changed: u64,
    /// The first distinct ones.
    pub warnings: Vec<Remark>,
}

impl Edited {
    pub fn add(&mut self, link: LinkView) {
        self.changed += u64::from(link.change != Change::Nothing);
        for warning in link.warnings {
            if self.warnings.len() < MAX_WARNINGS && !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
    }
}

/// Applies the patch that `decide` makes for each link that the filter selects.
pub async fn edit_all(
    editor: &Editor<'_>,
    filter: &LinkFilter,
    decide: impl Fn(&LinkRow) -> Result<Patch, Error>,
) -> Result<Edited, Error> {
    let mut domain_index = DomainIndex::of(editor, filter.host.as_ref()).await?;
    let mut page = LinkPage { limit: PAGE_ROWS, ..narrowed(filter, &domain_index)? };
    let (mut edited, mut trial, mut pace) =
        (Edited::default(), Trial::begin(editor).await?, Pace::default());
    loop {
        let old_rows = links::page(editor, &page, true).await?.items;
        let Some(last) = old_rows.last() else {
            let Some(closed) = trial.finish().await?.into_iter().next() else { return Ok(edited) };
            return Err(Error::from(closed.why).about(&closed.source));
        };
        page.after = (last.domain_id, last.lookup_key.clone());
        let hosts = Vec::from_iter(old_rows.iter().filter_map(|it| it.host.clone()));
        domain_index.include(editor, hosts).await?;
        // The changes may make each link far larger, so one page may take many batches.
        let mut old_rows = old_rows.into_iter();
        while old_rows.len() > 0 {
            let (mut batch, mut weight, mut resets) = (Vec::new(), 0, Default::default());
            while weight < batch::MAX_WEIGHT
                && let Some(old) = old_rows.next()
            {
                let patch = decide(&old)?;
                if patch.named.contains(Field::Source) {
                    return Err(Invalid("a source cannot be given to many links".into()).into());
                }
                resets = patch.resets;
                let link = written(Some(&old), patch, &domain_index)
                    .map_err(|it| it.about(&old.source()))?;
                weight += link.row.weight();
                batch.push(link);
                pace.keep().await;
            }
            let changed = batch.iter().filter(|it| it.change != Change::Nothing);
            let rows = Vec::from_iter(changed.map(|it| it.row.clone()));
            links::replace(editor, &rows).await?;
            links::edit_counts(editor, &rows, resets).await?;
            drop(rows);
            trial.warn(&mut batch, 0).await?;
            for link in batch {
                edited.add(link);
            }
        }
    }
}

pub async fn remove_all(transaction: &Transaction<'_>, filter: &LinkFilter) -> Result<u64, Error> {
    let page = narrowed(filter, &DomainIndex::of(transaction, filter.host.as_ref()).await?)?;
    Ok(links::delete_all(transaction, &page).await?)
}

/// A filter that was left out by mistake must not select every link.
fn narrowed(filter: &LinkFilter, domain_index: &DomainIndex) -> Result<LinkPage, Remark> {
    if filter.host.is_none() && filter.tag.is_none()
        || filter.tag.as_ref().is_some_and(|it| it.trim().is_empty())
    {
        return Err("give a tag or a host, to say which links are meant".into());
    }
    filter.page(domain_index)
}
