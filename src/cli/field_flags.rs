//! A link's fields as flags.

use std::{
    io,
    path::{Path, PathBuf},
};

use anyhow::Context;

use super::files::read_input;
use crate::{
    files::input,
    link::PasswordHash,
    manage::links::{self, Fields},
};

/// Text, to be read by the code that reads files.
#[derive(Debug, clap::Args, serde::Serialize)]
#[command(next_help_heading = "Fields")]
pub(super) struct FieldFlags {
    /// Where the link is visited; a path stays on the link's host, and https://default/PATH leaves it
    #[arg(long, value_name = "PATH")]
    source: Option<String>,

    /// Where it leads
    #[arg(long, value_name = "URL")]
    target: Option<String>,

    /// 301, 302, 303, 307, 308, or 410 for a link that is gone [default: 302]
    #[arg(long)]
    status: Option<String>,

    /// active, disabled or archived
    #[arg(long)]
    state: Option<String>,

    /// Not found before this time, such as 2030-01-31T18:00:00+01:00
    #[arg(long, value_name = "TIME")]
    starts_at: Option<String>,

    /// Gone from this time on
    #[arg(long, value_name = "TIME")]
    expires_at: Option<String>,

    /// Where it leads once expired
    #[arg(long, value_name = "URL")]
    expired_target: Option<String>,

    /// Add the visitor's query to the target [default: true]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    forward_query: Option<String>,

    /// Also answer paths below the source [default: false]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    forward_path: Option<String>,

    /// Such as [{"when": {"os": ["iOS"]}, "target": "https://…"}]; the first that matches wins
    #[arg(long, value_name = "JSON")]
    rules: Option<String>,

    /// Such as {"kind": "weighted", "arms": [{"target": "https://…", "weight": 60}, …]}
    #[arg(long, value_name = "JSON")]
    split: Option<String>,

    /// For visitors whom no rule and no arm took
    #[arg(long, value_name = "URL")]
    fallback: Option<String>,

    /// inherit, allow or block
    #[arg(long, value_name = "POLICY")]
    bots: Option<String>,

    /// Ask visitors for a password, which is read from standard input
    #[arg(long, conflicts_with = "password_hash")]
    #[serde(skip)]
    password_stdin: bool,

    /// The same, as an Argon2id hash; empty for no password
    #[arg(long, value_name = "HASH")]
    password_hash: Option<String>,

    /// Open only by URLs from `hopd link sign`
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    require_signature: Option<String>,

    /// Gone after this many clicks
    #[arg(long, value_name = "COUNT")]
    max_clicks: Option<String>,

    /// Gone after one click
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    one_time: Option<String>,

    /// Show every visitor a button first
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    confirm: Option<String>,

    /// The clicks spent so far; 0 opens a spent link again
    #[arg(long, value_name = "COUNT")]
    consumed: Option<String>,

    /// For your own use
    #[arg(long)]
    title: Option<String>,

    /// For your own use, separated by commas
    #[arg(long, alias = "tag")]
    tags: Option<String>,

    /// [default: now]
    #[arg(long, value_name = "TIME")]
    created_at: Option<String>,

    /// Take fields from a JSON record in this file, or - for standard input; flags come first
    #[arg(long)]
    #[serde(skip)]
    file: Option<PathBuf>,
}

impl FieldFlags {
    pub fn fields(&self) -> anyhow::Result<Fields> {
        let mut fields = links::canonical(
            self.file.as_deref().map(read_record).transpose()?.unwrap_or_default(),
        )?;
        let flags: Fields = serde_json::from_value(serde_json::to_value(self)?)?;
        fields.extend(flags.into_iter().filter(|(_, value)| !value.is_null()));
        if self.password_stdin {
            let line = io::stdin().lines().next().transpose()?.unwrap_or_default();
            fields.insert("password_hash".into(), String::from(PasswordHash::of(&line)?).into());
        }
        Ok(fields)
    }
}

fn read_record(path: &Path) -> anyhow::Result<Fields> {
    let bytes = read_input(path, input::read_large)?;
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    serde_json::from_str(&text)
        .with_context(|| format!("{} is not one JSON object", path.display()))
}
