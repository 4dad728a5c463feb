//! `hopd certificate`.

use serde_json::Value;

use super::{
    output::Output,
    status::{AdminAddress, WITHHELD},
};

pub(super) const COLUMNS: &[&str] =
    &["name", "status", "source", "expires_at", "next_order_at", "error"];

#[derive(Debug, clap::Args)]
pub(super) struct CertificateCommand {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    daemon: AdminAddress,

    #[command(flatten)]
    output: Output,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// List each name, with its certificate's expiry and its last error
    List,
}

impl CertificateCommand {
    pub fn run(self) -> anyhow::Result<()> {
        let Action::List = self.action;
        let mut status = self.daemon.status()?;
        anyhow::ensure!(!status.contains_key("withheld"), WITHHELD);
        let Some(Value::Array(names)) = status.shift_remove("certificates") else {
            anyhow::bail!("this hopd has no certificates: give it --acme-email or --tls-dir");
        };
        let mut listing = self.output.listing(COLUMNS);
        listing.print(names)?;
        listing.finish()
    }
}
