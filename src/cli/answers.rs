//! The settings that apply to every answer: headers, caching and pages.

use std::{path::PathBuf, time::Duration};

use clap::builder::BoolishValueParser;

use super::pages::read_pages;
use crate::{
    http::Pages,
    link::HeaderSet,
    table::AnswerSettings,
    values::{self, Usage},
};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Answers")]
pub(super) struct AnswerFlags {
    /// A directory with pages of your own, named like 404.html or HOST/404.html
    #[arg(long, env = "HOPD_PAGES", value_name = "DIR")]
    pages: Option<PathBuf>,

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
    pub fn pages(&self) -> anyhow::Result<Pages> {
        self.pages.as_deref().map_or_else(|| Ok(Pages::default()), read_pages)
    }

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
