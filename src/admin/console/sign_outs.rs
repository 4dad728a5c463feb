//! The sessions that have been ended, as far as this replica has to remember them.
//!
//! The admin token's cookie proves itself, so that it works in an outage. Each replica therefore
//! keeps a copy of the database's list of those that were ended. A sign-out that the database could
//! not be told of waits here until it can.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::time::sleep;
use tracing::debug;

use super::Console;
use crate::{
    admin::{Replica, access::transact},
    database::native::sessions,
    link::Moment,
    manage::sessions::{SessionId, id_of},
};

const SYNC_EVERY: Duration = Duration::from_secs(2);
/// A key's cookie cannot be checked in an outage, so anybody can add to these. One that does not
/// fit is forgotten, and the page that follows a sign-out in an outage allows for that.
const MAX_UNSTORED: usize = 1000;

pub(super) struct SignOuts(Mutex<Ended>);

struct Ended {
    /// The token's sessions, with their expiry. Only the token's holder can add to these.
    of_token: HashMap<SessionId, Moment>,
    /// What the database has not been told. The token's sessions have their expiry.
    unstored: HashMap<SessionId, Option<Moment>>,
    /// `of_token` may lack the sessions that began before this.
    known_since: Moment,
}

impl SignOuts {
    pub fn new(now: Moment) -> Self {
        let (of_token, unstored) = Default::default();
        Self(Mutex::new(Ended { of_token, unstored, known_since: now }))
    }

    fn ended(&self) -> MutexGuard<'_, Ended> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns false if there is no room for it.
    pub fn end_key_session(&self, session: &str) -> bool {
        let mut ended = self.ended();
        let has_room = ended.unstored.len() < MAX_UNSTORED;
        if has_room {
            ended.unstored.insert(id_of(session), None);
        }
        has_room
    }

    pub fn end_token_session(&self, session: &str, expires_at: Moment, now: Moment) {
        let mut ended = self.ended();
        ended.of_token.retain(|_, expiry| now < *expiry);
        ended.unstored.retain(|_, expiry| expiry.is_none_or(|it| now < it));
        ended.of_token.insert(id_of(session), expires_at);
        ended.unstored.insert(id_of(session), Some(expires_at));
    }

    pub fn has_ended(&self, session: &str) -> bool {
        let (ended, id) = (self.ended(), id_of(session));
        ended.of_token.contains_key(&id) || ended.unstored.contains_key(&id)
    }

    /// Whether this replica would know if a session of the token's that began then had been ended.
    pub fn covers(&self, began_at: Moment) -> bool {
        self.ended().known_since <= began_at
    }

    /// Tells the database of this replica's sign-outs, and reads those of the others.
    pub async fn sync(&self, replica: &Replica) -> anyhow::Result<()> {
        let stored = transact(replica, async |it| sessions::signed_out(it).await).await?;
        let unstored = {
            let (mut ended, now) = (self.ended(), Moment::now());
            ended.of_token.retain(|_, expiry| now < *expiry);
            ended.of_token.extend(stored);
            ended.known_since = Moment(0);
            ended.unstored.clone()
        };
        if !unstored.is_empty() {
            transact(replica, async |it| sessions::end(it, &unstored).await).await?;
            self.ended().unstored.retain(|id, _| !unstored.contains_key(id));
        }
        Ok(())
    }
}

pub(super) async fn keep_in_sync(console: Arc<Console>) {
    loop {
        sleep(SYNC_EVERY).await;
        let sign_outs = &console.sign_outs;
        let has_work =
            console.admin.access.token.is_some() || !sign_outs.ended().unstored.is_empty();
        if has_work
            && let Some(replica) = console.own_database()
            && let Err(error) = sign_outs.sync(replica).await
        {
            debug!("cannot read or store the console's sign-outs: {error:#}");
        }
    }
}
