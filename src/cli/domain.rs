//! `hopd domain`.

use tokio_postgres::Client;

use super::{Usage, database::DatabaseUrl, output::Output};
use crate::{
    formats::DomainRecord,
    link::{DomainBots, Host, Matching},
    manage::domains,
};

#[derive(Debug, clap::Args)]
pub(super) struct Domain {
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
        settings: Settings,
    },
    /// Start serving a hostname
    Verify {
        #[arg(value_parser = Host::parse)]
        name: Host,

        /// On your own word that the name is yours
        #[arg(long, required = true)]
        force: bool,
    },
    /// List domains
    List,
    /// Change a domain; the one named `default` serves every other host
    Set {
        #[arg(value_parser = Host::parse)]
        name: Host,

        #[command(flatten)]
        settings: Settings,
    },
    /// Stop serving a hostname; its links are kept, in case it is added again
    Rm {
        #[arg(value_parser = Host::parse)]
        name: Host,
    },
}

#[derive(Debug, Default, PartialEq, clap::Args)]
struct Settings {
    /// Where / leads; empty for nowhere
    #[arg(long, value_name = "URL")]
    root_target: Option<String>,

    /// Where unknown paths lead; empty for the 404 page
    #[arg(long, value_name = "URL")]
    not_found_target: Option<String>,

    /// How paths are compared with its sources
    #[arg(long, value_name = "HOW")]
    matching: Option<Matching>,

    /// What bots get from its links
    #[arg(long, value_name = "POLICY")]
    bots: Option<DomainBots>,
}

impl Settings {
    fn apply(self, record: &mut DomainRecord) {
        record.root_target = self.root_target.or(record.root_target.take());
        record.not_found_target = self.not_found_target.or(record.not_found_target.take());
        record.matching = self.matching.unwrap_or(record.matching);
        record.bots = self.bots.unwrap_or(record.bots);
    }
}

impl Domain {
    pub async fn run(self) -> anyhow::Result<()> {
        self.database.with(async |client| self.action.run(client, self.output).await).await
    }
}

impl Action {
    async fn run(self, client: &mut Client, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Add { name, settings } => {
                let record = domains::add(client, &name, |record| settings.apply(record)).await?;
                let text = format!(
                    "added {0}; it is served after `hopd domain verify {0} --force`",
                    record.domain
                );
                output.summary(&record, &text)
            }
            Self::Verify { name, force } => {
                let record = domains::set(client, &name, |record| record.verified |= force).await?;
                output.summary(&record, &format!("{} is verified", record.domain))
            }
            Self::Set { settings, .. } if settings == Settings::default() => {
                Err(Usage("nothing to change: give a setting, such as --root-target URL".into())
                    .into())
            }
            Self::Set { name, settings } => {
                output.record(&domains::set(client, &name, |record| settings.apply(record)).await?)
            }
            Self::Rm { name } => {
                let record = domains::set(client, &name, |record| record.removed = true).await?;
                output.summary(&record, &format!("removed {}; it now answers 404", record.domain))
            }
            Self::List => {
                let mut listing = output.listing(&[
                    "domain",
                    "verified",
                    "matching",
                    "bots",
                    "root_target",
                    "not_found_target",
                ]);
                let records = domains::list(client).await?;
                listing.print(
                    records.iter().map(serde_json::to_value).collect::<Result<Vec<_>, _>>()?,
                )?;
                listing.finish()
            }
        }
    }
}
