//! Answers what a worker cannot decide alone. Whatever fails here is undecided, never open.

use std::rc::Rc;

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use super::{
    Backend,
    linkctrl::signatures::Signatures,
    passwords::Passwords,
    returning,
    turnstile::{self, Visitor},
};
use crate::{
    link::{Clearance, Gatepass, Question},
    miss::{Petition, Ruling},
    store::postgres::Timeouts,
};

/// Past this many petitions in hand, more wait in their channel, and past its size get 503.
const MAX_OPEN: usize = 4096;
/// What workers ask. Each kind has its own room, so that a flood of the second costs the first nothing.
pub struct Petitions {
    pub gates: mpsc::Receiver<Petition>,
    /// Whether a visitor is returning, which has an answer by default.
    pub best_effort: mpsc::Receiver<Petition>,
}

pub(super) async fn run(backend: Rc<Backend>, petitions: Petitions, passwords: Passwords) {
    let ((turnstile, queue), signatures) = (mpsc::channel(MAX_OPEN), Signatures::default());
    let hear = async |mut petitions: mpsc::Receiver<Petition>, room: usize| {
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
        turnstile::run(&backend, queue),
        hear(petitions.best_effort, MAX_OPEN / 4),
    );
}

async fn rule(
    backend: &Backend,
    passwords: &Passwords,
    signatures: &Signatures,
    turnstile: &mpsc::Sender<Visitor>,
    petition: Petition,
) {
    let ruling = match petition.question {
        Question::IsReturning => {
            Ruling::IsReturning(returning::is_returning(backend, &petition).await.unwrap_or(false))
        }
        Question::Remember => {
            returning::remember(backend, &petition).await;
            return;
        }
        Question::IsSigned => Ruling::Signature(signatures.check(backend, &petition).await),
        Question::MayPass(pass) => {
            let clearance = clear(backend, passwords, turnstile, &petition, pass).await;
            Ruling::Clearance(pass, clearance.unwrap_or(Clearance::Undecided))
        }
    };
    _ = petition.reply.send(ruling);
}

async fn clear(
    backend: &Backend,
    passwords: &Passwords,
    turnstile: &mpsc::Sender<Visitor>,
    petition: &Petition,
    pass: Gatepass,
) -> Option<Clearance> {
    if backend.coordinator.borrow().is_outage() {
        return None;
    }
    if pass.checks_password
        && let Err(refusal) = passwords.check(backend, petition).await
    {
        return Some(refusal);
    }
    let (reply, turn) = oneshot::channel();
    turnstile.try_send(Visitor { link: petition.link, pass, since: Instant::now(), reply }).ok()?;
    Some(turn.await.ok()?.map_or(Clearance::Spent, |turn| Clearance::Granted { turn }))
}

/// Longer than a lookup's: it waits for the disk, and giving up on the commit may cost the visitor a click.
pub(super) fn write_timeouts(backend: &Backend) -> Timeouts {
    Timeouts::within(4 * backend.timeouts.postgres)
}
