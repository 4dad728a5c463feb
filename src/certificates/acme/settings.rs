//! The `--acme-*` flags.

use std::net::SocketAddr;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use clap::builder::BoolishValueParser;
use instant_acme::{ExternalAccountKey, LetsEncrypt};

use crate::{link::Host, values::Usage};

/// A variable with no flag, since other users can read a process's arguments.
const EAB_KEY: &str = "HOPD_ACME_EAB_KEY";

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Certificates")]
pub struct AcmeFlags {
    /// Get and renew certificates automatically, and accept the authority's terms of service
    #[arg(long, env = "HOPD_ACME_EMAIL", value_name = "ADDRESS", value_parser = email)]
    acme_email: Option<String>,

    /// The ACME directory of the certificate authority; the default is Let's Encrypt's
    #[arg(long, env = "HOPD_ACME_DIRECTORY", value_name = "URL", value_parser = directory)]
    #[arg(default_value = LetsEncrypt::Production.url())]
    acme_directory: String,

    /// A name to get a certificate for, besides the files' hosts and the verified domains; may be
    /// repeated
    #[arg(long, env = "HOPD_ACME_HOST", value_name = "NAME", value_delimiter = ',', value_parser = host)]
    acme_host: Vec<String>,

    /// Get no certificate for `www.` before a name, even if DNS gives both the same addresses
    #[arg(long, env = "HOPD_NO_ACME_WWW", value_parser = BoolishValueParser::new())]
    no_acme_www: bool,

    /// The key id for external account binding; HOPD_ACME_EAB_KEY holds the key
    #[arg(long, env = "HOPD_ACME_EAB_KEY_ID", value_name = "ID")]
    acme_eab_key_id: Option<String>,
}

pub struct AcmeConfig {
    pub(super) email: String,
    pub directory: String,
    pub hosts: Vec<String>,
    pub includes_www: bool,
    pub dns_server: Option<SocketAddr>,
    pub(super) external_account: Option<ExternalAccountKey>,
}

impl AcmeFlags {
    /// `None` if ACME is off.
    pub fn config(self, dns_server: Option<SocketAddr>) -> Result<Option<AcmeConfig>, Usage> {
        let Some(email) = self.acme_email.filter(|it| !it.is_empty()) else {
            return if self.acme_host.is_empty() {
                Ok(None)
            } else {
                Err(Usage("--acme-host needs --acme-email".into()))
            };
        };
        let key = std::env::var(EAB_KEY).ok();
        let external_account =
            match [self.acme_eab_key_id, key].map(|it| it.filter(|it| !it.is_empty())) {
                [None, None] => None,
                [Some(id), Some(key)] => {
                    let key = BASE64_URL_SAFE_NO_PAD.decode(key.trim().trim_end_matches('='));
                    let key = key.map_err(|_| Usage(format!("{EAB_KEY} is not in base64url")))?;
                    Some(ExternalAccountKey::new(id, &key))
                }
                _ => {
                    return Err(Usage(format!(
                        "give both --acme-eab-key-id and {EAB_KEY}, or neither"
                    )));
                }
            };
        let (directory, hosts, includes_www) =
            (self.acme_directory, self.acme_host, !self.no_acme_www);
        Ok(Some(AcmeConfig { email, directory, hosts, includes_www, dns_server, external_account }))
    }
}

/// An empty address leaves ACME off, as an unset variable does.
fn email(text: &str) -> Result<String, &'static str> {
    let address = text.trim().trim_start_matches("mailto:");
    let is_one_address = address.split('@').map(str::is_empty).eq([false, false])
        && address.bytes().all(|it| it.is_ascii_graphic() && !b",<>?".contains(&it));
    if is_one_address || address.is_empty() {
        Ok(address.to_owned())
    } else {
        Err("write one email address, such as ops@example.com")
    }
}

fn directory(text: &str) -> Result<String, &'static str> {
    let url = text.trim().parse::<http::Uri>().ok().filter(|it| it.scheme_str() == Some("https"));
    url.map(|it| it.to_string()).ok_or("write an https:// URL")
}

fn host(text: &str) -> Result<String, String> {
    if text.contains('*') {
        return Err("hopd cannot order a wildcard certificate: put one in --tls-dir".into());
    }
    Host::parse(text).map(|it| it.as_str().to_owned()).map_err(|why| why.0)
}
