//! Checks a password: first against the limits on attempts, and then against its hash. Domains take
//! turns at both.

use std::{cell::RefCell, pin::pin, rc::Rc, time::Duration};

use tokio::time::timeout;
use tracing::warn;

use super::{GateRequest, GateStores, hashers::Hasher, messages::Reply, turns::FairLock};
use crate::{
    database::{
        DatabaseIdentity,
        postgres::Pipeline,
        schema::{AttemptCounter, AttemptOutcome, PasswordAttempt},
    },
    link::{Admission, MAX_PASSWORD_BYTES, PasswordHash, query},
    system::cores::Helpers,
};

/// How many of one domain's attempts may wait to be counted. A further one gets 503.
const MAX_UNCOUNTED: usize = 4096;
/// Away from the database, the next attempt is sent after this long, and not after a round trip.
const FAR_TURN: Duration = Duration::from_millis(10);
/// How long a visitor waits for the hashing thread. If that thread is starved of CPU, they get 503
/// before their connection times out.
const LONGEST_WAIT: Duration = Duration::from_secs(8);

pub struct Passwords {
    ordinary: Hasher,
    costly: Hasher,
    /// The counter has one connection, which serves in order of arrival.
    turns_at_counter: FairLock,
    pipeline: Rc<Pipeline>,
    attempts_per_minute: u16,
    /// The attempt counter, and the database that it was made for. It is replaced if the database
    /// changes.
    counter: RefCell<Option<(DatabaseIdentity, Rc<dyn AttemptCounter>)>>,
}

impl Passwords {
    pub fn start(
        attempts_per_minute: u16,
        pipeline: Rc<Pipeline>,
        helpers: Helpers,
    ) -> std::io::Result<Self> {
        Ok(Self {
            ordinary: Hasher::start("passwords", helpers)?,
            costly: Hasher::start("costly-hashes", helpers)?,
            turns_at_counter: FairLock::new(MAX_UNCOUNTED),
            pipeline,
            attempts_per_minute,
            counter: RefCell::default(),
        })
    }

    /// If `reply` is closed while the password waits for a thread, it is not hashed.
    pub(super) async fn check(
        &self,
        stores: &GateStores,
        request: &GateRequest,
        reply: &mut Reply,
    ) -> Result<(), Admission> {
        let identity = stores.connections.identified().await;
        let counter = self.counter(identity);
        let turn = self.turns_at_counter.take(request.link.owner());
        let Ok(Some(turn)) = timeout(stores.patience(), turn).await else {
            return Err(Admission::Undecided);
        };
        let attempt = PasswordAttempt {
            link: request.link.id,
            key: &request.link.key,
            client: (!request.is_proxy).then_some(request.client),
            database_id: identity.id,
            postgres: &self.pipeline,
            timeouts: stores.timeouts(),
            redis: stores.connections.redis(),
            redis_timeout: stores.connections.timeouts.invalidation,
        };

        let mut taking = pin!(stores.for_visitor(counter.take(&attempt)));
        let longest_turn = if stores.connections.is_far() { FAR_TURN } else { Duration::MAX };
        let in_turn = timeout(longest_turn, &mut taking).await;
        drop(turn);
        let taken = match in_turn {
            Ok(taken) => taken,
            Err(_) => taking.await,
        };
        let hash = match taken {
            Ok(AttemptOutcome::Allowed(Some(hash))) => hash,
            Ok(AttemptOutcome::Allowed(None)) => return Ok(()),
            Ok(AttemptOutcome::Refused { wait_seconds }) => {
                return Err(Admission::TooManyAttempts { wait_seconds });
            }
            Err(_) => return Err(Admission::Undecided),
        };
        let is_readable = !identity.schema.serving_policy().needs_wellformed_query
            || query::is_valid(&request.query);
        let is_right =
            if is_readable { self.verify(request, &hash, reply).await } else { Some(false) };
        if is_right == Some(false) {
            return Err(Admission::WrongPassword);
        }
        _ = stores.for_visitor(counter.refund(&attempt)).await;
        is_right.map(drop).ok_or(Admission::Undecided)
    }

    fn counter(&self, identity: DatabaseIdentity) -> Rc<dyn AttemptCounter> {
        let mut kept = self.counter.borrow_mut();
        kept.take_if(|(made_for, _)| *made_for != identity);
        let new = || (identity, identity.schema.attempt_counter(self.attempts_per_minute));
        Rc::clone(&kept.get_or_insert_with(new).1)
    }

    /// Returns whether the password is right, or `None` if it could not be checked.
    async fn verify(&self, request: &GateRequest, hash: &str, reply: &mut Reply) -> Option<bool> {
        let hash = PasswordHash::parse(hash)
            .inspect_err(|why| warn!(link = %request.link.id, "its password_hash {why}"))
            .ok()?;
        if !(1..=MAX_PASSWORD_BYTES).contains(&request.password.len()) {
            return Some(false);
        }
        let hasher = if hash.is_costly() { &self.costly } else { &self.ordinary };
        let is_right = hasher.verify(request.link.owner(), hash, &request.password);
        tokio::select! {
            biased;
            () = reply.closed() => None,
            is_right = timeout(LONGEST_WAIT, is_right) => is_right.ok()?,
        }
    }
}
