//! Records when each key was last used. A call only leaves a note, so it neither writes nor waits.

use std::{
    collections::HashMap,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use tokio::{sync::Notify, time::sleep};
use tracing::debug;
use uuid::Uuid;

use super::transact;
use crate::{
    admin::Replica,
    database::native::keys::{self, KeyRow},
    link::Moment,
};

/// A key's stored time may be this much older than its last use.
const PRECISION: Duration = Duration::from_secs(60);
const BETWEEN_WRITES: Duration = Duration::from_millis(250);
/// The most keys that wait to be written. One that does not fit, or whose write fails, is noted
/// again by its next call.
const MAX_UNWRITTEN: usize = 10_000;

#[derive(Default)]
pub(super) struct Uses {
    unwritten: Mutex<HashMap<Uuid, Moment>>,
    noted: Notify,
}

impl Uses {
    pub fn note(&self, key: &KeyRow, now: Moment) {
        if key.last_used_at.is_some_and(|at| now < at + PRECISION) {
            return;
        }
        let mut unwritten = self.unwritten.lock().unwrap_or_else(PoisonError::into_inner);
        if unwritten.len() < MAX_UNWRITTEN {
            unwritten.insert(key.id, now);
        }
        self.noted.notify_one();
    }

    pub async fn write_for_ever(&self, replica: &Replica) {
        loop {
            self.noted.notified().await;
            if let Err(error) = self.write(replica).await {
                debug!("cannot record the use of keys: {error:#}");
            }
            sleep(BETWEEN_WRITES).await;
        }
    }

    async fn write(&self, replica: &Replica) -> anyhow::Result<()> {
        let uses =
            std::mem::take(&mut *self.unwritten.lock().unwrap_or_else(PoisonError::into_inner));
        transact(replica, async |it| keys::record_uses(it, &uses).await).await
    }
}
