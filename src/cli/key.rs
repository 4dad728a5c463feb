//! `hopd key`.

use super::{database::edit, output::Output};
use crate::{
    database::{Store, postgres::Timeouts},
    manage::keys::{self, NewKey},
};

const COLUMNS: &[&str] =
    &["name", "role", "domains", "expires_at", "id", "made_by", "last_used_at"];

#[derive(Debug, clap::Subcommand)]
pub(super) enum Action {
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

impl Action {
    pub async fn run(self, store: &mut Store, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Add(new) => {
                let created = edit(store, async |it| keys::add(it, &new).await).await?;
                output.summary(&created, &created.secret)
            }
            Self::List => {
                output.list(COLUMNS, &keys::list(&store.begin(Timeouts::COMMAND).await?).await?)
            }
            Self::Rm { name, keep_made } => {
                let revoked =
                    edit(store, async |it| keys::remove(it, &name, keep_made).await).await?;
                output.summary(&revoked, &format!("revoked {}", revoked.key.name))?;
                for key in revoked.also_revoked {
                    output.note(&format!("revoked {}", key.name))?;
                }
                for key in revoked.kept {
                    output.note(&format!("kept {}", key.name))?;
                }
                Ok(())
            }
        }
    }
}
