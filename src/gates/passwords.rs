//! Checking a password: first the attempt limits, then Argon2 on a thread of its own.

use std::{sync::mpsc, time::Duration};

use tokio::{sync::oneshot, time::timeout};
use tracing::warn;

use super::{Admission, GateRequest};
use crate::{
    database::{backend::Backend, native::Attempts},
    link::{MAX_PASSWORD_BYTES, PasswordHash, query},
    system::cores::Priority,
};

/// Passwords waiting to be hashed. Past it, 503, and the attempt is not counted.
const MAX_WAITING: usize = 16;
/// On a starved core, 503 comes before the connection is given up.
const LONGEST_WAIT: Duration = Duration::from_secs(8);

type Job = (PasswordHash, Vec<u8>, oneshot::Sender<bool>);

pub struct Passwords {
    hasher: mpsc::SyncSender<Job>,
    ours: Attempts,
    linkctrls: crate::linkctrl::attempts::Attempts,
}

impl Passwords {
    /// One thread hashes, so memory is that of one hash.
    pub fn start(attempts_a_minute: u16) -> std::io::Result<Self> {
        let (hasher, jobs) = mpsc::sync_channel::<Job>(MAX_WAITING);
        std::thread::Builder::new().name("passwords".into()).spawn(move || {
            _ = rustix::process::nice(Priority::Slow as i32);
            jobs.into_iter()
                .for_each(|(hash, password, reply)| _ = reply.send(hash.verifies(&password)));
        })?;
        Ok(Self {
            hasher,
            ours: Attempts::new(attempts_a_minute),
            linkctrls: crate::linkctrl::attempts::Attempts::new(attempts_a_minute),
        })
    }

    pub(super) async fn check(
        &self,
        backend: &Backend,
        request: &GateRequest,
    ) -> Result<(), Admission> {
        let is_attached = backend.is_attached();
        let hash = match is_attached {
            true => self.linkctrls.take(backend, request).await?,
            false => self.ours.take(backend, request).await?,
        };
        let Some(hash) = hash else { return Ok(()) };
        // LinkCtrl reads the query as part of the form, and takes no password from a form that it cannot read.
        let is_readable = !is_attached || query::is_valid(&request.query);
        let is_right = if is_readable { self.verify(request, &hash).await } else { Some(false) };
        match (is_right, is_attached) {
            (Some(false), _) => return Err(Admission::WrongPassword),
            (_, true) => self.linkctrls.refund(backend, request).await,
            (_, false) => self.ours.refund(backend, request).await,
        }
        is_right.map(drop).ok_or(Admission::Undecided)
    }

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
