//! Clicks and their totals.

mod batch;
pub mod inbox;

use std::collections::HashMap;

use async_trait::async_trait;
use jiff::Timestamp;
use tokio_postgres::{Client, Error};
use uuid::Uuid;

use crate::{
    database::{
        Click, decode_rows,
        native::{
            Native,
            nearest::{self, Job},
            usable::Need,
        },
        postgres::{Connection, Timeouts, params},
        reports::{Counts, Dimension, backlog, feed_index},
        schema::{ClickBatch, ClickStore, ReportSql},
    },
    link::Moment,
};

#[async_trait]
impl ClickStore for Native {
    async fn store_clicks(&self, client: &mut Client, batch: ClickBatch<'_>) -> Result<u64, Error> {
        let clicks: Vec<_> = if batch.has_utm {
            let rows = decode_rows(batch.encoded).into_iter();
            rows.map(|(click, utm)| Click { utm, ..click }).collect()
        } else {
            decode_rows(batch.encoded)
        };
        batch::store(client, batch.id, batch.released, &clicks).await
    }

    async fn clean_up_clicks(
        &self,
        connection: &Connection,
        before: Option<Moment>,
    ) -> anyhow::Result<()> {
        let (client, retention) =
            (&connection.client, Need::Current.guard(Timeouts::CLICK_RETENTION));
        let tidied = retention.around(client, tidy(client));
        connection.within(retention.statement, tidied).await?;
        // A click must be in the rollups, and those must be repaired, before it is deleted.
        if let Some(before) = before
            && finish_backlog(connection).await?
        {
            let (sql, before) = ("SELECT hopd_forget_clicks($1)", before.timestamp());
            let parameters = params![before];
            let forgotten = async {
                tokio::try_join!(biased; client.execute_typed(sql, &parameters), feed_index::prune(client))
            };
            connection.transact_at_once(retention, forgotten).await?;
        }
        Ok(())
    }

    async fn delete_expired_salts(&self, client: &Client) -> Result<(), Error> {
        client.batch_execute("DELETE FROM analytics_salts WHERE purge_at <= now()").await
    }

    fn report_sql(&self) -> ReportSql {
        ReportSql {
            is_refused: "status >= 400",
            served_by: Dimension::ALL[Dimension::ServedBy as usize].1,
            host: "hostname",
            tags: "hopd_fold_all(l.tags)",
            sources: "link_click_totals",
            has_rollups: true,
        }
    }

    async fn split_changed_at(&self, client: &Client, link: Uuid) -> Result<Option<Moment>, Error> {
        let sql = "SELECT max(split_changed_at) FROM links WHERE id = $1";
        let row = client.query_typed_one(sql, &params![link]).await?;
        Ok(row.try_get::<_, Option<Timestamp>>(0)?.map(Moment::from))
    }

    async fn click_totals(
        &self,
        client: &Client,
        links: &[Uuid],
    ) -> Result<Option<HashMap<Uuid, Counts>>, Error> {
        let sql = "SELECT link_id, click_count - bot_count, bot_count FROM link_click_totals WHERE link_id = ANY ($1)";
        let rows = client.query_typed(sql, &params![links]).await?;
        let counts = rows.iter().map(|row| {
            Ok((
                row.try_get(0)?,
                Counts { clicks: row.try_get(1)?, bots: row.try_get(2)?, ..Counts::default() },
            ))
        });
        counts.collect::<Result<_, _>>().map(Some)
    }

    async fn clicked_link(
        &self,
        client: &Client,
        sources: &[&str],
        hosts: Option<&[String]>,
    ) -> Result<Option<Uuid>, Error> {
        let sql = "SELECT link_id FROM link_click_totals t WHERE source = ANY ($1)
            AND ($2 IS NULL OR coalesce((SELECT g.host FROM hopd_link_groups(t.link_id) g), host) = ANY ($2))
            ORDER BY last_click_at DESC LIMIT 1";
        let row = client.query_typed_opt(sql, &params![sources, hosts]).await?;
        row.map(|row| row.try_get(0)).transpose()
    }
}

/// Returns false if there is a backlog, and a nearer replica is working through it.
async fn finish_backlog(connection: &Connection) -> anyhow::Result<bool> {
    let (client, upkeep) = (&connection.client, Need::Current.guard(Timeouts::UPKEEP));
    while nearest::claim(connection, Job::Upkeep).await? {
        if !connection.transact(upkeep, backlog::count_backlog(client)).await? {
            return Ok(true);
        }
    }
    connection.transact(upkeep, backlog::is_done(client)).await
}

async fn tidy(client: &Client) -> Result<(), Error> {
    // A segment that is partly stored may come back at any time, so its record has to stay.
    client
        .batch_execute(
            "DELETE FROM hopd_unfinished_batches b WHERE stored = '' OR EXISTS (SELECT FROM hopd_click_batches WHERE id = b.id);
             DELETE FROM hopd_click_batches WHERE released_at < now() - interval '1 hour'",
        )
        .await
}
