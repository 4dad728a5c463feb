//! What the database knows of the rules and arms that a link had when it was clicked.

use jiff::Timestamp;
use serde_json::Value;
use tokio_postgres::{Client, Error};
use uuid::Uuid;

use super::Dimension;
use crate::{
    database::postgres::params,
    link::{
        Moment,
        routing::{self, Choice},
    },
};

const MAX_EDITS: usize = 100;
const LATEST_CLICKS: usize = 1000;

/// A version of a link that was followed by one with other rules or another split.
pub struct Edit {
    version: i64,
    pub at: Moment,
}

/// The first such edits after `since`, in order.
pub async fn edits(client: &Client, link: Uuid, since: Moment) -> Result<Vec<Edit>, Error> {
    let sql = format!(
        "SELECT id, replaced_at FROM (
             SELECT id, replaced_at, routing IS DISTINCT FROM lead(routing) OVER (ORDER BY id) AS changes
             FROM link_history, md5(jsonb_build_array(link -> 'rules', link -> 'split')::text) routing
             WHERE link_id = $1 AND replaced_at > $2) versions
         WHERE changes ORDER BY id LIMIT {MAX_EDITS}"
    );

    let edit = |row: &tokio_postgres::Row| {
        Ok(Edit { version: row.try_get(0)?, at: row.try_get::<_, Timestamp>(1)?.into() })
    };
    client.query_typed(&sql, &params![link, since.timestamp()]).await?.iter().map(edit).collect()
}

impl Edit {
    /// Whether [`edits`] may have left out later ones.
    pub fn are_cut_short(edits: &[Self]) -> bool {
        edits.len() == MAX_EDITS
    }

    /// The rules and arms that the link had until this edit.
    pub async fn routes_before(&self, client: &Client) -> Result<Vec<Choice>, Error> {
        let sql = "SELECT coalesce(link -> 'rules', 'null'), coalesce(link -> 'split', 'null') FROM link_history WHERE id = $1";
        let row = client.query_typed_one(sql, &params![self.version]).await?;
        let (rules, split): (Value, Value) = (row.try_get(0)?, row.try_get(1)?);
        Ok(routing::routes(&rules, &split))
    }
}

/// The rules and arms of the link's latest clicks, the newest first.
pub async fn last_clicked(client: &Client, link: Uuid) -> Result<Vec<Choice>, Error> {
    let (_, recorded) = Dimension::ALL[Dimension::ServedBy as usize];
    let sql = format!(
        "SELECT ARRAY(SELECT {recorded} FROM (
             SELECT * FROM click_events WHERE link_id = $1 ORDER BY occurred_at DESC LIMIT {LATEST_CLICKS}) latest
         WHERE served_by || served_by_mark IS NOT NULL GROUP BY 1 ORDER BY max(occurred_at) DESC)"
    );
    let row = client.query_typed_one(&sql, &params![link]).await?;
    let recorded: Vec<&str> = row.try_get(0)?;
    Ok(recorded.into_iter().filter_map(Choice::of_route).map(|(choice, _)| choice).collect())
}
