//! Reaching the database from a command.

use crate::{
    database::{
        Database, Store, Transaction,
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

/// Runs `work` in a transaction, and commits it.
pub(super) async fn edit<T>(
    store: &mut Store,
    work: impl AsyncFnOnce(&Transaction) -> Result<T, manage::Error>,
) -> Result<T, manage::Error> {
    edit_links(store, &Serving::default(), async |editor| work(editor).await).await
}

pub(super) async fn edit_links<T>(
    store: &mut Store,
    serving: &Serving,
    work: impl AsyncFnOnce(&Editor) -> Result<T, manage::Error>,
) -> Result<T, manage::Error> {
    let editor =
        Editor { transaction: manage::begin_edit(store, Timeouts::COMMAND_EDIT).await?, serving };
    let value = work(&editor).await?;
    editor.commit().await?;
    Ok(value)
}
