//! Reading and writing `links`.

use serde_json::json;
use tokio_postgres::{
    Client, Error,
    types::{Json, Type},
};
use uuid::Uuid;

use super::copy;
use crate::{
    database::{
        LinkPage, LinkRow,
        batch::{self, Batch},
        postgres::{Parameters, query_json},
        rows::written_columns,
    },
    link::fields::{Field, FieldSet},
};

const ROWS_WORTH_COPYING: usize = 1000;
/// A whole link, from a row `l` with these joins.
const ROW: &str = "to_jsonb(l) || jsonb_build_object('host', nullif(d.hostname, 'default'), 'consumed', consumed, 'rotation', rotation)";
const JOINS: &str =
    "JOIN domains d ON d.id = l.domain_id LEFT JOIN link_click_budget ON link_id = l.id";

/// Conditions on a link `l`, in terms of a [`LinkPage`]'s parameters.
const HAS_TAG: &str =
    "($4 IS NULL OR tags <> '{}' AND hopd_tag_keys(tags) @> hopd_tag_keys(ARRAY[$4]))";
const IS_AFTER: &str = "(domain_id, lookup_key) > ($1, $2)";
const ON_DOMAINS: &str = LinkPage::ON_DOMAINS;

/// The condition on a link `l`, the order and the limit of a [`LinkPage`], apart from its search.
pub(super) fn page_clauses() -> String {
    format!("{IS_AFTER} AND {ON_DOMAINS} AND {HAS_TAG} ORDER BY domain_id, lookup_key LIMIT $5")
}

/// Like [`page_clauses`], and leaves PostgreSQL one plan. It cannot tell where a tag's links are, and may
/// test a million links to find them, or sort a million for each page.
async fn clauses_for_tag(client: &Client, page: &LinkPage) -> Result<String, Error> {
    let fills_page_soon = format!(
        "SELECT to_json(count(*) = $5) FROM (SELECT FROM (SELECT tags FROM links l
         WHERE {IS_AFTER} AND {ON_DOMAINS} ORDER BY domain_id, lookup_key LIMIT $5 * 10) next
         WHERE {HAS_TAG} LIMIT $5) tagged"
    );
    // `IS TRUE` hides the index of tags, and the cast that of paths.
    let rest = if query_json::<bool>(client, &fills_page_soon, &page.parameters()).await? == [true]
    {
        "IS TRUE ORDER BY domain_id, lookup_key"
    } else {
        "ORDER BY domain_id::text COLLATE \"C\", lookup_key"
    };
    Ok(format!("{IS_AFTER} AND {ON_DOMAINS} AND {HAS_TAG} {rest} LIMIT $5"))
}

/// Reads the first batch of whole rows from `links`, a subquery with the table's columns.
pub(super) async fn read(
    client: &Client,
    links: &str,
    parameters: Parameters<'_>,
) -> Result<Batch<LinkRow>, Error> {
    let sql = format!(
        "SELECT {ROW}, is_cut FROM {} l {JOINS} ORDER BY place",
        batch::first(links, &batch::link_weight())
    );
    batch::query(client, &sql, parameters).await
}

pub async fn get(client: &Client, domain: Uuid, key: &str) -> Result<Option<LinkRow>, Error> {
    let parameters = [(&domain as _, Type::UUID), (&key as _, Type::TEXT)];
    let sql = format!("SELECT {ROW} FROM links l {JOINS} WHERE domain_id = $1 AND lookup_key = $2");
    Ok(query_json(client, &sql, &parameters).await?.pop())
}

/// Locks the link's row until the transaction ends.
pub async fn lock(transaction: &Client, id: Uuid) -> Result<(), Error> {
    let sql = "SELECT FROM links WHERE id = $1 FOR NO KEY UPDATE";
    transaction.execute_typed(sql, &[(&id, Type::UUID)]).await.map(drop)
}

/// Makes others who call this for the same turn wait until the transaction ends.
pub async fn take_turn(transaction: &Client, turn: Uuid) -> Result<(), Error> {
    let sql = "SELECT pg_advisory_xact_lock(uuid_hash_extended($1, 0))";
    transaction.execute_typed(sql, &[(&turn, Type::UUID)]).await.map(drop)
}

/// With `locks`, the rows are locked until the transaction ends.
pub async fn page(client: &Client, page: &LinkPage, locks: bool) -> Result<Batch<LinkRow>, Error> {
    let lock = if locks { "FOR NO KEY UPDATE" } else { "" };
    let clauses =
        if page.tag.is_some() { clauses_for_tag(client, page).await? } else { page_clauses() };
    let links = format!("(SELECT * FROM links l WHERE {clauses} {lock})");
    read(client, &links, &page.parameters()).await
}

/// Adds the rows whose path is free, and returns the positions of the others in `rows`.
pub async fn insert(client: &Client, rows: &[LinkRow]) -> Result<Vec<usize>, Error> {
    if rows.len() >= ROWS_WORTH_COPYING && copy::try_to_insert(client, rows).await? {
        return Ok(Vec::new());
    }
    let columns = written_columns();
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

/// The first batch of the links at the paths of these rows, in their order. They are locked until the
/// transaction ends.
pub async fn at_paths_of(client: &Client, rows: &[&LinkRow]) -> Result<Batch<LinkRow>, Error> {
    let (domains, keys): (Vec<_>, Vec<_>) = rows.iter().map(|row| row.path()).unzip();
    let links = "(SELECT l.* FROM unnest($1, $2) wanted(domain, key),
        LATERAL (SELECT * FROM links WHERE (domain_id, lookup_key) = (domain, key) FOR NO KEY UPDATE) l)";
    read(client, links, &[(&domains, Type::UUID_ARRAY), (&keys, Type::TEXT_ARRAY)]).await
}

/// The first batch of the links with these ids, in their order.
pub async fn with_ids(client: &Client, ids: Vec<Uuid>) -> Result<Batch<LinkRow>, Error> {
    let links = "(SELECT l.* FROM unnest($1) wanted(id), LATERAL (SELECT * FROM links WHERE id = wanted.id OFFSET 0) l)";
    read(client, links, &[(&ids, Type::UUID_ARRAY)]).await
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
    let columns = written_columns();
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
    let columns = written_columns();
    let sql = format!(
        "UPDATE links old SET ({columns}, created_at) = (
             SELECT {columns}, coalesce(created_at, old.created_at) FROM jsonb_populate_record(NULL::links, $1))
         WHERE id = $2"
    );
    client.execute_typed(&sql, &[(&Json(row), Type::JSONB), (&row.id, Type::UUID)]).await.map(drop)
}

/// Writes the rows' counts of spent clicks and their rotations. Only those in `resets` can go down, so
/// a count that was read before the latest visits cannot reopen a link that has reached its limit.
pub async fn set_counts(client: &Client, rows: &[LinkRow], resets: FieldSet) -> Result<(), Error> {
    let counted: Vec<_> = rows.iter().filter(|row| row.consumed.or(row.rotation).is_some()).map(|row| {
        json!({ "domain_id": row.domain_id, "lookup_key": row.lookup_key, "spent": row.consumed, "turns": row.rotation })
    }).collect();
    if counted.is_empty() {
        return Ok(());
    }
    let sql = "
        INSERT INTO link_click_budget AS old SELECT id, coalesce(spent, 0), coalesce(turns, 0)
        FROM jsonb_to_recordset($1) given(domain_id uuid, lookup_key text, spent bigint, turns bigint)
        JOIN links USING (domain_id, lookup_key) ORDER BY id
        ON CONFLICT (link_id) DO UPDATE SET
            consumed = CASE WHEN $2 THEN excluded.consumed ELSE greatest(excluded.consumed, old.consumed) END,
            rotation = CASE WHEN $3 THEN excluded.rotation ELSE greatest(excluded.rotation, old.rotation) END";
    let consumed = resets.contains(Field::Consumed) && rows.iter().all(|it| it.consumed.is_some());
    let rotation = resets.contains(Field::Rotation) && rows.iter().all(|it| it.rotation.is_some());
    let parameters: Parameters =
        &[(&Json(counted), Type::JSONB), (&consumed, Type::BOOL), (&rotation, Type::BOOL)];
    client.execute_typed(sql, parameters).await.map(drop)
}

/// Like [`set_counts`], for links that exist already. Each whose counters change gets a version in its history.
pub async fn edit_counts(client: &Client, rows: &[LinkRow], resets: FieldSet) -> Result<(), Error> {
    let counted = rows.iter().filter(|it| it.consumed.or(it.rotation).is_some());
    let (domains, keys): (Vec<_>, Vec<_>) = counted.map(LinkRow::path).unzip();
    if keys.is_empty() {
        return Ok(());
    }
    let sql = "WITH added AS (
            INSERT INTO link_click_budget SELECT id FROM unnest($1, $2) given(domain_id, lookup_key)
            JOIN links USING (domain_id, lookup_key) ORDER BY 1 ON CONFLICT DO NOTHING)
        SELECT set_config('hopd.edits_counters', 'yes', true)";
    client.execute_typed(sql, &[(&domains, Type::UUID_ARRAY), (&keys, Type::TEXT_ARRAY)]).await?;
    set_counts(client, rows, resets).await
}

pub async fn delete(client: &Client, id: Uuid) -> Result<(), Error> {
    client.execute_typed("DELETE FROM links WHERE id = $1", &[(&id, Type::UUID)]).await.map(drop)
}

/// Deletes all the links of the page's domains that have its tag, and returns their number.
pub async fn delete_all(client: &Client, page: &LinkPage) -> Result<u64, Error> {
    client
        .execute_typed(
            &format!("DELETE FROM links l WHERE {ON_DOMAINS} AND {HAS_TAG}"),
            &page.parameters(),
        )
        .await
}
