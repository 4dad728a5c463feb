//! The settings that apply to every answer: headers and caching.

use std::time::Duration;

use clap::builder::BoolishValueParser;

use crate::{
    link::HeaderSet,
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
