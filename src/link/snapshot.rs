//! All that a decision needs, and the packed form in which it is kept.

use super::{Moment, Status, Target, Verdict, Visit, forward};

/// A link, borrowed from wherever it is kept.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Snapshot<'a> {
    pub target: &'a [u8],
    pub status: Status,
    pub active: bool,
    pub starts_at: Option<Moment>,
    pub expires_at: Option<Moment>,
    pub expired_target: Option<&'a [u8]>,
    pub forward_query: bool,
    pub forward_path: bool,
}

const ACTIVE: u8 = 1;
const FORWARD_QUERY: u8 = 1 << 1;
const FORWARD_PATH: u8 = 1 << 2;
const STARTS: u8 = 1 << 3;
const EXPIRES: u8 = 1 << 4;
const EXPIRED_TARGET: u8 = 1 << 5;
const STATUS_BASE: u16 = 300;

impl<'a> Snapshot<'a> {
    pub const DISABLED: Self = Self {
        target: &[],
        status: Status::Gone,
        active: false,
        starts_at: None,
        expires_at: None,
        expired_target: None,
        forward_query: false,
        forward_path: false,
    };

    /// Answers a visit to the link's source or, with `rest`, to a path below it.
    /// `None` means that the link does not match after all, and the search goes on.
    pub fn decide(
        &self,
        visit: &Visit,
        rest: Option<&[u8]>,
        location: &mut Vec<u8>,
    ) -> Option<Verdict> {
        if rest.is_some() && !self.forward_path {
            return None;
        }
        if !self.active || self.starts_at.is_some_and(|start| visit.now < start) {
            return Some(Verdict::NotFound);
        }
        location.clear();
        if self.expires_at.is_some_and(|end| visit.now >= end) {
            location.extend_from_slice(self.expired_target.unwrap_or_default());
            let leads_on = self.expired_target.is_some() && self.complete(visit, location);
            return Some(if leads_on { Verdict::FOUND } else { Verdict::Gone });
        }
        let Status::Redirect(status) = self.status else {
            return Some(Verdict::Gone);
        };
        match rest {
            None => location.extend_from_slice(self.target),
            Some(rest) if forward::with_path(self.target, rest, location).is_some() => {}
            Some(_) => return Some(Verdict::NotFound),
        }
        let seconds_left = self.expires_at.map_or(u64::MAX, |end| end.since(visit.now).as_secs());
        self.complete(visit, location)
            .then(|| Verdict::Redirect(status, status.caching(seconds_left)))
    }

    /// Adds the visitor's query, and says whether the result leads anywhere new.
    fn complete(&self, visit: &Visit, location: &mut Vec<u8>) -> bool {
        if self.forward_query {
            forward::add_query(visit.query, location);
        }
        !visit.is_at(location)
    }

    /// Whether each target is one that [`Target`] could have made.
    pub fn is_sound(&self) -> bool {
        let own = (self.status != Status::Gone).then_some(self.target);
        own.into_iter().chain(self.expired_target).all(Target::is_encoded)
    }

    /// Appends flags, status, the target, and then only the optional fields that are set.
    pub fn pack(&self, out: &mut Vec<u8>) {
        let flag = |set: bool, bit: u8| if set { bit } else { 0 };
        out.push(
            flag(self.active, ACTIVE)
                | flag(self.forward_query, FORWARD_QUERY)
                | flag(self.forward_path, FORWARD_PATH)
                | flag(self.starts_at.is_some(), STARTS)
                | flag(self.expires_at.is_some(), EXPIRES)
                | flag(self.expired_target.is_some(), EXPIRED_TARGET),
        );
        out.push((self.status.code() - STATUS_BASE) as u8);
        for target in [Some(self.target), self.expired_target].into_iter().flatten() {
            const { assert!(super::target::MAX_BYTES <= u16::MAX as usize) };
            out.extend_from_slice(&(target.len() as u16).to_le_bytes());
            out.extend_from_slice(target);
        }
        for Moment(micros) in [self.starts_at, self.expires_at].into_iter().flatten() {
            out.extend_from_slice(&micros.to_le_bytes());
        }
    }

    /// Reads what [`pack`](Self::pack) wrote at the start of `bytes`.
    pub fn unpack(bytes: &'a [u8]) -> Option<Self> {
        let (&[flags, status], mut rest) = bytes.split_first_chunk()?;
        let has = |bit: u8| flags & bit != 0;
        Some(Self {
            target: take_text(&mut rest)?,
            expired_target: if has(EXPIRED_TARGET) { Some(take_text(&mut rest)?) } else { None },
            starts_at: if has(STARTS) { Some(take_moment(&mut rest)?) } else { None },
            expires_at: if has(EXPIRES) { Some(take_moment(&mut rest)?) } else { None },
            status: Status::from_code(STATUS_BASE + u16::from(status))?,
            active: has(ACTIVE),
            forward_query: has(FORWARD_QUERY),
            forward_path: has(FORWARD_PATH),
        })
    }
}

fn take_text<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (len, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    bytes.split_off(..usize::from(u16::from_le_bytes(*len)))
}

fn take_moment(bytes: &mut &[u8]) -> Option<Moment> {
    let (micros, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(Moment(i64::from_le_bytes(*micros)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::link::{Caching, RedirectStatus, Scheme};

    const SECOND: i64 = 1_000_000;
    const SCHEDULED: Snapshot = Snapshot {
        target: b"/new",
        status: Status::Redirect(RedirectStatus::MovedPermanently),
        active: true,
        starts_at: Some(Moment(SECOND)),
        expires_at: Some(Moment(5000 * SECOND)),
        expired_target: Some(b"/over"),
        forward_query: true,
        forward_path: false,
    };

    fn at(micros: i64) -> Option<Verdict> {
        let now = Moment(micros);
        let visit = Visit { scheme: Scheme::Http, authority: b"", path: b"/old", query: b"", now };
        SCHEDULED.decide(&visit, None, &mut Vec::new())
    }

    #[test]
    fn a_schedule_is_exact_and_no_cached_answer_outlives_it() {
        let moved = |caching| Some(Verdict::Redirect(RedirectStatus::MovedPermanently, caching));
        assert_eq!(at(SECOND - 1), Some(Verdict::NotFound));
        assert_eq!(at(SECOND), moved(Caching::MaxAge(3600)));
        assert_eq!(at(4990 * SECOND + 1), moved(Caching::MaxAge(9)));
        assert_eq!(at(5000 * SECOND - 1), moved(Caching::NoStore));
        assert_eq!(at(5000 * SECOND), Some(Verdict::FOUND));
    }

    #[test]
    fn packing_round_trips_and_a_cut_is_noticed() {
        let mut packed = Vec::new();
        SCHEDULED.pack(&mut packed);
        assert_eq!(Snapshot::unpack(&packed), Some(SCHEDULED));
        assert!((0..packed.len()).all(|len| Snapshot::unpack(&packed[..len]).is_none()));
    }
}
