//! `hopd domain`.

use std::{io::Write, net::SocketAddr};

use serde_json::json;

use super::{
    database::{DatabaseUrl, edit},
    output::Output,
};
use crate::{
    database::{Store, postgres::Timeouts},
    link::Host,
    manage::{
        self,
        domains::{self, DomainSettings, DomainView, Proof},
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
    /// Stop serving a hostname, and delete its links, history, clicks, certificates and keys for good
    Erase {
        #[arg(value_parser = Host::parse)]
        name: Host,

        /// Do not ask for the name to be typed again
        #[arg(long)]
        yes: bool,
    },
}

impl DomainCommand {
    pub async fn run(self) -> anyhow::Result<()> {
        self.database.with(async |store| self.action.run(store, self.output).await).await
    }
}

/// The TXT record is the last line, where scripts look for it.
fn print_dns_records(domain: &DomainView) -> std::io::Result<()> {
    let mut out = std::io::stdout();
    if let Some(record) = &domain.https_record {
        writeln!(
            out,
            "if hopd serves HTTP/3, this DNS record saves each new visitor a round trip:"
        )?;
        writeln!(out, "{}. IN HTTPS {}", record.name, record.value)?;
    }
    if let Some(record) = &domain.txt_record {
        writeln!(
            out,
            "publish this DNS record, then run `hopd domain verify {}`:",
            domain.record.domain
        )?;
        writeln!(out, "{}. IN TXT \"{}\"", record.name, record.value)?;
    }
    Ok(())
}

impl Action {
    async fn run(self, store: &mut Store, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Add { name, settings } => {
                let domain =
                    edit(store, async |it| domains::add(it, &name, settings).await).await?;
                output.summary(
                    &domain,
                    &format!("added {}, which answers 404 until it is verified", name.as_str()),
                )?;
                if !output.json {
                    print_dns_records(&domain)?;
                }
                Ok(())
            }
            Self::Verify { name, force, dns_server } => {
                manage::ensure_writable(store)?;
                let proof = if force { Proof::Forced } else { Proof::Dns(dns_server) };
                let domain = domains::get(&store.begin(Timeouts::COMMAND).await?, &name).await?;
                let proven = proof.establish(domain, &store.caller).await?;
                let domain = edit(store, async |it| domains::verify(it, &proven).await).await?;
                output.summary(&domain, &format!("{} is verified", name.as_str()))
            }
            Self::Set { settings, .. } if settings == DomainSettings::default() => {
                Err(Usage("nothing to change: give a setting, such as --root-target URL".into())
                    .into())
            }
            Self::Set { name, settings } => output
                .record(&edit(store, async |it| domains::set(it, &name, settings).await).await?),
            Self::Rm { name } => {
                let record = edit(store, async |it| domains::remove(it, &name).await).await?;
                output.summary(&record, &format!("removed {}; it now answers 404", name.as_str()))
            }
            Self::Erase { name, yes } => {
                if !yes {
                    confirm_erasing(&name)?;
                }
                edit(store, async |it| domains::erase(it, &name).await).await?;
                output.summary(
                    &json!({ "erased": name.as_str() }),
                    &format!("erased {}; it now answers 404", name.as_str()),
                )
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

fn confirm_erasing(name: &Host) -> anyhow::Result<()> {
    eprint!(
        "This deletes the links, history, clicks, certificates and keys of {}, and cannot be undone.\nType its name to go on: ",
        name.as_str()
    );
    let typed = std::io::stdin().lines().next().transpose()?.unwrap_or_default();
    anyhow::ensure!(
        Host::parse(&typed).is_ok_and(|it| it == *name),
        "nothing was erased: type the domain's name, or give --yes"
    );
    Ok(())
}
