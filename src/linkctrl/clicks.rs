//! Writing clicks as LinkCtrl's dashboard counts them.

use std::pin::pin;

use async_trait::async_trait;
use sha2::{Digest, Sha256};
use tokio_postgres::{Client, Error, Transaction, binary_copy::BinaryCopyInWriter, types::Type};
use uuid::Uuid;

use super::LinkCtrl;
use crate::{
    database::{
        AttributedClick, decode_rows,
        postgres::{Connection, Timeouts, params},
        schema::{ClickBatch, ClickStore, ReportSql},
    },
    link::{Moment, routing::Choice},
};

pub(super) const COLUMNS: &str = "id link_id workspace_id destination_id occurred_at latency_us is_bot \
    visitor_hash country device browser os language referrer_host";

/// This database has no `hopd_fold`.
const FOLDED_TAGS: &str = "ARRAY(SELECT replace(lower(name::text), 'ς', 'σ') FROM link_tags JOIN tags g ON g.id = tag_id WHERE link_id = l.id)";

const SOURCES: &str = "(SELECT l.id AS link_id, CASE WHEN is_default THEN '' ELSE rtrim(lower(hostname), '.') END || '/' || alias AS source
    FROM links l JOIN domains d ON d.id = domain_id) sources";

#[async_trait]
impl ClickStore for LinkCtrl {
    async fn store_clicks(&self, client: &mut Client, batch: ClickBatch<'_>) -> Result<u64, Error> {
        store(client, batch.id, &mut decode_rows(batch.encoded)).await
    }

    async fn clean_up_clicks(&self, _: &Connection, before: Option<Moment>) -> anyhow::Result<()> {
        anyhow::ensure!(before.is_none(), "LinkCtrl decides how long its clicks are kept");
        Ok(())
    }

    /// LinkCtrl does this itself.
    async fn delete_expired_salts(&self, _: &Client) -> Result<(), Error> {
        Ok(())
    }

    fn report_sql(&self) -> ReportSql {
        ReportSql {
            is_refused: "false",
            served_by: "destination_id::text",
            host: "CASE WHEN is_default THEN 'default' ELSE rtrim(lower(hostname), '.') END",
            tags: FOLDED_TAGS,
            sources: SOURCES,
            has_rollups: false,
        }
    }

    fn name_target(&self, id: &str, target_ids: &[(Choice, Uuid)]) -> String {
        let choice = target_ids.iter().find(|(_, it)| it.to_string() == id);
        choice.and_then(|(choice, _)| choice.name()).unwrap_or("a former target".into())
    }
}

/// Stores a batch, unless it has been stored before, and returns how many rows that added.
///
/// This database has no table in which hopd could record batches. Instead the rows' ids are derived
/// from the batch's id, so the primary key prevents duplicates.
async fn store(
    client: &mut Client,
    batch: Uuid,
    rows: &mut [AttributedClick<'_>],
) -> Result<u64, Error> {
    rows.sort_by_key(|row| (row.click.link_id, row.click.at));
    let Some(first) = rows.first().map(|row| Moment(row.click.at)) else { return Ok(0) };
    let transaction = Timeouts::CLICKS.begin(client).await?;
    let is_stored = "SELECT FROM click_events WHERE id = $1 AND occurred_at = $2";

    if transaction
        .execute_typed(is_stored, &params![id(batch, 0, first), first.timestamp()])
        .await?
        > 0
    {
        return Ok(0);
    }
    let stored = copy(&transaction, batch, rows).await?;
    add_to_links(&transaction, rows).await?;
    transaction.commit().await?;
    Ok(stored)
}

fn id(batch: Uuid, index: u64, at: Moment) -> Uuid {
    let digest = Sha256::new().chain_update(batch).chain_update(index.to_le_bytes()).finalize();
    at.id_with(&std::array::from_fn(|at| digest[at]))
}

async fn copy(
    transaction: &Transaction<'_>,
    batch: Uuid,
    rows: &[AttributedClick<'_>],
) -> Result<u64, Error> {
    let sql = format!("COPY click_events ({}) FROM STDIN BINARY", COLUMNS.replace(' ', ", "));
    let middle = [Type::TIMESTAMPTZ, Type::INT4, Type::BOOL, Type::BYTEA];
    let types = [&[const { Type::UUID }; 4][..], &middle, &[const { Type::TEXT }; 6]].concat();
    let mut writer = pin!(BinaryCopyInWriter::new(transaction.copy_in(&sql).await?, &types));
    for (index, AttributedClick { click: it, tenant: workspace, target_id: destination }) in
        (0..).zip(rows)
    {
        let (id, at) = (id(batch, index, Moment(it.at)), Moment(it.at).timestamp());
        let (is_bot, hash) = (it.is_bot(), &it.visitor_hash[..]);
        writer
            .as_mut()
            .write(&[
                &id,
                &it.link_id,
                workspace,
                destination,
                &at,
                &it.latency_us,
                &is_bot,
                &hash,
                &it.country,
                &it.device,
                &it.browser,
                &it.os,
                &it.language,
                &it.referrer_host,
            ])
            .await?;
    }
    writer.finish().await
}

/// Adds the clicks to the links' counts. It locks the rows in the order of their ids, as LinkCtrl's
/// own writer does, so that the two cannot deadlock.
async fn add_to_links(
    transaction: &Transaction<'_>,
    rows: &[AttributedClick<'_>],
) -> Result<(), Error> {
    let totals = rows.chunk_by(|a, b| a.click.link_id == b.click.link_id).filter_map(|all| {
        let last = all.last()?.click;
        Some((last.link_id, all.len() as i64, Moment(last.at).timestamp()))
    });
    let (ids, counts, lasts): (Vec<_>, Vec<_>, Vec<_>) = totals.collect();
    let lock = "SELECT FROM links WHERE id = ANY ($1) ORDER BY id FOR NO KEY UPDATE";
    transaction.execute_typed(lock, &params![ids]).await?;
    let sql = "UPDATE links SET click_count = click_count + added, last_click_at = greatest(last_click_at, at)
        FROM unnest($1, $2, $3) batch(link_id, added, at) WHERE id = link_id";
    let columns = params![ids, counts, lasts];
    transaction.execute_typed(sql, &columns).await.map(drop)
}
