//! The settings that concern LinkCtrl, and its variables as defaults for ours.

use std::time::Duration;

use clap::{ArgMatches, Command};

use super::paths;
use crate::{
    cli::{block_on, config},
    database::{native::migrations, postgres::Database},
    link::{RedirectStatus, Schema, Scheme},
    values::Usage,
};

/// Each variable, after `LINKCTRL_`, and the setting that it is the default of.
const SHARED: [(&str, &str); 12] = [
    ("HTTP_ADDR", "listen"),
    ("REDIS_URL", "redis_url"),
    ("TRUSTED_PROXIES", "trusted_proxy"),
    ("GEOIP_MMDB_PATH", "geoip"),
    ("REDIRECT_DEFAULT_STATUS", "linkctrl_status"),
    ("REDIRECT_TTL", "cache_ttl"),
    ("REDIRECT_NEGATIVE_TTL", "negative_ttl"),
    ("REDIRECT_TIMEOUT", "database_timeout"),
    ("REDIRECT_404_RATE_LIMIT", "not_found_limit"),
    ("LINK_PASSWORD_RATE_LIMIT", "password_attempts"),
    ("REDIS_READ_TIMEOUT", "redis_timeout"),
    ("REDIS_INVALIDATE_BUDGET", "invalidation_timeout"),
];
const ASKING_TAKES: Duration = Duration::from_secs(2);

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Attached to LinkCtrl")]
pub struct Attached {
    /// The status of its redirects: 302, 303 or 307
    #[arg(long, env = "HOPD_LINKCTRL_STATUS", value_name = "STATUS", value_parser = status, default_value = "302")]
    linkctrl_status: RedirectStatus,
    /// The one host that serves its default domain [default: any]
    #[arg(long, env = "HOPD_LINKCTRL_HOST", value_name = "HOST")]
    linkctrl_host: Option<String>,
}

impl Attached {
    pub fn settings(&self) -> paths::Settings {
        paths::Settings { status: self.linkctrl_status, link_host: self.linkctrl_host.clone() }
    }
}

fn status(text: &str) -> Result<RedirectStatus, String> {
    use RedirectStatus::*;
    let found =
        [Found, SeeOther, Temporary].into_iter().find(|&it| (it as u16).to_string() == text);
    found.ok_or_else(|| "write 302, 303 or 307".into())
}

/// Whether the variables apply to this call: some are set, and its database is not one of our own.
pub fn variables_apply(call: &ArgMatches) -> bool {
    let url =
        call.subcommand().and_then(|(_, it)| it.try_get_one::<String>("database_url").ok()?);
    let Some(database) =
        url.filter(|_| !defaults().is_empty()).and_then(|url| Database::parse(url).ok())
    else {
        return false;
    };
    let ask = async {
        let connection = database.connect().await?;
        let found = migrations::kind(&connection.client).await?;
        connection.close().await;
        anyhow::Ok(found)
    };
    // A database that is down cannot say, and the variables are then the only sign.
    !matches!(block_on(async { tokio::time::timeout(ASKING_TAKES, ask).await? }), Ok(Schema::Hopd))
}

pub fn apply_variables(command: Command) -> Result<Command, Usage> {
    defaults().into_iter().try_fold(command, |command, (name, setting, value)| {
        config::with_checked_default(command, setting, &value)
            .map_err(|why| Usage(format!("LINKCTRL_{name}: {why}")))
    })
}

fn defaults() -> Vec<(&'static str, &'static str, String)> {
    let shared = SHARED.into_iter().filter_map(|(name, setting)| {
        let value = match (setting, variable(name)?) {
            ("listen", port) if port.starts_with(':') => any_address() + &port,
            ("password_attempts", rate)
                if rate.parse::<u64>().is_ok_and(|it| it == 0 || it > u16::MAX.into()) =>
            {
                u16::MAX.to_string()
            }
            ("cache_ttl" | "negative_ttl", zero) if zero == "0" || zero == "0s" => "1s".into(),
            (_, value) => value,
        };
        Some((name, setting, value))
    });
    // Without its cache, LinkCtrl announces no edit.
    let is_silent = variable("CACHE_ENABLED").is_some_and(|it| it.starts_with(['0', 'f', 'F']));
    let brief =
        ["cache_ttl", "negative_ttl"].map(|setting| ("CACHE_ENABLED", setting, "5s".to_owned()));
    let host = link_host().map(|host| ("LINK_BASE_URL", "linkctrl_host", host));
    shared.chain(host).chain(brief.into_iter().filter(|_| is_silent)).collect()
}

fn any_address() -> String {
    if std::net::UdpSocket::bind("[::]:0").is_ok() { "[::]" } else { "0.0.0.0" }.into()
}

/// If the dashboard has another.
fn link_host() -> Option<String> {
    let host = |name| {
        Some(Scheme::split_url(&variable(name).or_else(|| variable("BASE_URL"))?)?.1.to_owned())
    };
    let (links, dashboard) = (host("LINK_BASE_URL")?, host("APP_BASE_URL").unwrap_or_default());
    (!crate::link::host::is_same(links.as_bytes(), dashboard.as_bytes())).then_some(links)
}

/// LinkCtrl's own `.env` has comments after values, which systemd passes on as part of them.
fn variable(name: &str) -> Option<String> {
    let text = format!(" {}", std::env::var(format!("LINKCTRL_{name}")).ok()?);
    Some(text.split(" #").next()?.trim().to_owned()).filter(|value| !value.is_empty())
}
