//! Counters, which are added up only when scraped. Nearly all have one writing thread.

mod counters;
mod exposition;
pub mod health;
mod unknown_paths;

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

pub use counters::*;
pub use exposition::render;
pub use unknown_paths::UnknownPaths;

/// A number with a single writer, which therefore needs no locked instruction.
#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }

    /// For the few counters that several threads add to, and never for each request.
    pub fn add_shared(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// Declares an enum whose variants are the values of a label.
macro_rules! label {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $text:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum $name { $($variant,)+ }

        impl $name {
            pub const ALL: &[(Self, &str)] = &[$((Self::$variant, $text),)+];
        }
    };
}

label! {
    Outcome {
        Redirect = "redirect",
        NotFound = "not_found",
        Gone = "gone",
        Forbidden = "forbidden",
        Form = "form",
        Throttled = "throttled",
        Unavailable = "unavailable",
        MethodNotAllowed = "method_not_allowed",
        BadRequest = "bad_request",
        Health = "health",
        Relayed = "relayed",
        BadGateway = "bad_gateway",
        Static = "static",
    }
}

label! {
    /// Where an answer came from.
    Tier {
        None = "none",
        File = "file",
        Cache = "cache",
        Shared = "shared",
        Redis = "redis",
        Postgres = "postgres",
        OriginCache = "origin_cache",
        Origin = "origin",
    }
}

label! {
    /// Why the daemon, and not the client, ended a connection.
    CloseReason {
        Idle = "idle",
        Slow = "slow",
        Limit = "limit",
        Proxy = "proxy",
        Tls = "tls",
        Http2 = "http2",
        Http3 = "http3",
    }
}

label! {
    Protocol {
        Http1 = "http1",
        Http2 = "http2",
        Http3 = "http3",
    }
}

/// A histogram of durations. The buckets end at 1 µs, 2 µs, 4 µs and so on up to about a second,
/// and a last one takes the rest.
#[derive(Debug, Default)]
pub struct Histogram {
    buckets: [Counter; 22],
    sum_nanos: Counter,
}

impl Histogram {
    pub fn record(&self, took: Duration, count: u64) {
        let nanos = took.as_nanos() as u64;
        let bucket = (u64::BITS - (nanos.saturating_sub(1) / 1000).leading_zeros()) as usize;
        self.buckets[bucket.min(self.buckets.len() - 1)].add(count);
        self.sum_nanos.add(nanos.wrapping_mul(count));
    }
}

impl WorkerMetrics {
    pub fn answers(&self, outcome: Outcome, tier: Tier) -> &Counter {
        &self.answers[outcome as usize][tier as usize]
    }

    pub fn requests(&self, protocol: Protocol) -> &Counter {
        &self.requests[protocol as usize]
    }

    pub fn closed_connections(&self, why: CloseReason) -> &Counter {
        &self.cutoffs[why as usize]
    }
}

/// Which optional features are configured. The metrics of the others are left off the page.
#[derive(Debug, Clone, Copy, Default)]
pub struct Features {
    pub postgres: bool,
    pub redis: bool,
    pub clicks: bool,
    pub origin: bool,
    pub acme: bool,
    pub access_log: bool,
    pub statics: bool,
}

#[derive(Debug, Default)]
pub struct Metrics {
    pub workers: Box<[WorkerMetrics]>,
    pub files: FileMetrics,
    pub backend: BackendMetrics,
    pub shared: SharedMetrics,
    pub clicks: ClickMetrics,
    pub origin: OriginMetrics,
    pub tls: TlsMetrics,
    /// Lines of the access log that could not be written.
    pub access_log_failures: Counter,
    pub features: Features,
}

impl Metrics {
    pub fn new(workers: usize, features: Features) -> Self {
        let workers = (0..workers).map(|_| WorkerMetrics::default()).collect();
        Self { workers, features, ..Self::default() }
    }

    /// The number of dropped clicks, by where they were dropped.
    pub fn dropped_clicks(&self) -> [(&'static str, u64); 3] {
        let ClickMetrics { spool_overflow, log_overflow, log_failures, .. } = &self.clicks;
        [
            ("queue", self.total(|it| &it.click_queue_overflow)),
            ("spool", spool_overflow.get()),
            ("log", log_overflow.get() + log_failures.get()),
        ]
    }

    /// Sums one counter over all workers.
    pub fn total(&self, counter: impl Fn(&WorkerMetrics) -> &Counter) -> u64 {
        self.workers.iter().map(|worker| counter(worker).get()).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_includes_its_upper_bound() {
        for (nanos, bucket) in [(0, 0), (1000, 0), (1001, 1), (2000, 1), (2001, 2), (1 << 40, 21)] {
            let histogram = Histogram::default();
            histogram.record(Duration::from_nanos(nanos), 1);
            assert_eq!(histogram.buckets[bucket].get(), 1, "{nanos}");
        }
    }
}
