//! Every answer that is not a redirect, rendered once at start.

use super::RequestError;

const HTML: &str = "text/html; charset=utf-8";
const TEXT: &str = "text/plain; charset=utf-8";
const JSON: &str = "application/json";

/// The hidden field in which a form carries the host that its visitor came from.
pub const REFERRER_FIELD: &str = "hopd_referrer";

#[derive(Debug, Clone)]
pub struct Page {
    /// The status line and the headers that never change.
    pub head: String,
    pub body: Vec<u8>,
}

impl Page {
    fn new(status: &str, content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        let body = body.into();
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\n\
             Cache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\n\
             X-Robots-Tag: noindex, nofollow\r\n",
            body.len()
        );
        Self { head, body }
    }

    fn plain(status: &str) -> Self {
        Self::text(status, status)
    }

    pub fn text(status: &str, body: &str) -> Self {
        Self::new(status, TEXT, format!("{body}\n"))
    }

    pub fn json(status: &str, body: &str) -> Self {
        Self::new(status, JSON, format!("{body}\n"))
    }

    pub fn with(mut self, header: &str) -> Self {
        self.head.extend([header, "\r\n"]);
        self
    }

    /// This page with `host` hidden in its forms. `None` if it has no form, or `host` is no hostname.
    pub fn with_referrer(&self, host: &[u8]) -> Option<Self> {
        const END: &[u8] = b"</form";
        // These need no escaping in an attribute.
        let is_in_host = |byte: &u8| byte.is_ascii_alphanumeric() || b"._-:[]".contains(byte);
        if host.is_empty() || !host.iter().all(is_in_host) {
            return None;
        }
        let field = format!(
            "<input type=\"hidden\" name=\"{REFERRER_FIELD}\" value=\"{}\">",
            host.escape_ascii()
        );
        let (mut body, mut copied) = (Vec::new(), 0);
        for end in memchr::memmem::find_iter(&self.body.to_ascii_lowercase(), END) {
            body.extend([&self.body[copied..end], field.as_bytes()].concat());
            copied = end;
        }
        body.extend_from_slice(&self.body[copied..]);
        let [old, new] = [&self.body, &body].map(|it| format!("Content-Length: {}\r", it.len()));
        (copied > 0).then(|| Self { head: self.head.replacen(&old, &new, 1), body })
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
    malformed: Page,
    body_too_large: Page,
    target_too_long: Page,
    head_too_large: Page,
    unknown_coding: Page,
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
        let html = |name: &str, status: &str, title: &str, body: &str| {
            let ours =
                || include_str!("page.html").replace("{title}", title).replace("{body}", body);
            Page::new(
                status,
                HTML,
                replacement(&format!("{name}.html")).unwrap_or_else(|| ours().into()),
            )
        };
        let notice = |status: &str, title, text| {
            html(&status[..3], status, title, &format!("<p>{text}</p>"))
        };
        // A form with no action posts to its own URL, query and all.
        let form = |name, title, fields: &str| {
            let body = format!("<form method=\"post\">{fields}<button>Continue</button></form>");
            html(name, "200 OK", title, &body).with("X-Frame-Options: DENY")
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
                "403 Forbidden",
                "Access denied",
                "This link is incomplete, has expired or is closed to robots. Ask its sender for a new one.",
            ),
            not_found: notice(
                "404 Not Found",
                "Link not found",
                "Check the address for typing mistakes.",
            ),
            gone: notice(
                "410 Gone",
                "Link no longer available",
                "It has expired, been used up or been withdrawn.",
            ),
            too_many: notice(
                "429 Too Many Requests",
                "Too many requests",
                "Wait a moment and try again.",
            ),
            unavailable: notice(
                "503 Service Unavailable",
                "Temporarily unavailable",
                "Try again in a moment.",
            )
            .with("Retry-After: 1"),
            bad_gateway: notice(
                "502 Bad Gateway",
                "Temporarily unavailable",
                "Try again in a moment.",
            ),
            gateway_timeout: notice(
                "504 Gateway Timeout",
                "Temporarily unavailable",
                "Try again in a moment.",
            ),
            method_not_allowed: Page::plain("405 Method Not Allowed").with("Allow: GET, HEAD"),
            form_method_not_allowed: Page::plain("405 Method Not Allowed")
                .with("Allow: GET, HEAD, POST"),
            malformed: Page::plain("400 Bad Request"),
            body_too_large: Page::plain("413 Content Too Large"),
            target_too_long: Page::plain("414 URI Too Long"),
            head_too_large: Page::plain("431 Request Header Fields Too Large"),
            unknown_coding: Page::plain("501 Not Implemented"),
        }
    }

    pub fn refusal(&self, refusal: RequestError) -> &Page {
        match refusal {
            RequestError::Malformed => &self.malformed,
            RequestError::BodyTooLarge => &self.body_too_large,
            RequestError::TargetTooLong => &self.target_too_long,
            RequestError::HeadTooLarge => &self.head_too_large,
            RequestError::UnknownCoding => &self.unknown_coding,
        }
    }
}

impl Default for Pages {
    fn default() -> Self {
        Self::new(|_| None)
    }
}
