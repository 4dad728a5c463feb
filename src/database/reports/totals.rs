//! Adds clicks to their links' totals, which also say what groups each link is counted in.

use std::collections::{BTreeMap, HashMap};

use tokio_postgres::{Client, Error, Row};
use uuid::Uuid;

use super::{counting::Countable, rollups::Scope};
use crate::database::{host_of_source, postgres::params};

/// The domain that serves `batch.host`, if any does.
pub(super) const DOMAIN_OF_HOST: &str = r"(SELECT hostname FROM domains
    WHERE hostname IN (batch.host, substring(batch.host FROM '^www\.(.*)')) ORDER BY length(hostname) DESC LIMIT 1)";

/// The name to show for the totals `t`. It never names a domain that the link has left, even before
/// the link is [regrouped](super::regroup).
pub const SHOWN_SOURCE: &str = "coalesce((SELECT g.source FROM hopd_link_groups(t.link_id) g WHERE g.host <> t.host), t.source)";

/// The scopes that a link's clicks count towards, besides its own and that of all links.
pub(super) struct Groups {
    pub host: String,
    pub domain: Scope,
    pub tags: Vec<Scope>,
}

impl Groups {
    /// The two columns that [`read`](Self::read) takes, of the totals with this alias.
    pub fn columns(totals: &str) -> String {
        format!(
            "{totals}.host, ARRAY(SELECT unnest({totals}.tags) WHERE NOT {totals}.has_many_tags)"
        )
    }

    pub fn read(row: &Row, first_column: usize) -> Result<Self, Error> {
        let host = row.try_get::<_, Option<String>>(first_column)?.unwrap_or_default();
        let domain = Scope::domain(&host);
        Ok(Self { host, domain, tags: domain.tags(&row.try_get::<_, Vec<_>>(first_column + 1)?) })
    }
}

/// The groups that these links are counted in.
pub(super) async fn groups_of(
    client: &Client,
    links: &[Uuid],
) -> Result<HashMap<Uuid, Groups>, Error> {
    let sql = format!(
        "SELECT id, {} FROM unnest($1) id LEFT JOIN LATERAL (SELECT * FROM link_click_totals WHERE link_id = id LIMIT 1) t ON true",
        Groups::columns("t")
    );
    by_link(&client.query_typed(&sql, &params![links]).await?)
}

fn by_link(rows: &[Row]) -> Result<HashMap<Uuid, Groups>, Error> {
    rows.iter().map(|row| Ok((row.try_get(0)?, Groups::read(row, 1)?))).collect()
}

/// A link that has been counted before keeps its groups, until [`regroup`](super::regroup) moves all its counts.
/// Its source never names another domain than the one that it is counted in.
pub(super) async fn add(
    transaction: &Client,
    clicks: &[Countable<'_>],
) -> Result<HashMap<Uuid, Groups>, Error> {
    let sql = format!(
        "INSERT INTO link_click_totals AS t (link_id, click_count, bot_count, last_click_at, source, rolled_up, host, tags, has_many_tags)
         SELECT link_id, clicks, bots, last_click_at, CASE WHEN link.host <> batch.host THEN link.source ELSE batch.source END, people,
             coalesce(link.host, CASE WHEN known.host = batch.host THEN known.host END, {DOMAIN_OF_HOST}, batch.host),
             coalesce(link.tags, '{{}}'), hopd_has_many_tags(link.tags)
         FROM unnest($1, $2, $3, $4, $5, $6, $7) batch(link_id, clicks, bots, last_click_at, source, people, host)
         LEFT JOIN LATERAL (SELECT host FROM link_click_totals WHERE link_id = batch.link_id LIMIT 1) known ON true
         LEFT JOIN LATERAL (
             SELECT host, source, CASE WHEN known.host IS NULL THEN hopd_fold_all(tags) END AS tags
             FROM hopd_link_groups(batch.link_id) WHERE known.host IS DISTINCT FROM batch.host OFFSET 0) link ON true
         ON CONFLICT (link_id) DO UPDATE SET click_count = t.click_count + excluded.click_count,
             bot_count = t.bot_count + excluded.bot_count, rolled_up = t.rolled_up + excluded.rolled_up,
             last_click_at = greatest(t.last_click_at, excluded.last_click_at),
             source = CASE WHEN t.host <> excluded.host THEN t.source ELSE excluded.source END,
             host = coalesce(t.host, excluded.host), tags = coalesce(t.tags, excluded.tags),
             has_many_tags = t.has_many_tags OR excluded.has_many_tags
         RETURNING link_id, {}",
        Groups::columns("t")
    );
    by_link(&query_with_totals(transaction, &sql, clicks).await?)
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
    let columns = params![ids, counts, bots, lasts, sources, people, hosts];
    transaction.query_typed(sql, &columns).await
}
