//! Clicks and their totals.

use std::{
    collections::{BTreeSet, HashMap},
    pin::pin,
};

use async_trait::async_trait;
use jiff::Timestamp;
use tokio_postgres::{
    Client, Error, Transaction,
    binary_copy::BinaryCopyInWriter,
    types::{ToSql, Type},
};
use uuid::Uuid;

use super::{Native, migrations};
use crate::{
    database::{
        Click, decode_rows, host_of_source,
        postgres::{Connection, Timeouts, query_json},
        reports::{
            self, Counts, backlog,
            counting::{self, Countable, Counted},
            totals,
        },
        schema::{ClickBatch, ClickStore, ReportSql},
    },
    link::Moment,
};

#[async_trait]
impl ClickStore for Native {
    async fn store_clicks(&self, client: &mut Client, batch: ClickBatch<'_>) -> Result<u64, Error> {
        let clicks = match batch.has_utm {
            true => decode_rows(batch.encoded)
                .into_iter()
                .map(|(click, utm)| Click { utm, ..click })
                .collect(),
            false => decode_rows(batch.encoded),
        };
        store(client, batch.id, batch.released, clicks).await
    }

    async fn clean_up_clicks(
        &self,
        connection: &Connection,
        before: Option<Moment>,
    ) -> anyhow::Result<()> {
        let client = &connection.client;
        // A click must be in the rollups before it is deleted.
        if before.is_some() && migrations::is_current(client).await? {
            while connection.transact(Timeouts::UPKEEP, backlog::count_backlog(client)).await? {}
        }
        connection.transact(Timeouts::CLICK_RETENTION, tidy(client, before)).await
    }

    async fn delete_expired_salts(&self, client: &Client) -> Result<(), Error> {
        client.batch_execute("DELETE FROM analytics_salts WHERE purge_at <= now()").await
    }

    fn report_sql(&self) -> ReportSql {
        ReportSql {
            is_refused: "status >= 400",
            served_by: "served_by",
            host: "hostname",
            tags: "l.tags",
            sources: "link_click_totals",
        }
    }

    async fn split_changed_at(&self, client: &Client, link: Uuid) -> Result<Option<Moment>, Error> {
        let sql = "SELECT max(split_changed_at) FROM links WHERE id = $1";
        let row = client.query_typed_one(sql, &[(&link, Type::UUID)]).await?;
        Ok(row.try_get::<_, Option<Timestamp>>(0)?.map(Moment::from))
    }

    async fn click_totals(
        &self,
        client: &Client,
        links: &[Uuid],
    ) -> Result<Option<HashMap<Uuid, Counts>>, Error> {
        let sql = "SELECT link_id, click_count - bot_count, bot_count FROM link_click_totals WHERE link_id = ANY ($1)";
        let rows = client.query_typed(sql, &[(&links, Type::UUID_ARRAY)]).await?;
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
        let is_seen = if hosts.is_some() { "host = ANY ($2)" } else { "true" };
        let sql = format!(
            "SELECT link_id FROM link_click_totals WHERE source = ANY ($1) AND {is_seen} ORDER BY last_click_at DESC LIMIT 1"
        );
        let row = client
            .query_typed_opt(&sql, &[(&sources, Type::TEXT_ARRAY), (&hosts, Type::TEXT_ARRAY)])
            .await?;
        row.map(|row| row.try_get(0)).transpose()
    }
}

/// Stores a batch, unless it has been stored before, and returns how many rows that added.
/// `released` is an earlier batch that can never be sent again.
async fn store(
    client: &mut Client,
    batch: Uuid,
    released: Option<Uuid>,
    mut clicks: Vec<Click<'_>>,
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
    clicks.sort_by_key(|click| click.at);
    let client = transaction.client();
    let counted = if migrations::is_current(client).await? {
        reports::lock(client).await?;
        drop_erased(client, &mut clicks).await?;
        Some(counting::count(client, &Vec::from_iter(clicks.iter().map(Countable::from))).await?)
    } else {
        None
    };
    let stored = copy(&transaction, &clicks, counted.as_deref()).await?;
    if counted.is_none() {
        totals::add_to_totals(client, &Vec::from_iter(clicks.iter().map(Countable::from))).await?;
    }
    transaction.commit().await?;
    Ok(stored)
}

/// A replica may have had clicks in its spool when their domain was erased.
async fn drop_erased(client: &Client, clicks: &mut Vec<Click<'_>>) -> Result<(), Error> {
    let sql = "SELECT json_build_array(hostname, CASE WHEN deleted_at IS NULL THEN erased_at END) FROM domains WHERE erased_at IS NOT NULL";
    let erased: HashMap<String, Option<Moment>> =
        query_json(client, sql, &[]).await?.into_iter().collect();
    clicks.retain(|click| {
        let until = erased.get(host_of_source(click.source));
        until.is_none_or(|until| until.is_some_and(|until| Moment(click.at) > until))
    });
    Ok(())
}

/// `counted` is `None` on hopd 0.1's schema, which lacks the last five columns.
async fn copy(
    transaction: &Transaction<'_>,
    clicks: &[Click<'_>],
    counted: Option<&[Counted]>,
) -> Result<u64, Error> {
    let columns = [
        ("id", Type::UUID),
        ("link_id", Type::UUID),
        ("occurred_at", Type::TIMESTAMPTZ),
        ("latency_us", Type::INT4),
        ("status", Type::INT2),
        ("is_bot", Type::BOOL),
        ("visitor_hash", Type::BYTEA),
        ("country", Type::TEXT),
        ("device", Type::TEXT),
        ("browser", Type::TEXT),
        ("os", Type::TEXT),
        ("language", Type::TEXT),
        ("referrer_host", Type::TEXT),
        ("served_by", Type::TEXT),
        ("utm_source", Type::TEXT),
        ("utm_medium", Type::TEXT),
        ("utm_campaign", Type::TEXT),
        ("position", Type::INT8),
        ("first_visit", Type::INT2),
    ];
    let width = columns.len() - if counted.is_some() { 0 } else { 5 };
    let (names, types): (Vec<_>, Vec<_>) = columns.into_iter().take(width).collect();
    let sql = format!("COPY click_events ({}) FROM STDIN BINARY", names.join(", "));
    let mut rows = pin!(BinaryCopyInWriter::new(transaction.copy_in(&sql).await?, &types));
    for (index, it) in clicks.iter().enumerate() {
        let id = Moment(it.at).new_id();
        let (at, is_bot, hash) = (Moment(it.at).timestamp(), it.is_bot(), &it.visitor_hash[..]);
        let (position, first_visit) =
            counted.map(|all| (all[index].position, all[index].first_visit)).unzip();
        let row: [&(dyn ToSql + Sync); _] = [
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
            &it.utm[0],
            &it.utm[1],
            &it.utm[2],
            &position,
            &first_visit,
        ];
        rows.as_mut().write(&row[..width]).await?;
    }
    rows.finish().await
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
