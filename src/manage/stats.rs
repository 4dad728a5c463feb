//! A report of clicks. `clicks` are people's, and `bots` the others'.

use std::collections::{BTreeMap, HashMap};

use jiff::{Timestamp, civil::Date};
use serde::Serialize;
use tokio_postgres::Client;
use uuid::Uuid;

use super::{Error, links};
use crate::{
    link::{
        Matching, Moment, Schema, Source,
        routing::{Choice, Split},
    },
    store::postgres::{
        schema,
        stats::{self, Group, Scope},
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
    let schema = schema::kind(client).await?;
    let Subject { link, split, destinations } = match source {
        Some(source) => identify(client, schema, source).await?,
        None => Subject::default(),
    };
    let arms_since = match link.filter(|_| split.is_some() && schema == Schema::Hopd) {
        Some(link) => {
            stats::split_changed_at(client, link).await?.map_or(since, |at| at.max(since))
        }
        None => since,
    };
    let (scope, transaction) = (Scope { schema, link, since }, client.transaction().await?);
    stats::prepare(&transaction).await?;
    let (mut groups, visitors) =
        (scope.groups(&transaction).await?, scope.visitors(&transaction).await?);
    if schema == Schema::LinkCtrl {
        for id in groups.iter_mut().filter_map(|group| group.served_by.as_mut()) {
            let choice = destinations.iter().find(|(_, it)| it.to_string() == *id);
            *id = choice.and_then(|(choice, _)| choice.name()).unwrap_or("a former target".into());
        }
    }
    let top_links =
        if link.is_none() { scope.top_links(&transaction, TOP).await? } else { Vec::new() };

    let of_this_split = match arms_since > since {
        true => &Scope { since: arms_since, ..scope }.groups(&transaction).await?,
        false => &groups,
    };

    let mut days = BTreeMap::<_, Day>::new();
    for group in &groups {
        let day = days.entry(group.day).or_insert_with(|| Day {
            day: group.day,
            visitors: visitors.get(&group.day).copied().unwrap_or(0),
            ..Day::default()
        });
        *if group.is_bot { &mut day.bots } else { &mut day.clicks } += group.count;
    }
    let people = || groups.iter().filter(|group| !group.is_bot);
    let top = |name: fn(&Group) -> &Option<String>| {
        ranked(people(), name).into_iter().take(TOP).collect()
    };
    let served_by =
        if link.is_some() { ranked(people(), |group| &group.served_by) } else { Vec::new() };
    Ok(Report {
        source: source.map(str::to_owned),
        since: since.timestamp(),
        clicks: days.values().map(|day| day.clicks).sum(),
        visitors: days.values().map(|day| day.visitors).sum(),
        bots: days.values().map(|day| day.bots).sum(),
        refused: people().filter(|group| group.is_refused).map(|group| group.count).sum(),
        days: days.into_values().collect(),
        links: top_links.into_iter().map(|(name, clicks)| Count { name, clicks }).collect(),
        countries: top(|group| &group.country),
        referrers: top(|group| &group.referrer),
        devices: top(|group| &group.device),
        arms: split.map(|split| arms(&split, of_this_split)).unwrap_or_default(),
        arms_since: arms_since.timestamp(),
        served_by,
    })
}

#[derive(Default)]
struct Subject {
    link: Option<Uuid>,
    split: Option<Split>,
    destinations: Vec<(Choice, Uuid)>,
}

async fn identify(client: &Client, schema: Schema, text: &str) -> Result<Subject, Error> {
    let source = Source::parse_any(text)?;
    let absent = match links::get(client, &source).await {
        Ok(row) => {
            let split = row.to_object().get("split").and_then(|it| Split::read(it).ok());
            return Ok(Subject { link: Some(row.id), split, destinations: row.destinations });
        }
        Err(absent @ Error::NotFound(_)) if schema == Schema::Hopd => absent,
        Err(error) => return Err(error),
    };
    let host = source.host.as_ref().map_or("", |host| host.as_str());
    let [forgiving, exact] = [Matching::Forgiving, Matching::Exact]
        .map(|matching| host.to_owned() + &source.key(matching));
    let link = stats::clicked_link(client, &[text, &forgiving, &exact]).await?.ok_or(absent)?;
    Ok(Subject { link: Some(link), ..Subject::default() })
}

fn ranked<'a>(
    groups: impl Iterator<Item = &'a Group>,
    name: fn(&Group) -> &Option<String>,
) -> Vec<Count> {
    let mut sums = HashMap::<_, i64>::new();
    groups
        .filter_map(|group| Some((name(group).as_ref()?, group.count)))
        .for_each(|(name, count)| *sums.entry(name).or_default() += count);
    let mut counts: Vec<_> =
        sums.into_iter().map(|(name, clicks)| Count { name: name.clone(), clicks }).collect();
    counts.sort_by(|a, b| b.clicks.cmp(&a.clicks).then_with(|| a.name.cmp(&b.name)));
    counts
}

fn arms(split: &Split, groups: &[Group]) -> Vec<Arm> {
    let served_by = ranked(groups.iter().filter(|group| !group.is_bot), |group| &group.served_by);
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
