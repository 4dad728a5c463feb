//! The last step of every answer: its caching, and the operator's headers.

use crate::{
    http::{Headers, Response},
    link::{AddedHeaders, Caching, HeaderSet, RedirectStatus},
};

pub(super) struct Finish<'a> {
    /// The headers of the host's domain and of `--header`.
    pub general: &'a HeaderSet,
    pub added: &'a AddedHeaders,
    /// A whole line, or empty.
    pub alt_svc: &'a [u8],
    pub is_secure: bool,
    pub permanent_max_age: u32,
}

impl<'a> Finish<'a> {
    /// `buffer` is used only if the headers come from more than one place.
    #[inline(always)]
    pub fn apply(&self, response: Response<'a>, buffer: &'a mut Vec<u8>) -> Response<'a> {
        let general = self.general.lines(self.is_secure);
        let has_one_source =
            !self.added.is_used() && (general.is_empty() || self.alt_svc.is_empty());
        let lines = if general.is_empty() { self.alt_svc } else { general };
        match response {
            Response::Redirect { status, caching, location, .. }
                if has_one_source && !self.general.has_cache_control() =>
            {
                let headers = Headers(lines);
                Response::Redirect {
                    status,
                    caching: self.caching(status, caching),
                    location,
                    headers,
                }
            }
            Response::Content { .. } if has_one_source && lines.is_empty() => response,
            _ => self.merge(response, buffer),
        }
    }

    #[inline(always)]
    fn caching(&self, status: RedirectStatus, allowed: Caching) -> Caching {
        match allowed {
            Caching::MaxAge(seconds) => match seconds.min(self.permanent_max_age) {
                seconds @ 1.. if status.is_permanent() => Caching::MaxAge(seconds),
                _ => Caching::NoStore,
            },
            other => other,
        }
    }

    /// The operator's `Cache-Control` is used only on a redirect that is the same for every visitor
    /// and never expires. Otherwise a cache could give out a gated link's target, or keep an error.
    /// One that forbids storing is always safe.
    #[inline(never)]
    fn merge(&self, response: Response<'a>, buffer: &'a mut Vec<u8>) -> Response<'a> {
        buffer.clear();
        match response {
            Response::Redirect { status, caching, location, .. } => {
                self.append(caching == Caching::UNLIMITED, buffer);
                let headers = Headers(buffer);
                let is_custom = headers.get(HeaderSet::CACHE_CONTROL).is_some();
                let caching =
                    if is_custom { Caching::Custom } else { self.caching(status, caching) };
                Response::Redirect { status, caching, location, headers }
            }
            Response::Content { status, headers, body } => {
                buffer.extend_from_slice(headers.0);
                self.append(false, buffer);
                Response::Content { status, headers: Headers(buffer), body }
            }
        }
    }

    /// Appends the entry's headers, the general ones and `Alt-Svc`. A name that is already there wins.
    fn append(&self, takes_cache_control: bool, out: &mut Vec<u8>) {
        for (lines, is_verbatim) in [
            (&self.added.own()[..], self.added.is_verbatim()),
            (self.general.lines(true), false),
            (self.alt_svc, false),
        ] {
            let earlier = out.len();
            for (name, value) in Headers(lines).iter() {
                let is = |other: &str| name.eq_ignore_ascii_case(other.as_bytes());
                let is_taken =
                    || Headers(&out[..earlier]).iter().any(|it| it.0.eq_ignore_ascii_case(name));
                let is_withheld = is(HeaderSet::HSTS) && !self.is_secure && !is_verbatim
                    || is(HeaderSet::CACHE_CONTROL)
                        && !takes_cache_control
                        && !lists(value, b"no-store");
                // Each `Vary` adds to the others.
                if !is_withheld && (is("vary") || !is_taken()) {
                    write_line(name, value, out);
                }
            }
        }
        if let vary @ [_, ..] = &self.added.vary()[..]
            && !Headers(out).get("vary").is_some_and(|it| lists(it, vary))
        {
            write_line(b"Vary", vary, out);
        }
        if let cookie @ [_, ..] = &self.added.cookie()[..] {
            write_line(b"Set-Cookie", cookie, out);
        }
    }
}

fn write_line(name: &[u8], value: &[u8], out: &mut Vec<u8>) {
    [name, b": ", value, b"\r\n"].iter().for_each(|part| out.extend_from_slice(part));
}

fn lists(value: &[u8], item: &[u8]) -> bool {
    value.split(|&byte| byte == b',').any(|it| it.trim_ascii().eq_ignore_ascii_case(item))
}
