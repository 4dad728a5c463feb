//! The thread that turns the workers' raw clicks into stored ones. It classifies the user agent,
//! hashes the visitor, and passes batches to the spool and the click log.

use std::{
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use tracing::warn;
use uuid::Uuid;

use super::{
    Arrival, ClickQueue, ClickSignals, ClickedEntry, RawClick, log::ClickLog, queue::MAX_UTM_BYTES,
    spool::Spool,
};
use crate::{
    database::{AttributedClick, Click, file_entry_id},
    link::{Agent, Attribution, GeoLevel, Moment, language, query, referrer_host},
    metrics::Metrics,
    table::{HostTable, ServingPolicy, TableReader},
    visitor::{Agents, Salts},
};

const POLL_EVERY: Duration = Duration::from_millis(20);
/// A `kill -9` loses about this much time's worth of clicks.
const FLUSH_EVERY: Duration = Duration::from_millis(200);
const FLUSH_BYTES: usize = 512 << 10;
const WARN_EVERY: Duration = Duration::from_secs(10);

pub(super) struct ClickWriter {
    pub queues: Vec<ClickQueue>,
    pub salts: Arc<Salts>,
    /// A reader, since cloning the table's `Arc` on every poll would write its reference count, on
    /// a cache line that every request reads.
    pub table: TableReader,
    pub spool: Option<Arc<Spool>>,
    pub log: Option<ClickLog>,
    pub signals: Arc<ClickSignals>,
    pub metrics: Arc<Metrics>,
}

impl ClickWriter {
    pub fn run(mut self) -> anyhow::Result<()> {
        let (mut agents, mut batch) = (Agents::default(), RowBatch::default());
        let (mut flushed_at, mut drop_warnings) = (Instant::now(), DropWarnings::default());
        loop {
            let is_last = self.signals.workers_ended.load(Ordering::Acquire);
            for queue in &mut self.queues {
                // Drain before reading the table, so that no click was recorded under a newer table
                // than this one.
                let (raw_clicks, table) = (queue.drain(), self.table.current());
                if batch.database_id != table.database_id() {
                    batch.flush(self.spool.as_deref());
                    batch.database_id = table.database_id();
                }
                for raw in raw_clicks {
                    let policy = raw.clicked.serving_policy(table);
                    let text = ClickText::of(&raw, policy);
                    let click = describe(&raw, &text, table, &self.salts, &mut agents);
                    if let Some(log) = &mut self.log {
                        log.add(&click, raw.clicked)?;
                    }
                    if self.spool.is_some() {
                        batch.add(click, raw.attribution, table.serving_policy())?;
                    }
                    self.metrics.clicks.recorded.add(1);
                }
            }
            if is_last || batch.bytes.len() >= FLUSH_BYTES || flushed_at.elapsed() >= FLUSH_EVERY {
                batch.flush(self.spool.as_deref());
                flushed_at = Instant::now();
                self.salts.forget_old(Moment::now());
                drop_warnings.warn_if_due(&self.metrics, is_last);
            }
            self.log.iter_mut().for_each(ClickLog::flush);
            if is_last {
                self.signals.writer_ended.store(true, Ordering::Release);
                self.log.into_iter().for_each(ClickLog::close);
                return Ok(());
            }

            std::thread::sleep(POLL_EVERY);
        }
    }
}

/// Rows for the spool, encoded for the schema of the database that they belong to.
#[derive(Default)]
struct RowBatch {
    database_id: Option<Uuid>,
    bytes: Vec<u8>,
    rows: u64,
}

impl RowBatch {
    fn add(
        &mut self,
        click: Click,
        attribution: Option<Attribution>,
        policy: &ServingPolicy,
    ) -> postcard::Result<()> {
        match (policy.attributes_clicks, attribution) {
            (false, _) => postcard::to_io(&(click, click.utm), &mut self.bytes)?,
            (true, Some(it)) => {
                let row = AttributedClick { click, tenant: it.tenant(), target_id: it.target_id() };
                postcard::to_io(&row, &mut self.bytes)?
            }
            // This schema needs an attribution, which a click on a file's entry does not have.
            (true, None) => return Ok(()),
        };
        self.rows += 1;
        Ok(())
    }

    fn flush(&mut self, spool: Option<&Spool>) {
        if let Some(spool) = spool.filter(|_| self.rows > 0) {
            spool.append(self.database_id, &self.bytes, std::mem::take(&mut self.rows));
        }
        self.bytes.clear();
    }
}

/// Limits how often dropped clicks are logged.
#[derive(Default)]
struct DropWarnings {
    dropped: u64,
    last: Option<Instant>,
}

impl DropWarnings {
    fn warn_if_due(&mut self, metrics: &Metrics, is_last: bool) {
        let dropped = metrics.dropped_clicks().iter().map(|(_, count)| count).sum();
        if dropped > self.dropped
            && (is_last || self.last.is_none_or(|at| at.elapsed() >= WARN_EVERY))
        {
            let [queue, spool, log] = metrics.dropped_clicks().map(|(_, count)| count);
            warn!(queue, spool, log, "clicks have been dropped, for want of room");
            *self = Self { dropped, last: Some(Instant::now()) };
        }
    }
}

/// A raw click's text fields as valid UTF-8 with no control characters, which any database accepts.
struct ClickText {
    source: String,
    language: String,
    referrer_host: String,
    served_by: Option<String>,
    utm: [Option<String>; 3],
}

impl ClickText {
    fn of(raw: &RawClick, policy: &ServingPolicy) -> Self {
        let clean =
            |bytes: &[u8]| String::from_utf8_lossy(bytes).replace(char::is_control, "\u{fffd}");
        let referrer =
            match (raw.is_from_qr_code, raw.attribution.as_ref().and_then(Attribution::qr_slug)) {
                (true, Some(slug)) => format!("qr:{}", clean(slug)),
                (true, None) => "qr".into(),
                (false, _) => clean(referrer_host(raw.referer)).to_lowercase(),
            };
        let utm = |sent: &[u8]| {
            let text = clean(&Vec::from_iter(query::decoded(sent)));
            let text = text.trim();
            (!text.is_empty()).then(|| text[..text.floor_char_boundary(MAX_UTM_BYTES)].to_owned())
        };
        let read = policy.read_language;
        Self {
            source: clean(raw.source),
            language: clean(language::primary(read(raw.accept_language))).to_lowercase(),
            referrer_host: referrer,
            served_by: raw.choice.name(),
            utm: raw.utm.map(utm),
        }
    }
}

fn describe<'a>(
    raw: &RawClick,
    text: &'a ClickText,
    table: &'a HostTable,
    salts: &Salts,
    agents: &mut Agents,
) -> Click<'a> {
    let agent = agents.classify(raw.user_agent);
    // A click counts as a person's if a click limit would have let it through.
    let is_person = match raw.arrival {
        _ if !raw.clicked.serving_policy(table).counts_only_people => true,
        Arrival::Navigation => agent.is_browser,
        Arrival::Background => false,
        Arrival::Form => true,
    };
    Click {
        link_id: match raw.clicked {
            ClickedEntry::Link(id) => id,
            ClickedEntry::FileEntry { .. } => file_entry_id(&text.source),
        },
        source: &text.source,
        at: raw.at.0,
        latency_us: raw.waited_micros.min(i32::MAX as u32) as i32,
        status: raw.status as i16,
        visitor_hash: salts.visitor_hash(
            raw.at,
            Some(raw.client),
            raw.user_agent,
            raw.attribution.map_or(table.database_id().unwrap_or_default(), |it| it.tenant()),
        ),
        country: table.geo.as_ref().and_then(|geo| geo.location_at(raw.client, GeoLevel::Country)),
        device: if is_person { agent.device } else { Agent::BOT },
        browser: agent.browser,
        os: agent.os,
        language: &text.language,
        referrer_host: &text.referrer_host,
        served_by: text.served_by.as_deref(),
        utm: text.utm.each_ref().map(Option::as_deref),
    }
}
