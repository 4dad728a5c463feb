//! Lists of values with their counts, the largest first.

use std::{cmp::Reverse, collections::BTreeMap};

use super::Count;
use crate::database::reports::{Counts, Dimension, Tally};

/// Stands for the clicks that have no value.
const NONE: &str = "(none)";
/// Stands for all the values that are not listed.
const OTHER: &str = "(other)";

/// Adds up the counts of each name, and puts those with the most clicks first.
pub(super) fn ranked(named: impl IntoIterator<Item = (String, Counts)>) -> Vec<Count> {
    let mut sums = BTreeMap::<String, Counts>::new();
    for (name, counts) in named {
        *sums.entry(name).or_default() += counts;
    }
    let counts = sums.into_iter().filter(|(_, counts)| !counts.is_empty());
    let mut counts = Vec::from_iter(counts.map(|(name, Counts { clicks, bots, .. })| Count {
        name,
        clicks,
        bots,
    }));
    counts.sort_by_key(|it| Reverse((it.clicks, it.bots)));
    counts
}

/// The `limit` values of a dimension that have the most clicks.
pub(super) fn largest(tally: &Tally, dimension: Dimension, limit: usize) -> Vec<Count> {
    ranked(shown_values(tally, dimension, limit))
}

/// The same, with a group for the clicks that have no value.
pub(super) fn largest_with_none(tally: &Tally, dimension: Dimension, limit: usize) -> Vec<Count> {
    let (mut none, unnamed) = (tally.total(), tally.unnamed(dimension));
    none += tally.values(dimension).map(|(_, counts)| counts).sum::<Counts>().times(-1);
    (none.clicks, none.bots) = (none.clicks - unnamed.clicks, none.bots - unnamed.bots);
    ranked(shown_values(tally, dimension, limit).chain([(NONE.into(), none)]))
}

fn shown_values(
    tally: &Tally,
    dimension: Dimension,
    limit: usize,
) -> impl Iterator<Item = (String, Counts)> {
    let order = |(value, it): (_, Counts)| (Reverse((it.clicks, it.bots)), value);
    let mut values = Vec::from_iter(tally.values(dimension).map(order));
    if values.len() > limit {
        values.select_nth_unstable(limit);
        values.truncate(limit);
    }
    values.into_iter().map(|(Reverse((clicks, bots)), value)| {
        (shown(value), Counts { clicks, bots, ..Counts::default() })
    })
}

/// A visitor's value that looks like one of hopd's own names is put in quotes.
fn shown(value: &str) -> String {
    if [NONE, OTHER].iter().any(|own| own.eq_ignore_ascii_case(value.trim_matches('"'))) {
        format!("\"{value}\"")
    } else {
        value.into()
    }
}

/// Keeps the first groups, and ends the list with one for all the rest.
pub(super) fn cut_to(limit: usize, mut groups: Vec<Count>, total: Counts) -> Vec<Count> {
    groups.truncate(limit);
    let clicks = total.clicks - groups.iter().map(|it| it.clicks).sum::<i64>();
    let bots = total.bots - groups.iter().map(|it| it.bots).sum::<i64>();
    groups.extend((clicks > 0 || bots > 0).then(|| Count { name: OTHER.into(), clicks, bots }));
    groups
}
