use std::{
    net::IpAddr,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, ready},
};

use tokio::sync::oneshot;
use uuid::Uuid;

use crate::{
    http::Framer,
    link::{Moment, Question},
    miss::{
        Fill, Inquiry, Ruling,
        origin::{Failure, Fetched},
    },
    visitor::Replies,
};

/// What the responder remembers about one connection.
pub struct Session {
    pub peer: IpAddr,
    /// The visitor came by TLS, to us or to a balancer that said so in its PROXY header.
    pub is_secure: bool,
    pub(super) framer: Framer,
    /// Those of the first unanswered request, if it has needed the backend.
    pub(super) errands: Option<Box<Errands>>,
}

#[derive(Default)]
pub(super) struct Errands {
    pub since: Moment,
    pub inquiry: Option<Rc<Inquiry>>,
    pub petition: Option<(Question, oneshot::Receiver<Ruling>)>,
    /// The link that the replies are about. They open no other that has taken its path meanwhile.
    pub link: Option<Uuid>,
    pub replies: Replies,
    /// The entries that the request had read when it asked to pass a gate.
    pub readings: Vec<Fill>,
    pub fetch: Option<oneshot::Receiver<Fetched>>,
    pub fetched: Option<Fetched>,
}

impl Session {
    pub fn new(peer: IpAddr) -> Self {
        Self { peer, is_secure: false, framer: Framer::default(), errands: None }
    }

    pub(super) fn errands(&mut self, now: Moment) -> &mut Errands {
        self.errands.get_or_insert_with(|| Box::new(Errands { since: now, ..Errands::default() }))
    }

    pub(super) fn awaits_origin(&self) -> bool {
        self.errands.as_ref().is_some_and(|errands| errands.fetch.is_some())
    }

    /// Ready once nothing is awaited from the backend.
    pub fn poll_backend(&mut self, context: &mut Context) -> Poll<()> {
        let Some(errands) = &mut self.errands else { return Poll::Ready(()) };
        if let Some((question, ruling)) = &mut errands.petition {
            match ready!(Pin::new(ruling).poll(context)).unwrap_or(Ruling::by_default(*question)) {
                Ruling::IsReturning(is_returning) => {
                    errands.replies.is_returning = Some(is_returning)
                }
                Ruling::Signature(signature) => errands.replies.signature = Some(signature),
                Ruling::Clearance(pass, clearance) => {
                    errands.replies.clearance = Some((pass, clearance))
                }
            }
            errands.petition = None;
        }
        if let Some(fetch) = &mut errands.fetch {
            errands.fetched =
                Some(ready!(Pin::new(fetch).poll(context)).unwrap_or(Err(Failure::Busy)));
            errands.fetch = None;
        }
        errands.inquiry.as_ref().map_or(Poll::Ready(()), |inquiry| inquiry.poll(context))
    }
}
