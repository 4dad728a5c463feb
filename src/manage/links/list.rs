//! Listing and searching links.

use super::{Fields, PAGE_ROWS, search};
use crate::{
    database::{LinkPage, LinkRow, Transaction, batch::Batch},
    link::{Host, fields::Remark},
    manage::{Error, domains::DomainIndex},
};

/// What a list adds to each link's fields. `bots` is the name of a field.
pub const COUNT_NAMES: [&str; 2] = ["clicks", "bot_clicks"];

#[derive(Debug, Clone, Default, clap::Args)]
pub struct LinkFilter {
    /// Only those of this domain
    #[arg(long, value_name = "NAME", value_parser = Host::parse)]
    pub host: Option<Host>,

    /// Only those with this tag, in any case
    #[arg(long)]
    pub tag: Option<String>,

    /// Only those with this text in their source, title or any target, in any case
    #[arg(long, value_name = "TEXT")]
    pub search: Option<String>,
}

impl LinkFilter {
    /// Leaves out the search, which does not select links to change.
    pub(super) fn page(&self, domain_index: &DomainIndex) -> Result<LinkPage, Remark> {
        let domains = match &self.host {
            Some(host) => Some(vec![domain_index.find(Some(host))?.id]),
            None => {
                domain_index.is_limited().then(|| domain_index.rows().map(|it| it.id).collect())
            }
        };
        Ok(LinkPage { domains, tag: self.tag.clone(), ..LinkPage::default() })
    }

    /// The first page of the links that the filter selects and the caller may see.
    pub async fn first_page(&self, transaction: &Transaction<'_>) -> Result<LinkPage, Error> {
        let mut page = self.page(&DomainIndex::of(transaction, self.host.as_ref()).await?)?;
        if let Some(text) = self.search.as_deref().map(str::trim).filter(|it| !it.is_empty()) {
            page.search = Some(search::for_text(transaction, text).await?);
        }
        Ok(page)
    }
}

/// Reads up to `limit` links, and moves `page` on to those after them. The batch is cut unless they
/// are the last.
pub async fn up_to(
    transaction: &Transaction<'_>,
    page: &mut LinkPage,
    limit: usize,
) -> Result<Batch<LinkRow>, Error> {
    page.limit = limit as i64 + 1;
    let rows = transaction.schema.links(transaction, page).await?.up_to(limit);
    if let Some(last) = rows.items.last() {
        page.after = (last.domain_id, last.lookup_key.clone());
    }
    Ok(rows)
}

/// Reads a page, and moves `page` on to the next. The result is empty at the end.
pub async fn next_page(
    transaction: &Transaction<'_>,
    page: &mut LinkPage,
) -> Result<Vec<LinkRow>, Error> {
    Ok(up_to(transaction, page, PAGE_ROWS as usize).await?.items)
}

/// The links as a list shows them, each with all the clicks that it has had.
pub async fn items(transaction: &Transaction<'_>, rows: &[LinkRow]) -> Result<Vec<Fields>, Error> {
    let ids = Vec::from_iter(rows.iter().map(|it| it.id));
    let totals = transaction.schema.click_totals(transaction, &ids).await?;
    let item = |row: &LinkRow| {
        let mut fields = row.to_public_object();
        if let Some(totals) = &totals {
            let counts = totals.get(&row.id).copied().unwrap_or_default();
            for (name, count) in COUNT_NAMES.into_iter().zip([counts.clicks, counts.bots]) {
                fields.insert(name.into(), count.into());
            }
        }
        fields
    };
    Ok(rows.iter().map(item).collect())
}
