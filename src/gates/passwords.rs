//! Checks a password: first against the limits on attempts, and then with Argon2 on a thread of its
//! own.

use std::{cell::RefCell, rc::Rc, sync::mpsc, time::Duration};

use tokio::{sync::oneshot, time::timeout};
use tracing::warn;

use super::{Admission, GateRequest};
use crate::{
    database::{
        DatabaseIdentity,
        backend::Backend,
        schema::{AttemptCounter, AttemptError, PasswordAttempt},
    },
    link::{MAX_PASSWORD_BYTES, PasswordHash, query},
    system::cores::{Helpers, Priority},
};

/// How many passwords may wait to be hashed. A further one gets 503, and does not count as an
/// attempt.
const MAX_WAITING: usize = 16;
/// How long a visitor waits for the hashing thread. If that thread is starved of CPU, they get 503
/// before their connection times out.
const LONGEST_WAIT: Duration = Duration::from_secs(8);

type Job = (PasswordHash, Vec<u8>, oneshot::Sender<bool>);

pub struct Passwords {
    hasher: mpsc::SyncSender<Job>,
    attempts_per_minute: u16,
    /// The attempt counter, and the database that it was made for. It is replaced if the database
    /// changes.
    counter: RefCell<Option<(DatabaseIdentity, Rc<dyn AttemptCounter>)>>,
}

impl Passwords {
    /// Only one thread hashes, so that no more than one hash's memory is ever in use.
    pub fn start(attempts_per_minute: u16, helpers: Helpers) -> std::io::Result<Self> {
        let (hasher, jobs) = mpsc::sync_channel::<Job>(MAX_WAITING);
        std::thread::Builder::new().name("passwords".into()).spawn(move || {
            helpers.enter(Priority::Low);
            jobs.into_iter()
                .for_each(|(hash, password, reply)| _ = reply.send(hash.verifies(&password)));
        })?;
        Ok(Self { hasher, attempts_per_minute, counter: RefCell::default() })
    }

    pub(super) async fn check(
        &self,
        backend: &Backend,
        request: &GateRequest,
    ) -> Result<(), Admission> {
        let identity = backend.identified().await;
        let counter = self.counter(identity);
        let attempt = PasswordAttempt {
            link: request.link.id,
            key: request.link.key.clone(),
            client: (!request.is_proxy).then_some(request.client),
        };
        let hash = match counter.take(backend, &attempt).await {
            Ok(Some(hash)) => hash,
            Ok(None) => return Ok(()),
            Err(AttemptError::TooMany { wait_seconds }) => {
                return Err(Admission::TooManyAttempts { wait_seconds });
            }
            Err(AttemptError::Unavailable) => return Err(Admission::Undecided),
        };
        let is_readable = !identity.schema.serving_policy().needs_wellformed_query
            || query::is_valid(&request.query);
        let is_right = if is_readable { self.verify(request, &hash).await } else { Some(false) };
        if is_right == Some(false) {
            return Err(Admission::WrongPassword);
        }
        counter.refund(backend, &attempt).await;
        is_right.map(drop).ok_or(Admission::Undecided)
    }

    fn counter(&self, identity: DatabaseIdentity) -> Rc<dyn AttemptCounter> {
        let mut kept = self.counter.borrow_mut();
        kept.take_if(|(made_for, _)| *made_for != identity);
        Rc::clone(
            &kept
                .get_or_insert_with(|| {
                    (identity, identity.schema.attempt_counter(self.attempts_per_minute))
                })
                .1,
        )
    }

    /// Returns whether the password is right, or `None` if it could not be checked.
    async fn verify(&self, request: &GateRequest, hash: &str) -> Option<bool> {
        let hash = PasswordHash::parse(hash)
            .inspect_err(|why| warn!(link = %request.link.id, "its password_hash {why}"))
            .ok()?;
        if !(1..=MAX_PASSWORD_BYTES).contains(&request.password.len()) {
            return Some(false);
        }
        let (reply, is_right) = oneshot::channel();
        self.hasher.try_send((hash, request.password.clone(), reply)).ok()?;
        timeout(LONGEST_WAIT, is_right).await.ok()?.ok()
    }
}
