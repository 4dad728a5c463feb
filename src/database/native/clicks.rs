//! Clicks and their totals.

use std::{collections::BTreeSet, pin::pin};

use async_trait::async_trait;
use jiff::Timestamp;
use tokio_postgres::{Client, Error, Transaction, binary_copy::BinaryCopyInWriter, types::Type};
use uuid::Uuid;

use super::Native;
use crate::{
    database::{
        Click, decode_rows,
        postgres::{Connection, Timeouts},
        schema::{ClickBatch, ClickStore, ReportSql},
    },
    link::Moment,
};

#[async_trait]
impl ClickStore for Native {
    async fn store_clicks(&self, client: &mut Client, batch: ClickBatch<'_>) -> Result<u64, Error> {
        store(client, batch.id, batch.released, &mut decode_rows(batch.encoded)).await
    }

    async fn clean_up_clicks(
        &self,
        connection: &Connection,
        before: Option<Moment>,
    ) -> anyhow::Result<()> {
        connection.transact(Timeouts::CLICK_RETENTION, tidy(&connection.client, before)).await
    }

    async fn delete_expired_salts(&self, client: &Client) -> Result<(), Error> {
        client.batch_execute("DELETE FROM analytics_salts WHERE purge_at <= now()").await
    }

    fn report_sql(&self) -> ReportSql {
        ReportSql {
            is_refused: "status >= 400",
            served_by: "served_by",
            sources: "link_click_totals",
        }
    }

    async fn split_changed_at(&self, client: &Client, link: Uuid) -> Result<Option<Moment>, Error> {
        let sql = "SELECT max(split_changed_at) FROM links WHERE id = $1";
        let row = client.query_typed_one(sql, &[(&link, Type::UUID)]).await?;
        Ok(row.try_get::<_, Option<Timestamp>>(0)?.map(Moment::from))
    }

    async fn clicked_link(&self, client: &Client, sources: &[&str]) -> Result<Option<Uuid>, Error> {
        let sql = "SELECT link_id FROM link_click_totals WHERE source = ANY ($1) ORDER BY last_click_at DESC LIMIT 1";
        client
            .query_typed_opt(sql, &[(&sources, Type::TEXT_ARRAY)])
            .await?
            .map(|row| row.try_get(0))
            .transpose()
    }
}

/// Stores a batch, unless it has been stored before, and returns how many rows that added.
/// `released` is an earlier batch that can never be sent again.
async fn store(
    client: &mut Client,
    batch: Uuid,
    released: Option<Uuid>,
    clicks: &mut [Click<'_>],
) -> Result<u64, Error> {
    let days: BTreeSet<_> = clicks.iter().map(|click| Moment(click.at).day()).collect();
    let months = "SELECT hopd_add_click_month(to_timestamp(day * 86400)) FROM unnest($1) day";
    Timeouts::CLICKS
        .around(client, client.query_typed(months, &[(&Vec::from_iter(days), Type::INT8_ARRAY)]))
        .await?;

    let transaction = Timeouts::CLICKS.begin(client).await?;
    let claim = "WITH release AS (UPDATE hopd_click_batches SET released_at = now() WHERE id = $2)
        INSERT INTO hopd_click_batches VALUES ($1) ON CONFLICT DO NOTHING";
    if transaction.execute_typed(claim, &[(&batch, Type::UUID), (&released, Type::UUID)]).await?
        == 0
    {
        return Ok(0);
    }
    // This is the order of the index. It also makes all replicas lock the totals in the same order,
    // so that they cannot deadlock.
    clicks.sort_unstable_by_key(|click| (click.link_id, click.at));
    let stored = copy(&transaction, clicks).await?;
    add_to_totals(&transaction, clicks).await?;
    transaction.commit().await?;
    Ok(stored)
}

async fn copy(transaction: &Transaction<'_>, clicks: &[Click<'_>]) -> Result<u64, Error> {
    let sql = "COPY click_events (id, link_id, occurred_at, latency_us, status, is_bot, visitor_hash, country,
        device, browser, os, language, referrer_host, served_by) FROM STDIN BINARY";
    let types = [
        &[
            Type::UUID,
            Type::UUID,
            Type::TIMESTAMPTZ,
            Type::INT4,
            Type::INT2,
            Type::BOOL,
            Type::BYTEA,
        ][..],
        &[const { Type::TEXT }; 7],
    ]
    .concat();
    let mut rows = pin!(BinaryCopyInWriter::new(transaction.copy_in(sql).await?, &types));
    for it in clicks {
        let id = Moment(it.at).new_id();
        let (at, is_bot, hash) = (Moment(it.at).timestamp(), it.is_bot(), &it.visitor_hash[..]);
        rows.as_mut()
            .write(&[
                &id,
                &it.link_id,
                &at,
                &it.latency_us,
                &it.status,
                &is_bot,
                &hash,
                &it.country,
                &it.device,
                &it.browser,
                &it.os,
                &it.language,
                &it.referrer_host,
                &it.served_by,
            ])
            .await?;
    }
    rows.finish().await
}

async fn add_to_totals(transaction: &Transaction<'_>, clicks: &[Click<'_>]) -> Result<(), Error> {
    let totals = clicks.chunk_by(|a, b| a.link_id == b.link_id).filter_map(|all| {
        let (last, bots) = (all.last()?, all.iter().filter(|click| click.is_bot()).count());
        Some((
            last.link_id,
            all.len() as i64,
            bots as i64,
            Moment(last.at).timestamp(),
            last.source,
        ))
    });
    let (ids, counts, bots, lasts, sources): (Vec<_>, Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
        totals.collect();
    let sql = "INSERT INTO link_click_totals AS old SELECT * FROM unnest($1, $2, $3, $4, $5)
        ON CONFLICT (link_id) DO UPDATE SET click_count = old.click_count + excluded.click_count,
            bot_count = old.bot_count + excluded.bot_count, source = excluded.source,
            last_click_at = greatest(old.last_click_at, excluded.last_click_at)";
    let columns = [
        (&ids as _, Type::UUID_ARRAY),
        (&counts as _, Type::INT8_ARRAY),
        (&bots as _, Type::INT8_ARRAY),
        (&lasts as _, Type::TIMESTAMPTZ_ARRAY),
        (&sources as _, Type::TEXT_ARRAY),
    ];
    transaction.execute_typed(sql, &columns).await.map(drop)
}

async fn tidy(client: &Client, forget_before: Option<Moment>) -> Result<(), Error> {
    if let Some(before) = forget_before {
        client
            .query_typed(
                "SELECT hopd_forget_clicks($1)",
                &[(&before.timestamp(), Type::TIMESTAMPTZ)],
            )
            .await?;
    }
    client
        .batch_execute(
            "DELETE FROM hopd_click_batches WHERE released_at < now() - interval '1 hour'",
        )
        .await
}
