//! The built-in responses other than redirects, such as error pages and forms. They are rendered
//! once, at startup.

use smallvec::SmallVec;

use super::{Body, ByHost, Headers, RequestError, Response, reason_phrase};
use crate::link::host;

const HTML: &str = "text/html; charset=utf-8";
const TEXT: &str = "text/plain; charset=utf-8";
const JSON: &str = "application/json";

/// The name of the hidden form field that carries the host that the visitor was referred from.
pub const REFERRER_FIELD: &str = "hopd_referrer";
/// The name of the hidden form field that tells one copy of a form from another.
pub(super) const TOKEN_FIELD: &str = "hopd_form";

/// An owned response with a body, which can be stored and sent many times.
#[derive(Debug, Clone, Default)]
pub struct Page {
    pub status: u16,
    /// In the form that [`Headers`] reads.
    pub headers: Vec<u8>,
    pub body: Body,
}

impl Page {
    fn new(status: u16, content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        let body = body.into();
        let headers = format!(
            "Content-Type: {content_type}\r\nContent-Length: {}\r\nCache-Control: no-store\r\n\
             X-Content-Type-Options: nosniff\r\nX-Robots-Tag: noindex, nofollow\r\n",
            body.len()
        );
        Self { status, headers: headers.into(), body: Body::Owned(body) }
    }

    fn plain(status: u16) -> Self {
        Self::text(status, &format!("{status} {}", reason_phrase(status)))
    }

    /// Like [`text`](Self::text), but with no newline added.
    pub fn exact_text(body: String) -> Self {
        Self::new(200, TEXT, body)
    }

    pub fn text(status: u16, body: &str) -> Self {
        Self::new(status, TEXT, format!("{body}\n"))
    }

    /// The page that a rule of Apache's or nginx's answers with.
    pub fn of_rule(status: u16, content_type: Option<&str>, text: &[u8]) -> Self {
        match (status, text) {
            (204 | 304, _) => Self { status, ..Self::default() },
            (300.., []) => Self::plain(status),
            _ => Self::new(status, content_type.unwrap_or(TEXT), text),
        }
    }

    /// A file from `--static`.
    pub fn file(content_type: &str, body: Vec<u8>) -> Self {
        let headers = format!(
            "Content-Type: {content_type}\r\nContent-Length: {}\r\nCache-Control: max-age=300\r\nX-Content-Type-Options: nosniff\r\n",
            body.len()
        );
        Self { status: 200, headers: headers.into(), body: Body::shared(body) }
    }

    /// Allows any method and header. `Access-Control-Allow-Origin` is added as to every answer.
    pub fn preflight() -> Self {
        let headers = "Access-Control-Allow-Methods: *\r\nAccess-Control-Allow-Headers: *, Authorization\r\nAccess-Control-Max-Age: 86400\r\n";
        Self { status: 204, headers: headers.into(), body: Body::default() }
    }

    pub fn json(status: u16, body: &str) -> Self {
        Self::new(status, JSON, format!("{body}\n"))
    }

    pub fn with_header(mut self, name: &str, value: impl std::fmt::Display) -> Self {
        self.headers.extend(format!("{name}: {value}\r\n").bytes());
        self
    }

    pub fn as_response(&self) -> Response<'_> {
        Response::Content { status: self.status, headers: Headers(&self.headers), body: &self.body }
    }

    /// A copy of the page whose forms carry `token` in a hidden field, and `referrer` too if that is
    /// a hostname. Returns `None` if the page has no form.
    pub fn with_hidden_fields(&self, token: u128, referrer: &[u8]) -> Option<Self> {
        const END: &[u8] = b"</form";
        let hidden =
            |name, value| format!("<input type=\"hidden\" name=\"{name}\" value=\"{value}\">");
        let mut fields = hidden(TOKEN_FIELD, format!("{token:032x}"));
        // These characters need no escaping in an HTML attribute.
        let is_in_host = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-:[]".contains(byte);
        if !referrer.is_empty() && referrer.iter().all(is_in_host) {
            fields += &hidden(REFERRER_FIELD, referrer.escape_ascii().to_string());
        }
        let (mut body, mut copied) = (Vec::new(), 0);
        for end in memchr::memmem::find_iter(&self.body.to_ascii_lowercase(), END) {
            body.extend([&self.body[copied..end], fields.as_bytes()].concat());
            copied = end;
        }
        body.extend_from_slice(&self.body[copied..]);
        let [old, new] = [self.body.len(), body.len()].map(|it| format!("Content-Length: {it}\r"));
        let headers = String::from_utf8_lossy(&self.headers).replacen(&old, &new, 1).into();
        (copied > 0).then_some(Self { status: self.status, headers, body: Body::Owned(body) })
    }
}

#[derive(Debug, Clone)]
pub struct Pages {
    pub password: Page,
    pub wrong_password: Page,
    pub confirm: Page,
    pub forbidden: Page,
    pub form_method_not_allowed: Page,
    pub not_found: Page,
    pub gone: Page,
    pub too_many: Page,
    pub unavailable: Page,
    pub bad_gateway: Page,
    pub gateway_timeout: Page,
    pub method_not_allowed: Page,
    /// One for each [`RequestError`].
    rejections: [Page; 6],
    /// The pages of the hosts that have their own.
    pub hosts: ByHost<Box<Pages>>,
}

impl Pages {
    /// The names of the pages that an operator can replace.
    pub const REPLACEABLE: [&str; 10] = [
        "403.html",
        "404.html",
        "410.html",
        "429.html",
        "502.html",
        "503.html",
        "504.html",
        "password.html",
        "wrong-password.html",
        "confirm.html",
    ];

    /// `replacement` gives the operator's own page for a name in [`Self::REPLACEABLE`].
    pub fn new(replacement: impl Fn(&str) -> Option<Vec<u8>>) -> Self {
        let html = |name: &str, status: u16, title: &str, body: &str| {
            let ours =
                || include_str!("page.html").replace("{title}", title).replace("{body}", body);
            let body = replacement(&format!("{name}.html")).unwrap_or_else(|| ours().into());
            Page::new(status, HTML, body)
        };
        let notice = |status: u16, title, text| {
            html(&status.to_string(), status, title, &format!("<p>{text}</p>"))
        };
        // A form with no `action` posts to its own URL, including the query.
        let form = |name, title, fields: &str| {
            let body = format!("<form method=\"post\">{fields}<button>Continue</button></form>");
            html(name, 200, title, &body).with_header("X-Frame-Options", "DENY")
        };
        const PASSWORD: &str = "<label for=\"p\">Password</label>\
            <input id=\"p\" name=\"password\" type=\"password\" required autofocus>";
        let wrong = format!("<p role=\"alert\">That password is wrong.</p>{PASSWORD}");
        Self {
            password: form("password", "This link is protected", PASSWORD),
            wrong_password: form("wrong-password", "This link is protected", &wrong),
            confirm: form(
                "confirm",
                "Open this link?",
                "<p>Some links open only once, so continue when you are ready.</p>",
            ),
            forbidden: notice(
                403,
                "Access denied",
                "This link is incomplete, has expired or is closed to robots. Ask its sender for a new one.",
            ),
            not_found: notice(404, "Link not found", "Check the address for typing mistakes."),
            gone: notice(
                410,
                "Link no longer available",
                "It has expired, been used up or been withdrawn.",
            ),
            too_many: notice(429, "Too many requests", "Wait a moment and try again."),
            unavailable: notice(503, "Temporarily unavailable", "Try again in a moment.")
                .with_header("Retry-After", "1"),
            bad_gateway: notice(502, "Temporarily unavailable", "Try again in a moment."),
            gateway_timeout: notice(504, "Temporarily unavailable", "Try again in a moment."),
            method_not_allowed: Page::plain(405).with_header("Allow", "GET, HEAD"),
            form_method_not_allowed: Page::plain(405).with_header("Allow", "GET, HEAD, POST"),
            rejections: RequestError::STATUSES.map(Page::plain),
            hosts: ByHost::default(),
        }
    }

    #[inline(always)]
    pub fn for_host(&self, authority: &[u8]) -> &Self {
        if !self.hosts.names_hosts() {
            return self;
        }
        let mut name = SmallVec::<[u8; 256]>::from_slice(host::split_port(authority).0);
        name.make_ascii_lowercase();
        self.hosts.for_host(&name).map_or(self, |it| it)
    }

    pub fn for_error(&self, error: RequestError) -> &Page {
        &self.rejections[error as usize]
    }
}

impl Default for Pages {
    fn default() -> Self {
        Self::new(|_| None)
    }
}
