use tracing::level_filters::LevelFilter;

use crate::{log, system::cores::Helpers};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Logging")]
pub(super) struct Logging {
    /// How log lines are written to standard error
    #[arg(long, env = "HOPD_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: log::LogFormat,

    /// error, warn, info or debug
    #[arg(long, env = "HOPD_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
}

impl Logging {
    pub fn start(&self, helpers: Helpers) -> std::io::Result<()> {
        log::start(self.log_format, self.log_level, helpers)
    }
}
