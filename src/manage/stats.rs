//! Click statistics. Throughout, `clicks` counts the clicks of people, and `bots` counts all
//! others.

use jiff::{Timestamp, civil::Date};
use serde::Serialize;
use uuid::Uuid;

use super::{Error, domains::DomainIndex, links};
use crate::{
    database::{
        Store, Transaction,
        postgres::Timeouts,
        stats::{DayTotals, ReportScope},
    },
    link::{
        Matching, Moment, Source,
        fields::Field,
        routing::{Choice, Split},
    },
};

const TOP: usize = 10;

#[derive(Debug, Serialize)]
pub struct StatsReport {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    pub since: Timestamp,
    pub clicks: i64,
    /// The sum of each day's distinct visitors.
    pub visitors: i64,
    pub bots: i64,
    /// How many of `clicks` were on an expired or disabled link.
    pub refused: i64,
    pub days: Vec<Day>,
    pub links: Vec<Count>,
    pub countries: Vec<Count>,
    pub referrers: Vec<Count>,
    pub devices: Vec<Count>,
    pub served_by: Vec<Count>,
    pub arms: Vec<ArmStats>,
    /// When the counts in `arms` begin. This is later than `since` if the split was edited in
    /// between.
    pub arms_since: Timestamp,
}

#[derive(Debug, Default, Serialize)]
pub struct Day {
    pub day: Date,
    pub clicks: i64,
    pub visitors: i64,
    pub bots: i64,
}

#[derive(Debug, Serialize)]
pub struct Count {
    pub name: String,
    pub clicks: i64,
}

#[derive(Debug, Serialize)]
pub struct ArmStats {
    pub target: String,
    pub weight: u32,
    pub clicks: i64,
    /// This arm's fraction of the split's clicks.
    pub share: f64,
    /// This arm's fraction of the split's total weight.
    pub expected_share: f64,
}

pub async fn report(
    store: &mut Store,
    source: Option<&str>,
    since: Moment,
) -> Result<StatsReport, Error> {
    let transaction = &store.begin_snapshot(Timeouts::REPORT).await?;
    // More memory lets Postgres group the clicks without going to disk, and JIT compilation would
    // cost more than it saves.
    transaction.batch_execute("SET LOCAL work_mem = '128MB'; SET LOCAL jit = off").await?;
    let schema = transaction.schema;
    let ReportedLink { link, split, target_ids } = match source {
        Some(source) => identify(transaction, source).await?,
        None => ReportedLink::default(),
    };
    let arms_since = match link.filter(|_| split.is_some()) {
        Some(link) => {
            schema.split_changed_at(transaction, link).await?.map_or(since, |at| at.max(since))
        }
        None => since,
    };
    let scope = ReportScope { link, since };
    let (totals, visitors) =
        (scope.totals(transaction, TOP).await?, scope.visitors(transaction).await?);
    let top_links =
        if link.is_none() { scope.top_links(transaction, TOP).await? } else { Vec::new() };
    let served_by = counts(schema.name_targets(totals.served_by, &target_ids));
    let of_this_split = match arms_since > since {
        true => &counts(
            ReportScope { since: arms_since, ..scope }.totals(transaction, TOP).await?.served_by,
        ),
        false => &served_by,
    };
    let day = |&DayTotals { day, clicks, bots, .. }| Day {
        day,
        clicks,
        bots,
        visitors: visitors.get(&day).copied().unwrap_or(0),
    };
    let days: Vec<_> = totals.days.iter().map(day).collect();
    Ok(StatsReport {
        source: source.map(str::to_owned),
        since: since.timestamp(),
        clicks: days.iter().map(|day| day.clicks).sum(),
        visitors: days.iter().map(|day| day.visitors).sum(),
        bots: days.iter().map(|day| day.bots).sum(),
        refused: totals.days.iter().map(|day| day.refused).sum(),
        days,
        links: counts(top_links),
        countries: counts(totals.countries),
        referrers: counts(totals.referrers),
        devices: counts(totals.devices),
        arms: split.map(|split| arms(&split, of_this_split)).unwrap_or_default(),
        arms_since: arms_since.timestamp(),
        served_by,
    })
}

#[derive(Default)]
struct ReportedLink {
    link: Option<Uuid>,
    split: Option<Split>,
    target_ids: Vec<(Choice, Uuid)>,
}

/// Finds the link that `text` names. If the database has no such link, looks among the recorded
/// clicks, which also cover files' entries and removed links.
async fn identify(transaction: &Transaction<'_>, text: &str) -> Result<ReportedLink, Error> {
    let source = Source::parse_any(text)?;
    let absent =
        match links::get(transaction, &DomainIndex::read(transaction).await?, &source).await {
            Ok(row) => {
                let split = Split::read(row.columns.get(Field::Split)).ok();
                return Ok(ReportedLink { link: Some(row.id), split, target_ids: row.target_ids });
            }
            Err(absent @ Error::NotFound(_)) => absent,
            Err(error) => return Err(error),
        };
    let host = source.host.as_ref().map_or("", |host| host.as_str());
    let [forgiving, exact] = [Matching::Forgiving, Matching::Exact]
        .map(|matching| host.to_owned() + &source.key(matching));
    let link = transaction
        .schema
        .clicked_link(transaction, &[text, &forgiving, &exact])
        .await?
        .ok_or(absent)?;
    Ok(ReportedLink { link: Some(link), ..ReportedLink::default() })
}

fn counts(named: Vec<(String, i64)>) -> Vec<Count> {
    named.into_iter().map(|(name, clicks)| Count { name, clicks }).collect()
}

fn arms(split: &Split, served_by: &[Count]) -> Vec<ArmStats> {
    let clicks_of = |number: usize| {
        served_by.iter().find(|it| it.name == format!("arm {number}")).map_or(0, |it| it.clicks)
    };
    let weights: Vec<_> =
        split.arms.iter().map(|arm| if split.is_sequential() { 1 } else { arm.weight() }).collect();
    let (all_clicks, all_weights) =
        ((1..=weights.len()).map(clicks_of).sum::<i64>(), weights.iter().sum::<u32>());
    let arms = (1..).zip(&split.arms).zip(weights).map(|((number, arm), weight)| ArmStats {
        target: arm.target.as_str().to_owned(),
        weight,
        clicks: clicks_of(number),
        share: clicks_of(number) as f64 / all_clicks.max(1) as f64,
        expected_share: f64::from(weight) / f64::from(all_weights.max(1)),
    });
    arms.collect()
}
