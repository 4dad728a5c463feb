//! Decides how one link answers a visit. The checks run in this order: state and start time, bots,
//! status and expiry, gates and routing, and last the guards against redirect loops.

use super::{
    Caching, Method, Note, RedirectStatus, Snapshot, Status, Verdict, Visit, forward, query,
    routing::{Choice, Facts, sticky},
};

/// The query parameters of a signed URL: the signature and its expiry.
pub const SIGNATURE_PARAMETERS: [&[u8]; 2] = [b"sig", b"exp"];

/// Makes the part of a decision that can depend on the database. The implementation that serves
/// requests is in [`crate::gates`].
pub trait Gatekeeper {
    /// Checks the link's gates, and chooses among its targets. `Err` holds the verdict for a
    /// visitor who is not let through, or who has to wait for the backend.
    fn admit<'a>(
        &self,
        link: &Snapshot<'a>,
        visit: &Visit,
        key: &[u8],
    ) -> Result<(Choice, &'a [u8]), Verdict>;
}

/// The gatekeeper for visits that must not query the backend or spend a click. A link that needs
/// the backend, or has any gate, answers [`Verdict::Unavailable`].
pub struct NoDatabase;

impl Gatekeeper for NoDatabase {
    fn admit<'a>(
        &self,
        link: &Snapshot<'a>,
        visit: &Visit,
        key: &[u8],
    ) -> Result<(Choice, &'a [u8]), Verdict> {
        if link.gates.any() {
            return Err(Verdict::Unavailable);
        }
        let chosen =
            link.program.choose(visit, key, Facts::default()).map_err(|_| Verdict::Unavailable)?;
        Ok(chosen.unwrap_or((Choice::Own, link.target)))
    }
}

/// What a link's source leaves over of a visit's URL, for the link to forward.
#[derive(Debug, Clone, Copy)]
pub struct Unmatched<'a> {
    /// The path below the source.
    pub rest: Option<&'a [u8]>,
    pub query: &'a [u8],
}

impl Snapshot<'_> {
    /// Answers a visit to the link whose key is `key`. If the visit is to a path below the link,
    /// `rest` is the remainder of that path. A redirect's URL is written to `location`.
    ///
    /// `None` means that the link does not match after all, and the search goes on.
    #[inline(always)]
    pub fn decide(
        &self,
        visit: &Visit,
        key: &[u8],
        rest: Option<&[u8]>,
        location: &mut Vec<u8>,
    ) -> Option<Verdict> {
        self.decide_with_query(visit, key, Unmatched { rest, query: visit.query }, location)
    }

    /// Like [`decide`](Self::decide), for a source that may have matched a part of the query.
    #[inline(always)]
    pub fn decide_with_query(
        &self,
        visit: &Visit,
        key: &[u8],
        unmatched: Unmatched,
        location: &mut Vec<u8>,
    ) -> Option<Verdict> {
        let verdict = self.verdict(visit, key, unmatched, location)?;
        if !self.headers.is_empty()
            && matches!(verdict, Verdict::Redirect(..) | Verdict::Admitted(_) | Verdict::Gone)
            && let Some(added) = visit.added
        {
            added.set_own(self.headers);
        }
        if let Verdict::Redirect(.., Choice::Arm(index)) | Verdict::Admitted(Choice::Arm(index)) =
            verdict
            && self.program.is_sticky()
        {
            sticky::remember(index, visit, key);
        }
        Some(verdict)
    }

    #[inline(always)]
    fn verdict(
        &self,
        visit: &Visit,
        key: &[u8],
        unmatched: Unmatched,
        location: &mut Vec<u8>,
    ) -> Option<Verdict> {
        let rest = unmatched.rest;
        if rest.is_some() && !self.forward_path && !self.is_wildcard {
            return None;
        }
        let is_closed = !self.active || self.starts_at.is_some_and(|start| visit.now < start);
        if is_closed && visit.conventions.hides_closed_links {
            return Some(Verdict::NotFound);
        }
        let blocks_bots = self.bots.blocks(visit.policy.bots);
        if blocks_bots && visit.visitor.agent().is_bot() {
            return Some(Verdict::BotRefused);
        }
        if self.expires_at.is_some_and(|end| visit.now >= end) {
            let expired_target = self.expired_target.filter(|&target| {
                let unmatched = Unmatched { rest: None, ..unmatched };
                self.active
                    && self.status != Status::Gone
                    && self.locate(target, visit, unmatched, location) == Some(true)
            });
            return Some(match (expired_target, self.is_submitted(visit)) {
                (Some(_), false) => Verdict::found(Choice::Expired),
                (Some(_), true) => Verdict::Admitted(Choice::Expired),
                (None, false) => Verdict::Gone,
                // This is a 410 too, but the answer to a submitted form must not count as a click.
                (None, true) => Verdict::Spent,
            });
        }
        if is_closed {
            return Some(Verdict::NotFound);
        }
        let Status::Redirect(status) = self.status else {
            return Some(Verdict::Gone);
        };

        let is_plain = self.program.0.is_empty() && !self.gates.any();
        let (choice, target) = if is_plain {
            (Choice::Own, self.target)
        } else {
            match self.route(status, visit, key, rest) {
                Ok(chosen) => chosen,
                Err(verdict) => return Some(verdict),
            }
        };
        if rest.is_some()
            && visit.conventions.stops_loops
            && self.takes_rest(target)
            && is_own_output(target, key, visit)
        {
            visit.visitor.note(Note::LeadsToItself);
            return None;
        }
        let Some(leads_elsewhere) = self.locate(target, visit, unmatched, location) else {
            return Some(Verdict::NotFound);
        };
        let caching = match self.expires_at {
            _ if !is_plain || blocks_bots => Caching::NoStore,
            Some(end) => {
                Caching::MaxAge(end.since(visit.now).as_secs().min(i32::MAX as u64) as u32)
            }
            None => Caching::UNLIMITED,
        };
        let verdict = if self.is_submitted(visit) {
            Verdict::Admitted(choice)
        } else {
            Verdict::Redirect(status, caching, choice)
        };
        leads_elsewhere.then_some(verdict)
    }

    /// Chooses the target of a link that has gates or routing. The gatekeeper may spend a click, so
    /// every other check that can refuse the visitor comes first.
    fn route(
        &self,
        status: RedirectStatus,
        visit: &Visit,
        key: &[u8],
        rest: Option<&[u8]>,
    ) -> Result<(Choice, &[u8]), Verdict> {
        let (gates, is_submitted) = (self.gates, self.is_submitted(visit));
        if !visit.method.is_get_or_head()
            && !is_submitted
            && (gates.any() || !status.keeps_method())
        {
            return Err(Verdict::MethodNotAllowed { allows_post: gates.has_form() });
        }
        if rest.filter(|_| !self.is_wildcard).is_some_and(|rest| {
            let own = Some(self.target).filter(|target| !target.is_empty());
            self.program.targets().chain(own).any(|target| forward::escapes(target, rest))
        }) {
            return Err(Verdict::NotFound);
        }
        visit.gatekeeper.admit(self, visit, key)
    }

    /// Whether the path below the source goes into this target.
    fn takes_rest(&self, target: &[u8]) -> bool {
        self.forward_path || target.contains(&b'*')
    }

    /// Whether the visit is the POST of one of this link's forms.
    pub fn is_submitted(&self, visit: &Visit) -> bool {
        visit.method == Method::Post && self.gates.has_form()
    }

    /// Writes the redirect's URL to `location`. Returns `Some(false)` if that URL would only repeat
    /// this request, and `None` if `rest` cannot safely be appended to `target`.
    fn locate(
        &self,
        target: &[u8],
        visit: &Visit,
        Unmatched { rest, query }: Unmatched,
        location: &mut Vec<u8>,
    ) -> Option<bool> {
        location.clear();
        match rest {
            Some(rest) if self.is_wildcard && target.contains(&b'*') => {
                forward::fill_stars(target, rest, location)?
            }
            Some(rest) if self.forward_path && !(self.is_wildcard && rest.is_empty()) => {
                forward::with_path(target, rest, location)?
            }
            _ => location.extend_from_slice(target),
        }
        if self.forward_query && !query.is_empty() {
            let withheld =
                if self.gates.signature || visit.conventions.reserves_signature_parameters {
                    &SIGNATURE_PARAMETERS[..]
                } else {
                    &[]
                };
            let pieces = query::pieces(query)
                .filter(|piece| visit.conventions.forwards_qr_marker || !piece.is_qr_marker());
            forward::add_query(pieces, withheld, location);
        }
        Some(!visit.conventions.stops_loops || !visit.is_own_url(location))
    }
}

/// Whether `target` lies below the link's own source, and the visit is already at or below
/// `target`. With `/docs` forwarding its path to `/docs/new`, each redirect would match the link
/// again and lengthen the path for ever. So would `/docs/*` to `/docs/*.html`.
fn is_own_output(target: &[u8], key: &[u8], visit: &Visit) -> bool {
    let Some(local) = visit.on_own_host(target) else { return false };
    let path = forward::Parts::of(local).base;
    let (path, ending) = match memchr::memchr(b'*', path) {
        Some(star) => (&path[..star], &path[star + 1..]),
        None => (path, &[][..]),
    };
    let path = path.strip_suffix(b"/").unwrap_or(path);
    let depth = |path: &[u8]| path.split(|&byte| byte == b'/').filter(|it| !it.is_empty()).count();
    let lengthens = depth(path) > depth(key) || depth(path) == depth(key) && !ending.is_empty();
    lengthens
        && visit.path.ends_with(ending)
        && matches!(visit.path.strip_prefix(path), Some([] | [b'/', ..]))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::link::{
        Moment,
        routing::{Program, Rule, compile},
    };

    const SECOND: i64 = 1_000_000;
    const PLAIN: Snapshot = Snapshot {
        target: b"/new",
        status: Status::Redirect(RedirectStatus::MovedPermanently),
        active: true,
        ..Snapshot::DISABLED
    };

    fn at(link: Snapshot, now: Moment) -> Verdict {
        link.decide(&Visit::anonymous("/old", now), b"/old", None, &mut Vec::new()).unwrap()
    }

    #[test]
    fn a_schedule_is_exact_and_no_cached_answer_outlives_it() {
        let link = Snapshot {
            starts_at: Some(Moment(SECOND)),
            expires_at: Some(Moment(5000 * SECOND)),
            expired_target: Some(b"/over"),
            ..PLAIN
        };
        let moved =
            |caching| Verdict::Redirect(RedirectStatus::MovedPermanently, caching, Choice::Own);
        assert_eq!(at(link, Moment(SECOND - 1)), Verdict::NotFound);
        assert_eq!(at(link, Moment(SECOND)), moved(Caching::MaxAge(4999)));
        assert_eq!(at(link, Moment(4990 * SECOND + 1)), moved(Caching::MaxAge(9)));
        assert_eq!(at(link, Moment(5000 * SECOND - 1)), moved(Caching::MaxAge(0)));
        assert_eq!(at(link, Moment(5000 * SECOND)), Verdict::found(Choice::Expired));
        let end = Moment(5000 * SECOND);
        assert_eq!(at(Snapshot { active: false, ..link }, end), Verdict::NotFound);
        assert_eq!(at(Snapshot { status: Status::Gone, ..link }, end), Verdict::Gone);
    }

    #[test]
    fn time_windows_follow_the_local_clock_across_daylight_saving() {
        let london = |from, to| json!({"from": from, "to": to, "tz": "Europe/London"});
        let friday_night =
            json!({"days": ["Fri"], "from": "22:00", "to": "06:00", "tz": "America/New_York"});
        for (window, time, holds) in [
            (london("09:00", "17:00"), "2030-03-30T08:30Z", false),
            (london("09:00", "17:00"), "2030-03-31T08:00Z", true),
            (london("09:00", "17:00"), "2030-03-31T15:59:59Z", true),
            (london("09:00", "17:00"), "2030-03-31T16:00Z", false),
            (london("01:00", "02:00"), "2030-03-31T01:00Z", false),
            (london("01:00", "02:00"), "2030-10-27T00:30Z", true),
            (london("01:00", "02:00"), "2030-10-27T01:30Z", true),
            (friday_night.clone(), "2030-01-05T03:00Z", true),
            (friday_night.clone(), "2030-01-04T10:00Z", true),
            (friday_night, "2030-01-05T06:00Z", false),
        ] {
            let rule = Rule::read(&json!({"when": {"time": window}, "target": "/open"})).unwrap();
            let program = compile([(0, &rule)], None, None);
            let verdict =
                at(Snapshot { program: Program(&program), ..PLAIN }, Moment::parse(time).unwrap());
            assert_eq!(
                matches!(verdict, Verdict::Redirect(_, Caching::NoStore, Choice::Rule(_))),
                holds,
                "{window} at {time}"
            );
        }
    }
}
