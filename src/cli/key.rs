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
    /// Revoke a key and all that were made with it, at once and on every replica
    Rm {
        /// The key's name or id
        name: String,

        /// Keep the keys that were made with it; they pass to its own maker
        #[arg(long)]
        keep_made: bool,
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
                let mut listing = output.listing(&[
                    "name",
                    "role",
                    "domains",
                    "expires_at",
                    "id",
                    "made_by",
                    "last_used_at",
                ]);
                let all = keys::list(&store.begin(Timeouts::COMMAND).await?).await?;
                listing.print(all.iter().map(|key| json!(key)))?;
                listing.finish()
            }
            Self::Rm { name, keep_made } => {
                let revoked =
                    edit(store, async |it| keys::remove(it, &name, keep_made).await).await?;
                output.summary(&revoked, &format!("revoked {}", revoked.key.name))?;
                if !output.json {
                    for (what, keys) in
                        [("revoked", &revoked.also_revoked), ("kept", &revoked.kept)]
                    {
                        for key in keys {
                            output.summary(key, &format!("{what} {}", key.name))?;
                        }
                    }
                }
                Ok(())
            }
        }
    }
}
