//! `hopd migrate`.

use serde_json::json;

use super::{database::DatabaseUrl, output::Output};
use crate::{database::native::migrations, manage};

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
        let (found, version) =
            (migrations::migrate(&mut connection.client).await?, migrations::VERSION);
        connection.close().await;
        let text = match found {
            0 => format!("created the schema, version {version}"),
            _ if found == version => format!("the schema is up to date, at version {version}"),
            _ => format!("upgraded the schema from version {found} to {version}"),
        };
        self.output.summary(&json!({ "found": found, "version": version }), &text)
    }
}
