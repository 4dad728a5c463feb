//! `hopd domain`.

use std::{io::Write, net::SocketAddr};

use super::{database::DatabaseUrl, output::Output};
use crate::{
    database::{Store, postgres::Timeouts},
    link::Host,
    manage::{
        self,
        domains::{self, DomainSettings, Proof},
    },
    values::{self, Usage},
};

#[derive(Debug, clap::Args)]
pub(super) struct DomainCommand {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    database: DatabaseUrl,

    #[command(flatten)]
    output: Output,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Add a hostname with links of its own; it is served once verified
    Add {
        #[arg(value_parser = Host::parse)]
        name: Host,

        #[command(flatten)]
        settings: DomainSettings,
    },
    /// Check a hostname's TXT record, and start serving it
    Verify {
        #[arg(value_parser = Host::parse)]
        name: Host,

        /// Skip the check, on your own word that the name is yours
        #[arg(long)]
        force: bool,

        /// The DNS server to ask [default: the system's resolvers]
        #[arg(long, env = "HOPD_DNS_SERVER", value_name = "ADDRESS", value_parser = values::address)]
        dns_server: Option<SocketAddr>,
    },
    /// List domains
    List,
    /// Change a domain; the one named `default` serves every other host
    Set {
        #[arg(value_parser = Host::parse)]
        name: Host,

        #[command(flatten)]
        settings: DomainSettings,
    },
    /// Stop serving a hostname; its links are kept, in case it is added again
    Rm {
        #[arg(value_parser = Host::parse)]
        name: Host,
    },
}

impl DomainCommand {
    pub async fn run(self) -> anyhow::Result<()> {
        self.database.with(async |store| self.action.run(store, self.output).await).await
    }
}

impl Action {
    async fn run(self, store: &mut Store, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Add { name, settings } => {
                let domain = domains::add(store, &name, settings).await?;
                let record = domain
                    .txt_record
                    .as_ref()
                    .map(|it| format!("{}. IN TXT \"{}\"", it.name, it.value));
                let (name, record) = (name.as_str(), record.unwrap_or_default());
                output.summary(&domain, &format!("added {name}, which answers 404 until it is verified; publish this DNS record, then run `hopd domain verify {name}`"))?;
                if !output.json {
                    writeln!(std::io::stdout(), "{record}")?;
                }
                Ok(())
            }
            Self::Verify { name, force, dns_server } => {
                manage::ensure_writable(store)?;
                let proof = if force { Proof::Forced } else { Proof::Dns(dns_server) };
                let domain = domains::get(&store.begin(Timeouts::COMMAND).await?, &name).await?;
                let proven = proof.establish(domain).await?;
                let domain = domains::verify(store, proven).await?;
                output.summary(&domain, &format!("{} is verified", name.as_str()))
            }
            Self::Set { settings, .. } if settings == DomainSettings::default() => {
                Err(Usage("nothing to change: give a setting, such as --root-target URL".into())
                    .into())
            }
            Self::Set { name, settings } => {
                output.record(&domains::set(store, &name, settings).await?)
            }
            Self::Rm { name } => {
                let record = domains::remove(store, &name).await?;
                output.summary(&record, &format!("removed {}; it now answers 404", name.as_str()))
            }
            Self::List => {
                let mut listing = output.listing(&[
                    "domain",
                    "verified",
                    "ssl_status",
                    "matching",
                    "bots",
                    "root_target",
                    "not_found_target",
                ]);
                let records = domains::list(&store.begin(Timeouts::COMMAND).await?).await?;
                listing.print(
                    records.iter().map(serde_json::to_value).collect::<Result<Vec<_>, _>>()?,
                )?;
                listing.finish()
            }
        }
    }
}
