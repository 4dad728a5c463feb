//! Which schemes each server of a configuration is served for, going by the addresses that it listens on.

use std::net::IpAddr;

use crate::link::{ANY_WORD, Host, host};

pub(super) struct Address {
    is_secure: bool,
    is_default: bool,
    /// Neither port 80 nor 443.
    is_unusual: bool,
    /// Only its own machine can reach it.
    pub is_local: bool,
}

impl Address {
    /// `text` is a port, a host, or both.
    pub fn new(text: &str, has_tls: bool, is_default: bool) -> Self {
        let port = text.rsplit(':').next().and_then(|it| it.parse::<u16>().ok());
        let name = String::from_utf8_lossy(host::split_port(text.as_bytes()).0);
        let is_loopback =
            name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|it| it.is_loopback());
        let is_socket = text.starts_with("unix:");
        Self {
            is_secure: has_tls || port == Some(443),
            is_default,
            is_unusual: is_socket || !matches!(port, None | Some(80 | 443)),
            is_local: is_socket || is_loopback || name == "localhost",
        }
    }
}

/// For HTTP and HTTPS: whether a server listens for it, and whether as the default.
pub(super) type Schemes = [Option<bool>; 2];

/// Takes each server's addresses, and returns its schemes or why it is skipped. hopd cannot tell addresses
/// apart, so it leaves out the servers that visitors are unlikely to have come to.
pub(super) fn roles(servers: &[Vec<Address>]) -> Vec<Result<Schemes, &'static str>> {
    let is_all = |own: &[Address], is: fn(&Address) -> bool| !own.is_empty() && own.iter().all(is);
    let [is_unusual, is_local] = [|it: &Address| it.is_unusual, |it: &Address| it.is_local];
    let has_public = servers.iter().any(|it| !is_all(it, is_local));
    let is_skipped = |own: &[Address]| has_public && is_all(own, is_local);
    let has_usual = servers.iter().any(|it| !is_all(it, is_unusual) && !is_skipped(it));
    let has_tls = servers.iter().flatten().any(|it| it.is_secure);
    let role = |own: &Vec<Address>| {
        if is_skipped(own) {
            return Err("server skipped: unlike the others, it listens only on a loopback address");
        }
        if has_usual && is_all(own, is_unusual) {
            return Err("server skipped: unlike the others, it listens on neither port 80 nor 443");
        }
        let mut schemes = [None; 2];
        for address in own {
            *schemes[usize::from(address.is_secure)].get_or_insert(false) |= address.is_default;
        }
        Ok(match schemes {
            [None, None] => [Some(false); 2],
            // TLS ends before such a server, or at hopd in its place.
            [plain, _] if !has_tls => [plain; 2],
            both => both,
        })
    };
    servers.iter().map(role).collect()
}

/// The hosts in a server's name. The subdomains of `example.com` are written `.example.com`.
pub(super) fn hosts_named(name: &str) -> Vec<String> {
    let bare = name.strip_prefix("*.").or(name.strip_prefix('.')).unwrap_or(name);
    let is_name = |it: &Host| it.as_str().contains('.') && !bare.contains(['*', '?', '~']);
    let Some(host) = Host::parse(bare).ok().filter(is_name) else { return Vec::new() };
    let own = (!name.starts_with('*')).then(|| host.as_str().to_owned());
    own.into_iter().chain((bare != name).then(|| format!(".{}", host.as_str()))).collect()
}

/// How the URLs of sample requests to a server start. Empty if it has no host.
pub(super) fn origin(schemes: [bool; 2], hosts: &[String]) -> String {
    let scheme = if schemes[1] { "https" } else { "http" };
    let word = |host: &str| if host.starts_with('.') { ANY_WORD } else { "" };
    hosts.first().map(|it| format!("{scheme}://{}{it}", word(it))).unwrap_or_default()
}
