//! Work on the database that no call has to wait for. Every replica does it, in short transactions.

use std::time::Duration;

use tokio_postgres::error::SqlState;

use super::Error;
use crate::{
    database::{
        Store,
        native::{answers, changes, history, migrations, search, sessions},
        postgres::Timeouts,
        reports::{self, backlog, regroup},
    },
    link::Moment,
};

/// Does a little of each job, and returns whether there may be more to do.
pub async fn catch_up(store: &mut Store) -> Result<bool, Error> {
    let transaction = store.begin(Timeouts::UPKEEP).await?;
    if !migrations::is_current(&transaction).await? {
        return Ok(false);
    }

    let has_indexed = search::index_pending(&transaction).await?;
    // These come last, since they make the storing of clicks wait until the commit.
    let has_counted = regroup::regroup_pending(&transaction).await?
        || backlog::count_backlog(&transaction).await?;
    transaction.commit().await?;
    Ok(has_indexed || has_counted)
}

/// Deletes what has been kept for long enough.
pub async fn prune(
    store: &mut Store,
    history_retention: Duration,
    now: Moment,
) -> Result<(), Error> {
    let transaction = store.begin(Timeouts::UPKEEP).await?;
    if migrations::is_current(&transaction).await? {
        history::prune(&transaction, now - history_retention).await?;
        answers::prune(&transaction).await?;
        sessions::prune(&transaction).await?;
        changes::prune_keys(&transaction).await?;
        if !backlog::has_backlog(&transaction).await? {
            reports::prune_visitors(&transaction, now).await?;
        }
    }
    Ok(transaction.commit().await?)
}

/// Makes the rollups agree with the links' present domains and tags. A role that may only read has
/// to leave that to the replicas.
pub(super) async fn regroup_all(store: &mut Store) -> Result<(), Error> {
    const READ_ONLY: [SqlState; 2] =
        [SqlState::INSUFFICIENT_PRIVILEGE, SqlState::READ_ONLY_SQL_TRANSACTION];
    loop {
        let transaction = store.begin(Timeouts::UPKEEP).await?;
        if !migrations::is_current(&transaction).await? {
            return Ok(());
        }
        match regroup::regroup_pending(&transaction).await {
            Ok(true) => transaction.commit().await?,
            Err(error) if !error.code().is_some_and(|it| READ_ONLY.contains(it)) => {
                return Err(error.into());
            }
            _ => return Ok(()),
        }
    }
}
