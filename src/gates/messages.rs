//! The questions that workers send to the backend, and the answers.

use std::net::IpAddr;

use sha2::{Digest, Sha256};
use tokio::sync::{mpsc, oneshot};
use uuid::Uuid;

use super::GateResults;
use crate::{
    http::network_of,
    link::{GateQuestion, StoredKey},
    visitor::RequestVisitor,
};

/// The size of each queue. A question that does not fit goes unanswered.
const QUEUE_CAPACITY: usize = 4096;

/// The link that a question is about.
pub struct GatedLink {
    pub id: Uuid,
    pub key: StoredKey,
    /// The link's owner, in a database that has several.
    pub tenant: Option<Uuid>,
}

impl GatedLink {
    /// Whose share of the backend the link's visitors use: its tenant's, or else its domain's.
    pub(super) fn owner(&self) -> Uuid {
        self.tenant.or_else(|| Some(self.key.parts()?.0)).unwrap_or_default()
    }
}

pub struct GateRequest {
    pub link: GatedLink,
    pub question: GateQuestion,
    pub client: IpAddr,
    /// `client` is a proxy that was not named with `--trusted-proxy`, so many visitors share it.
    pub is_proxy: bool,
    pub user_agent: Vec<u8>,
    pub query: Vec<u8>,
    pub password: Vec<u8>,
    /// The token of the form that was posted, if it was one that hopd sent.
    pub form_token: Option<u128>,
    /// What the backend has already told this request. The reply is this, with the new answer added.
    pub results: GateResults,
}

impl GateRequest {
    /// Identifies this visitor's copy of this link's form. The token is stored nowhere, so the id
    /// cannot be traced to an address.
    pub(super) fn form_id(&self) -> Option<[u8; 32]> {
        let id = Sha256::new()
            .chain_update(self.form_token?.to_le_bytes())
            .chain_update(self.link.id)
            .chain_update(network_of(self.client).octets())
            .chain_update(&self.user_agent);
        Some(id.finalize().into())
    }
}

/// It is closed once the visitor has gone.
pub(super) type Reply = oneshot::Sender<GateResults>;

/// A worker's end of the queues.
#[derive(Clone)]
pub struct GateClient {
    gates: mpsc::Sender<(GateRequest, Reply)>,
    returning: mpsc::Sender<(GateRequest, Reply)>,
}

/// The backend's end. Questions about returning visitors have their own queue, so that a flood of
/// them cannot crowd out a gate.
pub struct GateQueues {
    pub(super) gates: mpsc::Receiver<(GateRequest, Reply)>,
    pub(super) returning: mpsc::Receiver<(GateRequest, Reply)>,
}

pub fn channels() -> (GateClient, GateQueues) {
    let [(gates, gate_queue), (returning, returning_queue)] =
        [(); 2].map(|()| mpsc::channel(QUEUE_CAPACITY));
    (GateClient { gates, returning }, GateQueues { gates: gate_queue, returning: returning_queue })
}

impl GateClient {
    /// Records that the visitor has followed the link, for its `returning` rules.
    pub fn remember(&self, link: GatedLink, visitor: &RequestVisitor) {
        drop(self.send(GateQuestion::Remember, link, visitor, GateResults::default()));
    }

    /// If the queue is full, the returned channel is already closed.
    pub(super) fn send(
        &self,
        question: GateQuestion,
        link: GatedLink,
        visitor: &RequestVisitor,
        results: GateResults,
    ) -> oneshot::Receiver<GateResults> {
        let (reply, result) = oneshot::channel();
        let queue = match question {
            GateQuestion::IsReturning | GateQuestion::Remember => &self.returning,
            GateQuestion::IsSigned | GateQuestion::MayPass(_) => &self.gates,
        };
        let request = GateRequest {
            link,
            question,
            client: visitor.address(),
            is_proxy: visitor.rate_limit_address().is_none(),
            user_agent: visitor.request.user_agent.to_vec(),
            query: visitor.request.query.to_vec(),
            password: visitor.request.form_field("password").unwrap_or_default(),
            form_token: visitor.request.form_token(),
            results,
        };
        _ = queue.try_send((request, reply));
        result
    }
}
