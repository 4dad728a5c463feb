//! The counts of some clicks, by time and by each thing that is known about them.
//!
//! Tallies add up, so a report is the sum of those that cover its period.
//!
//! Most values are visitors' text, so there could be any number of them. A tally that has too many
//! keeps the heavy ones, by the summary of Misra and Gries, and notes a margin: no value's count is
//! off by more than that, and no value that was dropped had more clicks. Margins add up too.

use std::{borrow::Cow, cmp::Reverse, collections::BTreeMap};

use compact_str::CompactString;
use hashbrown::{Equivalent, HashMap};
use serde::{Deserialize, Serialize};

use super::{Counts, Dimension, Quarter};
use crate::link::text::fold;

/// The most values of one dimension that a rollup keeps. Its margin is less than its clicks divided by this.
pub(super) const MAX_VALUES: usize = 10_000;

/// What is done with the counts of another tally. The numbers are stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Change {
    Add,
    Subtract,
    /// A link leaves its domain, or a domain leaves the whole. The wider scope counted each visitor
    /// once, so it loses only the visitors whose first click was in the scope that leaves.
    SubtractFromWider,
}

impl Change {
    pub const ALL: [Self; 3] = [Self::Add, Self::Subtract, Self::SubtractFromWider];

    pub fn apply(self, counts: Counts) -> Counts {
        match self {
            Self::Add => counts,
            Self::Subtract => counts.times(-1),
            Self::SubtractFromWider => {
                Counts { visitors: counts.wider_visitors, ..counts }.times(-1)
            }
        }
    }

    fn sign(self) -> i64 {
        if self == Self::Add { 1 } else { -1 }
    }
}

#[derive(Debug, Default)]
pub struct Tally {
    pub quarters: BTreeMap<Quarter, Counts>,
    /// A click with no value for a dimension is left out. UTM values are [folded](fold).
    values: HashMap<(Dimension, CompactString), Entry>,
    pub(super) unnamed: BTreeMap<Dimension, Unnamed>,
    /// At least the [bytes](value_bytes) of all the values. Removing one does not lower it.
    bytes: usize,
}

/// About how much memory a value takes in a tally.
fn value_bytes(key: &str, entry: &Entry) -> usize {
    size_of::<((Dimension, CompactString), Entry)>()
        + key.len()
        + entry.spelling.as_deref().map_or(0, str::len)
}

#[derive(Debug)]
struct Entry {
    count: ValueCount,
    /// How a folded value was written, if that was always the same.
    spelling: Option<Box<str>>,
}

/// The clicks that a value has had since it was last added to a tally.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct ValueCount {
    pub clicks: i64,
    pub bots: i64,
    /// How much the margin has grown meanwhile. That part of it cannot have been this value's.
    pub discount: i64,
}

impl ValueCount {
    /// Orders values by the most clicks that they can really have had.
    fn rank(self) -> (i64, i64) {
        let all = self.clicks + self.bots;
        (all - self.discount, all)
    }
}

/// The clicks whose values were dropped.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unnamed {
    pub clicks: i64,
    pub bots: i64,
    pub margin: i64,
}

/// A key of [`Tally::values`] that needs no allocation.
#[derive(Hash)]
struct Borrowed<'a>(Dimension, &'a str);

impl Equivalent<(Dimension, CompactString)> for Borrowed<'_> {
    fn equivalent(&self, (dimension, value): &(Dimension, CompactString)) -> bool {
        (self.0, self.1) == (*dimension, value.as_str())
    }
}

impl Tally {
    pub(super) fn add_to_quarter(&mut self, quarter: Quarter, counts: Counts) {
        *self.quarters.entry(quarter).or_default() += counts;
    }

    pub(super) fn add_to_value(
        &mut self,
        dimension: Dimension,
        value: &str,
        count: ValueCount,
        change: Change,
    ) {
        let may_fold = |byte: u8| byte.is_ascii_uppercase() || !byte.is_ascii();
        let key: Cow<str> = if dimension.is_utm() && value.bytes().any(may_fold) {
            fold(value).into()
        } else {
            value.into()
        };
        let spelling = Some(value).filter(|it| matches!(key, Cow::Owned(_)) && *it != key);
        let (clicks, bots) = (count.clicks * change.sign(), count.bots * change.sign());
        let discount = if change == Change::Add { count.discount } else { 0 };
        match self.values.get_mut(&Borrowed(dimension, &key)) {
            Some(Entry { count: sum, spelling: known }) => {
                sum.clicks += clicks;
                sum.bots += bots;
                sum.discount += discount;
                known.take_if(|known| Some(&**known) != spelling);
            }
            None if value.is_empty() => {}
            None => {
                // Most tallies are of one click, and this saves them from growing three times.
                self.values.reserve(Dimension::ALL.len().saturating_sub(self.values.len()));
                let count = ValueCount { clicks, bots, discount };
                let entry = Entry { count, spelling: spelling.map(Box::from) };
                self.bytes += value_bytes(&key, &entry);
                self.values.insert((dimension, key.as_ref().into()), entry);
            }
        }
    }

    pub(super) fn add_unnamed(&mut self, dimension: Dimension, more: Unnamed, change: Change) {
        let sum = self.unnamed.entry(dimension).or_default();
        sum.clicks += more.clicks * change.sign();
        sum.bots += more.bots * change.sign();
        sum.margin += more.margin;
    }

    pub(super) fn add_quarters(&mut self, other: &Self, change: Change) {
        for (&quarter, &counts) in &other.quarters {
            self.add_to_quarter(quarter, change.apply(counts));
        }
    }

    pub(super) fn add_values(
        &mut self,
        other: &Self,
        change: Change,
        wanted: impl Fn(Dimension) -> bool,
    ) {
        for (dimension, value, count) in other.all_values().filter(|it| wanted(it.0)) {
            self.add_to_value(dimension, value, count, change);
        }
        for (&dimension, &unnamed) in other.unnamed.iter().filter(|it| wanted(*it.0)) {
            self.add_unnamed(dimension, unnamed, change);
        }
    }

    pub fn total(&self) -> Counts {
        self.quarters.values().copied().sum()
    }

    pub(super) fn value_count(&self) -> usize {
        self.values.len()
    }

    pub(super) fn all_values(&self) -> impl Iterator<Item = (Dimension, &str, ValueCount)> {
        self.values.iter().map(|((dimension, key), entry)| {
            (*dimension, entry.spelling.as_deref().unwrap_or(key), entry.count)
        })
    }

    /// The named values of one dimension, with their `clicks` and `bots`.
    pub fn values(&self, wanted: Dimension) -> impl Iterator<Item = (&str, Counts)> {
        self.all_values().filter(move |it| it.0 == wanted).map(|(_, value, count)| {
            (value, Counts { clicks: count.clicks, bots: count.bots, ..Counts::default() })
        })
    }

    pub fn unnamed(&self, dimension: Dimension) -> Unnamed {
        self.unnamed.get(&dimension).copied().unwrap_or_default()
    }

    pub(super) fn dimensions_with_more_than(&self, most: usize) -> Vec<Dimension> {
        if self.values.len() <= most {
            return Vec::new();
        }
        let mut lens = [0; Dimension::ALL.len()];
        self.values.keys().for_each(|&(dimension, _)| lens[dimension as usize] += 1);
        Dimension::ALL.iter().map(|it| it.0).filter(|&it| lens[it as usize] > most).collect()
    }

    /// Moves one dimension to a tally of its own.
    pub(super) fn take(&mut self, dimension: Dimension) -> Self {
        Self {
            quarters: BTreeMap::new(),
            values: self.values.extract_if(|(it, _), _| *it == dimension).collect(),
            unnamed: self.unnamed.remove_entry(&dimension).into_iter().collect(),
            bytes: self.bytes,
        }
    }

    /// Bounds the memory of a growing tally, in which up to `large` dimensions can have many values.
    /// Dropping values is slow, so it is done only after some growth.
    pub(super) fn bound(&mut self, most: usize, large: usize) {
        if self.values.len() > large * (most + most / 8) {
            self.keep_heaviest(most);
        }
    }

    /// If the values take more than `most` bytes, drops the lightest until they take half of that.
    pub(super) fn bound_bytes(&mut self, most: usize) {
        if self.bytes <= most {
            return;
        }
        let mut kept = self.values.len();
        while self.bytes > most / 2 {
            kept = kept * 3 / 4;
            self.keep_heaviest(kept);
            self.bytes = self.values.iter().map(|((_, key), it)| value_bytes(key, it)).sum();
        }
        // A table with many removed entries would grow instead of using their room again.
        self.values = std::mem::take(&mut self.values).into_iter().collect();
    }

    /// Drops all but `most` values of each dimension.
    pub(super) fn keep_heaviest(&mut self, most: usize) {
        for dimension in self.dimensions_with_more_than(most) {
            let own = self.all_values().filter(|it| it.0 == dimension);
            let mut ranks = Vec::from_iter(own.map(|it| it.2.rank()));
            let (kept, &mut first_dropped, _) =
                ranks.select_nth_unstable_by_key(most, |&it| Reverse(it));
            let mut ties_to_keep = kept.iter().filter(|&&it| it == first_dropped).count();
            let growth = first_dropped.0.max(0);
            let unnamed = self.unnamed.entry(dimension).or_default();
            unnamed.margin += growth;
            self.values.retain(|(it, _), Entry { count, .. }| {
                if *it != dimension {
                    return true;
                }
                let is_kept_tie = count.rank() == first_dropped && ties_to_keep > 0;
                ties_to_keep -= usize::from(is_kept_tie);
                if is_kept_tie || count.rank() > first_dropped {
                    count.discount += growth;
                    return true;
                }
                unnamed.clicks += count.clicks;
                unnamed.bots += count.bots;
                false
            });
        }
    }

    /// Removes what a subtraction has left empty. A value's count is negative if more was taken away
    /// than was stored under its name. The difference was unnamed, and is taken from there.
    pub(super) fn settle(&mut self) {
        self.quarters.retain(|_, counts| !counts.is_empty());
        self.quarters.values_mut().for_each(|counts| *counts = counts.bounded());
        self.values.retain(|&(dimension, _), Entry { count, .. }| {
            if count.clicks < 0 || count.bots < 0 {
                let unnamed = self.unnamed.entry(dimension).or_default();
                unnamed.clicks += count.clicks.min(0);
                unnamed.bots += count.bots.min(0);
                (count.clicks, count.bots) = (count.clicks.max(0), count.bots.max(0));
            }
            count.discount = count.discount.min(count.clicks + count.bots);
            count.clicks + count.bots > 0
        });
        // With named values left, a sum of zero may hide that one has too many clicks and another too few.
        self.unnamed.retain(|dimension, it| {
            (it.clicks, it.bots) != (0, 0) || self.values.keys().any(|key| key.0 == *dimension)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REFERRER: Dimension = Dimension::Referrer;

    fn add(tally: &mut Tally, dimension: Dimension, value: &str, clicks: i64) {
        let count = ValueCount { clicks, ..ValueCount::default() };
        tally.add_to_value(dimension, value, count, Change::Add);
    }

    fn shown(tally: &Tally, dimension: Dimension) -> BTreeMap<String, i64> {
        tally.values(dimension).map(|(value, it)| (value.into(), it.clicks)).collect()
    }

    #[test]
    fn no_count_is_further_off_than_the_margin_and_the_margin_is_small() {
        const MOST: usize = 20;
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut days, mut real) = ([0, 1].map(|_| Tally::default()), BTreeMap::new());
            for batch in 0..300 {
                let day = &mut days[random.usize(..2)];
                // The biggest source comes late, and has fewer clicks in a batch than the others.
                let late = (batch >= 100).then_some(("late".to_owned(), 2));
                let others = (0..3).map(|_| (random.u16(..400).to_string(), random.i64(1..5)));
                for (value, clicks) in others.chain(late) {
                    add(day, REFERRER, &value, clicks);
                    *real.entry(value).or_default() += clicks;
                }
                day.keep_heaviest(MOST);
            }
            let mut sum = Tally::default();
            for day in &days {
                sum.add_packed(&day.pack(), Change::Add, |_| true);
            }
            let (counted, unnamed) = (shown(&sum, REFERRER), sum.unnamed(REFERRER));
            let all: i64 = real.values().sum();
            assert_eq!(counted.values().sum::<i64>() + unnamed.clicks, all);
            assert!(unnamed.margin <= all / (MOST as i64 + 1) && counted["late"] > 300);
            for (value, clicks) in real {
                let missing = clicks - counted.get(&value).unwrap_or(&0);
                assert!((0..=unnamed.margin).contains(&missing), "seed {seed}: {value}");
            }
        }
    }

    #[test]
    fn subtracting_a_tally_that_dropped_other_values_leaves_the_sum_right() {
        let (mut link, mut domain) = (Tally::default(), Tally::default());
        for tally in [&mut link, &mut domain] {
            (1..=3).for_each(|n| add(tally, REFERRER, &n.to_string(), n));
        }
        add(&mut domain, REFERRER, "news", 9);
        domain.keep_heaviest(2);
        domain.add_values(&link, Change::Subtract, |_| true);
        domain.settle();
        assert_eq!(shown(&domain, REFERRER), [("news".into(), 9)].into());
        assert_eq!(domain.unnamed(REFERRER).clicks, 0);
    }

    #[test]
    fn a_margin_goes_with_the_last_value_and_not_before() {
        let tally = |values: &[(&str, i64)], most| {
            let mut tally = Tally::default();
            for &(value, clicks) in values {
                add(&mut tally, REFERRER, value, clicks);
            }
            tally.keep_heaviest(most);
            tally
        };
        let link = tally(&[("a", 3), ("b", 1)], 1);
        let without_link = |mut domain: Tally| {
            domain.add_values(&link, Change::Subtract, |_| true);
            domain.settle();
            domain
        };
        assert!(without_link(tally(&[("a", 3), ("b", 1)], 1)).unnamed.is_empty());
        // The click from c is missing, and b has one too many.
        let shared = without_link(tally(&[("a", 3), ("b", 2), ("c", 1)], 2));
        assert_eq!(shown(&shared, REFERRER), [("b".into(), 2)].into());
        assert_eq!(shared.unnamed(REFERRER), Unnamed { clicks: 0, bots: 0, margin: 2 });
    }

    #[test]
    fn long_values_are_bounded_by_their_bytes() {
        let mut tally = Tally::default();
        for n in 0..1000 {
            add(&mut tally, REFERRER, "news", 1);
            add(&mut tally, REFERRER, &format!("{n:250}"), 1);
            tally.bound_bytes(25_000);
            assert!(tally.value_count() < 100);
        }
        let counted = shown(&tally, REFERRER);
        assert_eq!(counted["news"], 1000);
        assert_eq!(counted.values().sum::<i64>() + tally.unnamed(REFERRER).clicks, 2000);
    }

    #[test]
    fn a_utm_value_keeps_its_spelling_until_it_has_two() {
        let mut tally = Tally::default();
        for value in ["Mail", "Mail", "ÉTÉ", "Été", "sms", "SMS"] {
            add(&mut tally, Dimension::UtmSource, value, 1);
        }
        let expected = ["Mail", "été", "sms"].map(|it| (it.to_owned(), 2));
        assert_eq!(shown(&tally, Dimension::UtmSource), expected.into());
    }
}
