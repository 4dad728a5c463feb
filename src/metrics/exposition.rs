//! Renders the metrics in Prometheus's text format.

use std::{fmt, sync::Arc};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, NoLabelSet, prometheus_text},
    metrics::MetricType::{self, Counter, Gauge},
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
        let (mut page, features) = (MetricsPage(encoder), self.features);
        self.encode_requests(&mut page)?;
        page.single(Gauge, "workers", "Threads that answer requests.", self.workers.len() as u64)?;
        let help = "CPU time that the workers spent on real work, and not on polling.";
        let busy = self.total(|worker| &worker.busy_nanos) as f64 / 1e9;
        page.0
            .encode_descriptor("worker_busy_seconds", help, None, Counter)?
            .encode_counter::<NoLabelSet, _, u64>(&busy, None)?;
        let of_workers =
            self.workers.iter().map(|it| it.series(features)).reduce(|mut sums, more| {
                for (sum, (.., value)) in sums.iter_mut().zip(more) {
                    sum.3 += value;
                }
                sums
            });
        let groups = [
            of_workers.unwrap_or_default(),
            self.tls.series(features),
            self.files.series(features),
            self.backend.series(features),
            self.shared.series(features),
            self.origin.series(features),
            self.clicks.series(features),
        ];
        for (kind, name, help, value) in groups.into_iter().flatten() {
            page.single(kind, name, help, value)?;
        }
        if let nearest @ 1.. = self.tls.nearest_expiry.get() {
            let help = "When the next certificate in use expires.";
            page.single(Gauge, "tls_expiry_timestamp_seconds", help, nearest)?;
        }
        self.encode_failures(&mut page)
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

    fn encode_failures(&self, page: &mut MetricsPage) -> fmt::Result {
        let cutoffs = CloseReason::ALL.iter().map(|&(why, name)| {
            ([("reason", name)], self.total(|worker| worker.closed_connections(why)))
        });
        page.counters("connections_cut", "Connections that the daemon ended, by reason.", cutoffs)?;
        let reloads = [("ok", &self.files.reloads), ("failed", &self.files.failed_reloads)];
        let reloads = reloads.map(|(result, count)| ([("result", result)], count.get()));
        page.counters("file_reloads", "Times that a file was read again, by result.", reloads)?;
        if self.features.clicks {
            let dropped = self.dropped_clicks().map(|(stage, count)| ([("from", stage)], count));
            page.counters("clicks_dropped", "Clicks that there was no room for.", dropped)?;
        }
        if self.features.access_log {
            let dropped = self.total(|it| &it.access_log_overflow) + self.access_log_failures.get();
            let help = "Requests that are missing from the access log.";
            page.single(Counter, "access_log_lines_dropped", help, dropped)?;
        }
        let help = "Log lines that standard error did not take.";
        page.single(Counter, "log_lines_dropped", help, log::dropped_lines())
    }
}

struct MetricsPage<'a>(DescriptorEncoder<'a>);

impl MetricsPage<'_> {
    fn single(&mut self, kind: MetricType, name: &str, help: &str, value: u64) -> fmt::Result {
        let mut metric = self.0.encode_descriptor(name, help, None, kind)?;
        match kind {
            Gauge => metric.encode_gauge(&value),
            _ => metric.encode_counter::<NoLabelSet, _, u64>(&value, None),
        }
    }

    fn counters<const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = ([(&'static str, &'static str); N], u64)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, Counter)?;
        series.into_iter().try_for_each(|(labels, value)| {
            family.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(&value, None)
        })
    }
}
