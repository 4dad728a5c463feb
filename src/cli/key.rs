//! `hopd key`.

use serde_json::json;

use super::{
    database::{DatabaseUrl, edit},
    output::Output,
};
use crate::{
    database::{Store, postgres::Timeouts},
    manage::keys::{self, NewKey},
};

#[derive(Debug, clap::Args)]
pub(super) struct KeyCommand {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    database: DatabaseUrl,

    #[command(flatten)]
    output: Output,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// Make a key for the API, and print its secret, which cannot be shown again
    Add(NewKey),
    /// List keys
    List,
    /// Revoke a key, at once and on every replica
    Rm {
        /// The key's name or id
        name: String,
    },
}

impl KeyCommand {
    pub async fn run(self) -> anyhow::Result<()> {
        self.database.with(async |store| self.action.run(store, self.output).await).await
    }
}

impl Action {
    async fn run(self, store: &mut Store, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Add(new) => {
                let created = edit(store, async |it| keys::add(it, &new).await).await?;
                output.summary(&created, &created.secret)
            }
            Self::List => {
                let mut listing = output.listing(&["name", "role", "domains", "expires_at", "id"]);
                let all = keys::list(&store.begin(Timeouts::COMMAND).await?).await?;
                listing.print(all.iter().map(|key| json!(key)))?;
                listing.finish()
            }
            Self::Rm { name } => {
                let key = edit(store, async |it| keys::remove(it, &name).await).await?;
                output.summary(&key, &format!("revoked {}", key.name))
            }
        }
    }
}
