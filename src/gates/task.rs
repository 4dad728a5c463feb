//! The backend's task for gates: it takes the workers' questions, and answers many at a time.

use futures_util::{FutureExt, StreamExt, stream::FuturesUnordered};
use hashbrown::HashMap;
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use super::{
    GateQueues, GateRequest, GateStores, Passwords,
    messages::Reply,
    returning,
    secrets::TenantSecrets,
    spending::{self, SpendRequest},
};
use crate::{
    database::schema::GateVisitor,
    link::{Admission, GateCheck, GateQuestion},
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
        let (stores, mut results) = (&self.stores, request.results);
        match request.question {
            GateQuestion::IsReturning => {
                results.is_returning =
                    returning::is_returning(stores, &request).await.or(Some(false))
            }
            GateQuestion::Remember => _ = returning::remember(stores, &request).await,
            GateQuestion::IsSigned => {
                results.signature = Some(self.secrets.check(stores, &request).await)
            }
            GateQuestion::MayPass(check) => {
                let admission = self.admit(&request, check, &mut reply).await;
                if let Some(Admission::Repeated { was_returning, .. }) = admission {
                    results.is_returning = Some(was_returning);
                }
                results.admission = Some((check, admission.unwrap_or(Admission::Undecided)));
            }
        }
        _ = reply.send(results);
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
        let is_returning = request.results.is_returning.unwrap_or(false);
        let visitor =
            GateVisitor { link: request.link.id, check, form: request.form_id(), is_returning };
        let (sender, admission) = oneshot::channel();
        let (owner, since) = (request.link.owner(), Instant::now());
        self.spender.try_send(SpendRequest { visitor, owner, since, reply: sender }).ok()?;
        tokio::select! {
            () = reply.closed() => None,
            admission = admission => admission.ok(),
        }
    }
}
