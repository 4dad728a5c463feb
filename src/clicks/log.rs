//! The click log, in JSON Lines. It is written by a thread of its own, so a stalled reader loses
//! log lines but does not hold up the storing of clicks.

use std::{
    path::PathBuf,
    sync::{Arc, mpsc},
};

use serde::Serialize;
use uuid::Uuid;

use super::ClickedEntry;
use crate::{
    database::Click,
    link::{Moment, routing::Choice},
    log::file::{LogFile, lines_in},
    metrics::Metrics,
    system::control::{CHECK_EVERY, Control},
    table::FileName,
};

const CHUNK_BYTES: usize = 256 << 10;
/// The most chunks that may wait to be written. When the queue is full, a new chunk is dropped.
const MAX_CHUNKS: usize = 128;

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
    chunk: Vec<u8>,
    chunks: mpsc::SyncSender<Vec<u8>>,
    metrics: Arc<Metrics>,
}

/// The end of the queue that the log's thread has.
pub struct ClickLogWriter {
    file: LogFile,
    chunks: mpsc::Receiver<Vec<u8>>,
    metrics: Arc<Metrics>,
}

impl ClickLog {
    pub fn open(path: PathBuf, metrics: Arc<Metrics>) -> anyhow::Result<(Self, ClickLogWriter)> {
        let (file, (sender, chunks)) =
            (LogFile::open("click log", path)?, mpsc::sync_channel(MAX_CHUNKS));
        let writer = ClickLogWriter { file, chunks, metrics: Arc::clone(&metrics) };
        Ok((Self { chunk: Vec::new(), chunks: sender, metrics }, writer))
    }

    pub fn add(&mut self, click: &Click, clicked: ClickedEntry) -> serde_json::Result<()> {
        let [utm_source, utm_medium, utm_campaign] = click.utm;
        let (link_id, file, line) = match clicked {
            ClickedEntry::Link(id) => (Some(id), None, None),
            ClickedEntry::FileEntry { file, line } => (None, FileName::text_of(file), Some(line)),
        };
        let line = Line {
            at: Moment(click.at).timestamp(),
            source: click.source,
            link_id,
            file,
            line,
            status: click.status,
            served_by: click.served_by.map(|it| Choice::name_and_mark(it).0),
            visitor_hash: Uuid::from_bytes(click.visitor_hash).simple(),
            is_bot: click.is_bot(),
            country: click.country,
            device: click.device,
            browser: click.browser,
            os: click.os,
            language: click.language,
            referrer_host: click.referrer_host,
            utm_source,
            utm_medium,
            utm_campaign,
            latency_us: click.latency_us,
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

impl ClickLogWriter {
    /// Runs until the click writers have ended, and all that they sent is written.
    pub fn run(mut self, mut control: Control) -> anyhow::Result<()> {
        loop {
            let chunk = match self.chunks.recv_timeout(CHECK_EVERY) {
                Err(mpsc::RecvTimeoutError::Disconnected) => return Ok(()),
                chunk => chunk.unwrap_or_default(),
            };
            if control.take_reload() {
                self.file.reopen();
            }
            self.metrics.clicks.log_failures.add(self.file.append(&[&chunk]));
        }
    }
}
