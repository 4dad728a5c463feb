//! Checking a password: first the attempt limits, then Argon2 on a thread of its own.

use std::{cell::RefCell, collections::HashMap, net::IpAddr, sync::mpsc, time::Duration};

use sha2::{Digest, Sha256};
use tokio::{
    sync::oneshot,
    time::{Instant, timeout},
};
use tracing::warn;
use uuid::Uuid;

use super::{Backend, gates::write_timeout, session::Session};
use crate::{
    link::{Clearance, MAX_PASSWORD_BYTES, PasswordHash},
    miss::Petition,
    store::postgres::gates::{self, Attempt, Buckets},
};

/// Passwords waiting to be hashed. Past it, 503, and the attempt is not counted.
const MAX_WAITING: usize = 16;
/// Refusals remembered, so that a flood does not reach Postgres. Past it, all are forgotten.
const MAX_REFUSALS: usize = 16_384;
/// Short, since a right password elsewhere can give an attempt back.
const REFUSAL_LASTS: Duration = Duration::from_secs(1);
/// So that hashing gives way to whatever shares its core.
const NICENESS: i32 = 10;

type Job = (PasswordHash, Vec<u8>, oneshot::Sender<bool>);

pub struct Passwords {
    attempts_a_minute: i32,
    hasher: mpsc::SyncSender<Job>,
    session: Session,
    refusals: RefCell<HashMap<i64, Refusal>>,
}

#[derive(Clone, Copy)]
struct Refusal {
    at: Instant,
    wait_seconds: u32,
}

impl Passwords {
    /// One thread hashes, so memory is that of one hash.
    pub fn start(attempts_a_minute: u16) -> std::io::Result<Self> {
        let (hasher, jobs) = mpsc::sync_channel::<Job>(MAX_WAITING);
        std::thread::Builder::new().name("passwords".into()).spawn(move || {
            _ = rustix::process::nice(NICENESS);
            jobs.into_iter()
                .for_each(|(hash, password, reply)| _ = reply.send(hash.verifies(&password)));
        })?;
        Ok(Self {
            attempts_a_minute: attempts_a_minute.into(),
            hasher,
            session: Session::default(),
            refusals: RefCell::default(),
        })
    }

    pub(super) async fn check(
        &self,
        backend: &Backend,
        petition: &Petition,
    ) -> Result<(), Clearance> {
        let buckets = self.buckets(backend.installed().await, petition);
        let Some(hash) = self.attempt(backend, petition.link, &buckets).await? else {
            return Ok(());
        };
        let is_right = self.verify(petition, &hash).await;
        if is_right != Some(false) {
            let refund = self.session.run(backend, write_timeout(backend), async |client| {
                gates::refund(client, &buckets).await
            });
            _ = timeout(write_timeout(backend), refund).await;
            self.refusals.borrow_mut().remove(&buckets.narrowest());
        }
        match is_right {
            Some(true) => Ok(()),
            Some(false) => Err(Clearance::WrongPassword),
            None => Err(Clearance::Undecided),
        }
    }

    /// Returns the hash, or `None` if the password has just been removed.
    async fn attempt(
        &self,
        backend: &Backend,
        link: Uuid,
        buckets: &Buckets,
    ) -> Result<Option<String>, Clearance> {
        let remembered = || self.recent_refusal(buckets);
        let (limit, since) = (write_timeout(backend), Instant::now());
        let ask = async |client: &_| {
            // Those ahead in the queue may have been refused meanwhile, or have taken too long.
            if remembered().is_some() || since.elapsed() > limit {
                return Ok(remembered());
            }
            let attempt = gates::attempt(client, link, buckets).await?;
            if let Attempt::Refused { wait_seconds } = attempt {
                self.remember_refusal(buckets, wait_seconds);
            }
            anyhow::Ok(Some(attempt))
        };
        let attempt = match remembered() {
            Some(refusal) => Some(refusal),
            None => match timeout(2 * limit, self.session.run(backend, limit, ask)).await {
                Ok(Ok(attempt)) => attempt,
                _ => None,
            },
        };
        match attempt.ok_or(Clearance::Undecided)? {
            Attempt::Allowed(hash) => Ok(hash),
            Attempt::Refused { wait_seconds } => Err(Clearance::TooManyAttempts { wait_seconds }),
        }
    }

    fn recent_refusal(&self, buckets: &Buckets) -> Option<Attempt> {
        let Refusal { at, wait_seconds } = *self.refusals.borrow().get(&buckets.narrowest())?;
        (at.elapsed() < REFUSAL_LASTS).then_some(Attempt::Refused { wait_seconds })
    }

    fn remember_refusal(&self, buckets: &Buckets, wait_seconds: u32) {
        let mut refusals = self.refusals.borrow_mut();
        if refusals.len() >= MAX_REFUSALS {
            refusals.clear();
        }
        refusals.insert(buckets.narrowest(), Refusal { at: Instant::now(), wait_seconds });
    }

    async fn verify(&self, petition: &Petition, hash: &str) -> Option<bool> {
        let hash = PasswordHash::parse(hash)
            .inspect_err(|why| warn!(link = %petition.link, "its password_hash {why}"))
            .ok()?;
        if !(1..=MAX_PASSWORD_BYTES).contains(&petition.password.len()) {
            return Some(false);
        }
        let (reply, is_right) = oneshot::channel();
        self.hasher.try_send((hash, petition.password.clone(), reply)).ok()?;
        is_right.await.ok()
    }

    /// This address on this link, the link, and the address on any link.
    fn buckets(&self, install: Uuid, petition: &Petition) -> Buckets {
        let name = |link: Uuid, number: u128| {
            let digest = Sha256::digest(
                [install.as_u128(), link.as_u128(), number].map(u128::to_le_bytes).concat(),
            );
            digest.iter().take(8).fold(0, |name, &byte| name << 8 | i64::from(byte))
        };
        let (link, rate) = (petition.link, self.attempts_a_minute);
        let of_link = (name(link, u128::MAX), rate);
        if petition.is_proxy {
            return Buckets::from_iter([of_link]);
        }
        let network = match petition.client {
            IpAddr::V4(address) => u128::from(address.to_bits()) << 64,
            IpAddr::V6(address) => address.to_bits() >> 64,
        };
        // So many addresses share each lot that the table gives none of them away.
        let lot = u128::from(name(Uuid::max(), network) as u16);
        Buckets::from_iter([(name(link, lot), rate / 4), of_link, (name(Uuid::nil(), lot), rate)])
    }
}
