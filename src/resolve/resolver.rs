//! From a connection's bytes to the bytes of its answers. It does no I/O.

use std::sync::Arc;

use super::{Flow, LOOKAHEAD, Session, Stores, answer::Answer};
use crate::{
    clicks::Recorder,
    link::{Method, Moment},
    metrics::{Outcome, Tier},
    protocol::{CONTINUE, DateLine, Framed, Persistence, Reply, peek_path},
    system::memory::Prefetch,
    table::{Scratch, TableReader},
    visitor::VisitorCache,
    worker::Shared,
};

/// Past this much output a batch is written before more is answered.
const BATCH_BYTES: usize = 64 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Batch {
    /// How many bytes of input were answered.
    pub consumed: usize,
    pub answers: u64,
    pub next: Next,
}

/// What the connection does once the batch is written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Next {
    Read,
    /// Offer the rest of the input again, once the session has what it waits for.
    Answer,
    Close,
}

pub struct Responder {
    shared: Arc<Shared>,
    index: usize,
    table: TableReader,
    tiers: Option<Stores>,
    recorder: Option<Recorder>,
    scratch: Scratch,
    memory: VisitorCache,
    date: DateLine,
}

impl Responder {
    pub fn new(
        shared: Arc<Shared>,
        index: usize,
        tiers: Option<Stores>,
        recorder: Option<Recorder>,
    ) -> Self {
        let table = shared.table.reader();
        tiers.iter().for_each(|tiers| tiers.publish(&shared.metrics.workers[index]));
        Self {
            shared,
            index,
            table,
            tiers,
            recorder,
            scratch: Scratch::default(),
            memory: VisitorCache::default(),
            date: DateLine::default(),
        }
    }

    pub fn tiers(&mut self) -> Option<&mut Stores> {
        self.tiers.as_mut()
    }

    pub fn tick(&mut self, now: Moment) {
        // Lets go of a replaced table even when no request comes.
        self.table.current();
        let workers = &self.shared.metrics.workers;
        self.tiers
            .iter_mut()
            .for_each(|tiers| tiers.tick(workers.len(), now, &workers[self.index]));
    }

    /// Appends to `out` the answers to the whole requests at the start of `input`.
    pub fn respond(
        &mut self,
        session: &mut Session,
        input: &[u8],
        now: Moment,
        out: &mut Vec<u8>,
    ) -> Batch {
        let Self { shared, index, table, tiers, recorder, scratch, memory, date } = self;
        let metrics = &shared.metrics.workers[*index];
        let mut flow = Flow {
            shared,
            metrics,
            table: table.current(),
            tiers: tiers.as_mut(),
            recorder: recorder.as_mut(),
            scratch,
            memory,
            now,
        };
        let mut batch = Batch { consumed: 0, answers: 0, next: Next::Read };
        while batch.consumed < input.len() && batch.next == Next::Read {
            if out.len() >= BATCH_BYTES {
                return Batch { next: Next::Answer, ..batch };
            }
            let unread = &input[batch.consumed..];
            // The record arrives while the headers are parsed.
            if batch.answers == 0 {
                peek_path(unread).inspect(|path| flow.prefetch(path, Prefetch::Record));
            }
            let (answer, tier, persistence, head_only) = match session
                .framer
                .next(unread, &shared.settings.limits)
            {
                Ok(Framed::Whole { request, len }) => {
                    if len < unread.len() && batch.answers.is_multiple_of(LOOKAHEAD as u64) {
                        flow.prefetch_all(&unread[len..]);
                    }
                    let Some((answer, tier)) = flow.answer(&request, session) else {
                        return Batch { next: Next::Answer, ..batch };
                    };
                    session.errands = None;
                    batch.consumed += len;
                    let persistence = if shared.health.is_draining() {
                        Persistence::Close
                    } else {
                        request.persistence
                    };
                    (answer, tier, persistence, request.method == Method::Head)
                }
                Ok(Framed::Partial) => break,
                Ok(Framed::WantsContinue) => {
                    out.extend_from_slice(CONTINUE);
                    break;
                }
                Err(refusal) => {
                    let answer =
                        Answer::Page(shared.settings.pages.refusal(refusal), Outcome::BadRequest);
                    (answer, Tier::None, Persistence::Close, unread.starts_with(b"HEAD "))
                }
            };
            let reply = Reply { out, date_line: date.at(now), persistence, head_only };
            metrics.answers(answer.write(reply, &flow.scratch.location), tier).add(1);
            batch.answers += 1;
            if persistence == Persistence::Close {
                batch.next = Next::Close;
            }
        }
        batch
    }
}
