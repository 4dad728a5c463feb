//! The request flow, from a connection's bytes to the bytes of its answers. It does no I/O.

use std::{net::IpAddr, sync::Arc};

use super::Shared;
use crate::{
    health::Probe,
    http::{self, CONTINUE, DateLine, Framed, Framer, Method, Page, Persistence, Reply, Request},
    link::{Moment, Verdict, Visit},
    metrics::{Outcome, Tier},
    table::{Prefetch, Reader, Scratch},
};

/// Past this much output a batch is written before more is answered.
const BATCH_BYTES: usize = 64 << 10;

/// What the responder remembers about one connection.
#[derive(Debug)]
pub struct Session {
    peer: IpAddr,
    framer: Framer,
}

impl Session {
    pub fn new(peer: IpAddr) -> Self {
        Self { peer, framer: Framer::default() }
    }
}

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
    Answer,
    Close,
}

pub struct Responder {
    shared: Arc<Shared>,
    index: usize,
    table: Reader,
    scratch: Scratch,
    date: DateLine,
}

impl Responder {
    pub fn new(shared: Arc<Shared>, index: usize) -> Self {
        let table = shared.table.reader();
        Self { shared, index, table, scratch: Scratch::default(), date: DateLine::default() }
    }

    /// Lets go of a replaced table even when no request comes.
    pub fn tick(&mut self) {
        self.table.current();
    }

    /// Appends to `out` the answers to the whole requests at the start of `input`.
    pub fn respond(
        &mut self,
        session: &mut Session,
        input: &[u8],
        now: Moment,
        out: &mut Vec<u8>,
    ) -> Batch {
        let mut batch = Batch { consumed: 0, answers: 0, next: Next::Read };
        while batch.consumed < input.len() && batch.next == Next::Read {
            if out.len() >= BATCH_BYTES {
                return Batch { next: Next::Answer, ..batch };
            }
            // The record arrives while the headers are parsed.
            self.prefetch(&input[batch.consumed..], Prefetch::Record);
            let (outcome, tier) =
                match session.framer.next(&input[batch.consumed..], &self.shared.settings.limits) {
                    Ok(Framed::Whole { mut request, len }) => {
                        if self.shared.health.is_draining() {
                            request.persistence = Persistence::Close;
                        }
                        batch.consumed += len;
                        self.prefetch(&input[batch.consumed..], Prefetch::Slot);
                        if request.persistence == Persistence::Close {
                            batch.next = Next::Close;
                        }
                        self.answer(&request, session.peer, now, out)
                    }
                    Ok(Framed::Partial) => break,
                    Ok(Framed::WantsContinue) => {
                        out.extend_from_slice(CONTINUE);
                        break;
                    }
                    Err(refusal) => {
                        batch.next = Next::Close;
                        let head_only = input[batch.consumed..].starts_with(b"HEAD ");
                        let reply = Reply {
                            out,
                            date_line: self.date.at(now),
                            persistence: Persistence::Close,
                            head_only,
                        };
                        reply.page(self.shared.settings.pages.refusal(refusal));
                        (Outcome::BadRequest, Tier::None)
                    }
                };
            self.shared.metrics.workers[self.index].answers(outcome, tier).add(1);
            batch.answers += 1;
        }
        batch
    }

    fn prefetch(&mut self, unparsed: &[u8], what: Prefetch) {
        if let Some(path) = http::peek_path(unparsed) {
            self.table.current().prefetch(path, what);
        }
    }

    fn answer(
        &mut self,
        request: &Request,
        peer: IpAddr,
        now: Moment,
        out: &mut Vec<u8>,
    ) -> (Outcome, Tier) {
        let Shared { settings, health, .. } = &*self.shared;
        let Request { method, authority, path, query, persistence, .. } = *request;
        let reply = Reply {
            out,
            date_line: self.date.at(now),
            persistence,
            head_only: method == Method::Head,
        };
        let reads = method != Method::Other;

        let probe = Probe::at(path);
        if let Some(probe) = probe.filter(|_| reads) {
            let report = health.report(probe);
            reply.page(&Page::json(
                if report.ok { "200 OK" } else { "503 Service Unavailable" },
                &report.json,
            ));
            return (Outcome::Health, Tier::None);
        }

        let visit = Visit {
            scheme: settings.trusted_proxies.scheme(peer, request),
            authority,
            path,
            query,
            now,
        };
        let table = self.table.current();
        let is_link = probe.is_none() && !path.is_empty();
        let found = is_link.then(|| table.find(&visit, &mut self.scratch)).flatten();
        let tier = if found.is_some() { Tier::File } else { Tier::None };
        let location = &mut self.scratch.location;
        let (page, outcome) = match found.unwrap_or(Verdict::NotFound) {
            Verdict::Redirect(status, caching) if reads || status.keeps_method() => {
                reply.redirect(status, caching, location);
                return (Outcome::Redirect, tier);
            }
            _ if !reads => (&settings.pages.method_not_allowed, Outcome::MethodNotAllowed),
            Verdict::Gone => (&settings.pages.gone, Outcome::Gone),
            _ => match table.landing.not_found(&visit, location) {
                Verdict::Redirect(status, caching) => {
                    reply.redirect(status, caching, location);
                    return (Outcome::NotFound, tier);
                }
                _ => (&settings.pages.not_found, Outcome::NotFound),
            },
        };
        reply.page(page);
        (outcome, tier)
    }
}
