//! Erases a domain's clicks: those that are stored, and those that still wait in a spool. The
//! caller holds the [lock](super::lock).

use std::collections::HashMap;

use jiff::Timestamp;
use tokio_postgres::{Client, Error};
use uuid::Uuid;

use super::{
    Dimension, Tally,
    changes::Changes,
    moves::{self, transfer},
    regroup,
    rollups::{self, Extent, Key, Period, ROWS_AT_ONCE, Scope},
    tally::Change,
    totals::DOMAIN_OF_HOST,
    visitors,
};
use crate::{
    database::{Click, HOST_OF_SOURCE, file_entry_id, host_of_source, postgres::params},
    link::Moment,
};

/// Deletes all that is counted for a domain's links, and for the entries in files that name its host.
/// The links and their history must not have been deleted yet.
pub async fn erase(transaction: &Client, host: &str) -> Result<(), Error> {
    let name = params![host];
    while moves::finish_some(transaction).await? {}
    let moving = "SELECT ARRAY(SELECT link_id FROM link_click_totals t, hopd_link_groups(link_id) g
        WHERE link_id IN (SELECT unnest(link_ids) FROM hopd_pending_links WHERE job = 'regroup')
            AND t.host <> g.host AND $1 IN (t.host, g.host))";
    let moving: Vec<Uuid> = transaction.query_typed_one(moving, &name).await?.try_get(0)?;
    for ids in moving.chunks(ROWS_AT_ONCE) {
        transfer(transaction, &regroup::regroup(transaction, ids).await?).await?;
    }

    let domain = Scope::domain(host);
    let leave = [(domain, vec![(Scope::ALL, Change::SubtractFromWider)])].into();
    let inexact = transfer(transaction, &leave).await?;
    let tags = "SELECT ARRAY(SELECT DISTINCT unnest(tags) FROM link_click_totals WHERE host = $1 AND NOT has_many_tags)";
    let tags = transaction.query_typed_one(tags, &name).await?;
    let mut scopes = domain.tags(&tags.try_get::<_, Vec<_>>(0)?);

    // A link has no host in its totals until one of its clicks has been rolled up. It has no totals
    // at all if its clicks were added by SQL.
    let sql = format!(
        "WITH totals AS (
             DELETE FROM link_click_totals t WHERE $1 = coalesce(host, (SELECT g.host FROM hopd_link_groups(link_id) g), {HOST_OF_SOURCE})
             RETURNING link_id),
         owned AS (
             SELECT l.id FROM links l JOIN domains d ON d.id = domain_id WHERE hostname = $1
             UNION SELECT link_id FROM link_history h, hopd_link_groups(link_id) g WHERE h.host = $1 AND g.host = $1),
         moved_here AS (
             INSERT INTO hopd_erased_links SELECT DISTINCT link_id FROM link_history WHERE link_id IN (TABLE owned) AND host <> $1
             ON CONFLICT (link_id) DO NOTHING),
         clicks AS (DELETE FROM click_events WHERE link_id IN (TABLE totals UNION TABLE owned)),
         feed AS (DELETE FROM hopd_feed WHERE host = $1)
         SELECT ARRAY(TABLE totals)"
    );
    let links: Vec<Uuid> = transaction.query_typed_one(&sql, &name).await?.try_get(0)?;
    scopes.extend(links.into_iter().map(Scope::link).chain([domain]));
    let ids = Vec::from_iter(scopes.iter().map(|it| it.0));
    for table in ["click_rollups", "click_rollup_values", "hopd_days_to_sum"] {
        let sql = format!("DELETE FROM {table} WHERE scope IN (SELECT unnest($1))");
        transaction.execute_typed(&sql, &params![ids]).await?;
    }
    visitors::forget(transaction, &scopes).await?;
    add_up_domains(transaction, &inexact).await
}

/// Where the erased domain had dropped a value, the rollup of all links may still name it. So its
/// values are added up anew from those of the other domains.
async fn add_up_domains(transaction: &Client, periods: &[Period]) -> Result<(), Error> {
    if periods.is_empty() {
        return Ok(());
    }
    let hosts = "SELECT ARRAY(SELECT DISTINCT host FROM link_click_totals WHERE host IS NOT NULL)";
    let hosts: Vec<String> = transaction.query_typed_one(hosts, &[]).await?.try_get(0)?;
    let domains = Vec::from_iter(hosts.iter().map(|host| Scope::domain(host)));
    for &period in periods {
        let (all, mut sum) = (Key(Scope::ALL, period), Changes::default());
        let mut old = Tally::default();
        for stored in rollups::read_some(transaction, &[all], Extent::MainRow).await? {
            stored.add_to(&mut old)?;
        }
        sum.edit(all, Change::Add, |tally| tally.add_quarters(&old, Change::Add));
        let keys = Vec::from_iter(domains.iter().map(|&domain| Key(domain, period)));
        let mut rest = &keys[..];
        while !rest.is_empty() {
            let stored = rollups::read_some(transaction, rest, Extent::Whole).await?;
            rest = &rest[stored.len()..];
            for stored in stored {
                let domain = stored.tally()?;
                sum.edit(all, Change::Add, |tally| {
                    tally.add_values(&domain, Change::Add, Dimension::is_counted_for_groups);
                });
            }
        }
        sum.replace(transaction).await?;
    }
    Ok(())
}

/// Removes the clicks that were waiting in a spool when their link's domain was erased. Entries in
/// files go on answering, so their later clicks count.
pub async fn drop_erased(client: &Client, clicks: &mut Vec<&Click<'_>>) -> Result<(), Error> {
    let any = "SELECT EXISTS (SELECT FROM domains WHERE erased_at IS NOT NULL) OR EXISTS (TABLE hopd_erased_links)";
    if !client.query_typed_one(any, &[]).await?.try_get::<_, bool>(0)? {
        return Ok(());
    }
    let sources: HashMap<_, _> = clicks.iter().map(|it| (it.link_id, it.source)).collect();
    let (ids, hosts, are_in_files): (Vec<_>, Vec<_>, Vec<_>) = sources
        .into_iter()
        .map(|(id, source)| (id, host_of_source(source), id == file_entry_id(source)))
        .collect();
    // No time is given for a link that is itself erased, since none of its clicks counts.
    let sql = format!(
        "SELECT link_id, CASE WHEN own_host IS NOT NULL OR is_in_file THEN erased_at END
         FROM unnest($1, $2, $3) batch(link_id, host, is_in_file)
         CROSS JOIN LATERAL (SELECT coalesce((SELECT host FROM link_click_totals WHERE link_id = batch.link_id),
                                             (SELECT host FROM hopd_link_groups(batch.link_id))) OFFSET 0) link(own_host)
         LEFT JOIN LATERAL (SELECT erased_at FROM domains WHERE hostname = coalesce(own_host, {DOMAIN_OF_HOST}) LIMIT 1) d ON true
         WHERE erased_at IS NOT NULL OR (own_host IS NULL AND EXISTS (SELECT FROM hopd_erased_links WHERE link_id = batch.link_id))"
    );
    let parameters = params![ids, hosts, are_in_files];
    let mut erased_until = HashMap::<Uuid, _>::new();
    for row in client.query_typed(&sql, &parameters).await? {
        let until = row.try_get::<_, Option<Timestamp>>(1)?;
        erased_until.insert(row.try_get(0)?, until.map_or(Moment(i64::MAX), Moment::from));
    }
    clicks.retain(|it| erased_until.get(&it.link_id).is_none_or(|&until| Moment(it.at) > until));
    Ok(())
}
