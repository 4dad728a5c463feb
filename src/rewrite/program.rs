//! What a rule is made of.

use std::{cmp::Ordering, sync::Arc};

use hashbrown::HashMap;
use ipnet::IpNet;

use super::{Block, Names, Networks, apache, nginx};
use crate::link::{
    FileEntry, Invalid,
    pattern::{Expression, literals::shortest_of},
    template::{Bank, Name, Piece, Template},
};

/// If its tests hold, its actions are taken in order.
#[derive(Debug)]
pub struct Rule {
    pub place: Place,
    pub tests: Vec<Test>,
    pub actions: Vec<Action>,
}

impl Rule {
    /// A rule with no tests, which always holds.
    pub fn new(place: Place, actions: Vec<Action>) -> Self {
        Self { place, tests: Vec::new(), actions }
    }

    /// Whether its tests single out some requests, and do not merely rule a few out.
    pub fn is_selective(&self) -> bool {
        let selects = |test: &Test| match &test.check {
            // One rule must not cost a whole host.
            _ if matches!(test.subject.0[..], [Piece::Host | Piece::Authority]) => false,
            Check::Matches(regex, _) => {
                regex.required_literals().iter().any(|it| shortest_of(it) > 1)
            }
            other => matches!(other, Check::Equals { .. }),
        };
        self.tests
            .split_inclusive(|it| !it.is_or_next)
            .any(|group| group.iter().all(|it| !it.is_negated && selects(it)))
    }

    /// Whether hopd has not even a guess at one of its tests, and so skips it.
    pub(super) fn is_skipped(&self) -> bool {
        self.tests.last().is_some_and(|it| {
            matches!((&it.subject.0[..], &it.check), ([Piece::Doubt], Check::Never))
        })
    }

    /// Whether it takes the request past other rules, without answering it.
    pub fn skips_others(&self) -> bool {
        self.has_action(|it| matches!(it, Action::Jump(_) | Action::Stop(_)))
            && !self
                .has_action(|it| matches!(it, Action::Answer(..)) || it.redirect_target().is_some())
    }

    /// Whether it, or a rule within it, has such an action.
    pub fn has_action(&self, is_wanted: fn(&Action) -> bool) -> bool {
        self.actions.iter().any(|action| match action {
            Action::Run(block) => block.rules.iter().any(|it| it.has_action(is_wanted)),
            Action::Chain(rules) => rules.iter().any(|it| it.has_action(is_wanted)),
            other => is_wanted(other),
        })
    }
}

/// Where a rule was written.
#[derive(Debug, Clone, Default)]
pub struct Place {
    /// The index of its file, among those of the tree or configuration.
    pub part: u32,
    pub line: u32,
    /// What logs and `hopd explain` call it.
    pub name: Arc<str>,
}

impl Place {
    pub(super) fn entry(&self) -> FileEntry<'_> {
        FileEntry { part: self.part, line: self.line, source: self.name.as_bytes() }
    }
}

#[derive(Debug, Clone)]
pub struct Test {
    pub subject: Template,
    pub check: Check,
    pub is_negated: bool,
    /// It is enough that either this test or the next holds.
    pub is_or_next: bool,
}

impl Test {
    pub fn new(subject: impl Into<Template>, check: Check) -> Self {
        Self { subject: subject.into(), check, is_negated: false, is_or_next: false }
    }

    /// It fails, though the real one may hold. It must be its rule's last test.
    pub fn unknowable() -> Self {
        Self::new(Piece::Doubt, Check::Never)
    }

    /// The expression that a subject must match, if there is one.
    pub fn regex(&self) -> Option<Arc<Expression>> {
        match &self.check {
            Check::Matches(regex, _) if !self.is_negated => Some(Arc::clone(regex)),
            _ => None,
        }
    }
}

#[derive(Debug, Clone)]
pub enum Check {
    Matches(Arc<Expression>, Bank),
    Equals {
        other: Template,
        ignores_case: bool,
    },
    Compares {
        other: Template,
        order: Order,
        is: Ordering,
    },
    /// Neither empty nor `0`.
    IsTrue,
    /// A directory of the tree.
    IsDirectory,
    /// The first of these networks that holds the visitor's address says whether the test holds.
    /// The lists count as one.
    IsFrom(Vec<AccessList>),
    /// One of these rules stops the block. [`Test::any`] makes them.
    Any(Arc<Block>),
    Never,
}

#[derive(Debug, Clone, Copy)]
pub enum Order {
    Bytes,
    BytesInAnyCase,
    /// The longer text is the greater, as in a `RewriteCond`.
    LengthFirst,
    /// By the whole number that a text starts with, which is 0 if there is none.
    Number,
}

impl Order {
    pub(super) fn compare(self, a: &[u8], b: &[u8]) -> Ordering {
        let number = |text: &[u8]| {
            let text = text.trim_ascii_start();
            let is_part = |(at, byte): (usize, &u8)| {
                byte.is_ascii_digit() || at == 0 && matches!(byte, b'-' | b'+')
            };
            let len = text.iter().enumerate().take_while(|it| is_part(*it)).count();
            String::from_utf8_lossy(&text[..len]).parse::<i64>().unwrap_or(0)
        };
        match self {
            Self::Bytes => a.cmp(b),
            Self::BytesInAnyCase => {
                a.iter().map(u8::to_ascii_lowercase).cmp(b.iter().map(u8::to_ascii_lowercase))
            }
            Self::LengthFirst => (a.len(), a).cmp(&(b.len(), b)),
            Self::Number => number(a).cmp(&number(b)),
        }
    }
}

pub type AccessList = Arc<[(IpNet, bool)]>;

#[derive(Debug)]
pub enum Action {
    Set(Name, Template),
    Unset(Name),
    SetQuery(Template),
    /// Replaces the headers that the answer will get.
    UseHeaders(Arc<[Header]>),
    Substitute(apache::Substitution),
    /// Tries the list of Apache's `Redirect`s that has this number.
    Redirects(usize),
    Rewrite(nginx::Rewrite),
    /// Answers with this status. The text is a redirect's target, or else a page.
    Answer(u16, Template),
    /// Answers 404 for this reason, so that the requests of a rule that hopd cannot honour reach no later one.
    Refuse(Invalid),
    Run(Arc<Block>),
    /// Applies an access rule, which either answers or does nothing.
    Apply(Arc<Rule>),
    /// Runs these rules, until one does not hold.
    Chain(Vec<Rule>),
    /// Goes on at this position in the block.
    Jump(usize),
    Stop(Stop),
}

impl Action {
    pub(super) fn may_end_block(&self) -> bool {
        matches!(self, Self::Answer(..) | Self::Rewrite(_) | Self::Jump(_) | Self::Stop(_))
    }

    /// Its target, if it redirects.
    pub(super) fn redirect_target(&self) -> Option<&Template> {
        match self {
            Self::Answer(300..400, target) => Some(target),
            Self::Rewrite(it) if it.status.is_some() => Some(&it.path),
            Self::Substitute(it) if it.redirects() => Some(&it.target),
            _ => None,
        }
    }

    pub fn redirects(&self) -> bool {
        self.redirect_target().is_some()
    }

    pub fn is_internal_rewrite(&self) -> bool {
        matches!(self, Self::Rewrite(_) | Self::Substitute(_)) && self.redirect_target().is_none()
    }

    /// Whether it turns the visitor away, as a restriction of access does.
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::Answer(400.., _))
    }
}

/// How a block ends early.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    /// A path that has been rewritten starts again from the top.
    Last,
    /// The request is not rewritten again.
    End,
}

#[derive(Debug, Clone)]
pub struct Header {
    pub name: Box<str>,
    pub value: Template,
    pub only_if: Option<Test>,
    /// It is added to errors too.
    pub is_always: bool,
    pub edit: HeaderEdit,
}

/// What a header does about the earlier ones of its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HeaderEdit {
    Add,
    AddIfAbsent,
    /// With an empty value, this only removes them.
    Replace,
}

/// nginx's `map` or `geo`: a variable that is worked out when it is first read.
#[derive(Debug, Default)]
pub struct Map {
    pub key: Template,
    /// By the key in lower case.
    pub values: Names<MapValue>,
    /// Each sets the variable, and stops.
    pub expressions: Block,
    /// For a `geo`, whose key is an address.
    pub networks: Option<Networks<Template>>,
    pub default: Template,
}

/// The value of a map's key, and where that is written.
#[derive(Debug, Clone, Default)]
pub struct MapValue {
    pub value: Template,
    pub part: u32,
    pub line: u32,
}

pub(super) type Maps = HashMap<Name, Map>;
