//! Click reports. Throughout, `clicks` counts the clicks of people, and `bots` counts all others.

mod report;
mod request;
mod series;

use std::{cmp::Reverse, collections::BTreeMap};

pub use report::{ArmStats, Breakdown, Count, Series, StatsReport};
pub use request::{Grouping, Interval, ReportOptions, ReportRequest};
pub use series::Step;
use uuid::Uuid;

use super::{Error, domains::DomainIndex, ensure_current, links, upkeep};
use crate::{
    database::{
        Store, Transaction,
        postgres::Timeouts,
        reports::{Counts, Dimension, OTHER, Quarter, Reader, Subject, Tally},
    },
    link::{
        Matching, Source,
        fields::Field,
        routing::{Choice, Split},
    },
};

const TOP: usize = 10;
/// Stands for the clicks that have no value.
const NONE: &str = "(none)";

pub async fn report(store: &mut Store, request: &ReportRequest) -> Result<StatsReport, Error> {
    let ReportRequest { period, by, limit, .. } = request;
    if request.host.is_some() || request.tag.is_some() || store.caller.domains.is_some() {
        upkeep::regroup_all(store).await?;
    }
    let transaction = &store.begin_snapshot(Timeouts::REPORT).await?;
    let (schema, domain_index) = (transaction.schema, DomainIndex::read(transaction).await?);
    let link = match &request.source {
        Some(text) => Some(identify(transaction, &domain_index, request, text).await?),
        None => None,
    };
    let subject = link
        .as_ref()
        .map_or_else(|| subject_of(request, &domain_index), |it| Ok(Subject::Link(it.id)))?;
    let reader = Reader::new(transaction, subject).await?;

    let mut dimensions = vec![Dimension::Country, Dimension::Referrer, Dimension::Device];
    dimensions.extend(link.as_ref().map(|_| Dimension::ServedBy));
    let grouped = by.and_then(Grouping::dimension);
    dimensions.extend(grouped.filter(|it| !dimensions.contains(it)));
    if grouped.is_some_and(Dimension::is_utm) {
        ensure_current(transaction).await?;
    }
    let mut tally = reader.tally(period, &dimensions).await?;
    request.charted.iter().for_each(|&at| _ = tally.quarters.entry(Quarter::of(at)).or_default());
    let total = tally.total();
    if let (Some(host), true) = (&request.host, total.is_empty() && link.is_none()) {
        // Entries in files may name a host that is not a domain, but with no clicks it is likely a typo.
        domain_index.find(Some(host))?;
    }
    let top_links = match (by, &link) {
        (Some(Grouping::Link), _) => reader.top_links(period, TOP.max(*limit)).await?,
        (_, None) => reader.top_links(period, TOP).await?,
        (_, Some(_)) => Vec::new(),
    };
    let top_links = ranked(top_links);
    let breakdown = by.map(|by| {
        let groups = match grouped {
            Some(dimension) => with_none(&tally, dimension),
            None => top_links.clone(),
        };
        Breakdown { by, groups: cut_to(*limit, groups, total) }
    });

    let served_by = |tally: &Tally| {
        let target_ids = link.as_ref().map_or(&[][..], |it| &it.target_ids);
        ranked(
            tally
                .values(Dimension::ServedBy)
                .map(|(value, counts)| (schema.name_target(value, target_ids), counts)),
        )
    };
    let (mut arms_since, mut arms) = (period.start, Vec::new());
    if let Some(ReportedLink { id, split: Some(split), .. }) = &link {
        arms_since =
            arms_since.max(schema.split_changed_at(transaction, *id).await?.unwrap_or(arms_since));
        let of_this_split = reader.tally(&(arms_since..period.end), &[Dimension::ServedBy]).await?;
        arms = arm_stats(split, &served_by(&of_this_split));
    }
    let top = |counts: Vec<Count>| {
        counts.into_iter().filter(|it| it.clicks > 0 && it.name != OTHER).take(TOP).collect()
    };
    Ok(StatsReport {
        source: request.source.clone(),
        since: period.start.timestamp(),
        until: request.has_end.then(|| period.end.timestamp()),
        total,
        series: Series {
            interval: request.interval,
            steps: series::steps(&tally.quarters, request.interval, &request.zone),
        },
        links: if link.is_none() { top(top_links) } else { Vec::new() },
        countries: top(ranked(tally.values(Dimension::Country))),
        referrers: top(ranked(tally.values(Dimension::Referrer))),
        devices: top(ranked(tally.values(Dimension::Device))),
        served_by: served_by(&tally).into_iter().filter(|it| it.clicks > 0).collect(),
        arms,
        arms_since: arms_since.timestamp(),
        breakdown,
    })
}

fn subject_of(request: &ReportRequest, domain_index: &DomainIndex) -> Result<Subject, Error> {
    let hosts = match (&request.host, &request.tag) {
        (Some(host), _) => {
            domain_index.ensure_reach(host.as_str())?;
            vec![host.as_str().to_owned()]
        }
        (None, None) if !domain_index.is_limited() => return Ok(Subject::All),
        (None, _) => domain_index.rows().map(|it| it.record.domain.clone()).collect(),
    };
    Ok(Subject::Domains { hosts, tag: request.tag.clone() })
}

struct ReportedLink {
    id: Uuid,
    split: Option<Split>,
    target_ids: Vec<(Choice, Uuid)>,
}

/// Finds the link that `text` names. If the database has no such link, looks among the recorded
/// clicks, which also cover files' entries and removed links.
async fn identify(
    transaction: &Transaction<'_>,
    domain_index: &DomainIndex,
    request: &ReportRequest,
    text: &str,
) -> Result<ReportedLink, Error> {
    // Reports name a link by its host and its path, with no scheme.
    let source = Source::parse_any(text)
        .or_else(|why| Source::parse_any(&format!("https://{text}")).map_err(|_| why))?
        .on(request.host.clone())?;
    let absent = match links::get(transaction, domain_index, &source).await {
        Ok(row) => {
            let split = Split::read(row.columns.get(Field::Split)).ok();
            return Ok(ReportedLink { id: row.id, split, target_ids: row.target_ids });
        }
        Err(absent @ Error::NotFound(_)) => absent,
        Err(error) => return Err(error),
    };
    let host = source.host.as_ref().map_or("", |host| host.as_str());
    let [forgiving, exact] = [Matching::Forgiving, Matching::Exact]
        .map(|matching| host.to_owned() + &source.key(matching));
    // A pattern in a file is recorded as it was written.
    let written = if request.host.is_none() { text } else { &exact };
    let hosts = transaction.caller.domains.as_deref();
    let id = transaction
        .schema
        .clicked_link(transaction, &[written, &forgiving, &exact], hosts)
        .await?
        .ok_or(absent)?;
    Ok(ReportedLink { id, split: None, target_ids: Vec::new() })
}

/// Adds up the counts of each name, and puts those with the most clicks first.
fn ranked(named: impl IntoIterator<Item = (impl Into<String>, Counts)>) -> Vec<Count> {
    let mut sums = BTreeMap::<String, Counts>::new();
    named.into_iter().for_each(|(name, counts)| *sums.entry(name.into()).or_default() += counts);
    let counts = sums.into_iter().filter(|(_, counts)| !counts.is_empty());
    let mut counts = Vec::from_iter(counts.map(|(name, Counts { clicks, bots, .. })| Count {
        name,
        clicks,
        bots,
    }));
    counts.sort_by_key(|it| Reverse((it.clicks, it.bots)));
    counts
}

fn with_none(tally: &Tally, dimension: Dimension) -> Vec<Count> {
    let mut none = tally.total();
    tally.values(dimension).for_each(|(_, counts)| none += counts.times(-1));
    ranked(tally.values(dimension).chain([(NONE, none)]))
}

/// Keeps the first groups, and ends the list with one for all the rest.
fn cut_to(limit: usize, mut groups: Vec<Count>, total: Counts) -> Vec<Count> {
    groups.retain(|it| it.name != OTHER);
    groups.truncate(limit);
    let clicks = total.clicks - groups.iter().map(|it| it.clicks).sum::<i64>();
    let bots = total.bots - groups.iter().map(|it| it.bots).sum::<i64>();
    groups.extend((clicks > 0 || bots > 0).then(|| Count { name: OTHER.into(), clicks, bots }));
    groups
}

fn arm_stats(split: &Split, served_by: &[Count]) -> Vec<ArmStats> {
    let counts_of = |number: usize| {
        served_by
            .iter()
            .find(|it| it.name == format!("arm {number}"))
            .map_or((0, 0), |it| (it.clicks, it.bots))
    };
    let weights: Vec<_> =
        split.arms.iter().map(|arm| if split.is_sequential() { 1 } else { arm.weight() }).collect();
    let all_clicks: i64 = (1..=weights.len()).map(|number| counts_of(number).0).sum();
    let all_weights: u32 = weights.iter().sum();
    let arms = (1..).map(counts_of).zip(&split.arms).zip(weights).map(
        |(((clicks, bots), arm), weight)| ArmStats {
            target: arm.target.as_str().to_owned(),
            weight,
            clicks,
            bots,
            share: clicks as f64 / all_clicks.max(1) as f64,
            expected_share: f64::from(weight) / f64::from(all_weights.max(1)),
        },
    );
    arms.collect()
}
