use super::{Invalid, Method, routing::Choice, text};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RedirectStatus {
    MovedPermanently = 301,
    Found = 302,
    SeeOther = 303,
    Temporary = 307,
    Permanent = 308,
}

impl RedirectStatus {
    pub fn keeps_method(self) -> bool {
        matches!(self, Self::Temporary | Self::Permanent)
    }

    pub fn is_permanent(self) -> bool {
        matches!(self, Self::MovedPermanently | Self::Permanent)
    }
}

/// The status that a link answers with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Redirect(RedirectStatus),
    Gone,
}

impl Status {
    pub const MOVED: Self = Self::Redirect(RedirectStatus::MovedPermanently);
    pub const FOUND: Self = Self::Redirect(RedirectStatus::Found);

    pub fn from_code(code: u16) -> Option<Self> {
        Some(Self::Redirect(match code {
            301 => RedirectStatus::MovedPermanently,
            302 => RedirectStatus::Found,
            303 => RedirectStatus::SeeOther,
            307 => RedirectStatus::Temporary,
            308 => RedirectStatus::Permanent,
            410 => return Some(Self::Gone),
            _ => return None,
        }))
    }

    pub fn parse(text: &str) -> Result<Self, Invalid> {
        let named = || {
            let names = [("permanent", 301), ("temporary", 302), ("gone", 410)];
            names.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|it| it.1)
        };
        let status = text::whole_number(text)
            .and_then(|it| it.try_into().ok())
            .or_else(named)
            .and_then(Self::from_code);
        status.ok_or_else(|| Invalid::new(text, "is not 301, 302, 303, 307, 308 or 410"))
    }

    pub fn code(self) -> u16 {
        match self {
            Self::Redirect(status) => status as u16,
            Self::Gone => 410,
        }
    }
}

impl<'de> serde::Deserialize<'de> for Status {
    fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let status = Self::from_code(u16::deserialize(input)?);
        status.ok_or_else(|| serde::de::Error::custom("it is not the status of a link"))
    }
}

impl serde::Serialize for Status {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u16(self.code())
    }
}

/// In a verdict, the most caching that the link allows. In a response, what is asked of browsers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Caching {
    NoStore,
    MaxAge(u32),
    /// Like `NoStore`, but with `max-age=0` and `X-Content-Type-Options: nosniff` as well.
    NoStoreExplicit,
    /// The operator's headers have a `Cache-Control`, so hopd writes none.
    Custom,
}

impl Caching {
    /// Nothing in the link limits caching, so its status and the operator decide.
    pub const UNLIMITED: Self = Self::MaxAge(u32::MAX);
}

/// What to answer. A redirect's `Location` is in the buffer that the decision was given.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Redirect(RedirectStatus, Caching, Choice),
    /// The redirect that answers a gate's submitted form. It is always a 303, since a 307 or 308
    /// would make the browser send the password on to the target.
    Admitted(Choice),
    NotFound,
    Gone,
    /// A 410 that is not recorded as a click: the link's clicks are spent, or its form was
    /// submitted after it expired.
    Spent,
    /// Any other status that a rule of Apache's or nginx's gives. The buffer for `Location` holds the
    /// page's text, if the rule has one.
    Page(u16),
    BotRefused,
    BadSignature,
    Malformed,
    /// Matching the URL against the patterns would exceed the work limit for one request.
    TooMuchWork,
    MethodNotAllowed {
        allows_post: bool,
    },
    Form(Form),
    TooManyAttempts {
        wait_seconds: u32,
    },
    Unavailable,
    /// No answer yet: ask the backend, and decide again.
    Ask(GateQuestion),
}

/// Where in its file an answer came from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FileEntry<'a> {
    /// The index of the file, among those of a tree or of a configuration with includes. Otherwise 0.
    pub part: u32,
    pub line: u32,
    /// A link's host and key, or a pattern as written.
    pub source: &'a [u8],
}

/// A verdict, with the entry that gave it.
pub type Found<'a> = Option<(Verdict, FileEntry<'a>)>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Password,
    WrongPassword,
    Confirm,
}

/// A question that a decision needs answered, and that only the database or Redis can answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GateQuestion {
    /// Has this visitor followed this link before, today?
    IsReturning,
    /// Record that this visitor has followed this link. Nobody waits for an answer.
    Remember,
    /// Is the signature valid? Asked when the signing key is one that workers do not have.
    IsSigned,
    /// May this visitor pass? If the link has a click limit, passing spends a click.
    MayPass(GateCheck),
}

/// What has to be done before a visitor may pass.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct GateCheck {
    pub checks_password: bool,
    /// Move a sequential split on to its next arm.
    pub advances_rotation: bool,
    /// Give the answer, but change no counter. Used for HEAD and by `hopd explain`.
    pub is_dry_run: bool,
}

/// The answer to [`GateQuestion::MayPass`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Admission {
    /// `rotation` is the number of visitors that the link's sequential split has served before.
    Granted {
        rotation: u64,
    },
    /// The same form was let through a moment ago, with these facts. Nothing more was spent.
    Repeated {
        rotation: u64,
        was_returning: bool,
    },
    WrongPassword,
    TooManyAttempts {
        wait_seconds: u32,
    },
    /// The link has no clicks left.
    Spent,
    /// The database could not be asked.
    Undecided,
}

impl Verdict {
    /// The status and the target that a click records, if this answer counts as one.
    pub fn as_click(self) -> Option<(u16, Choice)> {
        match self {
            Self::Redirect(status, _, choice) => Some((status as u16, choice)),
            Self::Admitted(choice) => Some((RedirectStatus::SeeOther as u16, choice)),
            Self::BotRefused => Some((403, Choice::Own)),
            Self::NotFound => Some((404, Choice::Own)),
            Self::Gone => Some((410, Choice::Own)),
            _ => None,
        }
    }

    /// Turns the verdict into a 405 where it does not suit a method other than GET or HEAD. Any
    /// method may follow a 307 or 308. The verdicts of gates are left alone, since a link with a
    /// gate has already checked the method.
    pub fn for_method(self, method: Method) -> Self {
        match self {
            _ if method.is_get_or_head() => self,
            Self::Redirect(status, ..) if status.keeps_method() => self,
            Self::Redirect(..) | Self::NotFound | Self::Gone => {
                Self::MethodNotAllowed { allows_post: false }
            }
            _ => self,
        }
    }

    pub fn found(choice: Choice) -> Self {
        Self::Redirect(RedirectStatus::Found, Caching::NoStore, choice)
    }
}
