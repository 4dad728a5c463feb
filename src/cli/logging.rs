use std::io::{IsTerminal, stderr};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

#[derive(Debug, Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Logging")]
pub(super) struct Logging {
    /// How log lines are written to standard error
    #[arg(long, env = "HOPD_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,

    /// error, warn, info or debug
    #[arg(long, env = "HOPD_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
}

impl Logging {
    pub fn start(&self) {
        // A log that cannot be written must not stop redirects, so such errors are not reported.
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(stderr)
            .with_target(false)
            .log_internal_errors(false);
        let lines = match self.log_format {
            LogFormat::Text => lines.with_ansi(stderr().is_terminal()).boxed(),
            LogFormat::Json => lines.json().flatten_event(true).boxed(),
        };
        // Libraries may log what they are given, secrets included.
        let ours = Targets::new().with_target("hopd", self.log_level);
        tracing_subscriber::registry().with(lines.with_filter(ours)).init();
    }
}
