//! LinkCtrl's tables, read into the rows that ours give. Nothing here creates or alters a table.

use tokio_postgres::{Error, GenericClient, types::Type};
use uuid::Uuid;

use super::clicks;
use crate::database::postgres::query_json;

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

/// In the shape of [`DomainRow`](super::domains::DomainRow). Signing secrets are the workspaces'.
pub const DOMAINS: &str = "
    SELECT json_build_object('id', id, 'ssl_status', ssl_status, 'record', json_build_object(
        'domain', CASE WHEN is_default THEN 'default' ELSE rtrim(lower(hostname), '.') END,
        'id', CASE WHEN NOT is_default THEN id END, 'verified', is_default OR verified_at IS NOT NULL,
        'root_target', nullif(root_redirect_url, ''),
        'bots', CASE WHEN NOT block_bots THEN 'allow' WHEN block_bots_enforced THEN 'enforce' ELSE 'block' END))
    FROM domains WHERE deleted_at IS NULL ORDER BY NOT is_default, hostname";

/// The columns that we use and that are missing, or closed to this role.
pub async fn lacking(client: &impl GenericClient) -> Result<Vec<String>, Error> {
    let (tables, columns): (Vec<_>, Vec<_>) = COLUMNS
        .iter()
        .flat_map(|(table, columns)| columns.split_whitespace().map(move |column| (*table, column)))
        .unzip();
    let sql = "SELECT to_json(t || '.' || c || CASE WHEN attnum IS NULL THEN '' ELSE ' (not granted)' END)
        FROM unnest($1, $2) WITH ORDINALITY used(t, c, n)
        LEFT JOIN pg_attribute ON attrelid = to_regclass(t) AND attname = c AND NOT attisdropped
        WHERE has_column_privilege(attrelid, attnum, 'SELECT') IS NOT TRUE ORDER BY n";
    query_json(client, sql, &[(&tables, Type::TEXT_ARRAY), (&columns, Type::TEXT_ARRAY)]).await
}

/// The grants that serving needs, and reading does not, which this role lacks.
pub async fn lacking_grants(client: &impl GenericClient) -> Result<Vec<String>, Error> {
    let sql = "SELECT to_json(format('%s on %s.%s', what, t, c)) FROM (VALUES
            ('INSERT', 'click_events', 'id'), ('INSERT', 'analytics_salts', 'salt'),
            ('INSERT', 'link_click_budget', 'consumed'), ('UPDATE', 'link_click_budget', 'consumed'),
            ('UPDATE', 'links', 'click_count'), ('UPDATE', 'domains', 'ssl_status')) used(what, t, c)
        WHERE NOT has_column_privilege(t, c, what)";
    query_json(client, sql, &[]).await
}

/// LinkCtrl gives its installs no id, so the time of the first domain stands for one.
pub async fn install_id(client: &impl GenericClient) -> Result<Uuid, Error> {
    let sql = "SELECT md5(concat(extract(epoch FROM min((to_jsonb(d) ->> 'created_at')::timestamptz))::numeric(20, 6)))::uuid
        FROM domains d WHERE is_default";
    client.query_typed_one(sql, &[]).await?.try_get(0)
}

pub async fn version(client: &impl GenericClient) -> Result<i64, Error> {
    let sql = "SELECT coalesce(max(version_id), 0)::bigint FROM goose_db_version WHERE is_applied";
    client.query_typed_one(sql, &[]).await?.try_get(0)
}

pub async fn mark_asked(client: &impl GenericClient, host: &str) -> Result<(), Error> {
    let sql = "UPDATE domains SET ssl_status = 'active', updated_at = now()
        WHERE lower(hostname) = $1 AND ssl_status = 'pending' AND deleted_at IS NULL";
    client.execute_typed(sql, &[(&host, Type::TEXT)]).await.map(drop)
}

/// Each domain's id, a secret in hex and how many of its links are signed with it, the most used first.
pub async fn signing_secrets(
    client: &impl GenericClient,
) -> Result<Vec<(Uuid, String, u64)>, Error> {
    let sql = "SELECT json_build_array(domain_id, encode(signing_secret, 'hex'), count(*))
        FROM links l JOIN workspaces w ON w.id = workspace_id
        WHERE require_signature AND signing_secret IS NOT NULL AND l.deleted_at IS NULL AND w.deleted_at IS NULL
        GROUP BY domain_id, signing_secret ORDER BY count(*) DESC, signing_secret";
    query_json(client, sql, &[]).await
}
