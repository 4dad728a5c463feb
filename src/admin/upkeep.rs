//! When this replica does the database's [upkeep](crate::manage::upkeep).

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};
use tracing::{debug, warn};

use super::Replica;
use crate::{link::Moment, manage::upkeep};

const CHECK_EVERY: Duration = Duration::from_secs(2);
const PRUNE_EVERY: Duration = Duration::from_secs(3600);
/// An outage is reported by the backend, so only a failure that lasts is worth a warning here.
const FAILURES_BEFORE_WARNING: u32 = 30;

pub(super) async fn run(replica: Arc<Replica>) {
    let (mut prune_at, mut failures) = (Instant::now(), 0);
    loop {
        sleep(CHECK_EVERY).await;
        if replica.schema().read_only_reason().is_some()
            || replica.pool.database.servers.is_read_only()
        {
            continue;
        }
        let Err(error) = work(&replica, &mut prune_at).await else {
            failures = 0;
            continue;
        };
        failures += 1;
        if failures == FAILURES_BEFORE_WARNING {
            warn!("the rollups, the search index or the history cannot be kept up: {error:#}");
        } else {
            debug!("cannot do the database's upkeep: {error:#}");
        }
    }
}

async fn work(replica: &Replica, prune_at: &mut Instant) -> anyhow::Result<()> {
    let mut store = replica.pool.get_for_hopd().await?;
    let caught_up = upkeep::catch_up(&mut store).await;
    if Instant::now() >= *prune_at {
        upkeep::prune(&mut store, replica.settings.history_retention, Moment::now()).await?;
        *prune_at = Instant::now() + PRUNE_EVERY;
    }
    Ok(caught_up?)
}
