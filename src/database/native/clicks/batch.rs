//! Stores one segment of a spool, with each of its clicks exactly once.
//!
//! That normally takes one transaction. A segment that has failed before is stored in smaller parts,
//! in case it was too much work. A part that Postgres refuses is halved, until only the clicks that
//! it refuses are left waiting. The database records which clicks are stored, so any replica can go on.
//! The clicks of a link whose total another transaction has locked are left waiting too.

use std::{
    collections::BTreeSet,
    pin::pin,
    time::{Duration, Instant},
};

use tokio_postgres::{
    Client, Error, Transaction,
    binary_copy::BinaryCopyInWriter,
    types::{ToSql, Type},
};
use uuid::Uuid;

use crate::{
    database::{
        Click, is_refusal,
        native::usable::Need,
        postgres::{Timeouts, is_lock_timeout, params},
        reports::{
            self,
            counting::{self, Countable, Counted},
        },
    },
    link::{Moment, routing::Choice},
};

/// Each failed attempt divides the size of a part by this, and each quick part multiplies it.
const SIZE_FACTOR: usize = 4;
const QUICK: Duration = Duration::from_secs(2);
/// An attempt ends after this many refusals, so that other segments get their turn.
const MAX_REFUSALS: usize = 64;
/// From this attempt on, each begins with a random link, so that no run of refused clicks hides the rest.
const ATTEMPTS_IN_ORDER: u32 = 8;

/// Which clicks of a segment are stored, with a bit for each.
#[derive(Default)]
struct Progress(Vec<u8>);

impl Progress {
    fn has(&self, index: usize) -> bool {
        self.0.get(index / 8).is_some_and(|byte| byte & 1 << (index % 8) != 0)
    }

    fn add(&mut self, index: usize) {
        self.0.resize(self.0.len().max(index / 8 + 1), 0);
        self.0[index / 8] |= 1 << (index % 8);
    }

    fn count(&self) -> usize {
        self.0.iter().map(|byte| byte.count_ones() as usize).sum()
    }
}

/// Stores what is not stored yet, and returns how many rows the segment has added. That is zero if
/// it was finished before. `released` is an earlier segment that can never be sent again.
pub(super) async fn store(
    client: &mut Client,
    id: Uuid,
    released: Option<Uuid>,
    clicks: &[Click<'_>],
) -> Result<u64, Error> {
    let Some((earlier_attempts, progress)) = begin_attempt(client, id, released).await? else {
        return Ok(0);
    };
    let mut waiting = Vec::from_iter((0..clicks.len()).filter(|&index| !progress.has(index)));
    if earlier_attempts < ATTEMPTS_IN_ORDER {
        waiting.sort_by_key(|&index| clicks[index].at);
    } else {
        waiting.sort_by_key(|&index| clicks[index].link_id);
        let start = fastrand::usize(..=waiting.len());
        waiting.rotate_left(start);
    }
    let mut size = (clicks.len() / SIZE_FACTOR.saturating_pow(earlier_attempts)).max(1);
    let (mut rest, mut halves) = (&waiting[..], Vec::<Vec<usize>>::new());
    let (mut stored, mut refusals) = (progress.count() as u64, Vec::new());
    let mut skipped = None;
    loop {
        let mut part = halves.pop().unwrap_or_else(|| {
            let part;
            (part, rest) = rest.split_at(size.min(rest.len()));
            part.to_vec()
        });
        let started = Instant::now();
        match store_part(client, id, clicks, &part, skipped.as_mut()).await {
            Ok((added, true)) => return Ok(stored + added),
            Ok((added, false)) => {
                stored += added;
                if started.elapsed() < QUICK {
                    size = size.saturating_mul(SIZE_FACTOR);
                }
            }
            Err(error) if is_lock_timeout(&error) && skipped.is_none() => {
                skipped = Some(BTreeSet::new());
                halves.push(part);
            }
            Err(error) if is_refusal(&error) && refusals.len() < MAX_REFUSALS => {
                refusals.push(error);
                if part.len() > 1 {
                    part.sort_by_key(|&index| clicks[index].link_id);
                    let second = part.split_off(part.len() / 2);
                    halves.extend([second, part]);
                }
            }
            Err(error) => return Err(error),
        }
        if rest.is_empty() && halves.is_empty() {
            if let Some(refusal) = refusals.pop() {
                return Err(refusal);
            }
            if let Some(link) = skipped.as_ref().and_then(BTreeSet::first) {
                // Postgres's own error for a lock would pass for an outage, in which all segments wait.
                let refuse =
                    format!("DO $$ BEGIN RAISE 'the total of link {link} is locked'; END $$");
                client.batch_execute(&refuse).await?;
            }
            // The record of progress was lost meanwhile, in a failover for instance.
            rest = &waiting;
        }
    }
}

/// Counts an attempt in a transaction of its own, so that it counts however the attempt ends. Returns
/// the number of earlier ones and what they stored, or `None` if the segment is finished.
async fn begin_attempt(
    client: &Client,
    id: Uuid,
    released: Option<Uuid>,
) -> Result<Option<(u32, Progress)>, Error> {
    let sql = "WITH release AS (UPDATE hopd_click_batches SET released_at = now() WHERE id = $2)
        INSERT INTO hopd_unfinished_batches AS b SELECT $1 WHERE NOT EXISTS (SELECT FROM hopd_click_batches WHERE id = $1)
        ON CONFLICT (id) DO UPDATE SET earlier_attempts = least(b.earlier_attempts + 1, 1000) RETURNING earlier_attempts, stored";
    let ids = params![id, released];
    let begun = async {
        tokio::try_join!(biased; lock_segment(client, id), client.query_typed_opt(sql, &ids))
    };
    let ((), row) = timeouts().around(client, begun).await?;
    row.map(|row| Ok((row.try_get::<_, i32>(0)?.unsigned_abs(), Progress(row.try_get(1)?))))
        .transpose()
}

/// Keeps a segment from being begun here and put in the [inbox](super::inbox) at the same time.
pub(super) async fn lock_segment(transaction: &Client, id: Uuid) -> Result<(), Error> {
    let sql = "SELECT pg_advisory_xact_lock(uuid_hash_extended($1, 0))";
    transaction.execute_typed(sql, &params![id]).await.map(drop)
}

pub(super) fn timeouts() -> Timeouts {
    Need::Current.guard(Timeouts::CLICKS)
}

/// Stores the clicks at the indexes `part`. Returns how many rows that added, and whether the segment
/// is now finished. Without `skipped`, it soon gives up on a lock. With it, it leaves out the links whose
/// totals are locked, and adds them there.
async fn store_part(
    client: &mut Client,
    id: Uuid,
    all: &[Click<'_>],
    part: &[usize],
    skipped: Option<&mut BTreeSet<Uuid>>,
) -> Result<(u64, bool), Error> {
    let days: BTreeSet<_> = part.iter().map(|&index| Moment(all[index].at).day()).collect();
    let months = "SELECT hopd_add_click_month(to_timestamp(day * 86400)) FROM unnest($1) day";
    timeouts().around(client, client.query_typed(months, &params![Vec::from_iter(days)])).await?;

    let transaction = timeouts().begin(client).await?;
    let (client, id) = (transaction.client(), (&id as _, Type::UUID));
    reports::lock(client).await?;
    let mut locked = BTreeSet::new();
    if let Some(skipped) = skipped {
        locked = locked_totals(client, part.iter().map(|&index| all[index].link_id)).await?;
        skipped.extend(&locked);
    } else {
        reports::wait_only_briefly(client).await?;
    }
    let read = "SELECT EXISTS (SELECT FROM hopd_click_batches WHERE id = $1),
        coalesce((SELECT stored FROM hopd_unfinished_batches WHERE id = $1), '')";
    let row = client.query_typed_one(read, std::slice::from_ref(&id)).await?;
    let (was_finished, mut progress): (bool, _) = (row.try_get(0)?, Progress(row.try_get(1)?));
    let mut clicks = Vec::with_capacity(part.len());
    for &index in part {
        if !was_finished && !progress.has(index) && !locked.contains(&all[index].link_id) {
            progress.add(index);
            clicks.push(&all[index]);
        }
    }
    let is_finished = was_finished || progress.count() >= all.len();
    if is_finished {
        let sql = "WITH finished AS (DELETE FROM hopd_unfinished_batches WHERE id = $1)
            INSERT INTO hopd_click_batches VALUES ($1) ON CONFLICT (id) DO NOTHING";
        client.execute_typed(sql, &[id]).await?;
    } else {
        let sql = "INSERT INTO hopd_unfinished_batches (id, stored) VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET stored = $2";
        client.execute_typed(sql, &[id, (&progress.0, Type::BYTEA)]).await?;
    }

    clicks.sort_by_key(|click| click.at);
    reports::erase::drop_erased(client, &mut clicks).await?;
    let countable = Vec::from_iter(clicks.iter().copied().map(Countable::from));
    let counted = counting::count(client, &countable).await?;
    let added = copy(&transaction, &clicks, &counted).await?;
    transaction.commit().await?;
    Ok((added, is_finished))
}

/// Locks the totals of these links, and returns the links for which another transaction has done so.
async fn locked_totals(
    transaction: &Client,
    links: impl Iterator<Item = Uuid>,
) -> Result<BTreeSet<Uuid>, Error> {
    let sql = "WITH free AS (SELECT link_id FROM link_click_totals WHERE link_id = ANY ($1) FOR NO KEY UPDATE SKIP LOCKED)
        SELECT link_id FROM link_click_totals WHERE link_id = ANY ($1) EXCEPT TABLE free";
    let links = Vec::from_iter(BTreeSet::from_iter(links));
    let rows = transaction.query_typed(sql, &params![links]).await?;
    rows.iter().map(|row| row.try_get(0)).collect()
}

async fn copy(
    transaction: &Transaction<'_>,
    clicks: &[&Click<'_>],
    counted: &[Counted],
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
        ("served_by_mark", Type::TEXT),
        ("utm_source", Type::TEXT),
        ("utm_medium", Type::TEXT),
        ("utm_campaign", Type::TEXT),
        ("position", Type::INT8),
        ("first_visit", Type::INT2),
    ];
    let (names, types): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
    let sql = format!("COPY click_events ({}) FROM STDIN BINARY", names.join(", "));
    let mut rows = pin!(BinaryCopyInWriter::new(transaction.copy_in(&sql).await?, &types));
    for (it, counted) in clicks.iter().zip(counted) {
        let id = Moment(it.at).new_id();
        let (at, is_bot, hash) = (Moment(it.at).timestamp(), it.is_bot(), &it.visitor_hash[..]);
        let (served_by, mark) = it.served_by.map(Choice::name_and_mark).unzip();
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
            &served_by,
            &mark.flatten(),
            &it.utm[0],
            &it.utm[1],
            &it.utm[2],
            &counted.position,
            &counted.first_visit,
        ];
        rows.as_mut().write(&row).await?;
    }
    rows.finish().await
}
