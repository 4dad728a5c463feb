//! Reaching the database from a command.

use serde_json::json;

use super::output::Output;
use crate::{
    database::{
        native::migrations,
        postgres::{Connection, Database},
    },
    values::Usage,
};

#[derive(Debug, clap::Args)]
pub(super) struct DatabaseUrl {
    /// The database, as in postgres://user:password@host/name
    #[arg(
        long,
        env = "HOPD_DATABASE_URL",
        value_name = "URL",
        hide_env_values = true,
        global = true
    )]
    database_url: Option<String>,
}

impl DatabaseUrl {
    pub fn parse(&self) -> Result<Option<Database>, Usage> {
        let url = self.database_url.as_deref().filter(|url| !url.is_empty());
        url.map(Database::parse)
            .transpose()
            .map_err(|error| Usage(format!("invalid --database-url: {error:#}")))
    }

    async fn connect(&self) -> anyhow::Result<Connection> {
        let missing = || {
            Usage("this needs a database: give --database-url URL or set HOPD_DATABASE_URL".into())
        };
        self.parse()?.ok_or_else(missing)?.connect().await
    }

    /// Runs `work` on a database whose schema is this program's.
    pub async fn with<T>(
        &self,
        work: impl AsyncFnOnce(&mut tokio_postgres::Client) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let mut connection = self.connect().await?;
        let outcome = async {
            migrations::check(&connection.client).await?;
            work(&mut connection.client).await
        };
        let outcome = outcome.await;
        connection.close().await;
        outcome
    }
}

#[derive(Debug, clap::Args)]
pub(super) struct Migrate {
    #[command(flatten)]
    database: DatabaseUrl,

    #[command(flatten)]
    output: Output,
}

impl Migrate {
    pub async fn run(self) -> anyhow::Result<()> {
        let mut connection = self.database.connect().await?;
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
