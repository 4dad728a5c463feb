//! Renders the metrics in Prometheus's text format.

use std::{fmt, sync::Arc};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, NoLabelSet, prometheus_text},
    metrics::MetricType,
    registry::Registry,
};

use super::{CloseReason, Metrics, Outcome, Protocol, Tier};
use crate::log;

pub fn render(metrics: &Arc<Metrics>) -> Result<String, fmt::Error> {
    let mut registry = Registry::with_prefix("hopd");
    registry.register_collector(Box::new(Arc::clone(metrics)));
    let mut page = String::new();
    prometheus_text::encode(&mut page, &registry)?;
    Ok(page)
}

impl Collector for Metrics {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let mut page = MetricsPage(encoder);
        self.encode_requests(&mut page)?;
        self.encode_connections(&mut page)?;
        self.encode_certificates(&mut page)?;
        self.encode_files(&mut page)?;
        page.counter(
            "log_lines_dropped",
            "Log lines that standard error did not take.",
            log::dropped_lines(),
        )?;
        if self.features.access_log {
            let dropped = self.total(|it| &it.access_log_overflow) + self.access_log_failures.get();
            page.counter(
                "access_log_lines_dropped",
                "Requests that are missing from the access log.",
                dropped,
            )?;
        }
        if self.features.postgres || self.features.origin {
            self.encode_cache(&mut page)?;
        }
        if self.features.origin {
            page.counter("origin_fetches", "Requests made of origins.", self.origin.fetches.get())?;
            page.counter(
                "origin_errors",
                "Those that failed, or got a 5xx.",
                self.origin.errors.get(),
            )?;
        }
        if self.features.postgres {
            self.encode_postgres(&mut page)?;
        }
        if self.features.clicks {
            self.encode_clicks(&mut page)?;
        }
        if self.features.redis {
            self.encode_redis(&mut page)?;
        }
        Ok(())
    }
}

impl Metrics {
    fn encode_requests(&self, page: &mut MetricsPage) -> fmt::Result {
        let pairs =
            Outcome::ALL.iter().flat_map(|outcome| Tier::ALL.iter().map(move |it| (outcome, it)));
        let answers = pairs.map(|(&(outcome, outcome_name), &(tier, tier_name))| {
            let count = self.total(|worker| worker.answers(outcome, tier));
            ([("outcome", outcome_name), ("tier", tier_name)], count)
        });
        page.counters("answers", "Answers, by outcome and by the tier that gave them.", answers)?;

        let requests = Protocol::ALL.iter().map(|&(protocol, name)| {
            ([("protocol", name)], self.total(|worker| worker.requests(protocol)))
        });
        page.counters("requests", "Requests that were answered, by protocol.", requests)?;

        let finite = self.workers.first().map_or(0, |worker| worker.latency.buckets.len() - 1);
        let bounds = (0..finite).map(|power| f64::from(1 << power) / 1e6).chain([f64::INFINITY]);
        let count_in = |bucket: usize| self.total(|worker| &worker.latency.buckets[bucket]);
        let buckets: Vec<_> = bounds.zip((0..).map(count_in)).collect();
        let sum = self.total(|worker| &worker.latency.sum_nanos) as f64 / 1e9;
        let count = buckets.iter().map(|(_, count)| count).sum();
        let help = "Time from reading a request to handing its answer to the kernel.";
        page.0
            .encode_descriptor("answer_duration_seconds", help, None, MetricType::Histogram)?
            .encode_histogram::<NoLabelSet>(sum, count, &buckets, None)
    }

    fn encode_connections(&self, page: &mut MetricsPage) -> fmt::Result {
        let open = self.total(|worker| &worker.connections_open);
        page.gauge("connections_open", "Connections open now.", open)?;
        let accepted = self.total(|worker| &worker.connections_accepted);
        page.counter("connections_accepted", "Connections accepted.", accepted)?;
        let retries = self.total(|worker| &worker.quic_retries);
        page.counter(
            "quic_retries",
            "Retry packets, which make a QUIC client prove its address.",
            retries,
        )?;
        let cutoffs = CloseReason::ALL.iter().map(|&(why, name)| {
            ([("reason", name)], self.total(|worker| worker.closed_connections(why)))
        });
        page.counters("connections_cut", "Connections that the daemon ended, by reason.", cutoffs)
    }

    fn encode_cache(&self, page: &mut MetricsPage) -> fmt::Result {
        page.gauge("cache_entries", "Entries in all caches.", self.total(|it| &it.cache_entries))?;
        page.gauge(
            "cache_bytes",
            "The weight of those entries.",
            self.total(|it| &it.cache_bytes),
        )?;
        page.counter(
            "cache_evictions",
            "Entries dropped for room.",
            self.total(|it| &it.cache_evictions),
        )?;
        page.counter(
            "cache_refreshes",
            "Entries checked in the background.",
            self.total(|it| &it.cache_refreshes),
        )?;
        page.counter(
            "stale_answers",
            "Answers from an unconfirmed entry.",
            self.total(|it| &it.stale_answers),
        )?;
        page.gauge(
            "queued_keys",
            "Keys waiting for a store, or being looked up.",
            self.backend.keys_queued.get(),
        )?;
        page.gauge(
            "queued_messages",
            "Messages in the fullest worker's mailbox.",
            self.backend.messages_queued.get(),
        )
    }

    fn encode_postgres(&self, page: &mut MetricsPage) -> fmt::Result {
        let it = &self.backend;
        page.gauge("postgres_up", "Whether lookups reach Postgres.", it.postgres_up.get())?;
        let shared = &self.shared;
        page.gauge("shared_links", "Links in the shared tier.", shared.links.get())?;
        page.gauge("shared_bytes", "The memory that they take.", shared.bytes.get())?;
        page.gauge("shared_complete", "Whether it has every link.", shared.is_complete.get())?;
        page.gauge(
            "shared_position",
            "The position in the change log that it has reached.",
            shared.position.get(),
        )?;
        page.counter("shared_loads", "Times that it has read every link.", shared.loads.get())?;
        page.counter("shared_errors", "Failed attempts to update it.", shared.errors.get())?;
        page.gauge(
            "postgres_subscribed",
            "Whether edits are heard by LISTEN.",
            it.listening.get(),
        )?;
        page.counter(
            "postgres_subscriptions",
            "Times that LISTEN was established.",
            it.subscriptions.get(),
        )?;
        page.counter("postgres_queries", "Lookup queries.", it.postgres_queries.get())?;
        page.counter("postgres_keys", "Keys in those queries.", it.postgres_keys.get())?;
        page.counter(
            "postgres_errors",
            "Failed lookups, gates and connections.",
            it.postgres_errors.get(),
        )?;
        page.counter("invalidations", "Changes heard of.", it.invalidations.get())
    }

    fn encode_clicks(&self, page: &mut MetricsPage) -> fmt::Result {
        page.counter(
            "clicks_recorded",
            "Clicks taken from the workers.",
            self.clicks.recorded.get(),
        )?;
        page.counter("clicks_stored", "Clicks stored in Postgres.", self.clicks.stored.get())?;
        page.gauge("spool_bytes", "Clicks waiting for Postgres.", self.clicks.spool_bytes.get())?;
        let dropped = self.dropped_clicks().map(|(stage, count)| ([("from", stage)], count));
        page.counters("clicks_dropped", "Clicks that there was no room for.", dropped)
    }

    fn encode_redis(&self, page: &mut MetricsPage) -> fmt::Result {
        let it = &self.backend;
        page.gauge("redis_up", "Whether Redis answers.", it.redis_up.get())?;
        page.gauge("redis_subscribed", "Whether its channel is heard.", it.redis_subscribed.get())?;
        page.counter("redis_keys", "Keys asked of Redis.", it.redis_keys.get())?;
        page.counter("redis_hits", "Keys that Redis answered.", it.redis_hits.get())?;
        page.counter("redis_errors", "Reads that failed or were too slow.", it.redis_errors.get())
    }

    fn encode_certificates(&self, page: &mut MetricsPage) -> fmt::Result {
        let tls = &self.tls;
        page.gauge("tls_certificates", "Certificates being served.", tls.certificates.get())?;
        page.gauge(
            "tls_failing",
            "Certificates whose latest version was refused.",
            tls.failing.get(),
        )?;
        page.gauge(
            "tls_expiring",
            "Names whose certificate should have been renewed by now.",
            tls.expiring.get(),
        )?;
        if let nearest @ 1.. = tls.nearest_expiry.get() {
            page.gauge(
                "tls_expiry_timestamp_seconds",
                "When the next certificate in use expires.",
                nearest,
            )?;
        }
        if self.features.acme {
            page.gauge(
                "acme_failing",
                "Names for which no certificate could be ordered.",
                tls.names_failing.get(),
            )?;
            page.counter("acme_orders", "Orders that this replica has made.", tls.orders.get())?;
        }
        Ok(())
    }

    fn encode_files(&self, page: &mut MetricsPage) -> fmt::Result {
        let files = &self.files;
        page.gauge("file_entries", "Entries being served from files.", files.entries.get())?;
        page.gauge(
            "files_failing",
            "Files whose latest version was refused.",
            files.failing.get(),
        )?;
        let reloads = [("ok", &files.reloads), ("failed", &files.failed_reloads)];
        let reloads = reloads.map(|(result, count)| ([("result", result)], count.get()));
        page.counters("file_reloads", "Times that a file was read again, by result.", reloads)
    }
}

struct MetricsPage<'a>(DescriptorEncoder<'a>);

impl MetricsPage<'_> {
    fn gauge(&mut self, name: &str, help: &str, value: u64) -> fmt::Result {
        self.0.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&value)
    }

    fn counter(&mut self, name: &str, help: &str, value: u64) -> fmt::Result {
        let mut metric = self.0.encode_descriptor(name, help, None, MetricType::Counter)?;
        metric.encode_counter::<NoLabelSet, _, u64>(&value, None)
    }

    fn counters<const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = ([(&'static str, &'static str); N], u64)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Counter)?;
        series.into_iter().try_for_each(|(labels, value)| {
            family.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(&value, None)
        })
    }
}
