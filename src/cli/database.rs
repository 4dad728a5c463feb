//! Reaching the database from a command.

use super::output::Output;
use crate::{
    database::{
        Database, Store,
        native::usable::Unusable,
        postgres::{Servers, Timeouts},
    },
    linkctrl::{LinkCtrl, LinkCtrlSettings},
    manage::{self, Editor, Serving},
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
    /// Filled in by the commands that have LinkCtrl's flags.
    #[arg(skip)]
    pub linkctrl: LinkCtrlSettings,
}

impl DatabaseUrl {
    pub fn parse(&self) -> Result<Option<Database>, Usage> {
        let url = self.database_url.as_deref().filter(|url| !url.is_empty());
        let servers = url
            .map(Servers::parse)
            .transpose()
            .map_err(|error| Usage(format!("invalid --database-url: {error:#}")))?;
        Ok(servers
            .map(|servers| Database { servers, foreign: LinkCtrl::new(self.linkctrl.clone()) }))
    }

    pub async fn connect(&self) -> anyhow::Result<Store> {
        let missing = || {
            Usage("this needs a database: give --database-url URL or set HOPD_DATABASE_URL".into())
        };
        let database = self.parse()?.ok_or_else(missing)?;
        let connection = database.servers.connect().await?;
        let schema = database.find_schema(&connection.client).await?;
        Ok(Store::new(connection, schema))
    }

    /// Connects, and checks that this version of hopd can use the database's schema.
    pub async fn open(&self) -> anyhow::Result<Store> {
        let store = self.connect().await?;
        store.schema.check(&store.connection.client).await?;
        Ok(store)
    }

    /// Like [`open`](Self::open), and then runs `work`.
    pub async fn with<T>(
        &self,
        work: impl AsyncFnOnce(&mut Store) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let mut store = self.connect().await?;
        let outcome = async {
            store.schema.check(&store.connection.client).await?;
            work(&mut store).await
        };
        let outcome = outcome.await;
        store.connection.close().await;
        outcome.map_err(|error| Unusable::of(error.as_ref()).map_or(error, Into::into))
    }
}

// A command such as `hopd key`, whose subcommands all use the database.
#[derive(Debug, clap::Args)]
pub(super) struct DatabaseCommand<A: clap::Subcommand> {
    #[command(subcommand)]
    pub action: A,

    #[command(flatten)]
    database: DatabaseUrl,

    #[command(flatten)]
    output: Output,
}

impl<A: clap::Subcommand> DatabaseCommand<A> {
    pub async fn run(
        self,
        run: impl AsyncFnOnce(A, &mut Store, Output) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        self.database.with(async |store| run(self.action, store, self.output).await).await
    }
}

/// Runs an edit that tries no link out, and commits it.
pub(super) async fn edit<T>(
    store: &mut Store,
    work: impl AsyncFnOnce(&Editor) -> Result<T, manage::Error>,
) -> Result<T, manage::Error> {
    manage::edit(store, &Serving::default(), Timeouts::COMMAND_EDIT, work).await
}
