//! LinkCtrl's own environment variables, as defaults for hopd's settings.

use crate::link::Scheme;

/// Each variable's name without `LINKCTRL_`, and the setting for which it gives the default.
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

/// For each variable that is set: its name after `LINKCTRL_`, the setting, and the value.
pub fn defaults_from_environment() -> Vec<(&'static str, &'static str, String)> {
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

/// The host that serves LinkCtrl's links, if that differs from the dashboard's host.
fn link_host() -> Option<String> {
    let host = |name| {
        Some(Scheme::split_url(&variable(name).or_else(|| variable("BASE_URL"))?)?.1.to_owned())
    };
    let (links, dashboard) = (host("LINK_BASE_URL")?, host("APP_BASE_URL").unwrap_or_default());
    (!crate::link::host::is_same(links.as_bytes(), dashboard.as_bytes())).then_some(links)
}

/// Reads `LINKCTRL_{name}`, and strips any trailing comment. LinkCtrl's own `.env` has comments
/// after values, which systemd passes on as part of the value.
fn variable(name: &str) -> Option<String> {
    let text = format!(" {}", std::env::var(format!("LINKCTRL_{name}")).ok()?);
    Some(text.split(" #").next()?.trim().to_owned()).filter(|value| !value.is_empty())
}
