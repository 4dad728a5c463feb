//! A worker's part in clicks: which answers count as one, and what is noted about each.

use super::{Arrival, ClickedEntry, RawClick, Recorder};
use crate::{
    database::Click,
    http::Request,
    link::{Moment, Verdict, forward::Parts, query},
    table::{Decision, HOPD_POLICY, HostTable, MatchSource, Scratch, ServingPolicy},
    visitor::RequestVisitor,
};

impl Recorder {
    /// Queues a click, if the decision counts as one. `scratch` is as the decision left it. With
    /// `held`, the click is put there instead, for [`record_held`](Self::record_held). Returns false if
    /// the queue is full.
    #[inline(always)]
    pub fn record_decision(
        &mut self,
        decision: &Decision,
        table: &HostTable,
        scratch: &mut Scratch,
        visitor: &RequestVisitor,
        (arrived_at, now): (Moment, Moment),
        held: Option<&mut Vec<u8>>,
    ) -> bool {
        let Some((status, choice)) = decision.verdict.as_click() else { return true };
        let Request { path, query, user_agent, accept_language, .. } = *visitor.request;

        let attribution =
            scratch.attribution.filter(|_| matches!(decision.matched, MatchSource::Link(..)));

        let (clicked, (source, location)) = match decision.matched {
            MatchSource::File(file, entry) => (
                ClickedEntry::FileEntry { file: table.files[file].name.number, line: entry.line },
                (entry.source, &scratch.location[..]),
            ),
            MatchSource::Link(domain, link) => {
                (ClickedEntry::Link(link.id), scratch.name_and_location(domain, link, path))
            }
            MatchSource::Root | MatchSource::Path | MatchSource::Nothing => return true,
        };
        let is_qr =
            |piece: query::Piece| piece.value.is_some_and(|it| it.eq_ignore_ascii_case(b"qr"));
        let is_from_qr_code = query::pieces(query)
            .find(|piece| piece.name == b"src")
            .is_some_and(is_qr)
            && (!clicked.serving_policy(table).needs_wellformed_query || query::is_valid(query));
        let click = RawClick {
            at: arrived_at,
            clicked,
            source,
            status,
            choice,
            waited_micros: now.since(arrived_at).as_micros() as u32,
            client: visitor.address(),
            user_agent,
            accept_language,
            referer: visitor.referrer(),
            utm: utm_values(query, if status < 400 { location } else { &[] }),
            is_from_qr_code,
            arrival: match decision.verdict {
                Verdict::Admitted(_) => Arrival::Form,
                _ if visitor.is_navigation() => Arrival::Navigation,
                _ => Arrival::Background,
            },
            attribution,
        };
        let Some(held) = held else { return self.record(&click) };
        click.encode(held);
        true
    }
}

/// Each value comes from the visitor's query, or else from the URL that they are sent to.
#[inline(always)]
fn utm_values<'a>(sent: &'a [u8], location: &'a [u8]) -> [&'a [u8]; 3] {
    let mut values = [&[][..]; 3];
    for piece in query::pieces(sent).chain(query::pieces(Parts::of(location).query)) {
        if let Some(at) = Click::UTM_PARAMETERS
            .iter()
            .position(|it| it.as_bytes().eq_ignore_ascii_case(piece.name))
            && values[at].is_empty()
        {
            values[at] = piece.value.unwrap_or_default();
        }
    }
    values
}

impl ClickedEntry {
    /// The policy that this click is counted under. A file's entry always has hopd's own policy,
    /// whichever schema the database has.
    pub(super) fn serving_policy(self, table: &HostTable) -> &'static ServingPolicy {
        match self {
            Self::Link(_) => table.serving_policy(),
            Self::FileEntry { .. } => &HOPD_POLICY,
        }
    }
}
