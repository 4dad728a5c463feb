//! Adds clicks to their links' totals, which also say what groups each link is counted in.

use std::collections::{BTreeMap, HashMap};

use tokio_postgres::{Client, Error, Row, types::Type};
use uuid::Uuid;

use super::{
    counting::{Countable, Groups},
    rollups::Scope,
};
use crate::database::host_of_source;

const ADD_TO_TOTALS: &str = "ON CONFLICT (link_id) DO UPDATE SET click_count = old.click_count + excluded.click_count,
    bot_count = old.bot_count + excluded.bot_count, last_click_at = greatest(old.last_click_at, excluded.last_click_at)";

/// All that hopd 0.1's schema counts.
pub async fn add_to_totals(transaction: &Client, clicks: &[Countable<'_>]) -> Result<(), Error> {
    let sql = format!(
        "INSERT INTO link_click_totals AS old SELECT * FROM unnest($1, $2, $3, $4, $5) {ADD_TO_TOTALS}, source = excluded.source"
    );
    query_with_totals(transaction, &sql, clicks).await.map(drop)
}

/// A link that has been counted before keeps its groups, until [`regroup`](super::regroup) moves all its counts.
/// Its source never names another domain than its own, even if it has moved since the click.
pub(super) async fn add_to_totals_and_group(
    transaction: &Client,
    clicks: &[Countable<'_>],
) -> Result<HashMap<Uuid, Groups>, Error> {
    let sql = format!(
        "INSERT INTO link_click_totals AS old (link_id, click_count, bot_count, last_click_at, source, rolled_up, host, tags)
         SELECT link_id, clicks, bots, last_click_at, CASE WHEN link.host <> batch.host THEN link.source ELSE batch.source END, people,
             coalesce(link.host, (SELECT hostname FROM domains WHERE hostname IN (batch.host, substring(batch.host FROM '^www\\.(.*)'))
                                  ORDER BY length(hostname) DESC LIMIT 1), batch.host),
             coalesce(tags, '{{}}')
         FROM unnest($1, $2, $3, $4, $5, $6, $7) batch(link_id, clicks, bots, last_click_at, source, people, host)
         LEFT JOIN hopd_link_groups(link_id) link ON true
         {ADD_TO_TOTALS}, rolled_up = old.rolled_up + excluded.rolled_up,
             source = CASE WHEN old.host <> excluded.host THEN old.source ELSE excluded.source END,
             host = coalesce(old.host, excluded.host), tags = coalesce(old.tags, excluded.tags)
         RETURNING link_id, host, tags"
    );
    let groups = |row: &Row| {
        let domain = Scope::domain(row.try_get(1)?);
        Ok((row.try_get(0)?, Groups { domain, tags: domain.tags(&row.try_get::<_, Vec<_>>(2)?) }))
    };
    query_with_totals(transaction, &sql, clicks).await?.iter().map(groups).collect()
}

#[derive(Default)]
struct LinkTotal<'a> {
    new_clicks: i64,
    new_bots: i64,
    people: i64,
    last: Option<&'a Countable<'a>>,
}

/// Runs `sql` with each link's totals as arrays. They are in the order of the links' ids, so that
/// replicas lock them in the same order and cannot deadlock.
async fn query_with_totals(
    transaction: &Client,
    sql: &str,
    clicks: &[Countable<'_>],
) -> Result<Vec<Row>, Error> {
    let mut totals = BTreeMap::<Uuid, LinkTotal>::new();
    for click in clicks {
        let (total, is_new) = (totals.entry(click.link).or_default(), !click.is_stored);
        total.new_clicks += i64::from(is_new);
        total.new_bots += i64::from(is_new && click.is_bot);
        total.people += i64::from(!click.is_bot);
        total.last = Some(click);
    }
    let columns =
        totals.into_iter().filter_map(|(id, LinkTotal { new_clicks, new_bots, people, last })| {
            let Countable { at, source, .. } = *last?;
            Some((id, new_clicks, new_bots, at.timestamp(), source, people, host_of_source(source)))
        });
    let (ids, counts, bots, lasts, sources, people, hosts): (
        Vec<_>,
        Vec<_>,
        Vec<_>,
        Vec<_>,
        Vec<_>,
        Vec<_>,
        Vec<_>,
    ) = columns.collect();
    let columns = [
        (&ids as _, Type::UUID_ARRAY),
        (&counts as _, Type::INT8_ARRAY),
        (&bots as _, Type::INT8_ARRAY),
        (&lasts as _, Type::TIMESTAMPTZ_ARRAY),
        (&sources as _, Type::TEXT_ARRAY),
        (&people as _, Type::INT8_ARRAY),
        (&hosts as _, Type::TEXT_ARRAY),
    ];
    transaction.query_typed(sql, &columns).await
}
