//! The two threads that verify passwords.
//!
//! A hash cannot be interrupted, and the costliest takes seconds. So costly hashes have a thread of
//! their own, and never delay an ordinary one. Each thread has one hash's memory in use at most.

use std::{io, sync::mpsc};

use tokio::sync::oneshot;
use uuid::Uuid;

use super::turns::{FairGuard, FairLock};
use crate::{
    link::PasswordHash,
    system::cores::{Helpers, Priority},
};

/// How many of one domain's passwords may wait for a thread. A further one gets 503, and does not
/// count as an attempt.
const MAX_WAITING: usize = 16;

pub(super) struct Hasher {
    turns: FairLock,
    jobs: mpsc::SyncSender<Job>,
}

struct Job {
    hash: PasswordHash,
    password: Vec<u8>,
    reply: oneshot::Sender<bool>,
    _turn: FairGuard,
}

impl Hasher {
    pub fn start(name: &str, helpers: Helpers) -> io::Result<Self> {
        // A job holds the turn, so there is never a second one.
        let (jobs, queue) = mpsc::sync_channel::<Job>(1);
        std::thread::Builder::new().name(name.into()).spawn(move || {
            helpers.enter(Priority::Low);
            for job in queue {
                _ = job.reply.send(job.hash.verifies(&job.password));
            }
        })?;
        Ok(Self { turns: FairLock::new(MAX_WAITING), jobs })
    }

    /// Returns `None` if the owner has too many waiting. If the future is dropped before its turn,
    /// nothing is hashed.
    pub async fn verify(&self, owner: Uuid, hash: PasswordHash, password: &[u8]) -> Option<bool> {
        let _turn = self.turns.take(owner).await?;
        let (reply, is_right) = oneshot::channel();
        self.jobs.try_send(Job { hash, password: password.to_vec(), reply, _turn }).ok()?;
        is_right.await.ok()
    }
}
