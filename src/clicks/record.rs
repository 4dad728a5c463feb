//! What a worker notes of a click.

use super::{Arrival, ClickedEntry, RawClick};
use crate::{
    link::{Verdict, query},
    protocol::Request,
    resolve::{Flow, Session},
    table::{Decision, MatchSource},
    visitor::RequestVisitor,
};

impl Flow<'_> {
    #[inline(always)]
    pub fn record_click(&mut self, found: &Decision, visitor: &RequestVisitor, session: &Session) {
        let (Some(recorder), Some((status, choice))) =
            (&mut self.recorder, found.verdict.as_click())
        else {
            return;
        };
        let Request { path, query, user_agent, accept_language, .. } = *visitor.request;
        let attribution =
            self.scratch.attribution.filter(|_| matches!(found.by, MatchSource::Link(..)));
        let (subject, source) = match found.by {
            MatchSource::File(file, entry) => {
                (ClickedEntry::FileEntry { file: file as u32, line: entry.line }, entry.source)
            }
            MatchSource::Link(domain, link) => {
                (ClickedEntry::Link(link.id), self.scratch.name_of(domain, link, path))
            }
            MatchSource::Root | MatchSource::Path | MatchSource::Nothing => return,
        };
        let at = session.errands.as_ref().map_or(self.now, |errands| errands.since);
        let is_qr =
            |piece: query::Piece| piece.value.is_some_and(|it| it.eq_ignore_ascii_case(b"qr"));
        let is_from_qr_code =
            query::pieces(query).find(|piece| piece.name == b"src").is_some_and(is_qr)
                && (attribution.is_none() || query::is_valid(query));
        let (waited_micros, client) = (self.now.since(at).as_micros() as u32, visitor.address());
        if !recorder.record(&RawClick {
            at,
            subject,
            source,
            status,
            choice,
            waited_micros,
            client,
            user_agent,
            accept_language,
            referer: visitor.referrer(),
            is_from_qr_code,
            arrival: match found.verdict {
                Verdict::Admitted(_) => Arrival::Form,
                _ if visitor.is_navigation() => Arrival::Navigation,
                _ => Arrival::Background,
            },
            attribution,
        }) {
            self.metrics.click_queue_overflow.add(1);
        }
    }
}
