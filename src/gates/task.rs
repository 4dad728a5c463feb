//! The backend's task for gates: it takes the workers' questions, and answers many at a time.

use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
use hashbrown::HashMap;
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use super::{
    Admission, GateQueues, GateRequest, GateStores, Passwords,
    messages::{GateResult, Reply},
    returning,
    secrets::TenantSecrets,
    spending::{self, SpendRequest},
};
use crate::{
    database::schema::{GateVisitor, Passage},
    link::{GateCheck, GateQuestion},
};

/// How many questions are worked on at once. A domain may have no more of them than are still free,
/// so there is always room for another domain. A further question goes unanswered.
const MAX_IN_PROGRESS: usize = 8192;

struct GateTask {
    stores: GateStores,
    passwords: Passwords,
    secrets: TenantSecrets,
    spender: mpsc::Sender<SpendRequest>,
}

pub async fn run(stores: GateStores, queues: GateQueues, passwords: Passwords) {
    let (spender, to_spend) = mpsc::channel(MAX_IN_PROGRESS);
    let secrets = TenantSecrets::new(stores.connections.session());
    let task = GateTask { stores, passwords, secrets, spender };
    tokio::join!(
        task.serve(queues.gates, MAX_IN_PROGRESS),
        spending::run(&task.stores, to_spend),
        task.serve(queues.returning, MAX_IN_PROGRESS / 2),
    );
}

impl GateTask {
    async fn serve(&self, mut queue: mpsc::Receiver<(GateRequest, Reply)>, limit: usize) {
        let (mut in_progress, mut by_owner) = (FuturesUnordered::new(), HashMap::new());
        loop {
            tokio::select! {
                Some((request, reply)) = queue.recv() => {
                    let owner = request.link.owner();
                    let count = by_owner.entry(owner).or_insert(0);
                    if *count < limit - in_progress.len() {
                        *count += 1;
                        in_progress.push(self.answer(request, reply).map(move |()| owner));
                    }
                }
                Some(owner) = in_progress.next() => {
                    by_owner.entry(owner).and_replace_entry_with(|_, count| (count > 1).then(|| count - 1));
                }
                else => break,
            }
        }
    }

    async fn answer(&self, request: GateRequest, mut reply: Reply) {
        let stores = &self.stores;
        let result = match request.question {
            GateQuestion::IsReturning => GateResult::IsReturning(
                returning::is_returning(stores, &request).await.unwrap_or(false),
            ),
            GateQuestion::Remember => {
                returning::remember(stores, &request).await;
                return;
            }
            GateQuestion::IsSigned => {
                GateResult::Signature(self.secrets.check(stores, &request).await)
            }
            GateQuestion::MayPass(check) => GateResult::Admission(
                check,
                self.admit(&request, check, &mut reply).await.unwrap_or(Admission::Undecided),
            ),
        };
        _ = reply.send(result);
    }

    /// Checks the password first, so that a wrong one spends no click.
    /// Returns `None` if the gate cannot be decided, or its visitor has gone.
    async fn admit(
        &self,
        request: &GateRequest,
        check: GateCheck,
        reply: &mut Reply,
    ) -> Option<Admission> {
        if self.stores.connections.is_outage() {
            return None;
        }
        if check.checks_password
            && let Err(refusal) = self.passwords.check(&self.stores, request, reply).await
        {
            return Some(refusal);
        }
        let GateRequest { link, is_returning, .. } = request;
        let visitor = GateVisitor {
            link: link.id,
            check,
            form: request.form_id(),
            is_returning: *is_returning,
        };
        let (sender, passage) = oneshot::channel();
        let (owner, since) = (link.owner(), Instant::now());
        self.spender.try_send(SpendRequest { visitor, owner, since, reply: sender }).ok()?;
        let passage = tokio::select! {
            () = reply.closed() => return None,
            passage = passage => passage.ok()?,
        };
        Some(match passage {
            Passage::Granted { rotation } => Admission::Granted { rotation },
            Passage::Repeated { rotation, was_returning } => {
                Admission::Repeated { rotation, was_returning }
            }
            Passage::Spent => Admission::Spent,
        })
    }
}
