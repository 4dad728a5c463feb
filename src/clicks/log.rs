//! The click log, in JSON Lines. It is written by a thread of its own, so a stalled reader loses
//! log lines but does not hold up the storing of clicks.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex, atomic::Ordering, mpsc},
    time::Duration,
};

use serde::Serialize;
use uuid::Uuid;

use super::{ClickSignals, ClickedEntry};
use crate::{
    database::Click,
    link::{Moment, routing::Choice},
    log::file::{LogFile, lines_in},
    metrics::Metrics,
    system::cores::{Helpers, Priority},
};

const CHUNK_BYTES: usize = 256 << 10;
/// The most chunks that may wait to be written. When the queue is full, a new chunk is dropped.
const MAX_CHUNKS: usize = 128;
const CHECK_EVERY: Duration = Duration::from_millis(100);
/// How long shutdown waits for the last chunks to be written, in case the reader has stalled.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Serialize)]
struct Line<'a> {
    at: jiff::Timestamp,
    source: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    link_id: Option<Uuid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u32>,
    status: i16,
    served_by: Option<&'a str>,
    visitor_hash: uuid::fmt::Simple,
    is_bot: bool,
    country: Option<&'a str>,
    device: &'a str,
    browser: &'a str,
    os: &'a str,
    language: &'a str,
    referrer_host: &'a str,
    utm_source: Option<&'a str>,
    utm_medium: Option<&'a str>,
    utm_campaign: Option<&'a str>,
    latency_us: i32,
}

/// Each click writer has a clone.
#[derive(Clone)]
pub(super) struct ClickLog {
    file_names: Vec<String>,
    chunk: Vec<u8>,
    chunks: mpsc::SyncSender<Vec<u8>>,
    /// It comes after `chunks`, since the log's thread ends only once that is dropped.
    _thread: Arc<LogThread>,
    metrics: Arc<Metrics>,
}

/// Dropping this waits for the log's thread, whose end closes the channel.
struct LogThread(Mutex<mpsc::Receiver<()>>);

impl Drop for LogThread {
    fn drop(&mut self) {
        _ = self.0.get_mut().map(|ended| ended.recv_timeout(SHUTDOWN_TIMEOUT));
    }
}

impl ClickLog {
    pub fn start(
        path: PathBuf,
        file_names: Vec<String>,
        signals: Arc<ClickSignals>,
        metrics: Arc<Metrics>,
        helpers: Helpers,
    ) -> anyhow::Result<Self> {
        let file = LogFile::open("click log", path)?;
        let ((chunks, received), (alive, ended)) =
            (mpsc::sync_channel(MAX_CHUNKS), mpsc::channel());
        let thread_metrics = Arc::clone(&metrics);
        std::thread::Builder::new().name("click-log".into()).spawn(move || {
            helpers.enter(Priority::Normal);
            write_chunks(file, &received, &signals, &thread_metrics);
            drop(alive);
        })?;
        Ok(Self {
            file_names,
            chunk: Vec::new(),
            chunks,
            _thread: Arc::new(LogThread(ended.into())),
            metrics,
        })
    }

    pub fn add(&mut self, click: &Click, clicked: ClickedEntry) -> serde_json::Result<()> {
        let Click {
            source,
            status,
            served_by,
            country,
            device,
            browser,
            os,
            language,
            referrer_host,
            utm: [utm_source, utm_medium, utm_campaign],
            latency_us,
            ..
        } = *click;
        let (link_id, file, line) = match clicked {
            ClickedEntry::Link(id) => (Some(id), None, None),
            ClickedEntry::FileEntry { file, line } => {
                (None, self.file_names.get(file as usize).map(String::as_str), Some(line))
            }
        };
        let (at, visitor_hash, is_bot) = (
            Moment(click.at).timestamp(),
            Uuid::from_bytes(click.visitor_hash).simple(),
            click.is_bot(),
        );
        let line = Line {
            at,
            source,
            link_id,
            file,
            line,
            status,
            served_by: served_by.map(|it| Choice::name_and_mark(it).0),
            visitor_hash,
            is_bot,
            country,
            device,
            browser,
            os,
            language,
            referrer_host,
            utm_source,
            utm_medium,
            utm_campaign,
            latency_us,
        };
        serde_json::to_writer(&mut self.chunk, &line)?;
        self.chunk.push(b'\n');
        if self.chunk.len() >= CHUNK_BYTES {
            self.flush();
        }
        Ok(())
    }

    pub fn flush(&mut self) {
        if !self.chunk.is_empty()
            && let Err(mpsc::TrySendError::Full(chunk)) =
                self.chunks.try_send(std::mem::take(&mut self.chunk))
        {
            self.metrics.clicks.log_overflow.add_shared(lines_in(&chunk));
        }
    }
}

fn write_chunks(
    mut file: LogFile,
    chunks: &mpsc::Receiver<Vec<u8>>,
    signals: &ClickSignals,
    metrics: &Metrics,
) {
    loop {
        let chunk = match chunks.recv_timeout(CHECK_EVERY) {
            Err(mpsc::RecvTimeoutError::Disconnected) => return,
            chunk => chunk.unwrap_or_default(),
        };
        if signals.reopen_log.swap(false, Ordering::Acquire) {
            file.reopen();
        }
        metrics.clicks.log_failures.add(file.append(&[&chunk]));
    }
}
