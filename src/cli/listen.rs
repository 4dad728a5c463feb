//! Where `hopd serve` listens, and for whom.

use std::{net::SocketAddr, path::PathBuf};

use anyhow::Context;
use clap::builder::BoolishValueParser;
use ipnet::IpNet;

use crate::{daemon::Listen, files::input, resolve::HttpsRedirect, values, worker::ListenerKind};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Network")]
pub(super) struct Network {
    /// Where visitors connect; may be repeated [default: 127.0.0.1:8080, if there is no other
    /// listener]
    #[arg(long, env = "HOPD_LISTEN", value_name = "ADDRESS", value_delimiter = ',', value_parser = values::address)]
    listen: Vec<SocketAddr>,

    #[command(flatten)]
    pub https: Https,

    /// Where visitors connect with HTTP/3, over UDP; may be repeated
    #[arg(long, env = "HOPD_QUIC_LISTEN", value_name = "ADDRESS", value_delimiter = ',', value_parser = values::address)]
    quic_listen: Vec<SocketAddr>,

    /// Refuse HTTP/3's early data (0-RTT), which saves a returning visitor a round trip
    #[arg(long, env = "HOPD_NO_EARLY_DATA", value_parser = BoolishValueParser::new())]
    no_early_data: bool,

    /// Certificates and their keys, as PEM pairs or in certbot's layout
    #[arg(long, env = "HOPD_TLS_DIR", value_name = "DIR")]
    tls_dir: Option<PathBuf>,

    /// Like --listen, for trusted proxies that send the PROXY protocol
    #[arg(long, env = "HOPD_PROXY_LISTEN", value_name = "ADDRESS", value_delimiter = ',', value_parser = values::address)]
    proxy_listen: Vec<SocketAddr>,

    /// Where metrics, the API and the console are served
    #[arg(long, env = "HOPD_ADMIN_LISTEN", value_name = "ADDRESS")]
    #[arg(value_parser = values::address, default_value = "127.0.0.1:8081")]
    admin_listen: SocketAddr,

    /// Where the API and the console are served with TLS
    #[arg(long, env = "HOPD_ADMIN_TLS_LISTEN", value_name = "ADDRESS", value_parser = values::address)]
    admin_tls_listen: Option<SocketAddr>,

    #[command(flatten)]
    pub token: TokenFile,
}

/// The settings that decide whether a request counts as secure, and what happens if it does not.
#[derive(Debug, clap::Args)]
pub(super) struct Https {
    /// Where visitors connect with TLS; may be repeated
    #[arg(long, env = "HOPD_TLS_LISTEN", value_name = "ADDRESS", value_delimiter = ',', value_parser = values::address)]
    tls_listen: Vec<SocketAddr>,

    /// Send plain HTTP to the same URL over HTTPS, except challenges and health checks
    #[arg(long, env = "HOPD_HTTPS_REDIRECT", value_parser = BoolishValueParser::new())]
    https_redirect: bool,

    /// Like --tls-listen, for trusted proxies that send the PROXY protocol
    #[arg(long, env = "HOPD_PROXY_TLS_LISTEN", value_name = "ADDRESS", value_delimiter = ',', value_parser = values::address)]
    proxy_tls_listen: Vec<SocketAddr>,

    /// A proxy whose X-Forwarded-For and X-Forwarded-Proto are believed; may be repeated
    #[arg(long, env = "HOPD_TRUSTED_PROXY", value_name = "CIDR", value_delimiter = ',', value_parser = values::network)]
    pub trusted_proxy: Vec<IpNet>,
}

impl Https {
    pub fn tls_port(&self) -> Option<u16> {
        self.tls_listen.first().map(SocketAddr::port)
    }

    pub fn redirect(&self) -> Option<HttpsRedirect> {
        let tls_port = self.tls_port();
        let ends_tls = tls_port.is_some() || !self.proxy_tls_listen.is_empty();
        self.https_redirect.then_some(HttpsRedirect { tls_port, ends_tls })
    }
}

impl Network {
    pub fn listen(&self) -> Listen {
        let listener_kinds = [
            (&self.listen, false, false),
            (&self.https.tls_listen, true, false),
            (&self.proxy_listen, false, true),
            (&self.https.proxy_tls_listen, true, true),
        ];
        let mut addresses = Vec::new();
        for (given, tls, proxy_protocol) in listener_kinds {
            addresses.extend(
                given.iter().map(|&address| (address, ListenerKind { tls, proxy_protocol })),
            );
        }
        Listen {
            addresses,
            quic: self.quic_listen.clone(),
            accepts_early_data: !self.no_early_data,
            admin: self.admin_listen,
            admin_tls: self.admin_tls_listen,
            tls_dir: self.tls_dir.clone(),
            redirects_to_https: self.https.https_redirect,
        }
    }
}

#[derive(Debug, clap::Args)]
pub(super) struct TokenFile {
    /// A file that holds the admin token, unless HOPD_ADMIN_TOKEN does
    #[arg(long, env = "HOPD_ADMIN_TOKEN_FILE", value_name = "FILE", global = true)]
    admin_token_file: Option<PathBuf>,
}

impl TokenFile {
    pub fn read(&self) -> anyhow::Result<Option<String>> {
        let text = match (std::env::var("HOPD_ADMIN_TOKEN"), &self.admin_token_file) {
            (Ok(text), _) if !text.is_empty() => text,
            (_, Some(path)) => {
                input::read_text(path).with_context(|| format!("cannot read {}", path.display()))?
            }
            _ => return Ok(None),
        };
        Ok(Some(text.trim().into()))
    }
}
