//! What a rule is made of.

use std::sync::Arc;

use hashbrown::HashMap;
use ipnet::IpNet;

use super::{Block, Names, Networks, Regex, apache, nginx, text::Text};
use crate::link::{FileEntry, Invalid, pattern::literals::shortest_of};

/// If its tests hold, its actions are taken in order.
#[derive(Debug)]
pub struct Rule {
    pub place: Place,
    pub tests: Vec<Test>,
    pub actions: Vec<Action>,
}

impl Rule {
    /// Whether its tests single out some requests, and do not merely rule a few out.
    pub fn is_selective(&self) -> bool {
        let selects = |test: &Test| match &test.check {
            // One rule must not cost a whole host.
            _ if matches!(test.subject.0[..], [Piece::Host | Piece::Authority]) => false,
            Check::Matches(regex, _) => {
                regex.expression.required_literals().iter().any(|it| shortest_of(it) > 1)
            }
            other => matches!(other, Check::Equals { .. }),
        };
        self.tests
            .split_inclusive(|it| !it.is_or_next)
            .any(|group| group.iter().all(|it| !it.is_negated && selects(it)))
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

    /// The expression that a subject must match, if there is one.
    pub fn regex(&self) -> Option<Arc<Regex>> {
        match &self.check {
            Check::Matches(regex, _) if !self.is_negated => Some(Arc::clone(regex)),
            _ => None,
        }
    }
}

#[derive(Debug, Clone)]
pub enum Check {
    Matches(Arc<Regex>, Bank),
    Equals {
        other: Template,
        ignores_case: bool,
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

pub type AccessList = Arc<[(IpNet, bool)]>;

/// Where a match leaves its groups.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Bank {
    /// `$1`
    Rule,
    /// Apache's `%1`
    Condition,
}

#[derive(Debug)]
pub enum Action {
    Set(Name, Template),
    Unset(Name),
    SetQuery(Template),
    /// Replaces the headers that the answer will get.
    UseHeaders(Arc<[Header]>),
    Substitute(apache::Substitution),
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
}

/// A variable that rules set.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Name {
    pub id: u32,
    /// How many times Apache's `REDIRECT_` stands before it.
    pub redirects: u8,
}

/// nginx's `map` or `geo`: a variable that is worked out when it is first read.
#[derive(Debug, Default)]
pub struct Map {
    pub key: Template,
    /// By the key in lower case.
    pub values: Names<Template>,
    /// Each sets the variable, and stops.
    pub expressions: Block,
    /// For a `geo`, whose key is an address.
    pub networks: Option<Networks<Template>>,
    pub default: Template,
}

pub(super) type Maps = HashMap<Name, Map>;

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Template(pub Vec<Piece>);

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Piece {
    Text(Box<str>),
    Group(Bank, u8),
    Variable(Name),
    /// `1` if the variable is set, even to nothing.
    Presence(Name),
    /// What the pattern of a `RewriteRule` is compared with, or the key of the map that is being read.
    Subject,
    /// Decoded, and as rewritten so far.
    Path,
    /// The path of the file that Apache would serve, from the top of the tree.
    Filename,
    /// The first segment of the path that is not a directory, or else its last.
    Basename,
    LastSegment,
    Query,
    /// `?`, if there is a query.
    QueryMark,
    Parameter(Box<str>),
    /// The path and query as they were sent.
    RequestTarget,
    Host,
    /// The `Host` header as it was sent.
    Authority,
    ServerName,
    Header(Box<str>),
    Cookie(Box<str>),
    Method,
    /// The visitor's IP address.
    Address,
    /// The first over HTTP, and the second over HTTPS.
    ByScheme(&'static [&'static str; 2]),
    /// A value that hopd does not have. A request that needs it gets 404.
    Unknown,
    /// No text. It marks the template as hopd's guess at a value that it does not have.
    Doubt,
}

impl Piece {
    pub const SCHEME: Self = Self::ByScheme(&["http", "https"]);
    pub const PORT: Self = Self::ByScheme(&["80", "443"]);

    /// The header of this name, in which `_` may stand for `-`.
    pub fn header(name: &str) -> Self {
        let capitalised = |word: &str| {
            let (first, rest) = word.split_at(word.ceil_char_boundary(1));
            first.to_ascii_uppercase() + &rest.to_ascii_lowercase()
        };
        match Vec::from_iter(name.split(['-', '_']).map(capitalised)).join("-") {
            name if name == "Host" => Self::Authority,
            name if http::HeaderName::try_from(&name).is_ok() => Self::Header(name.into()),
            _ => Self::Text("".into()),
        }
    }

    /// Whether its text stays the same while a request's rules run.
    pub(super) fn is_constant(&self) -> bool {
        matches!(
            self,
            Self::Text(_)
                | Self::RequestTarget
                | Self::Host
                | Self::Authority
                | Self::ServerName
                | Self::Header(_)
                | Self::Cookie(_)
                | Self::Method
                | Self::Address
                | Self::ByScheme(_)
        )
    }

    /// The request's first line.
    pub fn request_line() -> Vec<Self> {
        vec![
            Self::Method,
            Self::Text(" ".into()),
            Self::RequestTarget,
            Self::Text(" HTTP/1.1".into()),
        ]
    }
}

impl From<Piece> for Template {
    fn from(piece: Piece) -> Self {
        Self(vec![piece])
    }
}

impl From<&str> for Template {
    fn from(text: &str) -> Self {
        let mut template = Self::default();
        template.push_text(text);
        template
    }
}

impl Template {
    pub fn push_text(&mut self, text: &str) {
        self.0.extend((!text.is_empty()).then(|| Piece::Text(text.into())));
    }

    /// Its text, if nothing has to be filled in.
    pub fn fixed(&self) -> Option<&str> {
        match &self.0[..] {
            [] => Some(""),
            [Piece::Text(text)] => Some(text),
            _ => None,
        }
    }

    /// Whether, as a target, it could only ever be refused for letting a visitor choose the host.
    /// `groups_are_tainted` says that `$1` is known to be the visitor's text.
    pub fn always_escapes(&self, groups_are_tainted: bool) -> bool {
        ["x", "/x"].iter().all(|sample| {
            let mut url = Text::default();
            for piece in &self.0 {
                match piece {
                    Piece::Text(text) => url.push_own(&**text),
                    Piece::ByScheme([text, _]) => url.push_own(text),
                    Piece::Group(Bank::Rule, _) => url.push(sample.as_bytes(), groups_are_tainted),
                    Piece::Header(name) if name.ends_with("-Proto") => url.push_own("https"),
                    Piece::Parameter(_) | Piece::Header(_) | Piece::Cookie(_) | Piece::Query => {
                        url.push(sample.as_bytes(), true)
                    }
                    Piece::Path | Piece::RequestTarget => url.push(b"/x", true),
                    Piece::Host | Piece::Authority | Piece::ServerName => {
                        url.push_own("own.example")
                    }
                    // It may hold the whole start of the URL.
                    _ => break,
                };
            }
            url.escapes_its_rule() && !url.bytes.ends_with(b"://")
        })
    }
}
