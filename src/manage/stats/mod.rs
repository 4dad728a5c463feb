//! Click reports. Throughout, `clicks` counts the clicks of people, and `bots` counts all others.

mod groups;
mod report;
mod request;
mod series;
mod served_by;

pub use report::{ArmStats, Breakdown, Count, Series, StatsReport};
pub use request::{Grouping, Interval, ReportOptions, ReportRequest};
pub use series::Step;

use self::{
    groups::{cut_to, largest, largest_with_none, ranked},
    served_by::ReportedLink,
};
use super::{Error, domains::DomainIndex, ensure_own, links};
use crate::{
    database::{
        Store, Transaction,
        postgres::Timeouts,
        reports::{Dimension, Quarter, Reader, Subject, off_thread},
    },
    link::{
        Matching, Source,
        fields::Field,
        routing::{self, Split},
        text::fold,
    },
};

const TOP: usize = 10;
/// Every report lists the top values of these.
const LISTED: [Dimension; 3] = [Dimension::Country, Dimension::Referrer, Dimension::Device];

pub async fn report(store: &mut Store, request: &ReportRequest) -> Result<StatsReport, Error> {
    let ReportRequest { period, by, limit, .. } = request;
    let transaction = &store.begin_snapshot(Timeouts::REPORT).await?;
    let schema = transaction.schema;
    // Only a tag's report over all domains needs to know them all.
    let mut domain_index = match (&request.host, &request.tag) {
        (None, Some(_)) => DomainIndex::read(transaction).await?,
        (host, _) => DomainIndex::of(transaction, host.as_ref()).await?,
    };
    let link = match &request.source {
        Some(text) => Some(identify(transaction, &mut domain_index, request, text).await?),
        None => None,
    };
    let subject = link
        .as_ref()
        .map_or_else(|| subject_of(request, &domain_index), |it| Ok(Subject::Link(it.id)))?;
    let reader = Reader::new(transaction, subject).await?;

    let mut dimensions = LISTED.to_vec();
    dimensions.extend(link.as_ref().map(|_| Dimension::ServedBy));
    let grouped = by.and_then(Grouping::dimension);
    dimensions.extend(grouped.filter(|it| !dimensions.contains(it)));
    if grouped.is_some_and(Dimension::is_utm) {
        ensure_own(transaction)?;
    }
    let mut tally = reader.tally(period, &dimensions).await?;
    for &at in &request.charted {
        tally.quarters.entry(Quarter::of(at)).or_default();
    }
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

    let (mut served_by, mut arms_since, mut arms) = (Vec::new(), period.start, Vec::new());
    if let Some(link) = &link {
        served_by = link.served_by(transaction, &reader, period, &tally).await?;
    }
    if let Some(link @ ReportedLink { id, split: Some(split), .. }) = &link {
        arms_since =
            arms_since.max(schema.split_changed_at(transaction, *id).await?.unwrap_or(arms_since));
        let period = &(arms_since.min(period.end)..period.end);
        let tally = reader.tally(period, &[Dimension::ServedBy]).await?;
        arms = arm_stats(split, &link.served_by(transaction, &reader, period, &tally).await?);
    }
    let shown = [Grouping::Country, Grouping::Referrer, Grouping::Device].into_iter().chain(*by);
    let margins = shown.filter_map(|grouping| {
        let margin = tally.unnamed(grouping.dimension()?).margin;
        (margin > 0).then_some((grouping, margin.min(total.clicks.max(total.bots))))
    });
    let margins = margins.collect();
    let steps = series::steps(&tally.quarters, request.interval, &request.zone);
    let top =
        |counts: Vec<Count>| counts.into_iter().filter(|it| it.clicks > 0).take(TOP).collect();
    let links = if link.is_none() { top(top_links.clone()) } else { Vec::new() };
    let (by, limit) = (*by, *limit);
    let rank = move || {
        let breakdown = by.map(|by| {
            let groups = grouped.map_or(top_links, |it| largest_with_none(&tally, it, limit));
            Breakdown { by, groups: cut_to(limit, groups, total) }
        });
        (breakdown, LISTED.map(|dimension| top(largest(&tally, dimension, TOP))))
    };
    let (breakdown, [countries, referrers, devices]) = off_thread(rank).await;
    Ok(StatsReport {
        source: request.source.clone(),
        since: period.start.timestamp(),
        until: request.has_end.then(|| period.end.timestamp()),
        total,
        series: Series { interval: request.interval, steps },
        links,
        countries,
        referrers,
        devices,
        served_by: served_by.into_iter().filter(|it| it.clicks > 0).collect(),
        arms,
        arms_since: arms_since.timestamp(),
        breakdown,
        margins,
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
    Ok(Subject::Domains { hosts, tag: request.tag.as_deref().map(fold) })
}

/// Finds the link that `text` names. If the database has no such link, looks among the recorded
/// clicks, which also cover files' entries and removed links.
async fn identify(
    transaction: &Transaction<'_>,
    domain_index: &mut DomainIndex,
    request: &ReportRequest,
    text: &str,
) -> Result<ReportedLink, Error> {
    // Reports name a link by its host and its path, with no scheme.
    let source = Source::parse_any(text)
        .or_else(|why| Source::parse_any(&format!("https://{text}")).map_err(|_| why))?
        .on(request.host.clone())?;
    let named = source.host.iter().map(|it| it.as_str().to_owned());
    domain_index.include(transaction, named.collect()).await?;
    let absent = match links::get(transaction, domain_index, &source).await {
        Ok(row) => {
            let split = Split::read(row.columns.get(Field::Split)).ok();
            let [rules, arms] = [Field::Rules, Field::Split].map(|it| row.columns.get(it));
            let routes = Some(routing::routes(rules, arms));
            return Ok(ReportedLink { id: row.id, split, routes, target_ids: row.target_ids });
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
    Ok(ReportedLink { id, split: None, routes: None, target_ids: Vec::new() })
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
