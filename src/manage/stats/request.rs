//! What a report is asked for. The command's flags and the API's parameters are the same.

use std::{ops::Range, time::Duration};

use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::{
    database::reports::{Dimension, Quarter},
    link::{Host, Invalid, Moment},
    values,
};

const DEFAULT_SINCE: &str = "30d";
const DEFAULT_GROUPS: usize = 100;
const MAX_GROUPS: usize = 100_000;
/// The first and last whole days that both jiff and Postgres can hold.
const ALL_TIME: Range<Moment> = Moment(-62_135_510_400_000_000)..Moment(253_402_128_000_000_000);

#[derive(Debug, Default, Deserialize, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct ReportOptions {
    /// One link [default: all]
    pub source: Option<String>,

    /// Only the links of this domain
    #[arg(long, value_name = "NAME")]
    host: Option<String>,

    /// Only the links with this tag, in any case
    #[arg(long)]
    tag: Option<String>,

    /// A time ago, such as 7d, or a date or time [default: 30d]
    #[arg(long, value_name = "TIME")]
    since: Option<String>,

    /// Only clicks before this time; a date is its first moment
    #[arg(long, value_name = "TIME")]
    until: Option<String>,

    /// The step of the chart
    #[arg(long, default_value = "day")]
    #[serde(default)]
    interval: Interval,

    /// The time zone of days, hours and dates, such as Asia/Kolkata [default: UTC]
    #[arg(long, value_name = "ZONE")]
    tz: Option<String>,

    /// Count the clicks for each value of this
    #[arg(long, value_name = "FIELD")]
    by: Option<Grouping>,

    /// The most values that --by lists [default: 100]
    #[arg(long, value_name = "COUNT")]
    limit: Option<usize>,

    /// The command has a flag of its own for this, which can also name a file.
    #[arg(skip)]
    #[serde(default)]
    pub csv: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Interval {
    Hour,
    #[default]
    Day,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Grouping {
    Link,
    Country,
    Referrer,
    Device,
    Browser,
    Os,
    Language,
    UtmSource,
    UtmMedium,
    UtmCampaign,
}

impl Grouping {
    pub fn name(self) -> String {
        serde_json::json!(self).as_str().unwrap_or_default().into()
    }

    /// `None` for links, which have rollups of their own.
    pub(super) fn dimension(self) -> Option<Dimension> {
        Some(match self {
            Self::Link => return None,
            Self::Country => Dimension::Country,
            Self::Referrer => Dimension::Referrer,
            Self::Device => Dimension::Device,
            Self::Browser => Dimension::Browser,
            Self::Os => Dimension::Os,
            Self::Language => Dimension::Language,
            Self::UtmSource => Dimension::UtmSource,
            Self::UtmMedium => Dimension::UtmMedium,
            Self::UtmCampaign => Dimension::UtmCampaign,
        })
    }
}

/// [`ReportOptions`] that have been read and checked.
#[derive(Debug)]
pub struct ReportRequest {
    pub source: Option<String>,
    pub host: Option<Host>,
    pub tag: Option<String>,
    pub period: Range<Moment>,
    pub(super) has_end: bool,
    pub interval: Interval,
    pub zone: TimeZone,
    /// The series is to have these times too, even if they have no clicks.
    pub charted: Vec<Moment>,
    pub(super) by: Option<Grouping>,
    pub(super) limit: usize,
}

impl ReportOptions {
    pub fn read(&self, now: Moment) -> Result<ReportRequest, Invalid> {
        let zone = self.tz.as_deref().map_or(Ok(TimeZone::UTC), |name| {
            TimeZone::get(name.trim())
                .map_err(|_| Invalid::new(name, "is not a time zone such as Europe/London"))
        })?;
        let since = moment(self.since.as_deref().unwrap_or(DEFAULT_SINCE), &zone, now)?;
        let until = self.until.as_deref().map(|it| moment(it, &zone, now)).transpose()?;
        let limit = self.limit.unwrap_or(DEFAULT_GROUPS);
        if until.is_some_and(|until| until <= since) {
            return Err(Invalid(
                "until is not after since, which is 30 days ago by default".into(),
            ));
        }
        if self.source.is_some() && self.tag.is_some() {
            return Err(Invalid("give a source or a tag, not both".into()));
        }
        if !(1..=MAX_GROUPS).contains(&limit) {
            return Err(Invalid(format!("limit is 1 to {MAX_GROUPS}")));
        }
        Ok(ReportRequest {
            source: self.source.clone(),
            host: self.host.as_deref().map(Host::parse).transpose()?,
            tag: self.tag.clone(),
            period: since..until.unwrap_or(ALL_TIME.end),
            has_end: until.is_some(),
            interval: self.interval,
            zone,
            charted: Vec::new(),
            by: self.by,
            limit,
        })
    }
}

/// A day or more ago is rounded down to a quarter of an hour, so that rollups alone can answer.
fn moment(text: &str, zone: &TimeZone, now: Moment) -> Result<Moment, Invalid> {
    let moment = match values::duration(text) {
        Ok(ago) if ago >= Duration::from_hours(24) => Quarter::of(now - ago).start(),
        Ok(ago) => now - ago,
        Err(_) => Moment::parse_in(text.trim(), zone)
            .map_err(|why| Invalid(format!("{why}; or write a time ago, such as 7d")))?,
    };
    Ok(moment.clamp(ALL_TIME.start, ALL_TIME.end))
}
