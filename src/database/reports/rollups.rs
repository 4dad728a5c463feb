//! The table `click_rollups`: its keys, the rows that cover a period, and changing its rows.

use std::{collections::BTreeMap, convert::identity, ops::Range, time::Duration};

use jiff::Timestamp;
use tokio_postgres::{Client, Error, Row, types::Type};
use uuid::Uuid;

use super::{Quarter, Tally};
use crate::link::Moment;

/// Changes are written once there are this many, which bounds their memory.
const ROWS_PER_WRITE: usize = 5000;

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

    /// The links with this tag, among those of a domain.
    pub fn tag(self, tag: &str) -> Self {
        Self(Uuid::new_v5(&self.0, tag.as_bytes()))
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

    /// The quarter and the day that a click belongs to.
    pub fn both_at(moment: Moment) -> [Self; 2] {
        [Self::QUARTER, Self::DAY]
            .map(|minutes| Self { minutes, start: round_down(moment, minutes) })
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
    /// The rollups `r` of a `wanted.scope`, in terms of [`parameters`](Self::parameters). `OFFSET 0` keeps
    /// Postgres to one scan of the index for each run.
    pub const ROLLUPS: &str = "unnest($1, $2, $3) run(minutes, starts_at, ends_at), LATERAL (
        SELECT * FROM click_rollups WHERE scope = wanted.scope AND minutes = run.minutes
            AND starts_at >= run.starts_at AND starts_at < run.ends_at OFFSET 0) r";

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

    pub fn parameters(&self) -> Vec<(&(dyn tokio_postgres::types::ToSql + Sync), Type)> {
        vec![
            (&self.minutes, Type::INT4_ARRAY),
            (&self.starts, Type::TIMESTAMPTZ_ARRAY),
            (&self.ends, Type::TIMESTAMPTZ_ARRAY),
        ]
    }

    /// Each row holds a packed tally.
    pub async fn read(&self, client: &Client, scopes: &[Scope]) -> Result<Vec<Row>, Error> {
        let (scopes, mut parameters) =
            (Vec::from_iter(scopes.iter().map(|it| it.0)), self.parameters());
        parameters.push((&scopes, Type::UUID_ARRAY));
        client
            .query_typed(
                &format!("SELECT tally FROM unnest($4) wanted(scope), {}", Self::ROLLUPS),
                &parameters,
            )
            .await
    }
}

/// What is to be added to some rollups. The caller holds the [lock](super::lock).
#[derive(Default)]
pub(super) struct Changes(BTreeMap<(Scope, Period), Tally>);

impl Changes {
    pub fn to(&mut self, scope: Scope, period: Period) -> &mut Tally {
        self.0.entry((scope, period)).or_default()
    }

    pub async fn write_if_many(&mut self, transaction: &Client) -> Result<(), Error> {
        if self.0.len() >= ROWS_PER_WRITE {
            std::mem::take(self).write(transaction).await?;
        }
        Ok(())
    }

    pub async fn write(self, transaction: &Client) -> Result<(), Error> {
        let changes = self.0.into_iter().map(|((scope, period), tally)| {
            (scope.0, period.minutes, period.start.timestamp(), tally)
        });
        let (scopes, minutes, starts, mut tallies): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
            changes.collect();
        let keys = [
            (&scopes as _, Type::UUID_ARRAY),
            (&minutes as _, Type::INT4_ARRAY),
            (&starts as _, Type::TIMESTAMPTZ_ARRAY),
        ];
        let read = "SELECT n, tally FROM unnest($1, $2, $3) WITH ORDINALITY k(scope, minutes, starts_at, n), LATERAL (
            SELECT tally FROM click_rollups WHERE (scope, minutes, starts_at) = (k.scope, k.minutes, k.starts_at) LIMIT 1) r";
        for row in transaction.query_typed(read, &keys).await? {
            tallies[row.try_get::<_, i64>(0)? as usize - 1].add_packed(
                row.try_get(1)?,
                identity,
                |_| true,
            );
        }
        let sums = tallies.into_iter().map(|it| (it.total().clicks, it.total().bots, it.pack()));
        let (clicks, bots, packed): (Vec<_>, Vec<_>, Vec<_>) = sums.collect();
        let sums = [
            (&clicks as _, Type::INT8_ARRAY),
            (&bots as _, Type::INT8_ARRAY),
            (&packed as _, Type::BYTEA_ARRAY),
        ];
        let write = "INSERT INTO click_rollups (scope, minutes, starts_at, clicks, bots, tally)
            SELECT * FROM unnest($1, $2, $3, $4, $5, $6) ON CONFLICT (scope, minutes, starts_at)
            DO UPDATE SET clicks = excluded.clicks, bots = excluded.bots, tally = excluded.tally";
        let all = [keys, sums].concat();
        transaction.execute_typed(write, &all).await?;
        if clicks.iter().zip(&bots).any(|(&clicks, &bots)| clicks <= 0 && bots <= 0) {
            let delete = "DELETE FROM click_rollups r USING unnest($1, $2, $3, $4, $5) k(scope, minutes, starts_at, clicks, bots)
                WHERE (r.scope, r.minutes, r.starts_at) = (k.scope, k.minutes, k.starts_at) AND k.clicks <= 0 AND k.bots <= 0";
            transaction.execute_typed(delete, &all[..5]).await?;
        }
        Ok(())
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
