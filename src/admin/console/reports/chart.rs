//! The bars of a report's chart.

use jiff::civil::DateTime;
use serde::Serialize;

use crate::manage::stats::{Interval, Series, Step};

/// With more steps than this, each bar has several.
const MAX_BARS: usize = 185;

#[derive(Serialize)]
pub(super) struct Chart {
    bars: Vec<Bar>,
    /// The value at the top edge. It is round, and so is its half.
    top: i64,
    steps_per_bar: usize,
    unit: &'static str,
}

#[derive(Serialize)]
struct Bar {
    index: usize,
    /// The time at which it begins.
    label: String,
    clicks: i64,
    bots: i64,
}

impl Chart {
    pub fn of(series: &Series) -> Self {
        let steps_per_bar = series.steps.len().div_ceil(MAX_BARS).max(1);
        let format = if series.interval == Interval::Hour { "%-d %b, %H:%M" } else { "%-d %b %Y" };
        let bar = |(index, steps): (usize, &[Step])| Bar {
            index,
            label: steps[0].name.parse().map_or_else(
                |_| steps[0].name.clone(),
                |it: DateTime| it.strftime(format).to_string(),
            ),
            clicks: steps.iter().map(|it| it.counts.clicks).sum(),
            bots: steps.iter().map(|it| it.counts.bots).sum(),
        };
        let bars = Vec::from_iter(series.steps.chunks(steps_per_bar).enumerate().map(bar));
        let highest = bars.iter().map(|it| it.clicks + it.bots).max().unwrap_or(0);
        Self { bars, top: round_up(highest), steps_per_bar, unit: series.unit() }
    }
}

fn round_up(value: i64) -> i64 {
    let round =
        (0..18).flat_map(|power| [2, 3, 4, 5, 6, 8, 10].map(|digit| digit * 10_i64.pow(power)));
    round.into_iter().find(|it| *it >= value && it % 2 == 0).unwrap_or(value)
}
