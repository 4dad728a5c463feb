//! `hopd status` and `hopd certificate`, which ask a running daemon.

use std::{
    io::{BufReader, Read, Write},
    net::{Ipv4Addr, SocketAddr, TcpStream},
    os::{
        linux::net::SocketAddrExt,
        unix::net::{self as unix, UnixStream},
    },
    time::Duration,
};

use anyhow::Context;
use serde_json::Value;

use super::{
    listen::TokenFile,
    output::{Output, cell, section, warn},
};
use crate::{admin::local_socket_name, certificates::sort_by_need_of_attention, values};

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: u64 = 256 << 20;
const WITHHELD: &str = "certificates and unknown paths need a key in HOPD_ADMIN_TOKEN, unless the admin listener is on this machine's loopback";
const CERTIFICATES_SHOWN: usize = 20;
const CERTIFICATE_COLUMNS: &[&str] =
    &["name", "status", "source", "expires_at", "next_order_at", "error"];

#[derive(Debug, clap::Args)]
pub(super) struct CertificateCommand {
    #[command(subcommand)]
    action: CertificateAction,

    #[command(flatten)]
    daemon: StatusCommand,
}

#[derive(Debug, clap::Subcommand)]
enum CertificateAction {
    /// List each name, with its certificate's expiry and its last error
    List,
}

impl CertificateCommand {
    pub fn run(self) -> anyhow::Result<()> {
        let CertificateAction::List = self.action;
        let status = self.daemon.status()?;
        anyhow::ensure!(!status.contains_key("withheld"), WITHHELD);
        let Some(Value::Array(names)) = status.get("certificates") else {
            anyhow::bail!("this hopd has no certificates: give it --acme-email or --tls-dir");
        };
        self.daemon.output.list(CERTIFICATE_COLUMNS, names)
    }
}

#[derive(Debug, clap::Args)]
pub(super) struct StatusCommand {
    /// The daemon's admin listener
    #[arg(long, env = "HOPD_ADMIN_LISTEN", value_name = "ADDRESS", global = true)]
    #[arg(value_parser = values::address, default_value = "127.0.0.1:8081")]
    admin_listen: SocketAddr,

    #[command(flatten)]
    token: TokenFile,

    #[command(flatten)]
    output: Output,
}

impl StatusCommand {
    pub fn run(self) -> anyhow::Result<()> {
        let mut status = self.status()?;
        if self.output.json {
            return self.output.record(&status);
        }
        if status.shift_remove("withheld").is_some() {
            warn(WITHHELD);
        }
        let unknown = status.shift_remove("unknown_paths").unwrap_or_default();
        let mut certificates = Vec::new();
        if let Some(Value::Array(all)) = status.get_mut("certificates") {
            certificates = std::mem::take(all);
            status["certificates"] = certificates.len().into();
        }
        self.output.record(&status)?;
        print_certificates(certificates)?;
        let row = |it: &Value| ["requests", "host", "path"].map(|name| cell(&it[name])).into();
        section(
            &["REQUESTS", "HOST", "UNKNOWN PATH"],
            unknown.as_array().into_iter().flatten().map(row).collect(),
        )
    }

    fn status(&self) -> anyhow::Result<serde_json::Map<String, Value>> {
        self.fetch().with_context(|| {
            format!(
                "no hopd answers at {}; is it running, and is that its --admin-listen?",
                self.admin_listen
            )
        })
    }

    fn fetch(&self) -> anyhow::Result<serde_json::Map<String, Value>> {
        let mut address = self.admin_listen;
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let mut stream = TcpStream::connect_timeout(&address, TIMEOUT)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        // A user who cannot read the token still gets all that needs none.
        let token = self.token.read().ok().flatten().filter(|it| !it.contains(char::is_control));
        let authorization =
            token.map(|it| format!("Authorization: Bearer {it}\r\n")).unwrap_or_default();
        stream.write_all(format!("GET /status HTTP/1.0\r\n{authorization}\r\n").as_bytes())?;
        let mut answer = String::new();
        stream.take(MAX_ANSWER_BYTES).read_to_string(&mut answer)?;
        let mut status: serde_json::Map<_, _> =
            serde_json::from_str(answer.split_once("\r\n\r\n").unwrap_or_default().1)?;
        // Through a tunnel, the socket is on another machine.
        let whole = status.shift_remove("local_socket").and_then(|id| read_locally(id).ok());
        Ok(whole.unwrap_or(status))
    }
}

fn print_certificates(mut all: Vec<Value>) -> anyhow::Result<()> {
    sort_by_need_of_attention(&mut all);
    let row = |it: &Value| CERTIFICATE_COLUMNS.iter().map(|&name| cell(&it[name])).collect();
    section(CERTIFICATE_COLUMNS, all.iter().take(CERTIFICATES_SHOWN).map(row).collect())
}

/// The status with its names, which the daemon gives to any process on its machine.
fn read_locally(socket_id: Value) -> anyhow::Result<serde_json::Map<String, Value>> {
    let name = local_socket_name(serde_json::from_value(socket_id)?);
    let stream = UnixStream::connect_addr(&unix::SocketAddr::from_abstract_name(name)?)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    Ok(serde_json::from_reader(BufReader::new(stream.take(MAX_ANSWER_BYTES)))?)
}
