//! Runs a link's compiled routing.
//!
//! A program is a sequence of steps, each with a kind, an index, a body and a target. The body of a
//! rule is its conditions, each a tag byte followed by a body of its own. The body of a split's arm
//! is its weight. Malformed bytes match no visitor.

use super::{Choice, Mark, Route, sticky};
use crate::link::{
    GeoLevel, Note, Visit, accept, language,
    packing::{items, take, take_array},
    query,
};

pub(super) const MINUTES_A_DAY: u16 = 24 * 60;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum StepKind {
    Rule,
    Weighted,
    Sequential,
    Fallback,
    /// An arm of a weighted split that is sticky.
    Sticky,
}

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

/// Which of the [`Facts`] is needed before a target can be chosen.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Missing {
    Returning,
    Rotation,
}

/// A link's compiled rules, split and fallback. Empty for a link that has none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Program<'a>(pub &'a [u8]);

#[derive(Clone, Copy)]
struct ProgramStep<'a> {
    kind: u8,
    index: u8,
    body: &'a [u8],
    target: &'a [u8],
}

impl ProgramStep<'_> {
    fn weight(&self) -> u64 {
        self.body.try_into().map_or(0, u32::from_le_bytes).into()
    }

    fn as_rule(&self) -> Choice {
        Choice::Rule(Route { index: self.index, mark: Mark::of(self.body, self.target) })
    }
}

impl<'a> Program<'a> {
    fn steps(self, kind: StepKind) -> impl Iterator<Item = ProgramStep<'a>> + Clone {
        self.all_steps().filter(move |step| step.kind == kind as u8)
    }

    fn all_steps(self) -> impl Iterator<Item = ProgramStep<'a>> + Clone {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            let [kind, index] = take_array(&mut rest)?;
            Some(ProgramStep { kind, index, body: take(&mut rest)?, target: take(&mut rest)? })
        })
    }

    fn weighted_arms(self) -> impl Iterator<Item = ProgramStep<'a>> + Clone {
        self.steps(StepKind::Weighted).chain(self.steps(StepKind::Sticky))
    }

    fn arms(self) -> impl Iterator<Item = ProgramStep<'a>> {
        self.weighted_arms().chain(self.steps(StepKind::Sequential))
    }

    /// Arms with the same target are told apart by their order. An arm's weight does not identify it.
    fn as_arm(self, arm: ProgramStep) -> Choice {
        let earlier = self.arms().take_while(|it| it.index != arm.index);
        let twins = earlier.filter(|it| it.target == arm.target).count();
        Choice::Arm(Route { index: arm.index, mark: Mark::of(&[twins as u8], arm.target) })
    }

    /// Every rule and arm.
    pub(super) fn routes(self) -> impl Iterator<Item = Choice> {
        let rules = self.steps(StepKind::Rule).map(|rule| rule.as_rule());
        rules.chain(self.arms().map(move |arm| self.as_arm(arm)))
    }

    pub fn is_sticky(self) -> bool {
        self.steps(StepKind::Sticky).next().is_some()
    }

    /// The arm that the visitor's cookie names, unless it has been removed or set to weight 0.
    fn remembered_arm(self, visit: &Visit, key: &[u8]) -> Option<ProgramStep<'a>> {
        let index = self.is_sticky().then(|| sticky::arm_of(visit, key))??;
        self.steps(StepKind::Sticky).find(|arm| arm.index == index && arm.weight() > 0)
    }

    pub fn targets(self) -> impl Iterator<Item = &'a [u8]> {
        self.all_steps().map(|step| step.target)
    }

    /// Whether a split or a fallback serves every visitor, so that the link's own target is never
    /// used.
    pub fn serves_everyone(self) -> bool {
        self.split_serves_everyone() || self.steps(StepKind::Fallback).next().is_some()
    }

    /// Whether the split serves every visitor who matches no rule.
    pub fn split_serves_everyone(self) -> bool {
        self.rotates() || self.weighted_arms().any(|arm| arm.weight() > 0)
    }

    /// Whether the program has a sequential split.
    pub fn rotates(self) -> bool {
        self.steps(StepKind::Sequential).next().is_some()
    }

    pub fn asks_if_returning(self) -> bool {
        self.steps(StepKind::Rule)
            .flat_map(|rule| conditions(rule.body))
            .any(|(kind, _)| kind == Some(ConditionKind::Returning))
    }

    /// The geo levels (country, region or city) that the program's rules test.
    pub fn geo_levels(self) -> impl Iterator<Item = GeoLevel> {
        self.steps(StepKind::Rule).flat_map(|rule| geo_levels_in(rule.body))
    }

    /// Whether the visitor asks for one of the `listed` media types, and wants no other that the
    /// link offers more. The link's own target is taken to offer HTML.
    fn is_preferred(self, listed: &[u8], visit: &Visit) -> bool {
        visit.added.inspect(|it| it.vary_by("Accept"));
        let header = visit.visitor.header("accept");
        let best_of =
            |types| items(types).map(|it| accept::weight(header, it, false)).fold(0.0, f32::max);
        let all = self.steps(StepKind::Rule).flat_map(|rule| conditions(rule.body));
        let offers = all
            .filter(|(kind, _)| *kind == Some(ConditionKind::Accept))
            .map(|(_, types)| best_of(types));
        let own = best_of(listed);
        own > 0.0 && own >= offers.fold(accept::weight(header, b"text/html", true), f32::max)
    }

    /// Chooses the first rule that matches, or else an arm of the split, or else the fallback.
    /// `Ok(None)` means that the link's own target is to be used. `key` is the link's.
    pub fn choose(
        self,
        visit: &Visit,
        key: &[u8],
        facts: Facts,
    ) -> Result<Option<(Choice, &'a [u8])>, Missing> {
        for rule in self.steps(StepKind::Rule) {
            if conditions_hold(rule.body, self, visit, facts)? {
                return Ok(Some((rule.as_rule(), rule.target)));
            }
            visit.visitor.note(Note::RuleFailed(rule.index));
        }
        let (mut weighted, mut sequential) =
            (self.weighted_arms(), self.steps(StepKind::Sequential));
        let arm = match (
            weighted.clone().map(|arm| arm.weight()).sum(),
            sequential.clone().count() as u64,
        ) {
            (0, 0) => None,
            (0, arms) => sequential.nth((facts.rotation.ok_or(Missing::Rotation)? % arms) as usize),
            _ if let Some(arm) = self.remembered_arm(visit, key) => Some(arm),
            (total, _) => {
                let (draw, mut reached) = (visit.visitor.random_below(total), 0);
                weighted.find(|arm| {
                    reached += arm.weight();
                    draw < reached
                })
            }
        };
        let fallback =
            || self.steps(StepKind::Fallback).next().map(|step| (Choice::Fallback, step.target));
        Ok(arm.map(|arm| (self.as_arm(arm), arm.target)).or_else(fallback))
    }
}

/// Iterates over a rule's compiled conditions: each one's kind (`None` if unknown) and body.
fn conditions(mut compiled: &[u8]) -> impl Iterator<Item = (Option<ConditionKind>, &[u8])> {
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

/// `program` is the one that the conditions are part of, if any.
pub fn conditions_hold(
    compiled: &[u8],
    program: Program,
    visit: &Visit,
    facts: Facts,
) -> Result<bool, Missing> {
    let visitor = visit.visitor;
    for (kind, body) in conditions(compiled) {
        let lists = |value: &[u8]| items(body).any(|listed| is_same_text(listed, value));
        let holds = match kind {
            Some(ConditionKind::Language) => {
                items(body).any(|listed| language::covers(listed, visitor.language()))
            }
            Some(ConditionKind::Referrer) => lists(visitor.referrer_host()),
            Some(ConditionKind::Query | ConditionKind::Utm) => has_parameters(body, visit.query),
            Some(ConditionKind::Device) => lists(visitor.agent().device.as_bytes()),
            Some(ConditionKind::Browser) => lists(visitor.agent().browser.as_bytes()),
            Some(ConditionKind::Os) => lists(visitor.agent().os.as_bytes()),
            Some(ConditionKind::Time) => is_in_window(body, visit).unwrap_or(false),
            Some(ConditionKind::Country) => {
                lists(visitor.location_at(GeoLevel::Country).as_bytes())
            }
            Some(ConditionKind::Region) => lists(visitor.location_at(GeoLevel::Region).as_bytes()),
            Some(ConditionKind::City) => {
                // DB-IP adds the district, as in "London (Soho)".
                let city = visitor.location_at(GeoLevel::City);
                lists(city.as_bytes())
                    || city.split_once(" (").is_some_and(|(city, _)| lists(city.as_bytes()))
            }
            Some(ConditionKind::Returning) => {
                body == [u8::from(facts.is_returning.ok_or(Missing::Returning)?)]
            }
            Some(ConditionKind::Accept) => program.is_preferred(body, visit),
            None => false,
        };
        if !holds {
            visitor.note(Note::ConditionFailed(
                kind.map_or("", |kind| ConditionKind::ALL[kind as usize].1),
            ));
            return Ok(false);
        }
    }
    Ok(true)
}

fn is_same_text(lower_case: &[u8], text: &[u8]) -> bool {
    if text.is_ascii() {
        return lower_case.eq_ignore_ascii_case(text);
    }
    std::str::from_utf8(text).is_ok_and(|text| text.to_lowercase().as_bytes() == lower_case)
}

fn has_parameters(mut body: &[u8], sent: &[u8]) -> bool {
    std::iter::from_fn(|| take(&mut body).zip(take(&mut body))).all(|(name, values)| {
        let mut named = query::pieces(sent)
            .filter(|it| query::decoded(it.name).eq(name.iter().copied()) && it.is_valid());
        named.any(|piece| {
            let value: smallvec::SmallVec<[u8; 128]> =
                query::decoded(piece.value.unwrap_or_default()).collect();
            values.is_empty() || items(values).any(|listed| is_same_text(listed, &value))
        })
    })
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
