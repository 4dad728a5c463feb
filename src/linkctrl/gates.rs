//! LinkCtrl's counters and secrets, which it goes on using itself.

use futures_util::future::try_join_all;
use tokio_postgres::{Client, Error, Row, types::Type};
use uuid::Uuid;

use crate::link::GateCheck;

/// Gives the turn, or NULL if the link is spent. `$2` takes a turn, and `$3` only looks.
const PASS: &str = "
    WITH link AS (
        SELECT id, workspace_id, most, NOT $3 AND (most IS NOT NULL OR $2) AS writes
        FROM links, LATERAL (SELECT least(max_clicks, CASE WHEN one_time THEN 1 END) AS most) m
        WHERE id = $1 AND deleted_at IS NULL AND coalesce(most, 1) >= 1),
    written AS (
        INSERT INTO link_click_budget AS b (link_id, workspace_id, consumed, rotation, exhausted_at)
        SELECT id, workspace_id, (most IS NOT NULL)::int, $2::int, CASE WHEN most = 1 THEN now() END
        FROM link WHERE writes
        ON CONFLICT (link_id) DO UPDATE
        SET consumed = b.consumed + excluded.consumed, rotation = b.rotation + excluded.rotation, updated_at = now(),
            exhausted_at = CASE WHEN b.consumed + 1 >= (SELECT most FROM link) THEN now() ELSE b.exhausted_at END
        WHERE (b.consumed < (SELECT most FROM link)) IS NOT FALSE
        RETURNING rotation - $2::int)
    SELECT coalesce((TABLE written), (
        SELECT coalesce(rotation, 0) FROM link LEFT JOIN link_click_budget ON link_id = id
        WHERE NOT writes AND (coalesce(consumed, 0) < most) IS NOT FALSE))";

/// A row for each visitor. The statements are pipelined, so they take one round trip.
pub async fn pass(client: &Client, visitors: &[(Uuid, GateCheck)]) -> Result<Vec<Row>, Error> {
    try_join_all(visitors.iter().map(async |(link, pass)| {
        let parameters = [
            (link as _, Type::UUID),
            (&pass.advances_rotation as _, Type::BOOL),
            (&pass.is_dry_run as _, Type::BOOL),
        ];
        client.query_typed_one(PASS, &parameters).await
    }))
    .await
}

pub async fn password_hash(client: &Client, link: Uuid) -> Result<Option<String>, Error> {
    let sql =
        "SELECT (SELECT nullif(password_hash, '') FROM links WHERE id = $1 AND deleted_at IS NULL)";
    client.query_typed_one(sql, &[(&link, Type::UUID)]).await?.try_get(0)
}

pub async fn signing_secret(client: &Client, workspace: Uuid) -> Result<Option<Vec<u8>>, Error> {
    let sql = "SELECT (SELECT nullif(signing_secret, '') FROM workspaces WHERE id = $1 AND deleted_at IS NULL)";
    client.query_typed_one(sql, &[(&workspace, Type::UUID)]).await?.try_get(0)
}
