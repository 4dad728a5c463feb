//! The settings of `hopd serve` that concern clicks.

use std::{path::PathBuf, time::Duration};

use crate::values;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Clicks")]
pub struct ClickFlags {
    /// Also write clicks to this file as JSON Lines, or to - for standard output
    #[arg(long, env = "HOPD_CLICK_LOG", value_name = "FILE")]
    pub click_log: Option<PathBuf>,

    /// Store no clicks in the database
    #[arg(long, env = "HOPD_NO_CLICKS", value_parser = clap::builder::BoolishValueParser::new())]
    pub no_clicks: bool,

    /// Delete stored clicks once they are this old, such as 90d [default: never]
    #[arg(long, env = "HOPD_CLICK_RETENTION", value_name = "TIME", value_parser = values::duration)]
    pub click_retention: Option<Duration>,

    /// The most that may wait on disk for Postgres; past it, clicks are dropped
    #[arg(long, env = "HOPD_SPOOL_LIMIT", value_name = "SIZE")]
    #[arg(value_parser = values::bytes, default_value = "1GiB")]
    pub spool_limit: usize,
}
