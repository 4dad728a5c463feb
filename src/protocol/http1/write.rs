use super::Persistence;
use crate::{
    http::{Headers, Response, reason_phrase},
    link::{Caching, RedirectStatus},
};

pub const CONTINUE: &[u8] = b"HTTP/1.1 100 Continue\r\n\r\n";

/// One response, about to be appended to `out`.
pub struct ResponseWriter<'a> {
    pub out: &'a mut Vec<u8>,
    pub date_line: &'a [u8],
    pub persistence: Persistence,
    pub head_only: bool,
}

impl ResponseWriter<'_> {
    #[inline(always)]
    pub fn write(self, response: Response) {
        match response {
            Response::Redirect { status, caching, location, headers } => {
                self.redirect(status, caching, location, headers)
            }
            Response::Content { status, headers, body } => self.content(status, headers, body),
        }
    }

    #[inline(always)]
    fn redirect(
        mut self,
        status: RedirectStatus,
        caching: Caching,
        location: &[u8],
        Headers(headers): Headers,
    ) {
        self.out.extend_from_slice(match status {
            RedirectStatus::MovedPermanently => b"HTTP/1.1 301 Moved Permanently\r\nLocation: ",
            RedirectStatus::Found => b"HTTP/1.1 302 Found\r\nLocation: ",
            RedirectStatus::SeeOther => b"HTTP/1.1 303 See Other\r\nLocation: ",
            RedirectStatus::Temporary => b"HTTP/1.1 307 Temporary Redirect\r\nLocation: ",
            RedirectStatus::Permanent => b"HTTP/1.1 308 Permanent Redirect\r\nLocation: ",
        });
        self.out.extend_from_slice(location);
        match caching {
            Caching::NoStore => self.out.extend_from_slice(b"\r\nCache-Control: private, no-store"),
            Caching::NoStoreExplicit => self.out.extend_from_slice(
                b"\r\nCache-Control: private, no-store, max-age=0\r\nX-Content-Type-Options: nosniff"),
            Caching::Custom => {}
            Caching::MaxAge(seconds) => {
                self.out.extend_from_slice(b"\r\nCache-Control: max-age=");
                self.out.extend_from_slice(itoa::Buffer::new().format(seconds).as_bytes());
            }
        }
        self.out.extend_from_slice(b"\r\nContent-Length: 0\r\n");
        if !headers.is_empty() {
            self.out.extend_from_slice(headers);
        }
        self.end_head();
    }

    fn content(mut self, status: u16, Headers(headers): Headers, body: &[u8]) {
        let mut digits = itoa::Buffer::new();
        for part in ["HTTP/1.1 ", digits.format(status), " ", reason_phrase(status), "\r\n"] {
            self.out.extend_from_slice(part.as_bytes());
        }
        self.out.extend_from_slice(headers);
        self.end_head();
        if !self.head_only {
            self.out.extend_from_slice(body);
        }
    }

    #[inline(always)]
    fn end_head(&mut self) {
        self.out.extend_from_slice(self.date_line);
        match self.persistence {
            Persistence::KeepAlive => self.out.extend_from_slice(b"\r\n"),
            Persistence::KeepAliveAnnounced => {
                self.out.extend_from_slice(b"Connection: keep-alive\r\n\r\n");
            }
            Persistence::Close => self.out.extend_from_slice(b"Connection: close\r\n\r\n"),
        }
    }
}
