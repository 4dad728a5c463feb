//! The tables of rollups: their keys, the rows that cover a period, and reading them.
//!
//! A rollup is its row of `click_rollups` plus any rows of `click_rollup_values`, which are tallies
//! too. [`Changes`](super::changes::Changes) decides which values are in which.

use std::{ops::Range, pin::pin, time::Duration};

use futures_util::TryStreamExt;
use jiff::Timestamp;
use tokio_postgres::{
    Client, Error, Row,
    types::{ToSql, Type},
};
use uuid::Uuid;

use super::{Dimension, Quarter, Tally, off_thread, tally::Change};
use crate::{database::postgres::params, link::Moment};

/// No more rollups than these two allow are read or written by one statement.
pub(super) const ROWS_AT_ONCE: usize = 2000;
const BYTES_AT_ONCE: usize = 2 << 20;
/// A report's values may take this much memory, which is enough for 400,000 of 90 bytes each.
const MAX_REPORT_BYTES: usize = 64 << 20;
/// Rollups are handed to another thread to be unpacked once they come to this much.
const BYTES_TO_UNPACK: usize = 256 << 10;

pub(super) type Parameters<'a> = Vec<(&'a (dyn ToSql + Sync), Type)>;

/// Whose clicks a rollup counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Scope(pub Uuid);

impl Scope {
    pub const ALL: Self = Self(Uuid::max());

    pub fn link(id: Uuid) -> Self {
        Self(id)
    }

    pub fn domain(host: &str) -> Self {
        Self(Uuid::new_v5(&Uuid::NAMESPACE_DNS, host.as_bytes()))
    }

    /// The links with this tag, among those of a domain. The tag is [folded](crate::link::text::fold).
    pub fn tag(self, tag: &str) -> Self {
        Self(Uuid::new_v5(&self.0, tag.as_bytes()))
    }

    /// Where a link's rollups are copied to while they are being [moved](super::moves).
    pub fn copy(self) -> Self {
        Self(Uuid::new_v5(&self.0, b"copy"))
    }

    /// The scopes of a link's tags. A tag that the link has twice counts once.
    pub fn tags(self, tags: &[Option<&str>]) -> Vec<Self> {
        let mut scopes = Vec::from_iter(tags.iter().flatten().map(|tag| self.tag(tag)));
        scopes.sort_unstable();
        scopes.dedup();
        scopes
    }
}

/// The time that one rollup covers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Period {
    pub minutes: i32,
    pub start: Moment,
}

impl Period {
    const QUARTER: i32 = (Quarter::SECONDS / 60) as i32;
    const DAY: i32 = 24 * 60;

    pub fn quarter_at(moment: Moment) -> Self {
        Self { minutes: Self::QUARTER, start: round_down(moment, Self::QUARTER) }
    }

    pub fn day_at(moment: Moment) -> Self {
        Self { minutes: Self::DAY, start: round_down(moment, Self::DAY) }
    }
}

fn round_down(moment: Moment, minutes: i32) -> Moment {
    Moment(moment.0 - moment.0.rem_euclid(i64::from(minutes) * 60_000_000))
}

/// Splits `period` into the part that consists of whole steps, and what is left before and after.
fn split(period: &Range<Moment>, minutes: i32) -> (Option<Range<Moment>>, Vec<Range<Moment>>) {
    let almost_a_step =
        Duration::from_mins(minutes.unsigned_abs().into()) - Duration::from_micros(1);
    let whole = round_down(period.start + almost_a_step, minutes)..round_down(period.end, minutes);
    if whole.is_empty() {
        return (None, vec![period.clone()]);
    }
    let rest = [period.start..whole.start, whole.end..period.end];
    (Some(whole), rest.into_iter().filter(|it| !it.is_empty()).collect())
}

/// A report's period as whole days, whole quarters, and the minutes at its ends that no rollup has.
#[derive(Debug, Default)]
pub(super) struct Cover {
    /// Each run of rollups is those of `minutes` that start from `starts` until before `ends`.
    minutes: Vec<i32>,
    starts: Vec<Timestamp>,
    ends: Vec<Timestamp>,
    pub edges: Vec<Range<Moment>>,
}

impl Cover {
    /// A table's rows `r` for a `wanted.scope`, in terms of [`parameters`](Self::parameters).
    /// `OFFSET 0` keeps Postgres to one scan of the index for each run.
    pub fn rows_of(table: &str) -> String {
        format!(
            "unnest($1, $2, $3) run(minutes, starts_at, ends_at), LATERAL (
                 SELECT * FROM {table} WHERE scope = wanted.scope AND minutes = run.minutes
                     AND starts_at >= run.starts_at AND starts_at < run.ends_at OFFSET 0) r"
        )
    }

    pub fn of(period: &Range<Moment>) -> Self {
        let mut cover = Self { edges: vec![period.clone()], ..Self::default() };
        for minutes in [Period::DAY, Period::QUARTER] {
            for edge in std::mem::take(&mut cover.edges) {
                let (whole, rest) = split(&edge, minutes);
                cover.edges.extend(rest);
                if let Some(whole) = whole {
                    cover.minutes.push(minutes);
                    cover.starts.push(whole.start.timestamp());
                    cover.ends.push(whole.end.timestamp());
                }
            }
        }
        cover
    }

    pub fn parameters(&self) -> Parameters<'_> {
        params![self.minutes, self.starts, self.ends].into()
    }

    /// Adds the rollups of `scopes` to a report's tally, or subtracts them.
    pub async fn add_to(
        &self,
        tally: &mut Tally,
        client: &Client,
        (scopes, change): (&[Scope], Change),
        dimensions: &[Dimension],
    ) -> Result<(), Error> {
        if scopes.is_empty() {
            return Ok(());
        }
        let scopes = Vec::from_iter(scopes.iter().map(|it| it.0));
        let numbers = Vec::from_iter(dimensions.iter().map(|&it| it as i16));
        let mut parameters = self.parameters();
        parameters.extend(params![scopes, numbers]);
        let sql = format!(
            "SELECT packed FROM unnest($4) wanted(scope), {} UNION ALL SELECT packed FROM unnest($4) wanted(scope), {} WHERE dimension = ANY ($5)",
            Self::rows_of("click_rollups"),
            Self::rows_of("click_rollup_values")
        );
        let mut rows = pin!(client.query_typed_raw(&sql, parameters).await?);
        let mut has_more = true;
        while has_more {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while has_more && bytes < BYTES_TO_UNPACK {
                let row = rows.try_next().await?;
                has_more = row.is_some();
                let packed = row.map(|it| it.try_get::<_, Vec<u8>>(0)).transpose()?;
                bytes += packed.as_ref().map_or(0, Vec::len);
                batch.extend(packed);
            }
            let (mut sum, dimensions) = (std::mem::take(tally), dimensions.to_vec());
            let unpack = move || {
                for packed in batch {
                    sum.add_packed(&packed, change, |it| dimensions.contains(&it));
                    sum.bound_bytes(MAX_REPORT_BYTES);
                }
                sum
            };
            *tally = off_thread(unpack).await;
        }
        Ok(())
    }
}

/// Names one rollup.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key(pub Scope, pub Period);

impl Key {
    /// From a row that starts with `scope`, `minutes` and `starts_at`.
    pub fn of(row: &Row) -> Result<Self, Error> {
        let start = row.try_get::<_, Timestamp>(2)?.into();
        Ok(Self(Scope(row.try_get(0)?), Period { minutes: row.try_get(1)?, start }))
    }
}

/// Some keys as three arrays, for `unnest($1, $2, $3)`.
pub(super) struct KeyColumns(Vec<Uuid>, Vec<i32>, Vec<Timestamp>);

impl KeyColumns {
    pub fn of(keys: &[Key]) -> Self {
        let row = |Key(scope, period): &Key| (scope.0, period.minutes, period.start.timestamp());
        let (scopes, minutes, starts) = keys.iter().map(row).collect();
        Self(scopes, minutes, starts)
    }

    pub fn parameters(&self) -> Parameters<'_> {
        params![self.0, self.1, self.2].into()
    }
}

/// The rows `k` of [`KeyColumns`], numbered from one.
pub(super) const KEYS: &str = "unnest($1, $2, $3) WITH ORDINALITY k(scope, minutes, starts_at, n)";
/// Whether a row `r` belongs to the key `k`.
pub(super) const HAS_KEY: &str =
    "(r.scope, r.minutes, r.starts_at) = (k.scope, k.minutes, k.starts_at)";

#[derive(Clone, Copy)]
pub(super) enum Extent {
    /// Only the row of `click_rollups`.
    MainRow,
    Whole,
}

/// Reads the rollups of as many of the first `keys` as fit into a little memory, and of at least
/// one. A rollup that does not exist is empty.
pub(super) async fn read_some(
    client: &Client,
    keys: &[Key],
    extent: Extent,
) -> Result<Vec<StoredRollup>, Error> {
    let keys = &keys[..keys.len().min(ROWS_AT_ONCE)];
    let of_values = |sum: &str| match extent {
        Extent::MainRow => "NULL".into(),
        Extent::Whole => format!("(SELECT {sum} FROM click_rollup_values r WHERE {HAS_KEY})"),
    };
    let sql = format!(
        "SELECT n, fits, CASE WHEN fits THEN packed END, (CASE WHEN fits THEN {} END)::bytea[] FROM (
             SELECT *, sum(bytes) OVER (ORDER BY n) - bytes < {BYTES_AT_ONCE} AS fits FROM {KEYS}, LATERAL (
                 SELECT packed, octet_length(packed) + coalesce({}, 0) AS bytes
                 FROM click_rollups r WHERE {HAS_KEY} LIMIT 1) main) k",
        of_values("array_agg(r.packed)"),
        of_values("sum(octet_length(r.packed))"),
    );
    let mut rollups = Vec::from_iter(keys.iter().map(|_| StoredRollup(None)));
    for row in client.query_typed(&sql, &KeyColumns::of(keys).parameters()).await? {
        let index = row.try_get::<_, i64>(0)? as usize - 1;
        if !row.try_get(1)? {
            rollups.truncate(index);
        } else if let Some(rollup) = rollups.get_mut(index) {
            rollup.0 = Some(row);
        }
    }
    Ok(rollups)
}

pub(super) struct StoredRollup(Option<Row>);

impl StoredRollup {
    pub fn add_to(&self, tally: &mut Tally) -> Result<(), Error> {
        let Some(row) = &self.0 else { return Ok(()) };
        let values: Option<Vec<&[u8]>> = row.try_get(3)?;
        for packed in values.into_iter().flatten().chain([row.try_get(2)?]) {
            tally.add_packed(packed, Change::Add, |_| true);
        }
        Ok(())
    }

    pub fn tally(&self) -> Result<Tally, Error> {
        let mut tally = Tally::default();
        self.add_to(&mut tally).map(|()| tally)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_period_is_covered_once_by_the_fewest_rollups() {
        let at = |text| Moment::parse(text).unwrap();
        let cover = Cover::of(&(at("2030-01-01T18:20Z")..at("2030-01-04T00:31Z")));
        let runs = (0..cover.minutes.len())
            .map(|n| format!("{} {} {}", cover.minutes[n], cover.starts[n], cover.ends[n]));
        assert_eq!(
            Vec::from_iter(runs),
            [
                "1440 2030-01-02T00:00:00Z 2030-01-04T00:00:00Z",
                "15 2030-01-01T18:30:00Z 2030-01-02T00:00:00Z",
                "15 2030-01-04T00:00:00Z 2030-01-04T00:30:00Z"
            ]
        );
        assert_eq!(
            cover.edges,
            [
                at("2030-01-01T18:20Z")..at("2030-01-01T18:30Z"),
                at("2030-01-04T00:30Z")..at("2030-01-04T00:31Z")
            ]
        );
    }
}
