//! A report of clicks. `clicks` are people's, and `bots` the others'.

use std::collections::BTreeMap;

use jiff::{Timestamp, civil::Date};
use serde::Serialize;
use tokio_postgres::Client;
use uuid::Uuid;

use super::{Error, links};
use crate::{
    database::{
        native::migrations,
        stats::{self, DayTotals, Scope},
    },
    link::{
        Matching, Moment, Schema, Source,
        routing::{Choice, Split},
    },
};

const TOP: usize = 10;

#[derive(Debug, Serialize)]
pub struct Report {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    pub since: Timestamp,
    pub clicks: i64,
    /// The sum of each day's.
    pub visitors: i64,
    pub bots: i64,
    /// Of the clicks, those that met an expired or disabled link.
    pub refused: i64,
    pub days: Vec<Day>,
    pub links: Vec<Count>,
    pub countries: Vec<Count>,
    pub referrers: Vec<Count>,
    pub devices: Vec<Count>,
    pub served_by: Vec<Count>,
    pub arms: Vec<Arm>,
    /// Later than `since` if the split has changed meanwhile.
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
pub struct Arm {
    pub target: String,
    pub weight: u32,
    pub clicks: i64,
    /// Of the split's clicks, and of its weights.
    pub share: f64,
    pub expected_share: f64,
}

pub async fn report(
    client: &mut Client,
    source: Option<&str>,
    since: Moment,
) -> Result<Report, Error> {
    let transaction = stats::begin(client).await?;
    let client = transaction.client();
    let schema = migrations::kind(client).await?;
    let ReportedLink { link, split, destinations } = match source {
        Some(source) => identify(client, schema, source).await?,
        None => ReportedLink::default(),
    };
    let arms_since = match link.filter(|_| split.is_some() && schema == Schema::Hopd) {
        Some(link) => {
            stats::split_changed_at(client, link).await?.map_or(since, |at| at.max(since))
        }
        None => since,
    };
    let scope = Scope { schema, link, since };
    let (totals, visitors) = (scope.totals(client, TOP).await?, scope.visitors(client).await?);
    let top_links = if link.is_none() { scope.top_links(client, TOP).await? } else { Vec::new() };
    let served_by = match schema {
        Schema::Hopd => counts(totals.served_by),
        Schema::LinkCtrl => by_choice(totals.served_by, &destinations),
    };
    let of_this_split = match arms_since > since {
        true => &counts(Scope { since: arms_since, ..scope }.totals(client, TOP).await?.served_by),
        false => &served_by,
    };
    let day = |&DayTotals { day, clicks, bots, .. }| Day {
        day,
        clicks,
        bots,
        visitors: visitors.get(&day).copied().unwrap_or(0),
    };
    let days: Vec<_> = totals.days.iter().map(day).collect();
    Ok(Report {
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
    destinations: Vec<(Choice, Uuid)>,
}

async fn identify(client: &Client, schema: Schema, text: &str) -> Result<ReportedLink, Error> {
    let source = Source::parse_any(text)?;
    let absent = match links::get(client, &source).await {
        Ok(row) => {
            let split = row.to_object().get("split").and_then(|it| Split::read(it).ok());
            return Ok(ReportedLink { link: Some(row.id), split, destinations: row.destinations });
        }
        Err(absent @ Error::NotFound(_)) if schema == Schema::Hopd => absent,
        Err(error) => return Err(error),
    };
    let host = source.host.as_ref().map_or("", |host| host.as_str());
    let [forgiving, exact] = [Matching::Forgiving, Matching::Exact]
        .map(|matching| host.to_owned() + &source.key(matching));
    let link = stats::clicked_link(client, &[text, &forgiving, &exact]).await?.ok_or(absent)?;
    Ok(ReportedLink { link: Some(link), ..ReportedLink::default() })
}

fn counts(named: Vec<(String, i64)>) -> Vec<Count> {
    named.into_iter().map(|(name, clicks)| Count { name, clicks }).collect()
}

/// LinkCtrl's destinations under the names that our own clicks have.
fn by_choice(by_id: Vec<(String, i64)>, destinations: &[(Choice, Uuid)]) -> Vec<Count> {
    let mut sums = BTreeMap::<String, i64>::new();
    for (id, clicks) in by_id {
        let choice = destinations.iter().find(|(_, it)| it.to_string() == id);
        let name = choice.and_then(|(choice, _)| choice.name()).unwrap_or("a former target".into());
        *sums.entry(name).or_default() += clicks;
    }
    let mut counts = counts(sums.into_iter().collect());
    counts.sort_by_key(|it| std::cmp::Reverse(it.clicks));
    counts
}

fn arms(split: &Split, served_by: &[Count]) -> Vec<Arm> {
    let clicks_of = |number: usize| {
        served_by.iter().find(|it| it.name == format!("arm {number}")).map_or(0, |it| it.clicks)
    };
    let weights: Vec<_> =
        split.arms.iter().map(|arm| if split.is_sequential() { 1 } else { arm.weight() }).collect();
    let (all_clicks, all_weights) =
        ((1..=weights.len()).map(clicks_of).sum::<i64>(), weights.iter().sum::<u32>());
    let arms = (1..).zip(&split.arms).zip(weights).map(|((number, arm), weight)| Arm {
        target: arm.target.as_str().to_owned(),
        weight,
        clicks: clicks_of(number),
        share: clicks_of(number) as f64 / all_clicks.max(1) as f64,
        expected_share: f64::from(weight) / f64::from(all_weights.max(1)),
    });
    arms.collect()
}
