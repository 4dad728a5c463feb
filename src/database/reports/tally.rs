//! The counts of some clicks, by time and by each thing that is known about them.
//!
//! Tallies add up, so a report is the sum of those that cover its period. A rollup stores one as
//! [`Packed`] in postcard's encoding.

use std::{cmp::Reverse, collections::BTreeMap, ops::AddAssign};

use compact_str::CompactString;
use hashbrown::{Equivalent, HashMap};
use serde::{Deserialize, Serialize};

use crate::link::Moment;

/// The most values of one dimension that a rollup names. Most values are visitors' text, so there
/// could be any number.
pub const MAX_VALUES: usize = 250;
/// Stands for all the values that are not named.
pub const OTHER: &str = "(other)";

/// A quarter of an hour, counted from 1970. Every time zone's hours and days begin on one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Quarter(pub i64);

impl Quarter {
    pub const SECONDS: i64 = 15 * 60;

    pub fn of(moment: Moment) -> Self {
        Self(moment.seconds().div_euclid(Self::SECONDS))
    }

    pub fn start(self) -> Moment {
        Moment::from_seconds(self.0 * Self::SECONDS)
    }
}

/// The variants' positions are stored, so a new one goes last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Dimension {
    Country,
    Referrer,
    Device,
    Browser,
    Os,
    Language,
    ServedBy,
    UtmSource,
    UtmMedium,
    UtmCampaign,
}

impl Dimension {
    /// Each with its column of `click_events`.
    pub const ALL: [(Self, &str); 10] = [
        (Self::Country, "country"),
        (Self::Referrer, "referrer_host"),
        (Self::Device, "device"),
        (Self::Browser, "browser"),
        (Self::Os, "os"),
        (Self::Language, "language"),
        (Self::ServedBy, "served_by"),
        (Self::UtmSource, "utm_source"),
        (Self::UtmMedium, "utm_medium"),
        (Self::UtmCampaign, "utm_campaign"),
    ];

    pub fn is_utm(self) -> bool {
        matches!(self, Self::UtmSource | Self::UtmMedium | Self::UtmCampaign)
    }
}

/// Everywhere in hopd, `clicks` are those of people, and `bots` are all the others.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub clicks: i64,
    pub bots: i64,
    /// How many of `clicks` got an error and not a redirect.
    pub refused: i64,
    /// How many of `clicks` were their visitor's first of the UTC day.
    pub visitors: i64,
    /// How many of those were also the first in the next wider scope: a link's domain, or everything.
    pub wider_visitors: i64,
}

impl Counts {
    pub fn is_empty(self) -> bool {
        self.clicks <= 0 && self.bots <= 0
    }

    pub fn times(self, factor: i64) -> Self {
        self.map(|count| count * factor)
    }

    /// Moving counts between scopes can leave their visitors inexact, but never impossible.
    fn bounded(self) -> Self {
        let counts = self.map(|it| it.max(0));
        let visitors = counts.visitors.min(counts.clicks);
        Self { visitors, wider_visitors: counts.wider_visitors.min(visitors), ..counts }
    }

    fn map(self, change: impl Fn(i64) -> i64) -> Self {
        let [clicks, bots, refused, visitors, wider_visitors] =
            [self.clicks, self.bots, self.refused, self.visitors, self.wider_visitors].map(change);
        Self { clicks, bots, refused, visitors, wider_visitors }
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.clicks += other.clicks;
        self.bots += other.bots;
        self.refused += other.refused;
        self.visitors += other.visitors;
        self.wider_visitors += other.wider_visitors;
    }
}

impl std::iter::Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        let mut sum = Self::default();
        all.for_each(|counts| sum += counts);
        sum
    }
}

#[derive(Debug, Default)]
pub struct Tally {
    pub quarters: BTreeMap<Quarter, Counts>,
    /// A click with no value for a dimension is left out. Only `clicks` and `bots` are stored.
    values: HashMap<(Dimension, CompactString), Counts>,
}

/// A key of [`Tally::values`] that needs no allocation.
#[derive(Hash)]
struct Borrowed<'a>(Dimension, &'a str);

impl Equivalent<(Dimension, CompactString)> for Borrowed<'_> {
    fn equivalent(&self, (dimension, value): &(Dimension, CompactString)) -> bool {
        (self.0, self.1) == (*dimension, value.as_str())
    }
}

#[derive(Serialize, Deserialize)]
struct Packed<'a> {
    quarters: Vec<(Quarter, Counts)>,
    /// Each value with its clicks and its bots.
    #[serde(borrow)]
    values: Vec<(Dimension, &'a str, i64, i64)>,
}

impl Tally {
    pub fn add_to_quarter(&mut self, quarter: Quarter, counts: Counts) {
        *self.quarters.entry(quarter).or_default() += counts;
    }

    pub fn add_to_value(&mut self, dimension: Dimension, value: &str, counts: Counts) {
        match self.values.get_mut(&Borrowed(dimension, value)) {
            Some(sum) => *sum += counts,
            None if value.is_empty() => {}
            None => {
                // Most tallies are of one click, and this saves them from growing three times.
                self.values.reserve(Dimension::ALL.len().saturating_sub(self.values.len()));
                self.values.insert((dimension, value.into()), counts);
            }
        }
    }

    /// Adds a packed tally, after applying `change` to its counts. Only the `wanted` dimensions are read.
    pub fn add_packed(
        &mut self,
        bytes: &[u8],
        change: fn(Counts) -> Counts,
        wanted: impl Fn(Dimension) -> bool,
    ) {
        let Ok(Packed { quarters, values }) = postcard::from_bytes(bytes) else {
            return tracing::warn!("a damaged row of click_rollups is skipped");
        };
        for (quarter, counts) in quarters {
            self.add_to_quarter(quarter, change(counts));
        }
        for (dimension, value, clicks, bots) in values.into_iter().filter(|it| wanted(it.0)) {
            self.add_to_value(
                dimension,
                value,
                change(Counts { clicks, bots, ..Counts::default() }),
            );
        }
    }

    pub fn total(&self) -> Counts {
        self.quarters.values().copied().sum()
    }

    /// The named values of one dimension.
    pub fn values(&self, wanted: Dimension) -> impl Iterator<Item = (&str, Counts)> {
        let own = self.values.iter().filter(move |((dimension, _), _)| *dimension == wanted);
        own.map(|((_, value), counts)| (&**value, *counts))
    }

    /// Keeps the most frequent values of each dimension, and adds the rest to [`OTHER`]. A flood of
    /// values that are each sent once therefore cannot push out those that matter.
    ///
    /// A value's count is negative if more was taken away than was stored under its name. The
    /// difference was in `OTHER`, and is taken from there.
    pub fn pack(&self) -> Vec<u8> {
        let mut all = Vec::from_iter(
            self.values.iter().map(|((dimension, value), counts)| (*dimension, &**value, *counts)),
        );
        all.sort_unstable_by_key(|&(dimension, value, it)| {
            (dimension, Reverse((it.clicks, it.bots)), value)
        });
        let mut values = Vec::with_capacity(all.len());
        for of_dimension in all.chunk_by(|a, b| a.0 == b.0) {
            let mut other: Counts = of_dimension.iter().map(|it| it.2).sum();
            let named = of_dimension
                .iter()
                .filter(|(_, value, counts)| *value != OTHER && !counts.is_empty());
            for &(dimension, value, counts) in named.take(MAX_VALUES) {
                let counts = counts.map(|it| it.max(0));
                values.push((dimension, value, counts.clicks, counts.bots));
                other += counts.times(-1);
            }
            if !other.is_empty() {
                values.push((of_dimension[0].0, OTHER, other.clicks.max(0), other.bots.max(0)));
            }
        }
        let quarters = self.quarters.iter().filter(|(_, counts)| !counts.is_empty());
        let quarters = quarters.map(|(quarter, counts)| (*quarter, counts.bounded())).collect();
        postcard::to_stdvec(&Packed { quarters, values }).expect("a Vec takes any length")
    }
}

#[cfg(test)]
mod tests {
    use std::convert::identity;

    use super::*;

    const ONE: Counts = Counts { clicks: 1, bots: 0, refused: 0, visitors: 0, wider_visitors: 0 };

    fn stored(tally: &Tally) -> BTreeMap<String, i64> {
        let mut read = Tally::default();
        read.add_packed(&tally.pack(), identity, |_| true);
        read.values(Dimension::Referrer).map(|(value, it)| (value.into(), it.clicks)).collect()
    }

    #[test]
    fn a_flood_of_values_is_bounded_and_loses_no_click() {
        let (mut flood, mut tally) = (Tally::default(), Tally::default());
        (0..1000).for_each(|n| flood.add_to_value(Dimension::Referrer, &format!("{n}.spam"), ONE));
        tally.add_packed(&flood.pack(), identity, |_| true);
        tally.add_to_value(Dimension::Referrer, "news.example", ONE.times(2));
        let values = stored(&tally);
        assert_eq!((values.len(), values["news.example"], values[OTHER]), (MAX_VALUES + 1, 2, 751));

        let mut without = Tally::default();
        without.add_packed(&tally.pack(), identity, |_| true);
        without.add_packed(&flood.pack(), |it| it.times(-1), |_| true);
        assert_eq!(stored(&without), [("news.example".into(), 2)].into());
    }

    #[test]
    fn the_stored_form_does_not_change() {
        let mut tally = Tally::default();
        tally.add_to_quarter(
            Quarter(1),
            Counts { clicks: 4, bots: 3, refused: 2, visitors: 1, wider_visitors: 0 },
        );
        tally.add_to_value(Dimension::UtmCampaign, "a", ONE);
        assert_eq!(tally.pack(), [1, 2, 8, 6, 4, 2, 0, 1, 9, 1, b'a', 2, 0]);
    }
}
