//! The `--origin` flag, and the `[[origin]]` tables of the config file.

use std::error::Error;

use serde::Deserialize;
use serde_json::Value;

use super::{OriginRule, OriginRules};
use crate::{
    cache::RefreshPolicy,
    link::Host,
    values::{self, Usage},
};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Origins")]
pub struct OriginFlags {
    /// An HTTP server to ask for what no link answers; the config file's [[origin]] says more
    #[arg(long, env = "HOPD_ORIGIN", value_name = "URL", value_parser = parse)]
    origin: Vec<OriginRule>,
}

impl OriginFlags {
    pub fn rules(&self) -> Result<OriginRules, Usage> {
        OriginRules::new(self.origin.clone()).map_err(|why| Usage(why.0))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct OriginTable {
    url: String,
    host: Option<String>,
    path: Option<String>,
    forward_host: Option<bool>,
    key_query: Option<Vec<String>>,
    #[serde(default)]
    key_headers: Vec<String>,
    keep_headers: Option<Vec<String>>,
    ttl: Option<Value>,
    beta: Option<Value>,
    coefficient: Option<Value>,
    max_body: Option<Value>,
    timeout: Option<Value>,
}

/// Parses a URL, or an `[[origin]]` table, which the config file's reader passes on as JSON.
fn parse(text: &str) -> Result<OriginRule, Box<dyn Error + Send + Sync>> {
    if !text.starts_with('{') {
        return Ok(OriginRule::new(text)?);
    }
    let table = OriginTable::deserialize(text.parse::<Value>()?)?;
    let defaults = OriginRule::new(&table.url)?;
    // By default, the visitor's `Host` is forwarded only if the rule fixes a `host`, or else a
    // visitor could choose any site on the origin's server. It is not forwarded over TLS, where the
    // name must be the one in the origin's certificate.
    let forwards_host = table.host.is_some() && defaults.url.scheme() == "http";
    let number = |text: &str| text.parse().map_err(|_| "write a number".to_owned());
    let rule = OriginRule {
        host: table.host.as_deref().map(Host::parse).transpose()?,
        path: table.path.unwrap_or(defaults.path),
        url: defaults.url,
        forwards_host: table.forward_host.unwrap_or(forwards_host),
        key_query: table.key_query,
        key_headers: table.key_headers,
        keep_headers: table.keep_headers,
        ttl: amount("ttl", table.ttl, values::duration)?,
        refresh: RefreshPolicy {
            beta: amount("beta", table.beta, number)?.unwrap_or(defaults.refresh.beta),
            coefficient: amount("coefficient", table.coefficient, number)?
                .unwrap_or(defaults.refresh.coefficient),
        },
        max_body: amount("max_body", table.max_body, values::bytes)?.unwrap_or(defaults.max_body),
        timeout: amount("timeout", table.timeout, values::duration)?.unwrap_or(defaults.timeout),
    };
    Ok(rule.checked()?)
}

/// Parses an optional setting that may be written as a string or as a number.
fn amount<T>(
    name: &str,
    value: Option<Value>,
    parse: fn(&str) -> Result<T, String>,
) -> Result<Option<T>, String> {
    let text = value.map(|it| it.as_str().map_or_else(|| it.to_string(), str::to_owned));
    text.map(|text| parse(&text).map_err(|why| format!("{name}: {why}"))).transpose()
}
