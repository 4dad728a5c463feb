//! `hopd migrate`.

use serde_json::json;

use super::{
    database::DatabaseUrl,
    output::{Output, warn},
};
use crate::{
    database::native::migrations::{self, Migrated, VERSION},
    manage,
};

#[derive(Debug, clap::Args)]
pub(super) struct Migrate {
    #[command(flatten)]
    database: DatabaseUrl,

    #[command(flatten)]
    output: Output,
}

impl Migrate {
    pub async fn run(self) -> anyhow::Result<()> {
        let store = self.database.connect().await?;
        manage::ensure_writable(&store)?;
        let mut connection = store.connection;
        let Migrated { found, repairs, secret_readers } =
            migrations::migrate(&mut connection.client).await?;
        connection.close().await;
        if !secret_readers.is_empty() {
            warn(format!(
                "these roles can read private keys, signing secrets or password hashes: {}",
                secret_readers.join(", ")
            ));
        }
        for repair in &repairs {
            self.output.note(&format!("repaired: {repair}"))?;
        }
        let text = match found {
            0 => format!("created the schema, version {VERSION}"),
            VERSION => format!("the schema is up to date, at version {VERSION}"),
            _ => format!("upgraded the schema from version {found} to {VERSION}"),
        };
        let json = json!({
            "found": found, "version": VERSION, "repairs": repairs, "secret_readers": secret_readers,
        });
        self.output.summary(&json, &text)
    }
}
