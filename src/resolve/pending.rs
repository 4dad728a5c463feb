use std::{
    net::IpAddr,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, ready},
};

use tokio::sync::oneshot;
use uuid::Uuid;

use crate::{
    cache::coherence::{Fill, GateResult, PendingLookup},
    link::{GateQuestion, Moment},
    origin::messages::{FetchError, FetchResult},
    protocol::Framer,
    visitor::GateResults,
};

/// What the responder remembers about one connection.
pub struct Session {
    pub peer: IpAddr,
    /// The visitor came by TLS, to us or to a balancer that said so in its PROXY header.
    pub is_secure: bool,
    pub(super) framer: Framer,
    /// Those of the first unanswered request, if it has needed the backend.
    pub errands: Option<Box<Pending>>,
}

#[derive(Default)]
pub struct Pending {
    pub since: Moment,
    pub inquiry: Option<Rc<PendingLookup>>,
    pub petition: Option<(GateQuestion, oneshot::Receiver<GateResult>)>,
    /// The link that the replies are about. They open no other that has taken its path meanwhile.
    pub link: Option<Uuid>,
    pub replies: GateResults,
    /// The entries that the request had read when it asked to pass a gate.
    pub readings: Vec<Fill>,
    pub fetch: Option<oneshot::Receiver<FetchResult>>,
    pub fetched: Option<FetchResult>,
}

impl Session {
    pub fn new(peer: IpAddr) -> Self {
        Self { peer, is_secure: false, framer: Framer::default(), errands: None }
    }

    pub(super) fn errands(&mut self, now: Moment) -> &mut Pending {
        self.errands.get_or_insert_with(|| Box::new(Pending { since: now, ..Pending::default() }))
    }

    pub fn awaits_origin(&self) -> bool {
        self.errands.as_ref().is_some_and(|errands| errands.fetch.is_some())
    }

    /// Ready once nothing is awaited from the backend.
    pub fn poll_backend(&mut self, context: &mut Context) -> Poll<()> {
        let Some(errands) = &mut self.errands else { return Poll::Ready(()) };
        if let Some((question, ruling)) = &mut errands.petition {
            match ready!(Pin::new(ruling).poll(context))
                .unwrap_or(GateResult::by_default(*question))
            {
                GateResult::IsReturning(is_returning) => {
                    errands.replies.is_returning = Some(is_returning)
                }
                GateResult::Signature(signature) => errands.replies.signature = Some(signature),
                GateResult::Admission(pass, clearance) => {
                    errands.replies.clearance = Some((pass, clearance))
                }
            }
            errands.petition = None;
        }
        if let Some(fetch) = &mut errands.fetch {
            errands.fetched =
                Some(ready!(Pin::new(fetch).poll(context)).unwrap_or(Err(FetchError::Busy)));
            errands.fetch = None;
        }
        errands.inquiry.as_ref().map_or(Poll::Ready(()), |inquiry| inquiry.poll(context))
    }
}
