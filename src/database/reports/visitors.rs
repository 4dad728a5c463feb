//! Finds each visitor's first click of a UTC day. A visitor is counted at that click, so counts of
//! visitors add up like any other.

use std::collections::{BTreeMap, HashSet};

use tokio_postgres::{Client, Error};

use super::{Subject, rollups::Scope};
use crate::{database::postgres::params, link::Moment};

/// A click that waited longer than this in a spool may count its visitor again.
const DAYS_KEPT: i64 = 3;
/// A visitor of more links than this in one day is a program, and what is stored for it stops growing.
const MAX_SCOPES: usize = 10_000;

/// Where a click was its visitor's first of the day. Each variant includes those before it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum FirstVisit {
    #[default]
    No = 0,
    OnLink = 1,
    OnDomain = 2,
    Anywhere = 3,
}

impl FirstVisit {
    /// From the column `first_visit`.
    pub(super) fn of(stored: Option<i16>) -> Self {
        let all = [Self::OnLink, Self::OnDomain, Self::Anywhere];
        all.into_iter().find(|&it| Some(it as i16) == stored).unwrap_or_default()
    }

    /// A tag's visitors are those of its links, added up, since a link takes its counts along when
    /// its tags change.
    pub(super) fn needed_for(subject: &Subject) -> Self {
        match subject {
            Subject::All => Self::Anywhere,
            Subject::Domains { tag: None, .. } => Self::OnDomain,
            Subject::Domains { .. } | Subject::Link(_) => Self::OnLink,
        }
    }
}

/// A person's click.
pub(super) struct Visit<'a> {
    pub at: Moment,
    pub visitor_hash: &'a [u8],
    pub link: Scope,
    pub domain: Scope,
}

/// The scopes that one visitor has been counted for on one day, by the random half of their ids.
#[derive(Default)]
struct SeenScopes {
    scopes: HashSet<[u8; 8]>,
    has_changed: bool,
}

fn short_id(scope: Scope) -> [u8; 8] {
    scope.0.as_u64_pair().1.to_be_bytes()
}

impl SeenScopes {
    fn add(&mut self, visit: &Visit) -> FirstVisit {
        let is_unknown = self.scopes.is_empty();
        let mut is_new = |scope: Scope| self.scopes.insert(short_id(scope));
        let first = match (is_new(visit.domain), is_new(visit.link)) {
            _ if is_unknown => FirstVisit::Anywhere,
            (_, false) => FirstVisit::No,
            (true, true) => FirstVisit::OnDomain,
            (false, true) => FirstVisit::OnLink,
        };
        self.has_changed |= first != FirstVisit::No && self.scopes.len() <= MAX_SCOPES;
        first
    }
}

/// Records the visits, which are in the order of their times. The caller holds the [lock](super::lock).
pub(super) async fn record(
    transaction: &Client,
    visits: &[Option<Visit<'_>>],
) -> Result<Vec<FirstVisit>, Error> {
    let key = |visit: &Visit<'_>| visit.at.day() as i32;
    let mut visitors: BTreeMap<_, _> = visits
        .iter()
        .flatten()
        .map(|it| ((key(it), it.visitor_hash), SeenScopes::default()))
        .collect();
    let (days, hashes): (Vec<_>, Vec<_>) = visitors.keys().copied().collect();
    let read = "SELECT n, counted_for FROM unnest($1, $2) WITH ORDINALITY k(day, visitor_hash, n), LATERAL (
        SELECT counted_for FROM hopd_visitors WHERE (day, visitor_hash) = (k.day, k.visitor_hash) LIMIT 1) v";
    for row in transaction.query_typed(read, &params![days, hashes]).await? {
        let (at, stored): (_, &[u8]) = (row.try_get::<_, i64>(0)? as usize - 1, row.try_get(1)?);
        visitors.entry((days[at], hashes[at])).or_default().scopes.extend(stored.as_chunks().0);
    }
    let firsts = visits.iter().map(|visit| match visit {
        Some(visit) => visitors.entry((key(visit), visit.visitor_hash)).or_default().add(visit),
        None => FirstVisit::No,
    });
    let firsts = firsts.collect();
    let changed = visitors.into_iter().filter(|(_, counted)| counted.has_changed);
    let (days, hashes, scopes): (Vec<_>, Vec<_>, Vec<Vec<u8>>) = changed
        .map(|((day, hash), counted)| (day, hash, counted.scopes.into_iter().flatten().collect()))
        .collect();
    let write = "INSERT INTO hopd_visitors SELECT * FROM unnest($1, $2, $3)
        ON CONFLICT (day, visitor_hash) DO UPDATE SET counted_for = excluded.counted_for";
    let columns = params![days, hashes, scopes];
    transaction.execute_typed(write, &columns).await?;
    Ok(firsts)
}

/// Forgets who has visited these scopes, and the visitors who have visited no other.
pub(super) async fn forget(transaction: &Client, scopes: &[Scope]) -> Result<(), Error> {
    let ids = Vec::from_iter(scopes.iter().map(|&it| short_id(it).to_vec()));
    let sql = "WITH changed AS (
            SELECT day, visitor_hash, string_agg(id, '') FILTER (WHERE gone IS NULL) AS kept
            FROM hopd_visitors CROSS JOIN generate_series(1, length(counted_for), 8) start
            CROSS JOIN substr(counted_for, start, 8) id LEFT JOIN unnest($1) gone ON gone = id
            GROUP BY 1, 2 HAVING count(gone) > 0),
        emptied AS (
            DELETE FROM hopd_visitors v USING changed c
            WHERE (v.day, v.visitor_hash) = (c.day, c.visitor_hash) AND kept IS NULL)
        UPDATE hopd_visitors v SET counted_for = kept FROM changed c
        WHERE (v.day, v.visitor_hash) = (c.day, c.visitor_hash) AND kept IS NOT NULL";
    transaction.execute_typed(sql, &params![ids]).await.map(drop)
}

/// Call this only when no older clicks are left to roll up.
pub async fn prune(client: &Client, now: Moment) -> Result<(), Error> {
    let sql = "DELETE FROM hopd_visitors WHERE day < $1";
    client.execute_typed(sql, &params![(now.day() - DAYS_KEPT)]).await.map(drop)
}
