//! The last step of every answer: its caching, and the operator's headers.

use super::lifetime;
use crate::{
    http::{Headers, Response},
    link::{AddedHeaders, Caching, CachingHeader, HeaderSet, RedirectStatus},
};

pub(super) struct Finish<'a> {
    /// The headers of the host's domain and of `--header`.
    pub general: &'a HeaderSet,
    /// Those of `--header` alone.
    pub operators: &'a HeaderSet,
    pub added: &'a AddedHeaders,
    /// The added headers are a file's, and so the operator's too. A tenant may have written a stored link's.
    pub is_from_file: bool,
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
                if has_one_source && !self.general.sets_caching() =>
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
                self.append(Some(status).filter(|_| caching == Caching::UNLIMITED), buffer);
                let headers = Headers(buffer);
                let is_custom = headers.get(HeaderSet::CACHE_CONTROL).is_some();
                let caching =
                    if is_custom { Caching::Custom } else { self.caching(status, caching) };
                Response::Redirect { status, caching, location, headers }
            }
            Response::Content { status, headers, body } => {
                buffer.extend_from_slice(headers.0);
                self.append(None, buffer);
                Response::Content { status, headers: Headers(buffer), body }
            }
        }
    }

    /// Appends the entry's headers, the general ones and `Alt-Svc`. A name that is already there wins.
    /// `cacheable` is the status of a redirect that caches may keep.
    fn append(&self, cacheable: Option<RedirectStatus>, out: &mut Vec<u8>) {
        for (lines, is_verbatim, is_operators) in [
            (Headers(&self.added.own()), self.added.is_verbatim(), self.is_from_file),
            (Headers(self.general.lines(true)), false, false),
            (Headers(self.alt_svc), false, true),
        ] {
            let earlier = out.len();
            for (name, value) in lines.iter() {
                let is = |other: &str| name.eq_ignore_ascii_case(other.as_bytes());
                let is_among =
                    |lines: &[u8]| Headers(lines).iter().any(|it| it.0.eq_ignore_ascii_case(name));
                // Each `Vary` adds to the others.
                if is(HeaderSet::HSTS) && !self.is_secure && !is_verbatim
                    || !is("vary") && is_among(&out[..earlier])
                {
                    continue;
                }
                let is_operators = || {
                    is_operators
                        || Headers(self.operators.lines(true)).iter().any(|it| it == (name, value))
                };
                let may_apply = cacheable.is_some() || lists(value, b"no-store");
                match CachingHeader::named(name) {
                    None => write_line(name, value, out),
                    Some(_) if is(HeaderSet::CACHE_CONTROL) && !may_apply => {}
                    Some(_) if is_operators() => write_line(name, value, out),
                    Some(CachingHeader::Directives) if may_apply && !is_among(out) => {
                        let limit = cacheable.map_or(0, |_| self.permanent_max_age);
                        let usual = if cacheable.is_some_and(RedirectStatus::is_permanent) {
                            limit
                        } else {
                            0
                        };
                        out.extend([name, b": "].into_iter().flatten());
                        lifetime::write_limited(lines, name, (limit, usual), out);
                        out.extend(b"\r\n");
                    }
                    Some(_) => {}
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
    for part in [name, b": ", value, b"\r\n"] {
        out.extend_from_slice(part);
    }
}

fn lists(value: &[u8], item: &[u8]) -> bool {
    value.split(|&byte| byte == b',').any(|it| it.trim_ascii().eq_ignore_ascii_case(item))
}
