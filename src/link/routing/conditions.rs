//! Tests a rule's compiled conditions on a visit.
//!
//! A tenant chooses the conditions and a visitor the request, and some tests cost the product of
//! their sizes. So they are charged to the work limit.

use std::borrow::Cow;

use super::Program;
use crate::link::{
    GeoLevel, Note, Visit, accept, language,
    packing::{items, take, take_array},
    query,
};

pub(super) const MINUTES_A_DAY: u16 = 24 * 60;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ConditionKind {
    Language,
    Referrer,
    Query,
    Utm,
    Device,
    Browser,
    Os,
    Time,
    Country,
    Region,
    City,
    Returning,
    Accept,
}

impl ConditionKind {
    /// Each kind with its name in JSON. The index is the kind's tag, and conditions are tested in
    /// this order. Tags are stored, so a new kind goes last.
    pub const ALL: [(Self, &str); 13] = [
        (Self::Language, "language"),
        (Self::Referrer, "referrer"),
        (Self::Query, "query"),
        (Self::Utm, "utm"),
        (Self::Device, "device"),
        (Self::Browser, "browser"),
        (Self::Os, "os"),
        (Self::Time, "time"),
        (Self::Country, "country"),
        (Self::Region, "region"),
        (Self::City, "city"),
        (Self::Returning, "returning"),
        (Self::Accept, "accept"),
    ];
}

/// What routing may need to know that is not in the request. Each field is `None` until the backend
/// has supplied it.
#[derive(Debug, Clone, Copy, Default)]
pub struct Facts {
    pub is_returning: Option<bool>,
    /// How many visitors a sequential split has served before this one.
    pub rotation: Option<u64>,
}

/// What is needed before a target can be chosen.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Missing {
    Returning,
    Rotation,
    /// More work than one request may take.
    Work,
}

/// Iterates over a rule's compiled conditions: each one's kind (`None` if unknown) and body.
pub(super) fn conditions(
    mut compiled: &[u8],
) -> impl Iterator<Item = (Option<ConditionKind>, &[u8])> {
    std::iter::from_fn(move || {
        let [tag] = take_array(&mut compiled)?;
        Some((
            ConditionKind::ALL.get(usize::from(tag)).map(|(kind, _)| *kind),
            take(&mut compiled).unwrap_or_default(),
        ))
    })
}

pub fn geo_levels_in(compiled: &[u8]) -> impl Iterator<Item = GeoLevel> {
    conditions(compiled).filter_map(|(kind, _)| match kind? {
        ConditionKind::Country => Some(GeoLevel::Country),
        ConditionKind::Region => Some(GeoLevel::Region),
        ConditionKind::City => Some(GeoLevel::City),
        _ => None,
    })
}

/// For conditions that are not part of a link's rules.
pub fn conditions_hold(compiled: &[u8], visit: &Visit) -> bool {
    Tester::new(Program::default(), visit, Facts::default()).all_hold(compiled) == Ok(true)
}

/// Tests the rules of one program on one visit.
pub(super) struct Tester<'a> {
    program: Program<'a>,
    visit: &'a Visit<'a>,
    facts: Facts,
    /// How much the visitor wants the media type that it wants most, of all that the link offers.
    best_offer: Option<f32>,
}

impl<'a> Tester<'a> {
    pub fn new(program: Program<'a>, visit: &'a Visit<'a>, facts: Facts) -> Self {
        Self { program, visit, facts, best_offer: None }
    }

    pub fn all_hold(&mut self, compiled: &[u8]) -> Result<bool, Missing> {
        for (kind, body) in conditions(compiled) {
            if !kind.map_or(Ok(false), |kind| self.holds(kind, body))? {
                let name = kind.map_or("", |kind| ConditionKind::ALL[kind as usize].1);
                self.visit.visitor.note(Note::ConditionFailed(name));
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn holds(&mut self, kind: ConditionKind, body: &[u8]) -> Result<bool, Missing> {
        let visitor = self.visit.visitor;
        let location = |level| visitor.location_at(level);
        match kind {
            ConditionKind::Language => {
                let sent = visitor.language();
                self.spend(body.len() * sent.len() / 8)?;
                Ok(items(body).any(|listed| language::covers(listed, sent)))
            }
            ConditionKind::Referrer => self.lists(body, visitor.referrer_host()),
            ConditionKind::Query | ConditionKind::Utm => self.has_parameters(body),
            ConditionKind::Device => self.lists(body, visitor.agent().device.as_bytes()),
            ConditionKind::Browser => self.lists(body, visitor.agent().browser.as_bytes()),
            ConditionKind::Os => self.lists(body, visitor.agent().os.as_bytes()),
            ConditionKind::Time => Ok(is_in_window(body, self.visit).unwrap_or(false)),
            ConditionKind::Country => self.lists(body, location(GeoLevel::Country).as_bytes()),
            ConditionKind::Region => self.lists(body, location(GeoLevel::Region).as_bytes()),
            ConditionKind::City => {
                // DB-IP adds the district, as in "London (Soho)".
                let city = location(GeoLevel::City);
                let alone = city.split_once(" (").map(|(city, _)| city.as_bytes());
                Ok(self.lists(body, city.as_bytes())?
                    || alone.map_or(Ok(false), |it| self.lists(body, it))?)
            }
            ConditionKind::Returning => {
                Ok(body == [u8::from(self.facts.is_returning.ok_or(Missing::Returning)?)])
            }
            ConditionKind::Accept => self.is_preferred(body),
        }
    }

    fn spend(&self, steps: usize) -> Result<(), Missing> {
        self.visit.visitor.spend(steps).ok_or(Missing::Work)
    }

    /// The listed values are in lower case.
    fn lists(&self, listed: &[u8], value: &[u8]) -> Result<bool, Missing> {
        self.spend(listed.len() / 4 + value.len())?;
        let value = match str::from_utf8(value) {
            Ok(text) if !text.is_ascii() => Cow::Owned(text.to_lowercase().into()),
            _ => Cow::Borrowed(value),
        };
        Ok(items(listed).any(|it| it.eq_ignore_ascii_case(&value)))
    }

    fn has_parameters(&self, mut body: &[u8]) -> Result<bool, Missing> {
        let sent = self.visit.query;
        let steps_to_scan = sent.len() / 8 + 6 * memchr::memchr_iter(b'&', sent).count();
        'names: while let Some((name, values)) = take(&mut body).zip(take(&mut body)) {
            self.spend(steps_to_scan)?;
            let is_named = |it: &query::Piece| query::decoded(it.name).eq(name.iter().copied());
            for piece in query::pieces(sent).filter(is_named) {
                self.spend(piece.whole.len())?;
                let value: smallvec::SmallVec<[u8; 128]> =
                    query::decoded(piece.value.unwrap_or_default()).collect();
                if piece.is_valid() && (values.is_empty() || self.lists(values, &value)?) {
                    continue 'names;
                }
            }
            return Ok(false);
        }
        Ok(true)
    }

    /// Whether the visitor asks for one of the `listed` media types, and wants no other that the
    /// link offers more. The link's own target is taken to offer HTML.
    fn is_preferred(&mut self, listed: &[u8]) -> Result<bool, Missing> {
        if let Some(added) = self.visit.added {
            added.vary_by("Accept");
        }
        let header = self.visit.visitor.header("accept");
        let weigh = |best: f32, media_type| {
            self.spend(header.len()).map(|()| best.max(accept::weight(header, media_type, false)))
        };
        let own = items(listed).try_fold(0.0, weigh)?;
        if own > 0.0 && self.best_offer.is_none() {
            let mut offers = self.program.conditions_of(ConditionKind::Accept).flat_map(items);
            self.best_offer =
                Some(offers.try_fold(accept::weight(header, b"text/html", true), weigh)?);
        }
        Ok(own > 0.0 && Some(own) >= self.best_offer)
    }
}

/// Whether the visit falls in a time window. The weekday tested is the current local one, even in
/// an overnight window that began yesterday. `None` if the body is malformed or the zone is
/// unknown.
fn is_in_window(mut body: &[u8], visit: &Visit) -> Option<bool> {
    let [days] = take_array(&mut body)?;
    let [from, to] = [take_array(&mut body)?, take_array(&mut body)?].map(u16::from_le_bytes);
    let local = visit.visitor.zone(body)?.to_datetime(visit.now.timestamp());
    let minute = local.hour() as u16 * 60 + local.minute() as u16;
    let is_in_hours =
        if from <= to { (from..to).contains(&minute) } else { !(to..from).contains(&minute) };
    Some(is_in_hours && days & 1 << local.weekday().to_monday_zero_offset() != 0)
}
