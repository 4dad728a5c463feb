//! Text with parts that are filled in from a request: the targets of patterns, and the targets, subjects
//! and values of Apache's and nginx's rules.
//!
//! A template is filled in to a [`Text`], which knows the bytes that the visitor chose. One guard then
//! decides whether the visitor may be sent there.

mod guard;
mod text;

pub use text::{Encoding, NOT_IN_DECODED_PATH, Text};

/// Where a match leaves its groups.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Bank {
    /// `$1`
    Rule,
    /// Apache's `%1`
    Condition,
}

/// A variable that rules set.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Name {
    pub id: u32,
    /// How many times Apache's `REDIRECT_` stands before it.
    pub redirects: u8,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Template(pub Vec<Piece>);

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Piece {
    Text(Box<str>),
    Group(Bank, u8),
    /// A pattern's capture, appended to the path as further segments and joined to it by one slash.
    Below(u8),
    Variable(Name),
    /// `1` if the variable is set, even to nothing.
    Presence(Name),
    /// What the pattern of a `RewriteRule` is compared with, or the key of the map that is being read.
    Subject,
    /// In a rule it is decoded, and as rewritten so far. In a pattern it is as it was sent.
    Path,
    /// The path of the file that Apache would serve, from the top of the tree.
    Filename,
    /// The same from the top of the old server's disk.
    FileOnDisk,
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
    /// The machine's local time, in this `strftime` format.
    Time(&'static str),
    Call(Box<Call>),
    /// A value that hopd does not have. A request that needs it gets 404.
    Unknown,
    /// No text. It marks the template as hopd's guess at a value that it does not have.
    Doubt,
}

/// A lookup in one of Apache's `RewriteMap`s, or a function of its expressions.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Call {
    pub function: Function,
    pub argument: Template,
    /// For a key that a table lacks.
    pub default: Template,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Function {
    ToLower,
    ToUpper,
    Escape,
    Unescape,
    /// The configuration's table with this index.
    Table(usize),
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
        match Vec::from_iter(name.split('-').map(capitalised)).join("-") {
            name if name == "Host" => Self::Authority,
            name if http::HeaderName::try_from(&name).is_ok() => Self::Header(name.into()),
            _ => Self::Text("".into()),
        }
    }

    /// Whether its text stays the same while a request's rules run.
    pub fn is_constant(&self) -> bool {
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
        if !text.is_empty() {
            self.0.push(Piece::Text(text.into()));
        }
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
        let [plain, with_slash] = ["x", "/x"].map(|sample| {
            let mut url = Text::default();
            for piece in &self.0 {
                match piece {
                    Piece::Text(text) => url.push_own(&**text),
                    Piece::ByScheme([text, _]) => url.push_own(text),
                    Piece::Group(Bank::Rule, _) => url.push(sample.as_bytes(), groups_are_tainted),
                    Piece::Below(_) => url.push(b"/x", true),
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
            url
        });
        let escapes = |url: &Text| url.escapes_its_rule() && !url.bytes.ends_with(b"://");
        // A slash can end a host's name as meant, but not a user's.
        let has_user = super::forward::origin(&plain.bytes).contains(&b'@');
        escapes(&plain) && (has_user || escapes(&with_slash))
    }
}
