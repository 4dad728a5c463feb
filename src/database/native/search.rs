//! Searching links' sources, titles and all their targets.
//!
//! `link_search` has the text of each link under a trigram index, and is updated in the background.
//! A search reads the links that are still waiting for that from `links` itself, so it is never out
//! of date.

use tokio_postgres::{Client, Error};

use super::links;
use crate::database::{
    LinkPage, LinkRow, Search,
    batch::{self, Batch},
    pending::{self, Job},
    postgres::params,
};

const TEXT: &str = "hopd_search_text(hostname, alias, title, primary_url, expired_url, fallback_url, rules, split)";

pub(super) async fn page(
    client: &Client,
    page: &LinkPage,
    search: &Search,
) -> Result<Batch<LinkRow>, Error> {
    // With many links waiting, this is NULL and the index is not used at all.
    let waiting = pending::few(client, Job::Search).await?;
    let rest = links::page_clauses();
    let found = format!(
        "(SELECT DISTINCT ON (domain_id, lookup_key) * FROM (
              (SELECT l.* FROM links l JOIN link_search ON link_id = l.id
               WHERE $7 IS NOT NULL AND l.id <> ALL ($7) AND text LIKE ANY (hopd_fold_all($6)) AND {rest})
              UNION ALL
              (SELECT l.* FROM links l JOIN domains d ON d.id = domain_id
               WHERE ($7 IS NULL OR l.id = ANY ($7)) AND {TEXT} LIKE ANY (hopd_fold_all($6)) AND {rest})
              UNION ALL
              (SELECT * FROM links l WHERE domain_id = $8 AND lookup_key = $9 AND {rest})) found
          ORDER BY domain_id, lookup_key LIMIT $5)"
    );
    let (domain, key) = search.link.clone().unzip();
    let own = params![search.patterns, waiting, domain, key];
    links::read(client, &found, &[&page.parameters()[..], &own].concat()).await
}

/// Indexes some of the links that are waiting. Returns false if there are none, or another replica
/// is doing it.
pub async fn index_pending(transaction: &Client) -> Result<bool, Error> {
    let lock = "SELECT WHERE pg_try_advisory_xact_lock(x'686f7064'::int, 6)";
    if !pending::has_any(transaction, Job::Search).await?
        || transaction.execute_typed(lock, &[]).await? == 0
    {
        return Ok(false);
    }
    let ids = pending::take(transaction, Job::Search).await?;
    let texts = format!(
        "(SELECT link_id, (SELECT {TEXT} FROM links l JOIN domains d ON d.id = domain_id WHERE l.id = link_id) AS text
          FROM unnest($1) link_id OFFSET 0)"
    );
    // The links that do not fit the batch go to the end of the queue, behind other tenants' links.
    let sql = format!(
        "WITH texts AS {},
         later AS (INSERT INTO hopd_pending_links (job, link_ids) SELECT 'search', ($1)[place + 1 :] FROM texts
                   WHERE is_cut AND place < cardinality($1)),
         gone AS (DELETE FROM link_search WHERE link_id = ANY (ARRAY(SELECT link_id FROM texts WHERE text IS NULL)))
         INSERT INTO link_search AS old SELECT link_id, text FROM texts WHERE text IS NOT NULL
         ON CONFLICT (link_id) DO UPDATE SET text = excluded.text WHERE old.text <> excluded.text",
        batch::first(&texts, "coalesce(octet_length(text), 0)")
    );
    transaction.execute_typed(&sql, &params![ids]).await?;
    Ok(true)
}
