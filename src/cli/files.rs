use std::{
    fs,
    io::{self, Read},
    path::Path,
};

use anyhow::Context;

use super::{Usage, values};
use crate::{
    formats::{Format, Options},
    link::Status,
};

/// How link files are read.
#[derive(Debug, clap::Args)]
pub(super) struct Reading {
    /// The files' format [default: from each file's name]
    #[arg(long, env = "HOPD_FORMAT", value_name = "NAME")]
    format: Option<Format>,

    /// The status of entries that name none [default: 302; for netlify, 301]
    #[arg(long, env = "HOPD_DEFAULT_STATUS", value_name = "STATUS", value_parser = values::redirect_status)]
    default_status: Option<Status>,

    /// The most entries in one file
    #[arg(long, env = "HOPD_MAX_ENTRIES", value_name = "COUNT", default_value_t = Options::DEFAULT_MAX_ENTRIES)]
    max_entries: usize,
}

impl Reading {
    pub fn options(&self, path: &Path) -> Result<Options, Usage> {
        let format = self.format.or_else(|| Format::of(path)).ok_or_else(|| {
            Usage(format!("{}: the name does not tell the format; give --format", path.display()))
        })?;
        Ok(Options { format, default_status: self.default_status, max_entries: self.max_entries })
    }
}

/// A file, or standard input for `-`.
pub(super) fn read_input(path: &Path) -> anyhow::Result<Vec<u8>> {
    let mut piped = Vec::new();
    let bytes = if path == Path::new("-") {
        io::stdin().read_to_end(&mut piped).map(|_| piped)
    } else {
        fs::read(path)
    };
    bytes.with_context(|| format!("cannot read {}", path.display()))
}
