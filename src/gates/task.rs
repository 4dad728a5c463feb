//! The backend's task for gates: it takes the workers' questions, and answers many at a time.

use std::rc::Rc;

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use super::{
    Admission, GateQueues, GateRequest, Passwords,
    messages::GateResult,
    returning,
    secrets::TenantSecrets,
    spending::{self, SpendRequest},
};
use crate::{
    database::backend::Backend,
    link::{GateCheck, GateQuestion},
};

/// How many questions are worked on at once. Further ones wait in their queue.
const MAX_IN_PROGRESS: usize = 4096;

struct GateTask {
    backend: Rc<Backend>,
    passwords: Passwords,
    secrets: TenantSecrets,
    spender: mpsc::Sender<SpendRequest>,
}

pub async fn run(backend: Rc<Backend>, queues: GateQueues, passwords: Passwords) {
    let (spender, to_spend) = mpsc::channel(MAX_IN_PROGRESS);
    let task = GateTask { backend, passwords, secrets: TenantSecrets::default(), spender };
    tokio::join!(
        task.serve(queues.gates, MAX_IN_PROGRESS),
        spending::run(&task.backend, to_spend),
        task.serve(queues.returning, MAX_IN_PROGRESS / 4),
    );
}

impl GateTask {
    async fn serve(&self, mut queue: mpsc::Receiver<GateRequest>, limit: usize) {
        let mut in_progress = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(request) = queue.recv(), if in_progress.len() < limit => in_progress.push(self.answer(request)),
                Some(()) = in_progress.next() => {}
                else => break,
            }
        }
    }

    async fn answer(&self, request: GateRequest) {
        let backend = &self.backend;
        let result = match request.question {
            GateQuestion::IsReturning => GateResult::IsReturning(
                returning::is_returning(backend, &request).await.unwrap_or(false),
            ),
            GateQuestion::Remember => {
                returning::remember(backend, &request).await;
                return;
            }
            GateQuestion::IsSigned => {
                GateResult::Signature(self.secrets.check(backend, &request).await)
            }
            GateQuestion::MayPass(check) => GateResult::Admission(
                check,
                self.admit(&request, check).await.unwrap_or(Admission::Undecided),
            ),
        };
        _ = request.reply.send(result);
    }

    /// Checks the password first, so that a wrong one spends no click.
    /// Returns `None` if the gate cannot be decided.
    async fn admit(&self, request: &GateRequest, check: GateCheck) -> Option<Admission> {
        if self.backend.coordinator.borrow().is_outage() {
            return None;
        }
        if check.checks_password
            && let Err(refusal) = self.passwords.check(&self.backend, request).await
        {
            return Some(refusal);
        }
        let (reply, spent) = oneshot::channel();
        self.spender
            .try_send(SpendRequest { link: request.link.id, check, since: Instant::now(), reply })
            .ok()?;
        Some(spent.await.ok()?.map_or(Admission::Spent, |rotation| Admission::Granted { rotation }))
    }
}
