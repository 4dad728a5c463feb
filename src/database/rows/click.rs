use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::link::{Agent, DomainRecord, Scheme};

/// A row of `click_events`. The spool stores these fields in this order, so changing them needs a
/// new version of the spool's format.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Click<'a> {
    pub link_id: Uuid,
    pub source: &'a str,
    pub at: i64,
    pub latency_us: i32,
    pub status: i16,
    pub visitor_hash: [u8; 16],
    pub country: Option<&'a str>,
    pub device: &'a str,
    pub browser: &'a str,
    pub os: &'a str,
    pub language: &'a str,
    pub referrer_host: &'a str,
    /// As [`Choice::recorded`](crate::link::routing::Choice::recorded) writes it.
    pub served_by: Option<&'a str>,
    /// The values of [`UTM_PARAMETERS`](Self::UTM_PARAMETERS). The spool has them after the rest, if at all.
    #[serde(skip)]
    pub utm: [Option<&'a str>; 3],
}

impl Click<'_> {
    pub const UTM_PARAMETERS: [&'static str; 3] = ["utm_source", "utm_medium", "utm_campaign"];

    pub fn is_bot(&self) -> bool {
        self.device == Agent::BOT
    }
}

/// The id for a link that is defined in a file. It has none of its own, so one is derived from its
/// source.
pub fn file_entry_id(source: &str) -> Uuid {
    Uuid::new_v5(&Uuid::NAMESPACE_URL, source.as_bytes())
}

/// [`host_of_source`] in SQL, for the column `source`.
pub const HOST_OF_SOURCE: &str = r"coalesce(nullif(split_part(regexp_replace(source, '^\^?(https?://)?(\*\.)?', ''), '/', 1), ''), 'default')";

/// The host that a click's source starts with, or the name of the default domain if it is only a
/// path. Empty for a pattern that is neither.
pub fn host_of_source(source: &str) -> &str {
    if source.trim_start_matches('^').starts_with('/') {
        return DomainRecord::DEFAULT;
    }
    let rest = Scheme::split_url(source)
        .map_or(source, |(_, authority, _)| authority)
        .trim_start_matches("*.");
    let host = rest.split('/').next().unwrap_or_default();
    if host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte)) {
        host
    } else {
        ""
    }
}

/// A click as the spool holds it for a database that [attributes
/// clicks](crate::table::ServingPolicy::attributes_clicks).
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct AttributedClick<'a> {
    #[serde(borrow)]
    pub click: Click<'a>,
    pub tenant: Uuid,
    pub target_id: Option<Uuid>,
}

/// Whether Postgres refused some clicks, as opposed to being unable to store any.
pub fn is_refusal(error: &tokio_postgres::Error) -> bool {
    // Bad data, constraints, triggers and their functions, limits, and damaged rows.
    const CLASSES: [&str; 10] = ["09", "21", "22", "23", "27", "38", "44", "54", "P0", "XX"];
    error.code().is_some_and(|it| CLASSES.iter().any(|class| it.code().starts_with(class)))
}

/// The rows in some sections of the spool. Each section is read up to its first row that is
/// damaged.
pub fn decode_rows<'a, Row: Deserialize<'a>>(sections: &[&'a [u8]]) -> Vec<Row> {
    let rows_of = |mut section| {
        std::iter::from_fn(move || {
            let row;
            (row, section) = postcard::take_from_bytes(section).ok()?;
            Some(row)
        })
    };
    sections.iter().copied().flat_map(rows_of).collect()
}
