//! The counters of each thread, and what the page of metrics says about them.

use prometheus_client::metrics::MetricType;

use super::{CloseReason, Counter, Features, Histogram, Outcome, Protocol, Tier, UnknownPaths};

/// A counter that is a metric by itself: its type, its name, its help and its value.
pub(super) type Series = (MetricType, &'static str, &'static str, u64);

/// Declares a struct of counters. Each group of them is on the page if any of the features that it
/// names is configured, or if it names none. The fields after the groups are not metrics by themselves.
macro_rules! counters {
    ($($(#[$attribute:meta])* $name:ident {
        $([$($feature:ident)|*] { $($field:ident: $kind:ident $metric:literal $help:literal,)+ })+
        $(others { $($others:tt)+ })?
    })+) => {$(
        $(#[$attribute])*
        #[derive(Debug, Default)]
        pub struct $name { $($(pub $field: Counter,)+)+ $($($others)+)? }

        impl $name {
            pub(super) fn series(&self, _features: Features) -> Vec<Series> {
                let mut series = Vec::new();
                $(
                    let needs: &[bool] = &[$(_features.$feature),*];
                    if needs.is_empty() || needs.contains(&true) {
                        series.extend([$((MetricType::$kind, $metric, $help, self.$field.get())),+]);
                    }
                )+
                series
            }
        }
    )+};
}

counters! {
    /// One worker's counters. They are aligned to 128 bytes, so that no two workers write to the same
    /// cache line, or to the adjacent one that the CPU prefetches with it.
    #[repr(align(128))]
    WorkerMetrics {
        [] {
            connections_open: Gauge "connections_open" "Connections open now.",
            connections_accepted: Counter "connections_accepted" "Connections accepted.",
            quic_retries: Counter "quic_retries"
                "Retry packets, which make a QUIC client prove its address.",
            quic_unconfirmed_answers: Counter "quic_unconfirmed_answers"
                "Answers to early data whose handshake never completed. They count no click.",
        }
        [postgres | origin] {
            cache_entries: Gauge "cache_entries" "Entries in all caches.",
            cache_bytes: Gauge "cache_bytes" "The weight of those entries.",
            cache_evictions: Counter "cache_evictions" "Entries dropped for room.",
            cache_refreshes: Counter "cache_refreshes" "Entries checked in the background.",
            stale_answers: Counter "stale_answers" "Answers from an unconfirmed entry.",
        }
        others {
            pub(super) answers: [[Counter; Tier::ALL.len()]; Outcome::ALL.len()],
            pub(super) requests: [Counter; Protocol::ALL.len()],
            pub(super) cutoffs: [Counter; CloseReason::ALL.len()],
            pub latency: Histogram,
            /// Counts the worker's timer ticks, so that the watchdog can see that it is making progress.
            pub ticks: Counter,
            pub busy_nanos: Counter,
            pub click_queue_overflow: Counter,
            pub unknown_paths: UnknownPaths,
            pub access_log_overflow: Counter,
        }
    }

    TlsMetrics {
        [] {
            certificates: Gauge "tls_certificates" "Certificates being served.",
            failing: Gauge "tls_failing" "Certificates whose latest version was refused.",
            expiring: Gauge "tls_expiring"
                "Names whose certificate should have been renewed by now.",
            lapsing: Gauge "tls_lapsing" "Names whose certificate is about to expire, or has.",
        }
        [acme] {
            names_failing: Gauge "acme_failing" "Names for which no certificate could be ordered.",
            orders: Counter "acme_orders" "Orders that this replica has made.",
        }
        others {
            /// In seconds since 1970, or 0 if there is no certificate.
            pub nearest_expiry: Counter,
        }
    }

    /// Written by the thread that reads link files.
    FileMetrics {
        [] {
            entries: Gauge "file_entries" "Entries being served from files.",
            failing: Gauge "files_failing" "Files whose latest version was refused.",
        }
        others {
            pub reloads: Counter,
            pub failed_reloads: Counter,
        }
    }

    SharedMetrics {
        [postgres] {
            links: Gauge "shared_links" "Links in the shared tier.",
            bytes: Gauge "shared_bytes" "The memory that they take.",
            is_complete: Gauge "shared_complete" "Whether it has every link.",
            position: Gauge "shared_position" "The position in the change log that it has reached.",
            loads: Counter "shared_loads" "Times that it has read every link.",
            errors: Counter "shared_errors" "Failed attempts to update it.",
            dump_failing: Gauge "shared_dump_failing" "Whether its dump is missing, because it cannot be written.",
        }
        [postgres | origin] {
            cache_dump_failing: Gauge "cache_dump_failing" "Whether the cache's dump cannot be written.",
        }
    }

    /// Written by the backend's thread.
    #[repr(align(128))]
    BackendMetrics {
        [postgres | origin] {
            keys_queued: Gauge "queued_keys" "Keys waiting for a store, or being looked up.",
            messages_queued: Gauge "queued_messages" "Messages in the fullest worker's mailbox.",
        }
        [postgres] {
            postgres_up: Gauge "postgres_up" "Whether lookups reach Postgres.",
            is_read_only: Gauge "postgres_read_only" "Whether no Postgres accepts writes.",
            round_trip: Gauge "postgres_round_trip_microseconds" "The distance to Postgres.",
            listening: Gauge "postgres_subscribed" "Whether edits are heard by LISTEN.",
            subscriptions: Counter "postgres_subscriptions" "Times that LISTEN was established.",
            postgres_queries: Counter "postgres_queries" "Lookup queries.",
            postgres_keys: Counter "postgres_keys" "Keys in those queries.",
            postgres_errors: Counter "postgres_errors" "Failed lookups, gates and connections.",
            invalidations: Counter "invalidations" "Changes heard of.",
        }
        [redis] {
            redis_up: Gauge "redis_up" "Whether Redis answers.",
            redis_subscribed: Gauge "redis_subscribed" "Whether its channel is heard.",
            redis_keys: Counter "redis_keys" "Keys asked of Redis.",
            redis_hits: Counter "redis_hits" "Keys that Redis answered.",
            redis_errors: Counter "redis_errors" "Reads that failed or were too slow.",
        }
    }

    /// Written by the click threads. A counter that several of them write needs `add_shared`.
    #[repr(align(128))]
    ClickMetrics {
        [clicks] {
            recorded: Counter "clicks_recorded" "Clicks taken from the workers.",
            stored: Counter "clicks_stored" "Clicks stored in Postgres.",
            spool_bytes: Gauge "spool_bytes" "Clicks waiting for Postgres.",
            inbox_bytes: Gauge "click_inbox_bytes" "Far replicas' clicks that are stored, and wait to be counted.",
        }
        others {
            pub spool_overflow: Counter,
            pub log_overflow: Counter,
            pub log_failures: Counter,
        }
    }

    /// Written by the fetcher's thread.
    #[repr(align(128))]
    OriginMetrics {
        [origin] {
            fetches: Counter "origin_fetches" "Requests made of origins.",
            errors: Counter "origin_errors" "Those that failed, or got a 5xx.",
        }
    }
}
