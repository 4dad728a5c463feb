//! What is counted, and what it is counted by.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::link::Moment;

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
    /// Each with its value in a row of `click_events`.
    pub const ALL: [(Self, &str); 10] = [
        (Self::Country, "country"),
        (Self::Referrer, "referrer_host"),
        (Self::Device, "device"),
        (Self::Browser, "browser"),
        (Self::Os, "os"),
        (Self::Language, "language"),
        (Self::ServedBy, "served_by || coalesce('#' || served_by_mark, '')"),
        (Self::UtmSource, "utm_source"),
        (Self::UtmMedium, "utm_medium"),
        (Self::UtmCampaign, "utm_campaign"),
    ];

    /// Rules and arms mean something only for one link.
    pub(super) fn is_counted_for_groups(self) -> bool {
        self != Self::ServedBy
    }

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
    pub(super) fn bounded(self) -> Self {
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
