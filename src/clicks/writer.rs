//! The threads that turn the workers' raw clicks into stored ones. Each classifies the user agent,
//! hashes the visitor, and passes batches to the spool and the click log.

use std::{
    borrow::Cow,
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use tracing::warn;
use uuid::Uuid;

use super::{
    Arrival, ClickQueue, ClickSignals, ClickedEntry, RawClick, log::ClickLog, queue::MAX_UTM_BYTES,
    spool::SpoolWriter,
};
use crate::{
    database::{AttributedClick, Click, file_entry_id},
    link::{Agent, Attribution, GeoLevel, Moment, language, query, referrer_host},
    metrics::Metrics,
    table::{HostTable, ServingPolicy, TableReader},
    visitor::{Agents, Salt, Salts},
};

const POLL_EVERY: Duration = Duration::from_millis(20);
/// The pause after a round with this many clicks is shorter, so that the queues stay far from full.
const BUSY_CLICKS: u64 = 1000;
const BUSY_POLL_EVERY: Duration = Duration::from_millis(2);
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
    pub spool: Option<SpoolWriter>,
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
            // Kept for one round only, since the backend may replace a day's salt.
            let (mut salt, mut recorded) = (None::<(i64, Salt)>, 0);
            for queue in &mut self.queues {
                // Drain before reading the table, so that no click was recorded under a newer table
                // than this one.
                let (raw_clicks, table) = (queue.drain(), self.table.current());
                if batch.database_id != table.database_id() {
                    batch.flush(self.spool.as_mut());
                    batch.database_id = table.database_id();
                }
                for raw in raw_clicks {
                    let policy = raw.clicked.serving_policy(table);
                    let text = ClickText::of(&raw, policy);
                    salt.take_if(|(day, _)| *day != raw.at.day());
                    let (_, salt) =
                        salt.get_or_insert_with(|| (raw.at.day(), self.salts.at(raw.at)));
                    let click = describe(&raw, &text, table, salt, &mut agents);
                    if let Some(log) = &mut self.log {
                        log.add(&click, raw.clicked)?;
                    }
                    if self.spool.is_some() {
                        batch.add(click, raw.attribution, table.serving_policy())?;
                    }
                    recorded += 1;
                }
            }
            self.metrics.clicks.recorded.add_shared(recorded);
            if is_last || batch.bytes.len() >= FLUSH_BYTES || flushed_at.elapsed() >= FLUSH_EVERY {
                batch.flush(self.spool.as_mut());
                self.spool.iter_mut().for_each(SpoolWriter::finish_if_wanted);
                flushed_at = Instant::now();
                self.salts.forget_old(Moment::now());
                drop_warnings.warn_if_due(&self.metrics, is_last);
            }
            self.log.iter_mut().for_each(ClickLog::flush);
            if is_last {
                self.spool.iter_mut().for_each(SpoolWriter::finish);
                self.signals.writers_running.fetch_sub(1, Ordering::Release);
                return Ok(());
            }
            std::thread::sleep(if recorded >= BUSY_CLICKS { BUSY_POLL_EVERY } else { POLL_EVERY });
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

    fn flush(&mut self, spool: Option<&mut SpoolWriter>) {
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
struct ClickText<'a> {
    source: Cow<'a, str>,
    language: Cow<'a, str>,
    referrer_host: Cow<'a, str>,
    served_by: Option<String>,
    utm: [Option<String>; 3],
}

/// Nearly all text needs no change, and is then not copied.
fn clean(bytes: &[u8]) -> Cow<'_, str> {
    match str::from_utf8(bytes) {
        Ok(text) if bytes.iter().all(|byte| (b' '..=b'~').contains(byte)) => text.into(),
        _ => String::from_utf8_lossy(bytes).replace(char::is_control, "\u{fffd}").into(),
    }
}

fn lower_case(text: Cow<'_, str>) -> Cow<'_, str> {
    if text.contains(char::is_uppercase) { text.to_lowercase().into() } else { text }
}

impl<'a> ClickText<'a> {
    fn of(raw: &RawClick<'a>, policy: &ServingPolicy) -> Self {
        let referrer =
            match (raw.is_from_qr_code, raw.attribution.as_ref().and_then(Attribution::qr_slug)) {
                (true, Some(slug)) => format!("qr:{}", clean(slug)).into(),
                (true, None) => "qr".into(),
                (false, _) => lower_case(clean(referrer_host(raw.referer))),
            };
        let utm = |sent: &[u8]| {
            let decoded = Vec::from_iter(query::decoded(sent));
            let text = clean(&decoded);
            let text = text.trim();
            (!text.is_empty()).then(|| text[..text.floor_char_boundary(MAX_UTM_BYTES)].to_owned())
        };
        let read = policy.read_language;
        Self {
            source: clean(raw.source),
            language: lower_case(clean(language::primary(read(raw.accept_language)))),
            referrer_host: referrer,
            served_by: raw.choice.name(),
            utm: raw.utm.map(|sent| if sent.is_empty() { None } else { utm(sent) }),
        }
    }
}

fn describe<'a>(
    raw: &RawClick,
    text: &'a ClickText,
    table: &'a HostTable,
    salt: &Salt,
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
        visitor_hash: salt.visitor_hash(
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
