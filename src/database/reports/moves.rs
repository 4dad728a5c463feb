//! Adds one scope's rollups to those of others, or subtracts them. A writer holds the [lock](super::lock).
//!
//! A move that is too much for one step starts by copying the rollups, which is quick. Later steps
//! use up the copy, while new clicks are stored. Until then, readers add or subtract what is left of it.

use std::collections::BTreeMap;

use tokio_postgres::{Client, Error, Row};

use super::{
    Dimension,
    changes::{self, Changes},
    rollups::{self, Extent, Key, Period, ROWS_AT_ONCE, Scope},
    tally::Change,
};
use crate::database::postgres::params;

/// About how many small rollups one step may write.
const WRITES_PER_STEP: usize = 10_000;
/// This much of a rollup's values takes as long to write as a small rollup.
const BYTES_PER_WRITE: usize = 500;

/// For each scope, the others that its rollups are added to or subtracted from.
pub(super) type Moves = BTreeMap<Scope, Vec<(Scope, Change)>>;

/// Carries out `moves` if that is quick, and returns true. Otherwise it leaves them to
/// [`finish_some`]. No earlier move may be unfinished.
pub(super) async fn begin(transaction: &Client, moves: &Moves) -> Result<bool, Error> {
    let (sources, copies, widths): (Vec<_>, Vec<_>, Vec<_>) =
        moves.iter().map(|(from, to)| (from.0, from.copy().0, to.len() as i64)).collect();
    let parameters = params![sources, copies, widths];
    let rows_of = |table: &str| {
        format!(
            "unnest($1, $2, $3) m(source, copy, width), LATERAL (SELECT * FROM {table} WHERE scope = source OFFSET 0) r"
        )
    };
    let (main, values) = (rows_of("click_rollups"), rows_of("click_rollup_values"));
    let is_quick = format!(
        "SELECT coalesce(sum(width * (1 + bytes / {BYTES_PER_WRITE})), 0) <= {WRITES_PER_STEP} FROM (
             SELECT width, octet_length(packed) FROM {main}
             UNION ALL SELECT width, octet_length(packed) FROM {values}) stored(width, bytes)"
    );
    if transaction.query_typed_one(&is_quick, &parameters).await?.try_get(0)? {
        return transfer(transaction, moves).await.map(|_| true);
    }
    let copy = format!(
        "WITH main AS (
             INSERT INTO click_rollups (scope, minutes, starts_at, clicks, bots, packed)
             SELECT m.copy, minutes, starts_at, clicks, bots, packed FROM {main})
         INSERT INTO click_rollup_values (scope, minutes, starts_at, dimension, packed)
         SELECT m.copy, minutes, starts_at, dimension, packed FROM {values}"
    );
    transaction.execute_typed(&copy, &parameters).await?;
    let rows = moves.iter().flat_map(|(from, to)| {
        to.iter().map(|&(scope, change)| (from.copy().0, scope.0, change as i16))
    });
    let (copies, scopes, changes): (Vec<_>, Vec<_>, Vec<_>) = rows.collect();
    let parameters = params![copies, scopes, changes];
    let record = "INSERT INTO hopd_moves SELECT * FROM unnest($1, $2, $3)";
    transaction.execute_typed(record, &parameters).await.map(|_| false)
}

/// Does one step of the unfinished moves. Returns false if there were none.
pub(super) async fn finish_some(transaction: &Client) -> Result<bool, Error> {
    let mut moves = Moves::new();
    for row in transaction.query_typed("SELECT copy, change, scope FROM hopd_moves", &[]).await? {
        let (copy, change) = copy_and_change(&row)?;
        moves.entry(copy).or_default().push((Scope(row.try_get(2)?), change));
    }
    let Some(width) = moves.values().map(Vec::len).max() else { return Ok(false) };
    let next = format!(
        "SELECT r.* FROM unnest($1) m(copy), LATERAL (
             SELECT scope, minutes, starts_at FROM click_rollups WHERE scope = m.copy OFFSET 0) r LIMIT {}",
        WRITES_PER_STEP.div_ceil(width)
    );
    let copies = Vec::from_iter(moves.keys().map(|it| it.0));
    let rows = transaction.query_typed(&next, &params![copies]).await?;
    let keys = rows.iter().map(Key::of).collect::<Result<Vec<_>, _>>()?;
    if keys.is_empty() {
        return transaction.batch_execute("DELETE FROM hopd_moves").await.map(|()| true);
    }
    let mut changes = Changes::default();
    let moved = move_some(transaction, &moves, &keys, &mut changes, &mut Vec::new()).await?;
    changes.write(transaction).await?;
    changes::delete(transaction, &keys[..moved]).await.map(|()| true)
}

/// The copies that are still to be added to these scopes, or subtracted from them. A copy is listed
/// once for each.
pub(super) async fn unfinished(
    client: &Client,
    scopes: &[Scope],
) -> Result<BTreeMap<Change, Vec<Scope>>, Error> {
    let sql = "SELECT copy, change FROM hopd_moves WHERE scope = ANY ($1)";
    let scopes = Vec::from_iter(scopes.iter().map(|it| it.0));
    let mut copies = BTreeMap::<_, Vec<_>>::new();
    for row in client.query_typed(sql, &params![scopes]).await? {
        let (copy, change) = copy_and_change(&row)?;
        copies.entry(change).or_default().push(copy);
    }
    Ok(copies)
}

fn copy_and_change(row: &Row) -> Result<(Scope, Change), Error> {
    Ok((Scope(row.try_get(0)?), Change::ALL[row.try_get::<_, i16>(1)? as usize]))
}

/// Carries out `moves` at once. Returns the periods of the rollups that it read and that had dropped values.
pub(super) async fn transfer(transaction: &Client, moves: &Moves) -> Result<Vec<Period>, Error> {
    let open = "DECLARE moved NO SCROLL CURSOR FOR SELECT scope, minutes, starts_at FROM click_rollups WHERE scope = ANY ($1)";
    let scopes = Vec::from_iter(moves.keys().map(|it| it.0));
    transaction.execute_typed(open, &params![scopes]).await?;
    let fetch = format!("FETCH {ROWS_AT_ONCE} FROM moved");
    let (mut changes, mut inexact) = (Changes::default(), Vec::new());
    while let rows @ [_, ..] = &transaction.query_typed(&fetch, &[]).await?[..] {
        let keys = rows.iter().map(Key::of).collect::<Result<Vec<_>, _>>()?;
        let mut rest = &keys[..];
        while !rest.is_empty() {
            rest = &rest[move_some(transaction, moves, rest, &mut changes, &mut inexact).await?..];
        }
    }
    transaction.batch_execute("CLOSE moved").await?;
    changes.write(transaction).await.map(|()| inexact)
}

/// Moves the rollups of the first `keys`, and returns how many. The caller writes what is left in `changes`.
async fn move_some(
    transaction: &Client,
    moves: &Moves,
    keys: &[Key],
    changes: &mut Changes,
    inexact: &mut Vec<Period>,
) -> Result<usize, Error> {
    let stored = rollups::read_some(transaction, keys, Extent::Whole).await?;
    for (stored, &Key(from, period)) in stored.iter().zip(keys) {
        let moved = stored.tally()?;
        inexact.extend((!moved.unnamed.is_empty()).then_some(period));
        for &(scope, change) in &moves[&from] {
            changes.edit(Key(scope, period), change, |tally| {
                tally.add_quarters(&moved, change);
                tally.add_values(&moved, change, Dimension::is_counted_for_groups);
            });
            changes.write_if_many(transaction).await?;
        }
    }
    Ok(stored.len())
}
