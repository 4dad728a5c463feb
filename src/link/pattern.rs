//! A rule whose source matches many paths, and whose target may repeat parts of them.

use percent_encoding::AsciiSet;

use super::{
    Caching, Host, Invalid, LinkBots, Record, Scheme, Source, Status, Target, Verdict, Visit,
    forward::{self, NOT_IN_PATH},
    query,
    routing::{Choice, Conditions, conditions_hold},
};

/// Captures live on the stack, so a rule has at most this many.
pub const MAX_CAPTURES: usize = 16;
/// A query value stays one segment wherever the target puts it.
const NOT_IN_SEGMENT: &AsciiSet = &NOT_IN_PATH.add(b'/').add(b'?');

/// One part of a source's path. Paths are compared as sent, less one trailing slash.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step {
    /// This very segment.
    Literal(String),
    /// Any one non-empty segment, captured.
    Segment,
    /// Any number of whole segments, captured. A pattern has at most one, and steps follow it.
    Segments,
    /// All that is left, if it starts with this text; captured without it.
    Tail(String),
}

/// A query parameter that must be present, with this value or with any, which is then captured.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Parameter {
    pub name: String,
    pub value: Option<String>,
}

#[derive(Debug, Clone)]
pub struct Pattern {
    /// As written, to name it by.
    pub source: String,
    pub origin: Option<(Scheme, Host)>,
    pub steps: Vec<Step>,
    pub parameters: Vec<Parameter>,
    pub conditions: Conditions,
    pub status: Status,
    pub target: Template,
    pub forward_query: bool,
}

#[derive(Default)]
struct Captures<'a> {
    values: [&'a [u8]; MAX_CAPTURES],
    len: usize,
    /// The first this many came from the path, the others from the query.
    from_path: usize,
}

impl<'a> Captures<'a> {
    fn push(&mut self, value: &'a [u8]) -> Option<()> {
        *self.values.get_mut(self.len)? = value;
        self.len += 1;
        Some(())
    }
}

/// Splits `/a/b` into `a` and `/b`. The end of a path, with or without a slash, has no segment.
pub fn next_segment(path: &[u8]) -> Option<(&[u8], &[u8])> {
    let rest = path.get(1..).filter(|rest| !rest.is_empty())?;
    Some(rest.split_at(memchr::memchr(b'/', rest).unwrap_or(rest.len())))
}

impl Pattern {
    /// Answers a visit to the pattern's host, or `None` if it does not match.
    pub fn decide(&self, visit: &Visit, location: &mut Vec<u8>) -> Option<Verdict> {
        if self.origin.as_ref().is_some_and(|(scheme, _)| *scheme != visit.scheme) {
            return None;
        }
        let mut captures = Captures::default();
        self.match_path(visit.path, &mut captures)?;
        captures.from_path = captures.len;
        self.match_query(visit.query, &mut captures)?;
        conditions_hold(&self.conditions.compiled, visit).ok()?.then_some(())?;
        let blocks_bots = LinkBots::Inherit.blocks(visit.policy.bots);
        if blocks_bots && visit.visitor.agent().is_bot() {
            return Some(Verdict::BotRefused);
        }
        let Status::Redirect(status) = self.status else {
            return Some(Verdict::Gone);
        };
        self.target.render(&captures, location)?;
        if self.forward_query {
            forward::add_query(visit.query, &[], location);
        }
        let caching = if blocks_bots { Caching::NoStore } else { status.caching(u64::MAX) };
        (!visit.is_at(location)).then_some(Verdict::Redirect(status, caching, Choice::Own))
    }

    pub fn depends_on_visitor(&self) -> bool {
        !self.conditions.compiled.is_empty()
    }

    /// The same rule as a link, if it matches one path only.
    pub fn to_record(&self) -> Result<Record, Invalid> {
        let is_pattern =
            || Invalid("a pattern cannot be stored: keep it in a file and add --links".into());
        let literals = self.steps.iter().map(|step| match step {
            Step::Literal(text) => Some(text.as_str()),
            _ => None,
        });
        let segments: Vec<_> = literals
            .collect::<Option<_>>()
            .filter(|_| self.parameters.is_empty() && !self.depends_on_visitor())
            .ok_or_else(is_pattern)?;
        let host = self.origin.as_ref().map(|(_, host)| host.clone());
        let source = Source { host, ..Source::parse(&format!("/{}", segments.join("/")))? };
        let target = Target::parse(&String::from_utf8_lossy(&self.target.text))?;
        let target = Some(target).filter(|_| self.status != Status::Gone);
        Ok(Record { target, forward_query: self.forward_query, ..Record::new(source, self.status) })
    }

    fn match_path<'a>(&self, mut path: &'a [u8], captures: &mut Captures<'a>) -> Option<()> {
        for (index, step) in self.steps.iter().enumerate() {
            path = match step {
                Step::Literal(text) => {
                    next_segment(path).filter(|(segment, _)| *segment == text.as_bytes())?.1
                }
                Step::Segment => {
                    let (segment, rest) = next_segment(path).filter(|(it, _)| !it.is_empty())?;
                    captures.push(segment)?;
                    rest
                }
                Step::Segments => {
                    let whole = path.strip_suffix(b"/").unwrap_or(path);
                    let after = self.steps.len() - index - 1;
                    let cut = memchr::memrchr_iter(b'/', whole).nth(after.checked_sub(1)?)?;
                    captures.push(path.get(1..cut).unwrap_or_default())?;
                    &path[cut..]
                }
                Step::Tail(text) => {
                    let tail = path.get(1..).unwrap_or_default().strip_prefix(text.as_bytes())?;
                    let joined = tail.strip_prefix(b"/").filter(|_| !text.is_empty());
                    return captures.push(joined.unwrap_or(tail));
                }
            };
        }
        next_segment(path).is_none().then_some(())
    }

    fn match_query<'a>(&self, sent: &'a [u8], captures: &mut Captures<'a>) -> Option<()> {
        for Parameter { name, value: wanted } in &self.parameters {
            let piece = query::pieces(sent).rfind(|it| query::same(it.name, name.as_bytes()))?;
            match wanted {
                Some(wanted) => query::same(piece.value?, wanted.as_bytes()).then_some(())?,
                None => captures.push(piece.value?)?,
            }
        }
        Some(())
    }
}

/// A target with holes for captures.
#[derive(Debug, Clone, Default)]
pub struct Template {
    text: Vec<u8>,
    /// Where in `text` each capture goes, in order.
    holes: Vec<(usize, usize)>,
}

impl Template {
    /// Makes a hole of each `:name`, where `names` lists the captures in order.
    pub fn new(target: &Target, names: &[&str]) -> Result<Self, Invalid> {
        let mut template = Self::default();
        let mut pieces = target.as_str().split(':');
        template.text.extend(pieces.next().unwrap_or_default().bytes());
        for piece in pieces {
            let named = names.iter().enumerate().filter(|(_, name)| piece.starts_with(**name));
            match named.min_by_key(|(_, name)| std::cmp::Reverse(name.len())) {
                Some((capture, name)) => {
                    template.holes.push((template.text.len(), capture));
                    template.text.extend(piece[name.len()..].bytes());
                }
                None => template.text.extend([":", piece].iter().flat_map(|text| text.bytes())),
            }
        }
        match template.holes.first() {
            Some(&(at, _)) if at <= forward::origin(target.as_bytes()).len() => {
                Err(Invalid::new(target.as_str(), "would let a visitor choose the host"))
            }
            _ => Ok(template),
        }
    }

    /// `None` if the captures would lead out of the target.
    fn render(&self, captures: &Captures, location: &mut Vec<u8>) -> Option<()> {
        location.clear();
        let mut copied = 0;
        for &(at, capture) in &self.holes {
            let value = captures.values.get(capture).filter(|it| !forward::has_dot_segment(it))?;
            let unsafe_bytes =
                if capture < captures.from_path { NOT_IN_PATH } else { NOT_IN_SEGMENT };
            location.extend_from_slice(&self.text[copied..at]);
            forward::append_encoded(value, unsafe_bytes, location);
            copied = at;
        }
        location.extend_from_slice(&self.text[copied..]);
        let before_holes = &self.text[..self.holes.first().map_or(self.text.len(), |hole| hole.0)];
        (forward::origin(location) == forward::origin(before_holes)).then_some(())
    }
}
