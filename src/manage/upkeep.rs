//! Work on the database that no call has to wait for. Every replica that is near it does it, in short
//! transactions. If none is, the nearest does.

use std::time::Duration;

use tracing::warn;

use super::Error;
use crate::{
    database::{
        Store, Transaction,
        native::{answers, changes, history, nearest, search, sessions},
        pending::{self, Job},
        postgres::Timeouts,
        reports::{self, backlog, regroup},
    },
    link::Moment,
};

/// Works until nothing is left to do. Each job has transactions of its own, so one that fails holds
/// up no other. Its error is returned when the others have ended.
pub async fn catch_up(store: &mut Store) -> Result<(), Error> {
    let mut tasks = vec![Task::Queue(Job::Search), Task::Queue(Job::Regroup), Task::Backlog];
    let mut outcome = Ok(());
    while nearest::claim(&store.connection, nearest::Job::Upkeep).await? {
        let (mut has_worked, mut working) = (false, Vec::new());
        for task in tasks {
            match step(store, task).await? {
                Ok(has_done_some) => {
                    has_worked |= has_done_some;
                    working.push(task);
                }
                Err(error) => outcome = Err(error.into()),
            }
        }
        if !has_worked {
            break;
        }
        tasks = working;
    }
    outcome
}

#[derive(Clone, Copy)]
enum Task {
    Queue(Job),
    Backlog,
}

/// Does one batch, and returns whether there was any. The outer error means that the database
/// cannot be used at all.
async fn step(store: &mut Store, task: Task) -> Result<Result<bool, tokio_postgres::Error>, Error> {
    let transaction = store.begin(Timeouts::UPKEEP).await?;
    let done = match task {
        Task::Queue(Job::Search) => search::index_pending(&transaction).await,
        Task::Queue(Job::Regroup) => regroup::regroup_pending(&transaction).await,
        Task::Backlog => backlog::count_backlog(&transaction).await,
    };
    let error = match done {
        Ok(has_worked) => return Ok(transaction.commit().await.map(|()| has_worked)),
        Err(error) => error,
    };
    transaction.rollback().await?;
    if let Task::Queue(job) = task {
        let transaction = store.begin(Timeouts::UPKEEP).await?;
        if let Some(link) = pending::set_aside(&transaction, job).await? {
            let why = error.as_db_error().map_or(error.to_string(), |it| it.message().into());
            warn!(%link, ?job, "this link's upkeep fails, and is tried again in a minute: {why}");
        }
        transaction.commit().await?;
    }
    Ok(Err(error))
}

/// Deletes what has been kept for long enough. If one table fails, the others are still pruned.
pub async fn prune(
    store: &mut Store,
    history_retention: Duration,
    now: Moment,
) -> Result<(), Error> {
    let upkeep = Timeouts::UPKEEP;
    let visitors = async |transaction: &Transaction| {
        if backlog::has_backlog(transaction).await? {
            return Ok(());
        }
        reports::prune_visitors(transaction, now).await
    };
    let outcomes = [
        store.transact(upkeep, async |it| history::prune(it, now - history_retention).await).await,
        store.transact(upkeep, async |it| answers::prune(it).await).await,
        store.transact(upkeep, async |it| sessions::prune(it).await).await,
        store.transact(upkeep, async |it| changes::prune_keys(it).await).await,
        store.transact(upkeep, visitors).await,
    ];
    Ok(outcomes.into_iter().collect::<Result<(), _>>()?)
}
