//! Counts again the clicks that hopd 0.2 rolled up, since it dropped all but 250 values.
//!
//! The rollups of each quarter of an hour are made anew from the raw clicks. Those of a day are then
//! added up from its quarters, so a day whose first clicks are gone is repaired as far as it can be.
//! No rollup is [replaced](Changes::replace) by one that has fewer clicks.

use jiff::Timestamp;
use tokio_postgres::{Client, Error};

use super::{
    Quarter,
    backlog::{HAS_REPORTABLE_TIME, stored_click, stored_columns},
    changes::Changes,
    counting::LinkQuarter,
    moves,
    rollups::{self, Extent, Key, Period},
    tally::Change,
    totals,
    visitors::FirstVisit,
};
use crate::database::postgres::params;

/// A step ends with the quarter in which it reaches this many clicks.
const CLICKS_PER_STEP: usize = 20_000;
const CLICKS_PER_FETCH: usize = 5000;
const DAYS_PER_STEP: usize = 2000;

pub(super) async fn is_needed(client: &Client) -> Result<bool, Error> {
    let any = "SELECT EXISTS (TABLE hopd_recount) OR EXISTS (TABLE hopd_days_to_sum)";
    client.query_typed_one(any, &[]).await?.try_get(0)
}

/// Does one step. Returns false if nothing was left to repair.
pub(super) async fn repair_some(transaction: &Client) -> Result<bool, Error> {
    if !is_needed(transaction).await? {
        return Ok(false);
    }
    super::lock(transaction).await?;
    // A rollup that is made anew has the moved links' counts already, so the moves are finished first.
    if !moves::finish_some(transaction).await? && !sum_days(transaction).await? {
        recount_quarters(transaction).await?;
    }
    Ok(true)
}

async fn recount_quarters(transaction: &Client) -> Result<(), Error> {
    let span = format!(
        "SELECT min(occurred_at), max(occurred_at) FROM (
             SELECT occurred_at FROM click_events WHERE {HAS_REPORTABLE_TIME}
                 AND occurred_at BETWEEN (SELECT min(since) FROM hopd_recount) AND (SELECT max(until) FROM hopd_recount)
             ORDER BY 1 LIMIT {CLICKS_PER_STEP}) next"
    );
    let span = transaction.query_typed_one(&span, &[]).await?;
    let (first, last): (Option<Timestamp>, Option<Timestamp>) =
        (span.try_get(0)?, span.try_get(1)?);
    let Some((first, last)) = first.zip(last) else {
        return transaction.batch_execute("DELETE FROM hopd_recount").await;
    };
    let [start, end] = [Quarter::of(first.into()), Quarter(Quarter::of(last.into()).0 + 1)]
        .map(|it| it.start().timestamp());
    let open = format!(
        "DECLARE recounted NO SCROLL CURSOR FOR SELECT {}, '' AS source, first_visit FROM click_events
         WHERE occurred_at >= $1 AND occurred_at < $2 AND position IS NOT NULL ORDER BY link_id, occurred_at",
        stored_columns()
    );
    let span = params![start, end];
    transaction.execute_typed(&open, &span).await?;

    let fetch = format!("FETCH {CLICKS_PER_FETCH} FROM recounted");
    let (mut of_links, mut of_groups) = (Changes::default(), Changes::default());
    let mut sums = Vec::<LinkQuarter>::new();
    loop {
        let rows = transaction.query_typed(&fetch, &[]).await?;
        for row in &rows {
            let click = stored_click(row)?;
            let mut sum = sums
                .pop_if(|it| (it.link, it.quarter) == LinkQuarter::key(&click))
                .unwrap_or_else(|| LinkQuarter::new(&click));
            sum.add(&click, FirstVisit::of(row.try_get("first_visit")?));
            sums.push(sum);
        }
        // The next rows may add to the last sum.
        let is_last = rows.len() < CLICKS_PER_FETCH;
        let whole = Vec::from_iter(sums.drain(..sums.len() - usize::from(!is_last)));
        let links = Vec::from_iter(whole.iter().map(|it| it.link));
        let groups = totals::groups_of(transaction, &links).await?;
        for sum in whole {
            let period = Period::quarter_at(sum.quarter.start());
            sum.add_to(period, &groups[&sum.link], &mut of_links, &mut of_groups);
        }
        replace_quarters(transaction, std::mem::take(&mut of_links)).await?;
        if is_last {
            break;
        }
    }
    replace_quarters(transaction, of_groups).await?;
    transaction.batch_execute("CLOSE recounted").await?;
    let advance = "UPDATE hopd_recount SET since = $1";
    transaction.execute_typed(advance, &params![end]).await.map(drop)
}

async fn replace_quarters(transaction: &Client, quarters: Changes) -> Result<(), Error> {
    let day = |Key(scope, period)| (Period::day_at(period.start).start.timestamp(), scope.0);
    let (days, scopes): (Vec<_>, Vec<_>) =
        quarters.replace(transaction).await?.into_iter().map(day).collect();
    let sql = "INSERT INTO hopd_days_to_sum SELECT * FROM unnest($1, $2) ON CONFLICT (starts_at, scope) DO NOTHING";
    let parameters = params![days, scopes];
    transaction.execute_typed(sql, &parameters).await.map(drop)
}

/// Adds up some of the days whose quarters are all done. Returns false if there were none.
async fn sum_days(transaction: &Client) -> Result<bool, Error> {
    let sql = format!(
        "WITH taken AS (
             DELETE FROM hopd_days_to_sum WHERE ctid = ANY (ARRAY(
                 SELECT ctid FROM hopd_days_to_sum
                 WHERE starts_at <= (SELECT coalesce(min(since), 'infinity') - interval '24 hours' FROM hopd_recount)
                 ORDER BY starts_at LIMIT {DAYS_PER_STEP}))
             RETURNING *)
         SELECT taken.scope, 15, coalesce(quarter, starts_at) FROM taken LEFT JOIN LATERAL (
             SELECT starts_at AS quarter FROM click_rollups WHERE scope = taken.scope AND minutes = 15
                 AND starts_at >= taken.starts_at AND starts_at < taken.starts_at + interval '24 hours' OFFSET 0) r ON true
         ORDER BY 1, 3"
    );
    let rows = transaction.query_typed(&sql, &[]).await?;
    let quarters = rows.iter().map(Key::of).collect::<Result<Vec<_>, _>>()?;
    let (mut rest, mut days, mut current) = (quarters.iter(), Changes::default(), None);
    while rest.len() > 0 {
        let stored = rollups::read_some(transaction, rest.as_slice(), Extent::Whole).await?;
        for (stored, &Key(scope, period)) in stored.into_iter().zip(&mut rest) {
            let day = Key(scope, Period::day_at(period.start));
            if current.replace(day) != Some(day) && days.are_many() {
                std::mem::take(&mut days).replace(transaction).await?;
            }
            let quarter = stored.tally()?;
            days.edit(day, Change::Add, |tally| {
                tally.add_quarters(&quarter, Change::Add);
                tally.add_values(&quarter, Change::Add, |_| true);
            });
        }
    }
    days.replace(transaction).await?;
    Ok(!quarters.is_empty())
}
