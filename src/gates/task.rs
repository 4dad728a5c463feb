//! Answers what a worker cannot decide alone. Whatever fails here is undecided, never open.

use std::rc::Rc;

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use super::{
    Passwords, returning,
    secrets::TenantSecrets,
    spending::{self, SpendRequest},
};
use crate::{
    cache::coherence::{GateRequest, GateResult},
    database::{backend::Backend, postgres::Timeouts},
    link::{Admission, GateCheck, GateQuestion},
};

/// Past this many petitions in hand, more wait in their channel, and past its size get 503.
const MAX_OPEN: usize = 4096;
/// What workers ask. Each kind has its own room, so that a flood of the second costs the first nothing.
pub struct GateQueues {
    pub gates: mpsc::Receiver<GateRequest>,
    /// Whether a visitor is returning, which has an answer by default.
    pub best_effort: mpsc::Receiver<GateRequest>,
}

pub async fn run(backend: Rc<Backend>, petitions: GateQueues, passwords: Passwords) {
    let ((turnstile, queue), signatures) = (mpsc::channel(MAX_OPEN), TenantSecrets::default());
    let hear = async |mut petitions: mpsc::Receiver<GateRequest>, room: usize| {
        let mut open = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(petition) = petitions.recv(), if open.len() < room => open.push(rule(&backend, &passwords, &signatures, &turnstile, petition)),
                Some(()) = open.next() => {}
                else => break,
            }
        }
    };
    tokio::join!(
        hear(petitions.gates, MAX_OPEN),
        spending::run(&backend, queue),
        hear(petitions.best_effort, MAX_OPEN / 4),
    );
}

async fn rule(
    backend: &Backend,
    passwords: &Passwords,
    signatures: &TenantSecrets,
    turnstile: &mpsc::Sender<SpendRequest>,
    petition: GateRequest,
) {
    let ruling = match petition.question {
        GateQuestion::IsReturning => GateResult::IsReturning(
            returning::is_returning(backend, &petition).await.unwrap_or(false),
        ),
        GateQuestion::Remember => {
            returning::remember(backend, &petition).await;
            return;
        }
        GateQuestion::IsSigned => GateResult::Signature(signatures.check(backend, &petition).await),
        GateQuestion::MayPass(pass) => {
            let clearance = clear(backend, passwords, turnstile, &petition, pass).await;
            GateResult::Admission(pass, clearance.unwrap_or(Admission::Undecided))
        }
    };
    _ = petition.reply.send(ruling);
}

async fn clear(
    backend: &Backend,
    passwords: &Passwords,
    turnstile: &mpsc::Sender<SpendRequest>,
    petition: &GateRequest,
    pass: GateCheck,
) -> Option<Admission> {
    if backend.coordinator.borrow().is_outage() {
        return None;
    }
    if pass.checks_password
        && let Err(refusal) = passwords.check(backend, petition).await
    {
        return Some(refusal);
    }
    let (reply, turn) = oneshot::channel();
    turnstile
        .try_send(SpendRequest { link: petition.link, pass, since: Instant::now(), reply })
        .ok()?;
    Some(turn.await.ok()?.map_or(Admission::Spent, |turn| Admission::Granted { turn }))
}

/// Longer than a lookup's: it waits for the disk, and giving up on the commit may cost the visitor a click.
pub fn write_timeouts(backend: &Backend) -> Timeouts {
    Timeouts::within(4 * backend.timeouts.postgres)
}
