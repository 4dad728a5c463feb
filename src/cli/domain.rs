//! `hopd domain`.

use std::net::SocketAddr;

use serde_json::json;
use url::Url;

use super::{database::edit, output::Output, serving::ServingFlags};
use crate::{
    database::{Store, postgres::Timeouts},
    link::{
        Host,
        fields::{Cause, Remark},
    },
    manage::{
        self, Editor,
        domains::{self, DomainSettings, DomainView, Takeover},
    },
    values::{self, Usage},
};

const COLUMNS: &[&str] =
    &["domain", "verified", "ssl_status", "matching", "bots", "root_target", "not_found_target"];

#[derive(Debug, clap::Subcommand)]
pub(super) enum Action {
    /// Add a hostname with links of its own; it is served once verified
    Add {
        #[arg(value_parser = Host::parse)]
        name: Host,

        #[command(flatten)]
        settings: DomainSettings,

        /// Do not ask, even if the default domain's links are served on this host
        #[arg(long)]
        yes: bool,

        /// Where the default domain's links are served, such as https://go.example
        #[arg(long, env = "HOPD_PUBLIC_URL", value_name = "URL", value_parser = values::web_url)]
        public_url: Option<Url>,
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

        /// Serve the default domain's links on it again, as if it had never been added
        #[arg(long)]
        release: bool,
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

/// The TXT record is the last line, where scripts look for it.
fn print_dns_records(domain: &DomainView, output: Output) -> anyhow::Result<()> {
    if domain.https_record.is_some() {
        output.note("to save each new visitor a round trip with HTTP/3, publish this in DNS:")?;
    }
    for record in domain.https_record.iter().chain(&domain.https_fallback_record) {
        output.note(&format!("{}. IN HTTPS {}", record.name, record.value))?;
    }
    if let Some(record) = &domain.txt_record {
        let name = &domain.record.domain;
        output.note(&format!("publish this DNS record, then run `hopd domain verify {name}`:"))?;
        output.note(&format!("{}. IN TXT \"{}\"", record.name, record.value))?;
    }
    Ok(())
}

impl Action {
    pub async fn run(
        self,
        store: &mut Store,
        flags: &ServingFlags,
        output: Output,
    ) -> anyhow::Result<()> {
        let show = |domain: DomainView| domain.with_http3(flags.quic_port());
        match self {
            Self::Add { name, settings, yes, public_url } => {
                let mut takeover = Takeover::new(yes, public_url.as_ref());
                if edit(store, async |it| takeover.needs_confirming(it, &name).await).await? {
                    let consequence = Remark::from(Cause::Takeover(name.as_str().into()));
                    confirm(&format!("Careful: {consequence}."), &name, "added")?;
                    takeover = Takeover::Confirmed;
                }
                let add = async |it: &Editor| domains::add(it, &name, settings, &takeover).await;
                let domain = show(
                    manage::edit(store, &flags.for_edits(), Timeouts::COMMAND_EDIT, add).await?,
                );
                let summary =
                    format!("added {}, whose links answer 404 until it is verified", name.as_str());
                output.summary(&domain, &summary)?;
                print_dns_records(&domain, output)
            }
            Self::Verify { name, force, dns_server } => {
                manage::ensure_writable(store)?;
                let domain = domains::get(&store.begin(Timeouts::COMMAND).await?, &name).await?;
                let proven = domains::prove(domain, &store.caller, force, dns_server).await?;
                let domain = edit(store, async |it| domains::verify(it, &proven).await).await?;
                output.summary(&show(domain), &format!("{} is verified", name.as_str()))
            }
            Self::Set { settings, .. } if settings == DomainSettings::default() => {
                Err(Usage("nothing to change: give a setting, such as --root-target URL".into())
                    .into())
            }
            Self::Set { name, settings } => {
                let set = async |it: &Editor| domains::set(it, &name, settings).await;
                let domain =
                    manage::edit(store, &flags.for_edits(), Timeouts::COMMAND_EDIT, set).await?;
                output.record(&show(domain))
            }
            Self::Rm { name, release: true } => {
                let record = edit(store, async |it| domains::release(it, &name).await).await?;
                let summary =
                    format!("removed {}; the default domain answers there", name.as_str());
                output.summary(&record, &summary)
            }
            Self::Rm { name, release: false } => {
                let record = edit(store, async |it| domains::remove(it, &name).await).await?;
                let summary = format!("removed {}; its links now answer 404", name.as_str());
                output.summary(&record, &summary)
            }
            Self::Erase { name, yes } => {
                if !yes {
                    let warning = format!(
                        "This deletes the links, history, clicks, certificates and keys of {}, and cannot be undone.",
                        name.as_str()
                    );
                    confirm(&warning, &name, "erased")?;
                }
                edit(store, async |it| domains::erase(it, &name).await).await?;
                let summary = format!("erased {}; its links now answer 404", name.as_str());
                output.summary(&json!({ "erased": name.as_str() }), &summary)
            }
            Self::List => {
                let all = domains::list(&store.begin(Timeouts::COMMAND).await?).await?;
                output.list(COLUMNS, &Vec::from_iter(all.into_iter().map(show)))
            }
        }
    }
}

/// Has the operator type the domain's name. `done` says what is about to happen to it.
fn confirm(warning: &str, name: &Host, done: &str) -> anyhow::Result<()> {
    eprint!("{warning}\nType its name to go on: ");
    let typed = std::io::stdin().lines().next().transpose()?.unwrap_or_default();
    anyhow::ensure!(
        Host::parse(&typed).is_ok_and(|it| it == *name),
        "nothing was {done}: type the domain's name, or give --yes"
    );
    Ok(())
}
