//! Searching links' sources, targets and titles.
//!
//! `link_search` has the text of each link under a trigram index, and is updated in the background.
//! A search reads the links that are still waiting for that from `links` itself, so it is never out
//! of date.

use tokio_postgres::{Client, Error, types::Type};

use super::{
    links,
    pending::{self, Job},
};
use crate::database::{LinkPage, LinkRow, postgres::query_json};

const TEXT: &str = "hopd_search_text(hostname, alias, primary_url, title)";

pub(super) async fn page(client: &Client, page: &LinkPage) -> Result<Vec<LinkRow>, Error> {
    // With many links waiting, this is NULL and the index is not used at all.
    let waiting = pending::few(client, Job::Search).await?;
    let (rest, pattern) = (links::page_clauses(), LinkPage::PATTERN);
    let found = format!(
        "((SELECT l.* FROM links l JOIN link_search ON link_id = l.id
           WHERE $7 IS NOT NULL AND l.id <> ALL ($7) AND text LIKE {pattern} AND {rest})
         UNION ALL
          (SELECT l.* FROM links l JOIN domains d ON d.id = domain_id
           WHERE ($7 IS NULL OR l.id = ANY ($7)) AND {TEXT} LIKE {pattern} AND {rest}))"
    );
    let parameters = [&page.parameters()[..], &[(&waiting, Type::UUID_ARRAY)]].concat();
    query_json(
        client,
        &format!("{} ORDER BY domain_id, lookup_key LIMIT $5", links::select(&found)),
        &parameters,
    )
    .await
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
    let sql = format!(
        "WITH texts AS (
             SELECT link_id, (SELECT {TEXT} FROM links l JOIN domains d ON d.id = domain_id WHERE l.id = link_id) AS text
             FROM unnest($1) link_id),
         gone AS (DELETE FROM link_search WHERE link_id = ANY (ARRAY(SELECT link_id FROM texts WHERE text IS NULL)))
         INSERT INTO link_search AS old SELECT * FROM texts WHERE text IS NOT NULL
         ON CONFLICT (link_id) DO UPDATE SET text = excluded.text WHERE old.text <> excluded.text"
    );
    transaction.execute_typed(&sql, &[(&ids, Type::UUID_ARRAY)]).await?;
    Ok(true)
}
