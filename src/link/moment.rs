use std::time::Duration;

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use serde::{Deserialize, Serialize};

use super::{Invalid, dates};

static UTC: TimeZone = TimeZone::UTC;

/// Wall-clock time in microseconds since 1970, which is also PostgreSQL's precision.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "Timestamp", into = "Timestamp")]
pub struct Moment(pub i64);

impl Moment {
    /// Parses a date or a time, in ISO 8601 or as people write them. Without a zone it is UTC.
    pub fn parse(text: &str) -> Result<Self, Invalid> {
        Self::parse_in(text, &TimeZone::UTC)
    }

    /// Like [`parse`](Self::parse), but a time without a zone is in `zone`.
    pub fn parse_in(text: &str, zone: &TimeZone) -> Result<Self, Invalid> {
        let (zoneless, zone) =
            text.strip_suffix("UTC").map_or((text, zone), |it| (it.trim_end(), &UTC));
        let in_zone = || zone.to_timestamp(zoneless.parse::<DateTime>().ok()?).ok();
        // A zone name without an offset, such as `[Asia/Tokyo]`, is refused. It would otherwise be
        // read as UTC, hours away from what was meant.
        let named_zone = text.ends_with(']');
        let time = text.parse().ok().or_else(|| in_zone().filter(|_| !named_zone));
        time.map_or_else(|| dates::parse(text, zone), Ok).map(Self::from)
    }

    /// Reads the system clock. Decision code must not call this: it is passed `now` instead.
    pub fn now() -> Self {
        Timestamp::now().into()
    }

    pub fn from_seconds(seconds: i64) -> Self {
        Self(seconds.saturating_mul(1_000_000))
    }

    pub fn seconds(self) -> i64 {
        self.0.div_euclid(1_000_000)
    }

    /// Days since 1970, in UTC.
    pub fn day(self) -> i64 {
        self.seconds().div_euclid(86_400)
    }

    /// Zero if `earlier` is not earlier.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0).max(0).unsigned_abs())
    }

    /// A new random UUIDv7 with this timestamp.
    pub fn new_id(self) -> uuid::Uuid {
        self.id_with(&rand::random())
    }

    /// The UUIDv7 with this timestamp, and with `unique_bytes` in place of the random bits.
    pub fn id_with(self, unique_bytes: &[u8; 10]) -> uuid::Uuid {
        uuid::Builder::from_unix_timestamp_millis(self.0.unsigned_abs() / 1000, unique_bytes)
            .into_uuid()
    }

    pub fn timestamp(self) -> Timestamp {
        let beyond = if self.0 < 0 { Timestamp::MIN } else { Timestamp::MAX };
        Timestamp::from_microsecond(self.0).unwrap_or(beyond)
    }
}

impl From<Timestamp> for Moment {
    fn from(time: Timestamp) -> Self {
        Self(time.as_microsecond())
    }
}

impl From<Moment> for Timestamp {
    fn from(moment: Moment) -> Self {
        moment.timestamp()
    }
}

impl std::ops::Add<Duration> for Moment {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_micros().try_into().unwrap_or(i64::MAX)))
    }
}

impl std::ops::Sub<Duration> for Moment {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(span.as_micros().try_into().unwrap_or(i64::MAX)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_without_a_zone_is_utc() {
        for text in [
            "2030-01-01",
            "2030-01-01 00:00",
            "2030-01-01 00:00:00 UTC",
            "2030-01-01T00:00:00Z",
            "2030-01-01T01:00:00+0100",
        ] {
            assert_eq!(Moment::parse(text).unwrap().seconds(), 1_893_456_000, "{text}");
        }
    }

    #[test]
    fn an_ambiguous_time_is_refused() {
        for text in ["01/02/2030", "47484", "2030-02-30", "2030-01-01T00:00[Asia/Tokyo]"] {
            assert!(Moment::parse(text).is_err(), "{text}");
        }
    }
}
