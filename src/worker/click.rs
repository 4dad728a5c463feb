//! What a worker notes of a click.

use super::{Session, flow::Flow};
use crate::{
    clicks::{Arrival, Sighting, Subject},
    http::Request,
    link::{Verdict, query},
    table::{Found, Giver},
    visitor::RequestVisitor,
};

impl Flow<'_> {
    #[inline(always)]
    pub(super) fn record_click(
        &mut self,
        found: &Found,
        visitor: &RequestVisitor,
        session: &Session,
    ) {
        let (Some(recorder), Some((status, choice))) =
            (&mut self.recorder, found.verdict.as_click())
        else {
            return;
        };
        let Request { path, query, user_agent, accept_language, .. } = *visitor.request;
        let attribution = self.scratch.attribution.filter(|_| matches!(found.by, Giver::Link(..)));
        let (subject, source) = match found.by {
            Giver::File(file, entry) => {
                (Subject::FileEntry { file: file as u32, line: entry.line }, entry.source)
            }
            Giver::Link(domain, link) => {
                (Subject::Link(link.id), self.scratch.name_of(domain, link, path))
            }
            Giver::Root | Giver::Path | Giver::Nothing => return,
        };
        let at = session.errands.as_ref().map_or(self.now, |errands| errands.since);
        let is_qr =
            |piece: query::Piece| piece.value.is_some_and(|it| it.eq_ignore_ascii_case(b"qr"));
        let is_from_qr_code =
            query::pieces(query).find(|piece| piece.name == b"src").is_some_and(is_qr)
                && (attribution.is_none() || query::is_valid(query));
        let (waited_micros, client) = (self.now.since(at).as_micros() as u32, visitor.address());
        if !recorder.record(&Sighting {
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
