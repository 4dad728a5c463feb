//! The `--access-log` flags.

use std::path::PathBuf;

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Access log")]
pub struct AccessLogFlags {
    /// Write a line for each request to this file, or - for standard output
    #[arg(long, env = "HOPD_ACCESS_LOG", value_name = "FILE")]
    pub access_log: Option<PathBuf>,

    /// The form of its lines
    #[arg(long, env = "HOPD_ACCESS_LOG_FORMAT", value_name = "NAME", default_value = "json")]
    pub(super) access_log_format: LineFormat,

    /// Include each visitor's address and user agent
    #[arg(long, env = "HOPD_ACCESS_LOG_VISITORS", value_parser = clap::builder::BoolishValueParser::new())]
    pub(super) access_log_visitors: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum LineFormat {
    Json,
    /// As nginx and Apache write it
    Combined,
}
