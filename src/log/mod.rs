//! The daemon's log. Lines go through a queue, so that no thread blocks on standard error, and
//! repeated warnings are counted instead of being written each time.

pub mod file;
mod queue;
mod repeats;

use std::{
    io::{self, IsTerminal, stderr},
    sync::Arc,
};

pub use queue::{dropped_lines, flush};
use tracing::{error, level_filters::LevelFilter, warn};
use tracing_subscriber::{
    Layer,
    filter::{FilterExt, Targets},
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

use self::{queue::LogQueue, repeats::Repeats};
use crate::system::cores::{Helpers, Priority};

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// Installs the logger, and starts the thread that writes the log to standard error.
pub fn start(format: LogFormat, level: LevelFilter, helpers: Helpers) -> io::Result<()> {
    let ((queue, mut writer), repeats) = (LogQueue::new(), Repeats::default());
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(Arc::new(queue))
        .with_target(false)
        .log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    // Only hopd's own events are logged, since libraries may log their inputs, secrets included.
    let ours = Targets::new().with_target("hopd", level);
    let counted = repeats.clone();
    std::thread::Builder::new().name("log".into()).spawn(move || {
        helpers.enter(Priority::Normal);
        let mut reported = 0;
        loop {
            if writer.write_next() && dropped_lines() > reported {
                let lines = dropped_lines() - reported;
                reported += lines;
                warn!(lines, "log lines were dropped, since standard error did not take them");
            }
            counted.report_due();
        }
    })?;
    tracing_subscriber::registry().with(lines.with_filter(ours.and(repeats))).init();
    // The default panic hook writes straight to standard error, which could block.
    std::panic::set_hook(Box::new(|panic| {
        error!("{} {panic}", std::thread::current().name().unwrap_or("a thread"))
    }));
    Ok(())
}
