//! Checks that the database has the tables, columns and grants that hopd needs.

use tokio_postgres::{Client, Error};
use uuid::Uuid;

use super::clicks;
use crate::database::postgres::{params, query_json};

/// The last migration of LinkCtrl 0.3.0.
pub const KNOWN_VERSION: i64 = 4400;

const COLUMNS: [(&str, &str); 10] = [
    ("goose_db_version", "version_id is_applied"),
    (
        "links",
        "id workspace_id domain_id alias primary_url status expires_at password_hash max_clicks one_time \
        require_signature forward_query forward_path bot_blocking click_count last_click_at deleted_at",
    ),
    (
        "domains",
        "id hostname is_default verified_at ssl_status root_redirect_url block_bots block_bots_enforced \
        updated_at deleted_at",
    ),
    ("destinations", "id url weight position deleted_at"),
    ("routing_rules", "id link_id destination_id priority conditions kind enabled created_at"),
    ("qr_codes", "id link_id slug created_at"),
    ("link_click_budget", "link_id workspace_id consumed rotation exhausted_at updated_at"),
    ("workspaces", "id signing_secret deleted_at"),
    ("analytics_salts", "valid_on salt purge_at"),
    ("click_events", clicks::COLUMNS),
];

/// The columns that hopd uses and that are missing, or that this role may not read.
pub async fn lacking(client: &Client) -> Result<Vec<String>, Error> {
    let (tables, columns): (Vec<_>, Vec<_>) = COLUMNS
        .iter()
        .flat_map(|(table, columns)| columns.split_whitespace().map(move |column| (*table, column)))
        .unzip();
    let sql = "SELECT to_json(t || '.' || c || CASE WHEN attnum IS NULL THEN '' ELSE ' (not granted)' END)
        FROM unnest($1, $2) WITH ORDINALITY used(t, c, n)
        LEFT JOIN pg_attribute ON attrelid = to_regclass(t) AND attname = c AND NOT attisdropped
        WHERE has_column_privilege(attrelid, attnum, 'SELECT') IS NOT TRUE ORDER BY n";
    query_json(client, sql, &params![tables, columns]).await
}

/// The `INSERT` and `UPDATE` grants that serving needs and this role lacks.
pub async fn lacking_grants(client: &Client) -> Result<Vec<String>, Error> {
    let sql = "SELECT to_json(format('%s on %s.%s', what, t, c)) FROM (VALUES
            ('INSERT', 'click_events', 'id'), ('INSERT', 'analytics_salts', 'salt'),
            ('INSERT', 'link_click_budget', 'consumed'), ('UPDATE', 'link_click_budget', 'consumed'),
            ('UPDATE', 'links', 'click_count'), ('UPDATE', 'domains', 'ssl_status')) used(what, t, c)
        WHERE NOT has_column_privilege(t, c, what)";
    query_json(client, sql, &[]).await
}

/// LinkCtrl's database has no id, so one is derived from the time when its default domain was
/// created.
pub async fn install_id(client: &Client) -> Result<Uuid, Error> {
    let sql = "SELECT md5(concat(extract(epoch FROM min((to_jsonb(d) ->> 'created_at')::timestamptz))::numeric(20, 6)))::uuid
        FROM domains d WHERE is_default";
    client.query_typed_one(sql, &[]).await?.try_get(0)
}

pub async fn version(client: &Client) -> Result<i64, Error> {
    let sql = "SELECT coalesce(max(version_id), 0)::bigint FROM goose_db_version WHERE is_applied";
    client.query_typed_one(sql, &[]).await?.try_get(0)
}
