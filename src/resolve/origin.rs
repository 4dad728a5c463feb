//! Answering from an origin what no link has answered.

use std::io::Write;

use super::{Flow, Session, answer::Answer, client_to_throttle};
use crate::{
    link::{Moment, Visit},
    metrics::{Outcome, Tier},
    origin::{Cached, CachedResponse, OriginKey, OriginRule, messages::FetchError},
    visitor::RequestVisitor,
};

impl<'a> Flow<'a> {
    /// `None` if the request has to wait for the fetcher, and be offered again.
    pub(super) fn relay(
        &mut self,
        rule: (u64, &OriginRule),
        visit: &Visit,
        visitor: &RequestVisitor,
        session: &mut Session,
    ) -> Option<(Answer<'a>, Tier)> {
        let (pages, now, buffer) =
            (&self.shared.settings.pages, self.now, &mut self.scratch.location);
        let busy = (Answer::Page(&pages.unavailable, Outcome::Unavailable), Tier::None);
        let Some((cache, origins)) = self
            .tiers
            .as_deref_mut()
            .and_then(|it| Some((&mut it.core.cache, it.origins.as_mut()?)))
        else {
            return Some(busy);
        };
        let fetched = session.errands.as_ref().and_then(|it| it.fetched.as_ref());
        let own = fetched.and_then(|it| CachedResponse::unpack(it.as_ref().ok()?));
        if let Some(payload) = own.filter(|it| !it.is_failure()) {
            return Some((render(&payload, now, now, buffer), Tier::Origin));
        }

        OriginKey::write(rule, visitor.request, visit.scheme, &mut origins.key);
        let (held, is_refreshed) = origins.look_up(cache, rule.1.pace, now);
        self.metrics.cache_refreshes.add(is_refreshed.into());
        let place = match (&held, fetched) {
            (Cached::Fresh(place), _) => *place,
            (Cached::Stale(place), _) | (Cached::Aged(place), Some(_)) => {
                self.metrics.stale_answers.add(1);
                *place
            }
            (Cached::Nothing, Some(Err(FetchError::Busy))) => return Some(busy),
            (Cached::Nothing, Some(failure)) => {
                let page = if *failure == Err(FetchError::Late) {
                    &pages.gateway_timeout
                } else {
                    &pages.bad_gateway
                };
                let passed_on = own.map(|error| render(&error, now, now, buffer));
                return Some((
                    passed_on.unwrap_or(Answer::Page(page, Outcome::BadGateway)),
                    Tier::Origin,
                ));
            }
            (_, None) => {
                // One that has waited for the database has been admitted already.
                let is_held = matches!(held, Cached::Aged(_));
                if !is_held
                    && session.errands.is_none()
                    && self.shared.throttles(|| client_to_throttle(visitor), now)
                {
                    return Some((Answer::too_many(pages, 1), Tier::None));
                }
                session.errands(now).fetch = Some(origins.fetch(is_held));
                return None;
            }
        };
        let entry = cache.fifo.entry(place);
        let answer = CachedResponse::unpack(entry.payload)
            .map(|it| render(&it, Moment(entry.stamp.read_at), now, buffer));
        Some(answer.map_or(busy, |it| (it, Tier::OriginCache)))
    }
}

fn render(
    payload: &CachedResponse,
    read_at: Moment,
    now: Moment,
    buffer: &mut Vec<u8>,
) -> Answer<'static> {
    payload.head.clone_into(buffer);
    let age = now.since(read_at).as_secs() + u64::from(payload.age_seconds);
    _ = write!(buffer, "Age: {age}\r\n");
    let head_len = buffer.len();
    buffer.extend_from_slice(payload.body);
    let outcome = match payload.status {
        301..=303 | 307 | 308 => Outcome::Redirect,
        404 => Outcome::NotFound,
        410 => Outcome::Gone,
        500.. => Outcome::BadGateway,
        _ => Outcome::Relayed,
    };
    Answer::Relayed(head_len, outcome)
}
