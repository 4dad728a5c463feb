//! Writes to the rollups. The caller holds the [lock](super::lock).
//!
//! Each batch of clicks writes its rollups' main rows again, so those are kept small. When a
//! dimension has many values there, they move to its row of `click_rollup_values`.

use std::collections::BTreeMap;

use tokio_postgres::{Client, Error};

use super::{
    Dimension, Tally,
    rollups::{self, Extent, HAS_KEY, KEYS, Key, KeyColumns, ROWS_AT_ONCE},
    tally::{Change, MAX_VALUES},
};
use crate::database::postgres::params;

const MAX_VALUES_IN_MAIN_ROW: usize = 500;
/// Changes are written once they have this many values, which bounds their memory.
const VALUES_PER_WRITE: usize = 200_000;

/// What is to be added to some rollups.
#[derive(Default)]
pub(super) struct Changes {
    tallies: BTreeMap<Key, Tally>,
    value_count: usize,
    subtracts: bool,
}

impl Changes {
    /// `edit` adds to the rollup, or subtracts from it, as `change` says.
    pub fn edit(&mut self, key: Key, change: Change, edit: impl FnOnce(&mut Tally)) {
        let tally = self.tallies.entry(key).or_default();
        let before = tally.value_count();
        edit(tally);
        self.subtracts |= change != Change::Add;
        if !self.subtracts {
            tally.bound(MAX_VALUES, Dimension::ALL.len());
        }
        self.value_count = self.value_count + tally.value_count() - before;
    }

    pub fn are_many(&self) -> bool {
        self.tallies.len() >= ROWS_AT_ONCE || self.value_count >= VALUES_PER_WRITE
    }

    pub async fn write_if_many(&mut self, transaction: &Client) -> Result<(), Error> {
        if self.are_many() {
            std::mem::take(self).write(transaction).await?;
        }
        Ok(())
    }

    /// Puts the tallies in the place of their rollups, and returns the keys of those. A rollup that
    /// has more clicks than its tally is left as it is, since those could not be counted again.
    pub async fn replace(mut self, transaction: &Client) -> Result<Vec<Key>, Error> {
        let keys = Vec::from_iter(self.tallies.keys().copied());
        let sql = format!(
            "SELECT n, clicks + bots FROM {KEYS}, LATERAL (SELECT clicks, bots FROM click_rollups r WHERE {HAS_KEY} LIMIT 1) stored"
        );
        for row in transaction.query_typed(&sql, &KeyColumns::of(&keys).parameters()).await? {
            let key = keys[row.try_get::<_, i64>(0)? as usize - 1];
            let total = self.tallies[&key].total();
            if total.clicks + total.bots < row.try_get(1)? {
                self.tallies.remove(&key);
            }
        }
        let keys = Vec::from_iter(self.tallies.keys().copied());
        delete(transaction, &keys).await?;
        self.write(transaction).await.map(|()| keys)
    }

    pub async fn write(mut self, transaction: &Client) -> Result<(), Error> {
        let all_keys = Vec::from_iter(self.tallies.keys().copied());
        let mut rest = &all_keys[..];
        while !rest.is_empty() {
            let stored = rollups::read_some(transaction, rest, Extent::MainRow).await?;
            let keys;
            (keys, rest) = rest.split_at(stored.len());
            // A value has to be subtracted where it is kept, or its text would stay there.
            let moved_out = if self.subtracts {
                moved_dimensions(transaction, keys).await?
            } else {
                BTreeMap::new()
            };
            let (mut rows, mut emptied) = (Vec::with_capacity(keys.len()), Vec::new());
            for (&key, stored) in keys.iter().zip(stored) {
                let mut tally = self.tallies.remove(&key).unwrap_or_default();
                stored.add_to(&mut tally)?;
                let total = tally.total();
                if total.is_empty() {
                    emptied.push(key);
                    continue;
                }
                let mut large = tally.dimensions_with_more_than(MAX_VALUES_IN_MAIN_ROW);
                large.extend(moved_out.get(&key).into_iter().flatten());
                large.sort_unstable();
                large.dedup();
                for dimension in large {
                    move_out(transaction, key, dimension, tally.take(dimension)).await?;
                }
                if self.subtracts {
                    tally.settle();
                }
                rows.push((key, total.clicks, total.bots, tally.pack()));
            }
            write_main_rows(transaction, rows).await?;
            delete(transaction, &emptied).await?;
        }
        Ok(())
    }
}

async fn write_main_rows(
    transaction: &Client,
    rows: Vec<(Key, i64, i64, Vec<u8>)>,
) -> Result<(), Error> {
    let (keys, clicks, bots, packed): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) = rows.into_iter().collect();
    let keys = KeyColumns::of(&keys);
    let mut parameters = keys.parameters();
    parameters.extend(params![clicks, bots, packed]);
    let sql = "INSERT INTO click_rollups (scope, minutes, starts_at, clicks, bots, packed)
        SELECT * FROM unnest($1, $2, $3, $4, $5, $6) ON CONFLICT (scope, minutes, starts_at)
        DO UPDATE SET clicks = excluded.clicks, bots = excluded.bots, packed = excluded.packed";
    transaction.execute_typed(sql, &parameters).await.map(drop)
}

/// The dimensions of each rollup that have a row of `click_rollup_values`.
async fn moved_dimensions(
    transaction: &Client,
    keys: &[Key],
) -> Result<BTreeMap<Key, Vec<Dimension>>, Error> {
    let sql = format!(
        "SELECT n, dimension FROM {KEYS}, LATERAL (SELECT dimension FROM click_rollup_values r WHERE {HAS_KEY} OFFSET 0) moved"
    );
    let mut moved = BTreeMap::<_, Vec<_>>::new();
    for row in transaction.query_typed(&sql, &KeyColumns::of(keys).parameters()).await? {
        let dimension = Dimension::ALL.get(row.try_get::<_, i16>(1)? as usize).map(|it| it.0);
        moved.entry(keys[row.try_get::<_, i64>(0)? as usize - 1]).or_default().extend(dimension);
    }
    Ok(moved)
}

/// Adds `values`, which are all of one dimension, to their row of `click_rollup_values`.
async fn move_out(
    transaction: &Client,
    Key(scope, period): Key,
    dimension: Dimension,
    mut values: Tally,
) -> Result<(), Error> {
    let (start, number) = (period.start.timestamp(), dimension as i16);
    let key = params![scope.0, period.minutes, start, number];
    let read = "SELECT packed FROM click_rollup_values WHERE (scope, minutes, starts_at, dimension) = ($1, $2, $3, $4)";
    if let Some(row) = transaction.query_typed_opt(read, &key).await? {
        values.add_packed(row.try_get(0)?, Change::Add, |_| true);
    }
    values.settle();
    values.keep_heaviest(MAX_VALUES);
    let packed = values.pack();
    let write = "INSERT INTO click_rollup_values (scope, minutes, starts_at, dimension, packed) VALUES ($1, $2, $3, $4, $5)
        ON CONFLICT (scope, minutes, starts_at, dimension) DO UPDATE SET packed = excluded.packed";
    let parameters = [&key[..], &params![packed]].concat();
    transaction.execute_typed(write, &parameters).await.map(drop)
}

pub(super) async fn delete(transaction: &Client, keys: &[Key]) -> Result<(), Error> {
    if keys.is_empty() {
        return Ok(());
    }
    let keys = KeyColumns::of(keys);
    for table in ["click_rollups", "click_rollup_values"] {
        // The rows are found by their index, whatever Postgres believes the table's size to be.
        let sql = format!(
            "DELETE FROM {table} WHERE ctid = ANY (ARRAY(
                 SELECT address FROM {KEYS}, LATERAL (SELECT ctid AS address FROM {table} r WHERE {HAS_KEY} OFFSET 0) found))"
        );
        transaction.execute_typed(&sql, &keys.parameters()).await?;
    }
    Ok(())
}
