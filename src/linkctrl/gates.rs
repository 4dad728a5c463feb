//! Gates on LinkCtrl's own counters and secrets, which LinkCtrl keeps using at the same time.

use std::rc::Rc;

use async_trait::async_trait;
use futures_util::future::try_join_all;
use tokio_postgres::{Client, Error, types::Type};
use uuid::Uuid;

use super::{LinkCtrl, attempts::Attempts};
use crate::{
    database::postgres::params,
    database::schema::{AttemptCounter, GateStore},
    link::{GateCheck, Moment},
};

/// Passes one visitor through the link `$1`, and returns their position in the rotation, or NULL if
/// the link has no clicks left. `$2` advances the rotation, and `$3` makes it a dry run.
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

#[async_trait]
impl GateStore for LinkCtrl {
    /// The statements are pipelined, so together they take one round trip.
    async fn pass(
        &self,
        client: &Client,
        visitors: &[(Uuid, GateCheck)],
    ) -> Result<Vec<Option<u64>>, Error> {
        try_join_all(visitors.iter().map(|(link, check)| async move {
            let parameters = [
                (link as _, Type::UUID),
                (&check.advances_rotation as _, Type::BOOL),
                (&check.is_dry_run as _, Type::BOOL),
            ];
            Ok(client
                .query_typed_one(PASS, &parameters)
                .await?
                .try_get::<_, Option<i64>>(0)?
                .map(i64::unsigned_abs))
        }))
        .await
    }

    async fn signing_secret(
        &self,
        client: &Client,
        workspace: Uuid,
    ) -> Result<Option<Vec<u8>>, Error> {
        let sql = "SELECT (SELECT nullif(signing_secret, '') FROM workspaces WHERE id = $1 AND deleted_at IS NULL)";
        client.query_typed_one(sql, &params![workspace]).await?.try_get(0)
    }

    fn attempt_counter(&self, attempts_per_minute: u16) -> Rc<dyn AttemptCounter> {
        Rc::new(Attempts::new(attempts_per_minute))
    }

    /// These are LinkCtrl's own sets, so a visitor is returning whichever program served them
    /// first.
    fn visitors_set(&self, _: Uuid, _: Uuid, link: Uuid, now: Moment) -> String {
        format!("lc:rv:{link}:{}", now.timestamp().strftime("%Y%m%d"))
    }
}
