//! The access log: a line for each request.
//!
//! A worker formats the line, and puts it in a lock-free ring of its own. One thread polls the rings
//! and writes them to the file, so no request waits for a disk or wakes another thread.

mod format;
mod redact;
mod settings;
mod writer;

use std::net::IpAddr;

use rtrb::Producer;
pub use settings::AccessLogFlags;
pub use writer::AccessLog;

use self::format::Formatter;
use crate::{
    http::{Request, Response},
    link::{Moment, Scheme},
    metrics::Tier,
};

/// A request with its response.
#[derive(Clone, Copy)]
pub struct Exchange<'a> {
    pub at: Moment,
    pub scheme: Scheme,
    /// `None` if it was rejected before it could be read.
    pub request: Option<&'a Request<'a>>,
    pub response: Response<'a>,
    pub tier: Tier,
}

/// A worker's end of the log.
pub struct Logger {
    formatter: Formatter,
    ring: Producer<u8>,
}

impl Logger {
    /// Names the entry that answers the request that is logged next. An entry of a file comes with
    /// that file's index and its line.
    pub fn set_entry(&mut self, source: &[u8], place: Option<(&'static str, u32)>) {
        source.clone_into(&mut self.formatter.source);
        self.formatter.place = place;
    }

    /// Returns false if the ring is full, in which case the line is dropped.
    #[inline(never)]
    pub fn log(&mut self, exchange: &Exchange, client: impl FnOnce() -> IpAddr) -> bool {
        let client = self.formatter.names_visitors.then(client);
        let is_queued = self.ring.push_entire_slice(self.formatter.line(exchange, client)).is_ok();
        self.set_entry(&[], None);
        is_queued
    }
}
