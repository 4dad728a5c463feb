//! Answers what a worker cannot decide alone. Whatever fails here is undecided, never open.

use std::{rc::Rc, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};
use tracing::debug;
use uuid::Uuid;

use super::{
    Backend, linkctrl::signatures::Signatures, passwords::Passwords, returning, session::Session,
};
use crate::{
    link::{Clearance, Gatepass, Question},
    miss::{Petition, Ruling},
    store::postgres::gates,
};

/// Past this many petitions in hand, more wait in their channel, and past its size get 503.
const MAX_OPEN: usize = 4096;
const BATCH: usize = 256;

type Waiting = (Uuid, Gatepass, Instant, oneshot::Sender<Option<u64>>);

pub(super) async fn run(
    backend: Rc<Backend>,
    mut petitions: mpsc::Receiver<Petition>,
    passwords: Passwords,
) {
    let ((turnstile, queue), signatures) = (mpsc::channel(MAX_OPEN), Signatures::default());
    let hear = async {
        let mut open = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(petition) = petitions.recv(), if open.len() < MAX_OPEN => open.push(rule(&backend, &passwords, &signatures, &turnstile, petition)),
                Some(()) = open.next() => {}
                else => break,
            }
        }
    };
    tokio::join!(hear, let_through(&backend, queue));
}

async fn rule(
    backend: &Backend,
    passwords: &Passwords,
    signatures: &Signatures,
    turnstile: &mpsc::Sender<Waiting>,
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
    turnstile: &mpsc::Sender<Waiting>,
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
    turnstile.try_send((petition.link, pass, Instant::now(), reply)).ok()?;
    Some(turn.await.ok()?.map_or(Clearance::Spent, |turn| Clearance::Granted { turn }))
}

/// All who are waiting share one transaction, and so one wait for the disk.
async fn let_through(backend: &Backend, mut queue: mpsc::Receiver<Waiting>) {
    let (session, limit) = (Session::default(), write_timeout(backend));
    let mut batch = Vec::new();
    while queue.recv_many(&mut batch, BATCH).await > 0 {
        batch.retain(|(_, _, since, _)| since.elapsed() < limit);
        batch.sort_by_key(|(link, ..)| *link);
        let visitors: Vec<_> = batch.iter().map(|&(link, pass, ..)| (link, pass)).collect();
        let schema = backend.installed().await.schema;
        let turns = session
            .run_soon(backend, limit, async |client| gates::pass(client, schema, &visitors).await)
            .await;
        let turns =
            turns.inspect_err(|error| debug!("a gate is undecided: {error:#}")).unwrap_or_default();
        batch.drain(..).zip(turns).for_each(|((.., reply), turn)| _ = reply.send(turn));
    }
}

/// Longer than a lookup's: it waits for the disk, and giving up on the commit may cost the visitor a click.
pub(super) fn write_timeout(backend: &Backend) -> Duration {
    4 * backend.timeouts.postgres
}
