//! A finished report, as JSON and as CSV.

use std::{collections::BTreeMap, io};

use jiff::Timestamp;
use serde::{Serialize, Serializer};
use serde_json::json;

use super::{Grouping, Interval, Step};
use crate::{database::reports::Counts, files::dialects::spreadsheet};

#[derive(Debug, Serialize)]
pub struct StatsReport {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    pub since: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    #[serde(flatten, serialize_with = "serialize_total")]
    pub total: Counts,
    #[serde(flatten)]
    pub series: Series,
    pub links: Vec<Count>,
    pub countries: Vec<Count>,
    pub referrers: Vec<Count>,
    pub devices: Vec<Count>,
    pub served_by: Vec<Count>,
    pub arms: Vec<ArmStats>,
    /// When the counts in `arms` begin. This is later than `since` if the split was edited in
    /// between.
    pub arms_since: Timestamp,
    #[serde(flatten)]
    pub breakdown: Option<Breakdown>,
    /// For each field that had too many values to count exactly, how far off a value's count can be.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub margins: BTreeMap<Grouping, i64>,
}

fn serialize_total<S: Serializer>(total: &Counts, serializer: S) -> Result<S::Ok, S::Error> {
    let Counts { clicks, visitors, bots, refused, .. } = *total;
    serializer.collect_map([
        ("clicks", clicks),
        ("visitors", visitors),
        ("bots", bots),
        ("refused", refused),
    ])
}

#[derive(Debug)]
pub struct Series {
    pub interval: Interval,
    pub steps: Vec<Step>,
}

impl Series {
    pub fn unit(&self) -> &'static str {
        match self.interval {
            Interval::Hour => "hour",
            Interval::Day => "day",
        }
    }
}

/// A list named `days` or `hours`, of the steps that have clicks.
impl Serialize for Series {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let steps = self.steps.iter().filter(|it| !it.counts.is_empty()).map(|Step { name, counts }| {
            json!({ self.unit(): name, "clicks": counts.clicks, "visitors": counts.visitors, "bots": counts.bots })
        });
        serializer.collect_map([(format!("{}s", self.unit()), Vec::from_iter(steps))])
    }
}

/// Its groups add up to the report's total.
#[derive(Debug, Serialize)]
pub struct Breakdown {
    pub by: Grouping,
    pub groups: Vec<Count>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Count {
    pub name: String,
    pub clicks: i64,
    pub bots: i64,
}

#[derive(Debug, Serialize)]
pub struct ArmStats {
    pub target: String,
    pub weight: u32,
    pub clicks: i64,
    pub bots: i64,
    /// This arm's fraction of the split's clicks.
    pub share: f64,
    /// This arm's fraction of the split's total weight.
    pub expected_share: f64,
}

impl StatsReport {
    /// The breakdown if there is one, or else the series. A breakdown that is not exact has a column
    /// for its margin.
    pub fn to_csv(&self) -> io::Result<Vec<u8>> {
        let mut rows = spreadsheet::Writer::new(Vec::new(), b',');
        if let Some(Breakdown { by, groups }) = &self.breakdown {
            let margin = self.margins.get(by);
            let by = by.name();
            rows.write([&by, "clicks", "bots"].into_iter().chain(margin.map(|_| "margin")))?;
            for Count { name, clicks, bots } in groups {
                let counts = [clicks, bots].into_iter().chain(margin).map(i64::to_string);
                rows.write([name.clone()].into_iter().chain(counts))?;
            }
        } else {
            rows.write([self.series.unit(), "clicks", "visitors", "bots"])?;
            for Step { name, counts } in &self.series.steps {
                let counts = [counts.clicks, counts.visitors, counts.bots].map(|it| it.to_string());
                rows.write([name].into_iter().chain(&counts))?;
            }
        }
        Ok(rows.into_inner())
    }
}
