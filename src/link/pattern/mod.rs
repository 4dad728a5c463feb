//! Patterns: redirect rules in the formats of other servers, such as Netlify, Apache and nginx. A
//! pattern's source may match many paths, and its target may repeat parts of the path that matched.
//!
//! The text that a pattern is matched against is called its [`Subject`].

mod backtracking;
mod expression;
mod literal_index;
pub mod literals;
mod loops;
mod pcre;
mod requirement;
mod steps;
mod subject;
mod target;
mod work;

pub use expression::{Expression, ExpressionCache, Spans};
pub use literal_index::LiteralIndex;
pub use requirement::{Comparison, RequestPart, Requirement};
pub use steps::{Parameter, Step, Steps, next_segment};
pub use subject::Subject;
pub use target::{Conversion, Placeholder};
pub use work::WorkBudget;

use super::{
    Caching, GeoLevel, Host, Invalid, LinkBots, Note, Record, Scheme, Source, Status, Target,
    Verdict, Visit,
    fields::{Cause, Remark},
    forward, query,
    routing::{Choice, Conditions, conditions_hold, geo_levels_in},
    template::{Encoding, Template, Text},
};

/// Captures live on the stack, so a rule has at most this many.
pub const MAX_CAPTURES: usize = 16;

#[derive(Debug, Clone)]
pub struct Pattern {
    /// The source as written in the file, used to name the pattern in messages.
    pub source: String,
    pub site: Option<PatternHost>,
    pub matcher: Matcher,
    pub conditions: Conditions,
    pub requirements: Box<[Requirement]>,
    /// `None` means that requests that match are not redirected by this file.
    pub status: Option<Status>,
    /// Set if it stands for a rule that hopd cannot honour, for this reason. It then has no status.
    pub refusal: Option<Invalid>,
    pub target: Template,
    /// What is done to captures in the target, each with the index of its piece.
    pub conversions: Box<[(usize, Conversion)]>,
    /// How captures are escaped in the target.
    pub encoding: Encoding,
    pub forward_query: bool,
    /// The index of its file, among those of a tree or a configuration.
    pub part: u32,
    /// Set for one of Apache's `Redirect`s.
    pub within: Option<Box<Within>>,
}

/// Where a `Redirect` stands. It is tried only when Apache's rules come to its list.
#[derive(Debug, Clone)]
pub struct Within {
    pub list: usize,
    /// For sample requests: the scheme and host of its virtual host, or nothing.
    pub origin: String,
    /// Its virtual host serves only one scheme.
    pub has_one_scheme: bool,
}

#[derive(Debug, Clone)]
pub struct PatternHost {
    pub scheme: Option<Scheme>,
    pub host: Host,
    pub includes_subdomains: bool,
}

#[derive(Debug, Clone)]
pub enum Matcher {
    Steps(Steps),
    Whole {
        text: String,
        ignores_case: bool,
    },
    /// Matches a subject that starts with this text, at a segment boundary. Captures the remainder.
    Prefix(String),
    Expression(Box<Expression>),
}

impl Matcher {
    pub fn expression(&self) -> Option<&Expression> {
        if let Self::Expression(expression) = self { Some(expression) } else { None }
    }
}

/// Buffers that one thread reuses for every pattern.
#[derive(Debug, Default)]
pub struct MatchBuffers {
    expressions: ExpressionCache,
    /// The values that the requirements have read.
    values: Vec<u8>,
    target: Text,
    /// Loop detection applies a pattern to its own output. These three hold that URL, its subject,
    /// and the next output.
    url: Vec<u8>,
    subject: Vec<u8>,
    output: Vec<u8>,
}

impl MatchBuffers {
    /// The work that the current request has spent on patterns so far.
    pub fn work(&mut self) -> &mut WorkBudget {
        &mut self.expressions.work
    }

    #[inline(always)]
    pub fn has_used_its_turn(&self) -> bool {
        self.expressions.work.has_used_its_turn()
    }
}

#[derive(Default)]
struct Captures<'a> {
    values: [&'a [u8]; MAX_CAPTURES],
    len: usize,
    /// The index of the first capture that is not from the path, and how such captures are escaped.
    beyond_path: Option<(usize, Encoding)>,
    /// A bit for each capture that can hold only text which the source spells out.
    listed: u16,
}

impl<'a> Captures<'a> {
    fn push(&mut self, value: &'a [u8]) -> Option<()> {
        *self.values.get_mut(self.len)? = value;
        self.len += 1;
        Some(())
    }
}

impl Pattern {
    /// A pattern that does not forward the query, and has no host and no conditions.
    pub fn new(source: &str, matcher: Matcher, status: Status, target: Template) -> Self {
        let (source, conditions) = (source.to_owned(), Conditions::default());
        Self {
            source,
            site: None,
            matcher,
            conditions,
            requirements: Box::default(),
            status: Some(status),
            refusal: None,
            target,
            conversions: Box::default(),
            encoding: Encoding::SENT_PATH,
            forward_query: false,
            part: 0,
            within: None,
        }
    }

    /// Answers a visit to the pattern's host, or returns `None` if the pattern does not match.
    /// `subject` is the text that [`Subject::write`] produced for this visit and the file's `kind`.
    /// With `NotFound`, `location` holds the target that was refused as unsafe, or else is empty.
    pub fn decide(
        &self,
        visit: &Visit,
        (kind, subject): (Subject, &[u8]),
        scratch: &mut MatchBuffers,
        location: &mut Vec<u8>,
    ) -> Option<Verdict> {
        let holds = || conditions_hold(&self.conditions.compiled, visit);
        let buffers = (&mut scratch.expressions, &mut scratch.values, &mut scratch.target);
        let verdict = self.apply(visit, subject, holds, buffers, location)?;
        if matches!(verdict, Verdict::Redirect(..))
            && self.is_endless(visit, kind, location, scratch)
        {
            visit.visitor.note(Note::LeadsToItself);
            return None;
        }
        Some(verdict)
    }

    fn apply(
        &self,
        visit: &Visit,
        subject: &[u8],
        conditions_hold: impl FnOnce() -> bool,
        (cache, values, target): (&mut ExpressionCache, &mut Vec<u8>, &mut Text),
        location: &mut Vec<u8>,
    ) -> Option<Verdict> {
        if self
            .site
            .as_ref()
            .and_then(|site| site.scheme)
            .is_some_and(|scheme| scheme != visit.scheme)
        {
            return None;
        }
        cache.work.spend(match &self.matcher {
            Matcher::Steps(steps) => {
                16 + subject.len() / 16 + visit.query.len() * steps.parameters.len()
            }
            _ => 16,
        })?;
        let mut captures = Captures::default();
        match &self.matcher {
            Matcher::Steps(steps) => steps.capture(subject, visit.query, &mut captures)?,
            Matcher::Whole { text, ignores_case: true } => {
                text.as_bytes().eq_ignore_ascii_case(subject).then_some(())?
            }
            Matcher::Whole { text, .. } => (text.as_bytes() == subject).then_some(())?,
            Matcher::Prefix(text) => {
                let is_whole_segment =
                    |rest: &&[u8]| text.ends_with('/') || matches!(rest, [] | [b'/', ..]);
                captures.push(subject.strip_prefix(text.as_bytes()).filter(is_whole_segment)?)?;
            }
            Matcher::Expression(expression) => expression.capture(subject, cache, &mut captures)?,
        }
        conditions_hold().then_some(())?;
        requirement::capture(&self.requirements, visit, (cache, values), &mut captures)?;
        if let Some(why) = self.refusal.as_ref().filter(|_| visit.visitor.wants_steps()) {
            let step = format!("{} matches, but hopd cannot honour it: {why}", self.source);
            visit.visitor.note(Note::Step(step));
        }
        let Some(status) = self.status else {
            location.clear();
            return Some(Verdict::NotFound);
        };
        let blocks_bots = LinkBots::Inherit.blocks(visit.policy.bots);
        if blocks_bots && visit.visitor.agent().is_bot() {
            return Some(Verdict::BotRefused);
        }
        let Status::Redirect(status) = status else { return Some(Verdict::Gone) };
        let filled = self.target.fill(&captures, self.encoding, &self.conversions, visit, target);
        cache.work.spend(target.len() + subject.len())?;
        std::mem::swap(location, &mut target.bytes);
        if filled.is_none() {
            return Some(Verdict::NotFound);
        }
        if self.forward_query && !visit.query.is_empty() {
            forward::add_query(query::pieces(visit.query), &[], location);
        }
        let caching = if blocks_bots { Caching::NoStore } else { Caching::UNLIMITED };
        (!visit.is_own_url(location)).then_some(Verdict::Redirect(status, caching, Choice::Own))
    }

    pub fn depends_on_visitor(&self) -> bool {
        !self.conditions.compiled.is_empty()
            || self.requirements.iter().any(Requirement::depends_on_visitor)
    }

    /// The levels of the visitor's location that it tests.
    pub fn geo_levels(&self) -> impl Iterator<Item = GeoLevel> {
        let required = self.requirements.iter().filter_map(|it| match it.part {
            RequestPart::Location(level) => Some(level),
            _ => None,
        });
        geo_levels_in(&self.conditions.compiled).chain(required)
    }

    /// The outline: path steps that every matching subject satisfies, under which an index can file
    /// the pattern. Except for a [`Matcher::Steps`], they are in lower case, and must be compared
    /// with a lower-cased subject.
    pub fn outline(&self) -> Steps {
        match &self.matcher {
            Matcher::Steps(steps) => steps.clone(),
            Matcher::Whole { text, .. } => Steps::outlining(text.bytes().map(Some), true),
            Matcher::Prefix(text) => Steps::outlining(text.bytes().map(Some), false),
            Matcher::Expression(expression) => expression.outline.clone(),
        }
    }

    /// Text that every matching subject contains, by which an index can find an expression.
    pub fn required_literals(&self) -> &[literals::AnyOf] {
        self.matcher
            .expression()
            .filter(|_| self.site.is_none())
            .map_or(&[], Expression::required_literals)
    }

    /// A path and query that the pattern matches, with `filler` in place of each wildcard.
    pub fn example(&self, filler: &str) -> String {
        match &self.matcher {
            Matcher::Steps(steps) => steps.example(filler),
            Matcher::Whole { text, .. } => text.clone(),
            Matcher::Prefix(text) if filler.is_empty() => text.clone(),
            Matcher::Prefix(text) => format!("{}/{filler}", text.trim_end_matches('/')),
            Matcher::Expression(expression) => expression.example(filler),
        }
    }

    /// Converts the pattern to an ordinary link, which is possible only if it matches a single
    /// path.
    pub fn to_record(&self) -> Result<Record, Remark> {
        let is_one_path = match &self.matcher {
            Matcher::Steps(steps) => steps.is_literal(),
            Matcher::Whole { text, .. } => text.starts_with('/'),
            Matcher::Prefix(_) | Matcher::Expression(_) => false,
        };
        let is_plain = is_one_path
            && !self.depends_on_visitor()
            && self.requirements.is_empty()
            && !self.site.as_ref().is_some_and(|it| it.includes_subdomains);
        let Some((status, target)) = self.status.zip(self.target.fixed()).filter(|_| is_plain)
        else {
            return Err(Cause::OnlyInFiles("a pattern cannot be stored".into()).into());
        };
        let source = Source {
            host: self.site.as_ref().map(|it| it.host.clone()),
            ..Source::parse(&self.example(""))?
        };
        let target = (status != Status::Gone).then(|| Target::parse(target)).transpose()?;
        Ok(Record { target, forward_query: self.forward_query, ..Record::new(source, status) })
    }
}
