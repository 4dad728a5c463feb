//! What a pattern requires of a request besides its path, such as a cookie. Unlike a link's conditions, a
//! requirement may have a regular expression, whose groups can go into the target.

use std::ops::{Bound, RangeBounds};

use percent_encoding::percent_decode;

use super::{Captures, Expression, ExpressionCache, Spans};
use crate::link::{
    GeoLevel, Note, Visit, host, query,
    template::{Encoding, NOT_IN_DECODED_PATH},
    visitor::cookies,
};

/// Escapes a decoded value, so that it can stand in a path or be one value of a query.
const VALUE: Encoding = Encoding::of(&NOT_IN_DECODED_PATH.add(b'&').add(b'=').add(b'+').add(b';'));

/// It holds if the request has the `part`, and its value passes the expression and every comparison.
#[derive(Debug, Clone)]
pub struct Requirement {
    pub part: RequestPart,
    pub expression: Option<Expression>,
    pub comparisons: Vec<Comparison>,
    pub is_negated: bool,
    /// The groups that become captures, after those of the source. Group 0 is the whole value.
    pub kept_groups: Vec<usize>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RequestPart {
    Scheme,
    Host,
    Parameter(String),
    Header(String),
    Cookie(String),
    Location(GeoLevel),
}

#[derive(Debug, Clone)]
pub enum Comparison {
    Among(Vec<String>),
    NotAmong(Vec<String>),
    StartsWith(String),
    EndsWith(String),
    Between(Bound<f64>, Bound<f64>),
}

impl Requirement {
    /// Holds for any value.
    pub fn of(part: RequestPart) -> Self {
        let (comparisons, kept_groups) = Default::default();
        Self { part, expression: None, comparisons, is_negated: false, kept_groups }
    }

    pub fn equal(part: RequestPart, value: &str) -> Self {
        Self { comparisons: vec![Comparison::Among(vec![value.into()])], ..Self::of(part) }
    }

    /// Whether two requests for the same URL could differ in it.
    pub(super) fn depends_on_visitor(&self) -> bool {
        !matches!(self.part, RequestPart::Scheme | RequestPart::Host | RequestPart::Parameter(_))
    }

    fn test(&self, value: &[u8], cache: &mut ExpressionCache) -> Option<Spans> {
        for comparison in &self.comparisons {
            cache.work.spend(comparison.steps())?;
            comparison.holds(value).then_some(())?;
        }
        match &self.expression {
            Some(expression) => expression.search(value, cache),
            None => Some(std::iter::once(0..value.len()).collect()),
        }
    }
}

/// Adds the kept groups to `captures`, or returns `None` unless all the requirements hold. `values` is
/// where the captured text is kept.
pub(super) fn capture<'a>(
    requirements: &[Requirement],
    visit: &Visit,
    (cache, values): (&mut ExpressionCache, &'a mut Vec<u8>),
    captures: &mut Captures<'a>,
) -> Option<()> {
    values.clear();
    let mut kept = Spans::new();
    for requirement in requirements {
        let start = values.len();
        let is_present = requirement.part.write(visit, values).is_some();
        let searched = visit.query.len() + visit.visitor.header_lines().len();
        cache.work.spend(16 + searched / 4 + values.len() - start)?;
        let spans = is_present.then(|| requirement.test(&values[start..], cache)).flatten();
        if spans.is_some() == requirement.is_negated {
            visit.visitor.note(Note::ConditionFailed(requirement.part.name()));
            return None;
        }
        let groups = requirement.kept_groups.iter().filter_map(|&it| spans.as_ref()?.get(it));
        kept.extend(groups.map(|it| start + it.start..start + it.end));
    }
    captures.beyond_path.get_or_insert((captures.len, VALUE));
    let values = &*values;
    kept.into_iter().try_for_each(|span| captures.push(&values[span]))
}

impl RequestPart {
    fn name(&self) -> &'static str {
        match self {
            Self::Scheme => "scheme",
            Self::Host => "host",
            Self::Parameter(_) => "query",
            Self::Header(_) => "header",
            Self::Cookie(_) => "cookie",
            Self::Location(level) => level.name(),
        }
    }

    /// Appends its decoded value. `None` if the request has none.
    fn write(&self, visit: &Visit, out: &mut Vec<u8>) -> Option<()> {
        let filled = |value| Some(value).filter(|it: &&[u8]| !it.is_empty());
        match self {
            Self::Scheme => out.extend(visit.scheme.name().bytes()),
            Self::Host => host::write(visit.authority, out),
            Self::Parameter(name) => {
                let is_named = |it: &query::Piece| query::decoded(it.name).eq(name.bytes());
                let piece = query::pieces(visit.query).rfind(is_named)?;
                out.extend(query::decoded(piece.value.unwrap_or_default()))
            }
            Self::Header(name) => out.extend(filled(visit.visitor.header(name))?),
            Self::Cookie(name) => {
                let mut all = cookies(visit.visitor.header("cookie"));
                out.extend(percent_decode(all.find(|it| it.0 == name.as_bytes())?.1))
            }
            Self::Location(level) => {
                out.extend(filled(visit.visitor.location_at(*level).as_bytes())?)
            }
        }
        Some(())
    }
}

impl Comparison {
    fn steps(&self) -> usize {
        if let Self::Among(texts) | Self::NotAmong(texts) = self { texts.len() } else { 1 }
    }

    fn holds(&self, value: &[u8]) -> bool {
        let is_among = |texts: &[String]| texts.iter().any(|it| it.as_bytes() == value);
        match self {
            Self::Among(texts) => is_among(texts),
            Self::NotAmong(texts) => !is_among(texts),
            Self::StartsWith(text) => value.starts_with(text.as_bytes()),
            Self::EndsWith(text) => value.ends_with(text.as_bytes()),
            Self::Between(low, high) => {
                let number = str::from_utf8(value).ok().and_then(|it| it.parse().ok());
                number.is_some_and(|it: f64| (*low, *high).contains(&it))
            }
        }
    }
}
