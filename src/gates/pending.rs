//! One request's questions to the backend.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::sync::oneshot;
use uuid::Uuid;

use super::{GateClient, GateResults, GatedLink};
use crate::{link::GateQuestion, visitor::RequestVisitor};

#[derive(Default)]
pub struct PendingGate {
    pub results: GateResults,
    /// The link that `results` are about.
    link: Option<Uuid>,
    awaited: Option<(GateQuestion, oneshot::Receiver<GateResults>)>,
}

impl PendingGate {
    pub fn ask(
        &mut self,
        client: &GateClient,
        question: GateQuestion,
        link: GatedLink,
        visitor: &RequestVisitor,
    ) {
        self.link = Some(link.id);
        self.awaited = Some((question, client.send(question, link, visitor, self.results)));
    }

    pub fn awaits_password(&self) -> bool {
        matches!(self.awaited, Some((GateQuestion::MayPass(check), _)) if check.checks_password)
    }

    /// Discards the results if they are about a link other than `link`. Another link may take over
    /// the path while the request waits, and results for the old link must not open the new one.
    /// Returns true if they were discarded, so the request has to be decided again.
    pub fn discard_unless_about(&mut self, link: Uuid) -> bool {
        let is_another = self.link.is_some_and(|asked_about| asked_about != link);
        if is_another {
            *self = Self::default();
        }
        is_another
    }

    /// Ready once no answer is outstanding.
    pub fn poll(&mut self, context: &mut Context) -> Poll<()> {
        if let Some((question, result)) = &mut self.awaited {
            match ready!(Pin::new(result).poll(context)) {
                Ok(results) => self.results = results,
                Err(_) => self.results.note_unanswered(*question),
            }
            self.awaited = None;
        }
        Poll::Ready(())
    }
}
