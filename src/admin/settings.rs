//! The settings of `hopd serve` for managing the database.

use std::{net::SocketAddr, time::Duration};

use url::Url;

use crate::values;

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Managing links")]
pub struct ManageFlags {
    /// The DNS server that verifies domains and finds `www.` names [default: the system's resolvers]
    #[arg(long, env = "HOPD_DNS_SERVER", value_name = "ADDRESS", value_parser = values::address)]
    pub dns_server: Option<SocketAddr>,

    /// Where the default domain's links are served, such as https://go.example; the console and QR codes need it
    #[arg(long, env = "HOPD_PUBLIC_URL", value_name = "URL", value_parser = values::web_url)]
    pub(super) public_url: Option<Url>,

    /// How long a link's old versions, and deleted links, can be restored
    #[arg(long, env = "HOPD_HISTORY_RETENTION", value_name = "TIME")]
    #[arg(value_parser = values::duration, default_value = "365d")]
    pub(super) history_retention: Duration,
}
