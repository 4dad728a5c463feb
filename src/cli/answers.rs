//! The settings that apply to every answer: headers, caching and pages.

use std::{
    collections::HashMap,
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context;
use clap::builder::BoolishValueParser;

use crate::{
    files::input,
    http::Pages,
    link::{DomainRecord, HeaderSet, Host},
    table::AnswerSettings,
    values::{self, Usage},
};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Answers")]
pub(super) struct AnswerFlags {
    /// Add this to every answer; may be repeated
    #[arg(long, env = "HOPD_HEADER", value_name = "NAME: VALUE", value_parser = HeaderSet::parse)]
    header: Vec<HeaderSet>,

    /// Let pages of any origin read the answers, and answer their preflights
    #[arg(long, env = "HOPD_CORS", value_parser = BoolishValueParser::new())]
    cors: bool,

    /// How long browsers may keep a 301 or 308; 0 for not at all [default: 1h]
    #[arg(long, env = "HOPD_PERMANENT_MAX_AGE", value_name = "TIME", value_parser = max_age)]
    permanent_max_age: Option<Duration>,
}

fn max_age(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(Duration::ZERO) => Ok(Duration::ZERO),
        _ => values::duration(text),
    }
}

impl AnswerFlags {
    pub fn settings(&self) -> Result<AnswerSettings, Usage> {
        let invalid = |why| Usage(format!("the values of --header {why}"));
        let given =
            HeaderSet::new(self.header.iter().flat_map(HeaderSet::fields)).map_err(invalid)?;
        let cors = HeaderSet::new(self.cors.then_some(("Access-Control-Allow-Origin", "*")))
            .map_err(invalid)?;
        let mut settings = AnswerSettings {
            headers: given.or(&cors),
            answers_preflights: self.cors,
            ..AnswerSettings::default()
        };
        if let Some(time) = self.permanent_max_age {
            settings.permanent_max_age = time.as_secs().min(i32::MAX as u64) as u32;
        }
        Ok(settings)
    }
}

/// Reads `--pages`. A page that a host's directory lacks is the general one.
pub(super) fn read_pages(directory: &Path) -> anyhow::Result<Pages> {
    let cannot_read = || format!("cannot read {}", directory.display());
    let paths = fs::read_dir(directory).with_context(cannot_read)?.map(|it| it.map(|it| it.path()));
    let paths: Vec<PathBuf> = paths.collect::<Result<_, _>>().with_context(cannot_read)?;
    let mut general = pages_in(&directory.join(DomainRecord::DEFAULT))?;
    general.extend(pages_in(directory)?);
    let (mut pages, mut count) = (Pages::new(|name| general.get(name).cloned()), general.len());
    for path in paths.iter().filter(|it| it.is_dir()) {
        let Ok(host) = Host::parse(&path.file_name().unwrap_or_default().to_string_lossy()) else {
            continue;
        };
        let own = pages_in(path)?;
        count += own.len();
        let own = Pages::new(|name| own.get(name).or(general.get(name)).cloned());
        pages.hosts.insert(Some(host.as_str()), own.into());
    }
    anyhow::ensure!(
        count > 0,
        "{} holds none of {}",
        directory.display(),
        Pages::REPLACEABLE.join(", ")
    );
    Ok(pages)
}

fn pages_in(directory: &Path) -> anyhow::Result<HashMap<&'static str, Vec<u8>>> {
    let mut found = HashMap::new();
    for name in Pages::REPLACEABLE {
        let path = directory.join(name);
        match input::read_small(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            page => {
                _ = found
                    .insert(name, page.with_context(|| format!("cannot read {}", path.display()))?)
            }
        }
    }
    Ok(found)
}
