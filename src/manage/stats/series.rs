//! Clicks over time, by the hours or days of a time zone.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;

use super::Interval;
use crate::database::reports::{Counts, Quarter};

/// One hour or day.
#[derive(Debug, Clone)]
pub struct Step {
    /// Such as `2030-01-31`, or `2030-01-31T18:00:00+01:00`. An hour has its offset, since the end of
    /// daylight saving repeats one.
    pub name: String,
    pub counts: Counts,
}

/// Every step from the first click to the last, including those with none.
pub(super) fn steps(
    quarters: &BTreeMap<Quarter, Counts>,
    interval: Interval,
    zone: &TimeZone,
) -> Vec<Step> {
    let Some(((first, _), (last, _))) = quarters.first_key_value().zip(quarters.last_key_value())
    else {
        return Vec::new();
    };
    let (mut steps, mut current) = (Vec::<Step>::new(), None);
    for quarter in (first.0..=last.0).map(Quarter) {
        let local = quarter.start().timestamp().to_zoned_datetime(zone.clone());
        let key =
            (local.date(), (interval == Interval::Hour).then(|| (local.hour(), local.offset())));
        if current.replace(key) != Some(key) {
            let format = if interval == Interval::Hour { "%FT%H:00:00%:z" } else { "%F" };
            steps
                .push(Step { name: local.strftime(format).to_string(), counts: Counts::default() });
        }
        if let Some((step, counts)) = steps.last_mut().zip(quarters.get(&quarter)) {
            step.counts += *counts;
        }
    }
    steps
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::link::Moment;

    /// With one click in each of `count` quarters.
    fn series(start: &str, count: i64, interval: Interval, zone: &str) -> Vec<String> {
        let first = Quarter::of(Moment::parse(start).unwrap());
        let quarters = (0..count)
            .map(|n| (Quarter(first.0 + n), Counts { clicks: 1, ..Counts::default() }))
            .collect();
        let steps = steps(&quarters, interval, &TimeZone::get(zone).unwrap());
        steps.iter().map(|it| format!("{} {}", it.name, it.counts.clicks)).collect()
    }

    #[test]
    fn days_and_hours_follow_the_local_clock() {
        assert_eq!(
            series("2030-01-01T18:00Z", 4, Interval::Day, "Asia/Kolkata"),
            ["2030-01-01 2", "2030-01-02 2"]
        );
        assert_eq!(
            series("2030-01-01T18:00Z", 4, Interval::Hour, "Asia/Kathmandu"),
            ["2030-01-01T23:00:00+05:45 1", "2030-01-02T00:00:00+05:45 3"]
        );
        assert_eq!(
            series("2030-03-31T00:00Z", 96, Interval::Day, "Europe/London"),
            ["2030-03-31 92", "2030-04-01 4"]
        );
        assert_eq!(
            series("2030-10-26T23:00Z", 101, Interval::Day, "Europe/London"),
            ["2030-10-27 100", "2030-10-28 1"]
        );
        assert_eq!(
            series("2030-10-27T00:00Z", 8, Interval::Hour, "Europe/London"),
            ["2030-10-27T01:00:00+01:00 4", "2030-10-27T01:00:00+00:00 4"]
        );
    }
}
