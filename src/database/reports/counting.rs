//! Adds clicks to their links' totals and to the rollups.

use std::collections::{BTreeMap, HashMap};

use tokio_postgres::{Client, Error, Row, types::Type};
use uuid::Uuid;

use super::{
    Counts, Dimension, Quarter,
    rollups::{Changes, Period, Scope},
    visitors::{self, FirstVisit, Visit},
};
use crate::{
    database::{Click, host_of_source},
    link::Moment,
};

const BACKLOG_ROWS_AT_ONCE: usize = 20_000;

/// What counting needs of a click, whether it comes from the spool or is stored already.
pub struct Countable<'a> {
    link: Uuid,
    source: &'a str,
    /// A click that is stored already is also in its link's total.
    is_stored: bool,
    at: Moment,
    status: i16,
    is_bot: bool,
    visitor_hash: Option<&'a [u8]>,
    /// In the order of [`Dimension::ALL`].
    values: [&'a str; 10],
}

impl<'a> From<&'a Click<'a>> for Countable<'a> {
    fn from(click: &'a Click) -> Self {
        let Click { device, browser, os, language, referrer_host, .. } = *click;
        let [utm_source, utm_medium, utm_campaign] = click.utm.map(Option::unwrap_or_default);
        let [country, served_by] = [click.country, click.served_by].map(Option::unwrap_or_default);
        Self {
            link: click.link_id,
            source: click.source,
            is_stored: false,
            at: Moment(click.at),
            status: click.status,
            is_bot: click.is_bot(),
            visitor_hash: Some(&click.visitor_hash),
            values: [
                country,
                referrer_host,
                device,
                browser,
                os,
                language,
                served_by,
                utm_source,
                utm_medium,
                utm_campaign,
            ],
        }
    }
}

/// The values of two columns of `click_events`, which say that a click has been counted.
pub struct Counted {
    pub position: i64,
    pub first_visit: i16,
}

/// The scopes that a link's clicks count towards, besides its own and that of all links.
struct Groups {
    domain: Scope,
    tags: Vec<Scope>,
}

/// Counts clicks that are in the order of their times. The caller holds the [lock](super::lock).
pub async fn count(transaction: &Client, clicks: &[Countable<'_>]) -> Result<Vec<Counted>, Error> {
    let groups = add_to_totals_and_group(transaction, clicks).await?;
    let visits = Vec::from_iter(clicks.iter().map(|click| {
        let visitor_hash = click.visitor_hash.filter(|_| !click.is_bot)?;
        Some(Visit {
            at: click.at,
            visitor_hash,
            link: Scope::link(click.link),
            domain: groups[&click.link].domain,
        })
    }));
    let firsts = visitors::record(transaction, &visits).await?;

    // The links' rollups are many and small, and are written as they are finished. The others are
    // few and large, and are best written once.
    let mut by_link = Vec::from_iter(clicks.iter().zip(&firsts));
    by_link.sort_by_key(|(click, _)| click.link);
    let (mut of_links, mut of_groups) = (Changes::default(), Changes::default());
    for (click, &first) in by_link {
        let Groups { domain, tags } = &groups[&click.link];
        add(click, first, FirstVisit::OnLink, Scope::link(click.link), &mut of_links);
        tags.iter().for_each(|&tag| add(click, first, FirstVisit::OnLink, tag, &mut of_groups));
        add(click, first, FirstVisit::OnDomain, *domain, &mut of_groups);
        add(click, first, FirstVisit::Anywhere, Scope::ALL, &mut of_groups);
        of_links.write_if_many(transaction).await?;
        of_groups.write_if_many(transaction).await?;
    }
    of_links.write(transaction).await?;
    of_groups.write(transaction).await?;

    // A position is also a time, so it is not given out again after a restore or a failover.
    let next = "SELECT greatest(max(position) + 1, (extract(epoch FROM clock_timestamp()) * 1000000)::bigint) FROM click_events";
    let next: i64 = transaction.query_typed_one(next, &[]).await?.try_get(0)?;
    Ok((next..)
        .zip(firsts)
        .map(|(position, first)| Counted { position, first_visit: first as i16 })
        .collect())
}

fn add(
    click: &Countable,
    first: FirstVisit,
    needed: FirstVisit,
    scope: Scope,
    changes: &mut Changes,
) {
    let counts = match click.is_bot {
        true => Counts { bots: 1, ..Counts::default() },
        false => Counts {
            clicks: 1,
            bots: 0,
            refused: (click.status >= 400).into(),
            visitors: (first >= needed).into(),
            wider_visitors: (first > needed).into(),
        },
    };
    for period in Period::both_at(click.at) {
        let tally = changes.to(scope, period);
        tally.add_to_quarter(Quarter::of(click.at), counts);
        for ((dimension, _), value) in Dimension::ALL.into_iter().zip(click.values) {
            tally.add_to_value(dimension, value, counts);
        }
    }
}

const ADD_TO_TOTALS: &str = "ON CONFLICT (link_id) DO UPDATE SET click_count = old.click_count + excluded.click_count,
    bot_count = old.bot_count + excluded.bot_count, last_click_at = greatest(old.last_click_at, excluded.last_click_at)";

/// All that the last release's schema counts.
pub async fn add_to_totals(transaction: &Client, clicks: &[Countable<'_>]) -> Result<(), Error> {
    let sql = format!(
        "INSERT INTO link_click_totals AS old SELECT * FROM unnest($1, $2, $3, $4, $5) {ADD_TO_TOTALS}, source = excluded.source"
    );
    query_with_totals(transaction, &sql, clicks).await.map(drop)
}

/// A link that has been counted before keeps its groups, until [`regroup`](super::regroup) moves all its counts.
/// Its source never names another domain than its own, even if it has moved since the click.
async fn add_to_totals_and_group(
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

/// Whether any stored click is missing from the rollups. Those are the clicks from before `hopd
/// migrate`, and any that are added by SQL.
pub async fn has_backlog(client: &Client) -> Result<bool, Error> {
    // The ordering makes Postgres use the partial index, whatever its statistics say.
    let sql = "SELECT FROM click_events WHERE position IS NULL ORDER BY occurred_at LIMIT 1";
    Ok(client.execute_typed(sql, &[]).await? > 0)
}

/// Counts the oldest clicks of the backlog. Returns false if there were none.
pub async fn count_backlog(transaction: &Client) -> Result<bool, Error> {
    if !has_backlog(transaction).await? {
        return Ok(false);
    }
    super::lock(transaction).await?;
    let read = format!(
        "SELECT {}, address::text, link_id, occurred_at, status, is_bot, visitor_hash,
             coalesce((SELECT source FROM link_click_totals WHERE link_id = c.link_id), link_id::text) AS source
         FROM (SELECT ctid AS address, * FROM click_events WHERE position IS NULL ORDER BY occurred_at LIMIT {BACKLOG_ROWS_AT_ONCE}) c",
        Dimension::ALL.map(|(_, column)| column).join(", ")
    );
    let rows = transaction.query_typed(&read, &[]).await?;
    let clicks = rows.iter().map(stored_click).collect::<Result<Vec<_>, _>>()?;
    let counted = count(transaction, &clicks).await?;
    let (positions, firsts): (Vec<_>, Vec<_>) =
        counted.iter().map(|it| (it.position, it.first_visit)).collect();
    let addresses =
        rows.iter().map(|row| row.try_get("address")).collect::<Result<Vec<&str>, _>>()?;
    let times = Vec::from_iter(clicks.iter().map(|it| it.at.timestamp()));
    // Clicks have no key. A row's time gives its partition, and its address the row in that.
    let mark = "UPDATE click_events SET position = new.position, first_visit = new.first_visit
        FROM unnest($1::tid[], $2, $3, $4) new(address, at, position, first_visit)
        WHERE ctid = address AND occurred_at = at AND occurred_at BETWEEN $2[1] AND $2[cardinality($2)]";
    let columns = [
        (&addresses as _, Type::TEXT_ARRAY),
        (&times as _, Type::TIMESTAMPTZ_ARRAY),
        (&positions as _, Type::INT8_ARRAY),
        (&firsts as _, Type::INT2_ARRAY),
    ];
    Ok(transaction.execute_typed(mark, &columns).await? > 0)
}

fn stored_click(row: &Row) -> Result<Countable<'_>, Error> {
    let mut values = [""; 10];
    for (index, value) in values.iter_mut().enumerate() {
        *value = row.try_get::<_, Option<_>>(index)?.unwrap_or_default();
    }
    Ok(Countable {
        link: row.try_get("link_id")?,
        source: row.try_get("source")?,
        is_stored: true,
        at: row.try_get::<_, jiff::Timestamp>("occurred_at")?.into(),
        status: row.try_get("status")?,
        is_bot: row.try_get("is_bot")?,
        visitor_hash: row.try_get("visitor_hash")?,
        values,
    })
}
