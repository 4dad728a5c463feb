//! Reading and writing `links`.

use serde_json::json;
use tokio_postgres::{
    Client, Error,
    types::{Json, Type},
};
use uuid::Uuid;

use super::{copy, migrations};
use crate::{
    database::{LinkPage, LinkRow, postgres::query_json, rows::written_columns},
    link::fields::Field,
};

const ROWS_WORTH_COPYING: usize = 1000;

/// Reads whole rows. `links` is the table, or a subquery with its columns.
pub(super) fn select(links: &str) -> String {
    format!("SELECT to_jsonb(l) || jsonb_build_object('host', nullif(d.hostname, 'default'), 'consumed', consumed, 'rotation', rotation)
         FROM {links} l JOIN domains d ON d.id = l.domain_id LEFT JOIN link_click_budget ON link_id = l.id")
}

/// The condition on a link `l`, the order and the limit of a [`LinkPage`], apart from its search.
pub(super) fn page_clauses() -> String {
    format!(
        "(domain_id, lookup_key) > ($1, $2) AND {} ORDER BY domain_id, lookup_key LIMIT $5",
        LinkPage::FILTER
    )
}

pub async fn get(client: &Client, domain: Uuid, key: &str) -> Result<Option<LinkRow>, Error> {
    let parameters = [(&domain as _, Type::UUID), (&key as _, Type::TEXT)];
    let sql = format!("{} WHERE domain_id = $1 AND lookup_key = $2", select("links"));
    Ok(query_json(client, &sql, &parameters).await?.pop())
}

/// Locks the link's row until the transaction ends.
pub async fn lock(transaction: &Client, id: Uuid) -> Result<(), Error> {
    let sql = "SELECT FROM links WHERE id = $1 FOR NO KEY UPDATE";
    transaction.execute_typed(sql, &[(&id, Type::UUID)]).await.map(drop)
}

/// With `locks`, the rows are locked until the transaction ends.
pub async fn page(client: &Client, page: &LinkPage, locks: bool) -> Result<Vec<LinkRow>, Error> {
    let lock = if locks { "FOR NO KEY UPDATE" } else { "" };
    let links = format!("(SELECT * FROM links l WHERE {} {lock})", page_clauses());
    let sql = format!("{} ORDER BY domain_id, lookup_key", select(&links));
    query_json(client, &sql, &page.parameters()).await
}

/// hopd 0.1's schema has no column for headers. It is written to without one, unless a row
/// has headers, and then the write fails.
async fn writes_headers(client: &Client, rows: &[LinkRow]) -> Result<bool, Error> {
    Ok(migrations::has_headers(client).await?
        || rows.iter().any(|row| !row.columns.get(Field::Headers).is_null()))
}

/// Adds the rows whose path is free, and returns the positions of the others in `rows`.
pub async fn insert(client: &Client, rows: &[LinkRow]) -> Result<Vec<usize>, Error> {
    let with_headers = writes_headers(client, rows).await?;
    if rows.len() >= ROWS_WORTH_COPYING && copy::try_to_insert(client, rows, with_headers).await? {
        return Ok(Vec::new());
    }
    let columns = written_columns(with_headers);
    let sql = format!( "INSERT INTO links (id, created_at, {columns})
         SELECT id, coalesce(created_at, now()), {columns} FROM jsonb_populate_recordset(NULL::links, $1)
         ON CONFLICT (domain_id, lookup_key) DO NOTHING"
    );
    if client.execute_typed(&sql, &[(&Json(rows), Type::JSONB)]).await? == rows.len() as u64 {
        return Ok(Vec::new());
    }
    let ids: Vec<_> = rows.iter().map(|row| row.id).collect();
    let sql = "SELECT to_json(n - 1) FROM unnest($1) WITH ORDINALITY given(id, n)
        WHERE NOT EXISTS (SELECT FROM links WHERE id = given.id) ORDER BY n";
    query_json(client, sql, &[(&ids, Type::UUID_ARRAY)]).await
}

/// The links at the paths of these rows, locked until the transaction ends.
pub async fn at_paths_of(client: &Client, rows: &[&LinkRow]) -> Result<Vec<LinkRow>, Error> {
    let (domains, keys): (Vec<_>, Vec<_>) = rows.iter().map(|row| row.path()).unzip();
    let sql = format!(
        "{} JOIN unnest($1, $2) wanted(domain, key) ON (domain_id, lookup_key) = (domain, key) FOR NO KEY UPDATE OF l",
        select("links")
    );
    query_json(client, &sql, &[(&domains, Type::UUID_ARRAY), (&keys, Type::TEXT_ARRAY)]).await
}

/// Returns the ids in `ids` that belong to an existing link.
pub async fn ids_in_use(client: &Client, ids: &[Uuid]) -> Result<Vec<Uuid>, Error> {
    query_json(
        client,
        "SELECT to_json(id) FROM links WHERE id = ANY ($1)",
        &[(&ids, Type::UUID_ARRAY)],
    )
    .await
}

/// Overwrites the links at the rows' paths, which keep their ids.
pub async fn replace(client: &Client, rows: &[LinkRow]) -> Result<(), Error> {
    let columns = written_columns(writes_headers(client, rows).await?);
    let sql = format!(
        "UPDATE links old SET ({columns}, created_at) = (
             SELECT {columns}, coalesce(created_at, old.created_at) FROM (SELECT given.*) g)
         FROM jsonb_populate_recordset(NULL::links, $1) given
         WHERE old.domain_id = given.domain_id AND old.lookup_key = hopd_lookup_key(given.alias, given.matching)"
    );
    client.execute_typed(&sql, &[(&Json(rows), Type::JSONB)]).await.map(drop)
}

/// Overwrites the link with the row's id, which may move it to another path.
pub async fn update(client: &Client, row: &LinkRow) -> Result<(), Error> {
    let columns = written_columns(writes_headers(client, std::slice::from_ref(row)).await?);
    let sql = format!(
        "UPDATE links old SET ({columns}, created_at) = (
             SELECT {columns}, coalesce(created_at, old.created_at) FROM jsonb_populate_record(NULL::links, $1))
         WHERE id = $2"
    );
    client.execute_typed(&sql, &[(&Json(row), Type::JSONB), (&row.id, Type::UUID)]).await.map(drop)
}

/// Writes the rows' counts of spent clicks and their rotations. With `only_raise`, spent clicks
/// never go down, so importing an old export cannot reopen a link that has reached its limit.
pub async fn set_counts(client: &Client, rows: &[LinkRow], only_raise: bool) -> Result<(), Error> {
    let counted: Vec<_> = rows.iter().filter(|row| row.consumed.or(row.rotation).is_some()).map(|row| {
        json!({ "domain_id": row.domain_id, "lookup_key": row.lookup_key, "spent": row.consumed, "turns": row.rotation })
    }).collect();
    if counted.is_empty() {
        return Ok(());
    }
    let sql = "
        INSERT INTO link_click_budget AS old
        SELECT id, coalesce(spent, consumed, 0), coalesce(turns, rotation, 0)
        FROM jsonb_to_recordset($1) given(domain_id uuid, lookup_key text, spent bigint, turns bigint)
        JOIN links USING (domain_id, lookup_key) LEFT JOIN link_click_budget ON link_id = id ORDER BY id
        ON CONFLICT (link_id) DO UPDATE SET rotation = excluded.rotation,
            consumed = greatest(excluded.consumed, CASE WHEN $2 THEN old.consumed END)";
    client
        .execute_typed(sql, &[(&Json(counted), Type::JSONB), (&only_raise, Type::BOOL)])
        .await
        .map(drop)
}

pub async fn delete(client: &Client, id: Uuid) -> Result<(), Error> {
    client.execute_typed("DELETE FROM links WHERE id = $1", &[(&id, Type::UUID)]).await.map(drop)
}

/// Deletes all the links of the page's domains that have its tag, and returns their number.
pub async fn delete_all(client: &Client, page: &LinkPage) -> Result<u64, Error> {
    client
        .execute_typed(
            &format!("DELETE FROM links l WHERE {}", LinkPage::FILTER),
            &page.parameters(),
        )
        .await
}
