//! What an operator can do to the database. The commands and the admin API both use these
//! functions.
//!
//! A function that writes takes a transaction from [`begin_edit`], and leaves the commit to its caller.
//! Only imports and the upkeep commit for themselves.

pub mod domains;
pub mod export;
pub mod feed;
pub mod import;
pub mod keys;
pub mod links;
mod pace;
pub mod sealed;
pub mod sessions;
pub mod stats;
mod trial;
pub mod upkeep;

use std::{ops::Deref, sync::Arc};

pub use pace::Pace;
use tokio_postgres::{error::SqlState, types::Type};

use crate::{
    database::{
        Store, Transaction,
        native::usable::{Cause, Unusable},
        postgres::{Timeouts, has_sql_state, is_lock_timeout, is_read_only},
    },
    link::{
        Host, Invalid,
        fields::{Interface, Remark},
    },
    table::HostTable,
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", self.words(Interface::CommandLine))]
    Invalid(Vec<Remark>),
    #[error(transparent)]
    NotFound(Remark),
    #[error("{0}")]
    Forbidden(String),
    #[error(transparent)]
    Conflict(Remark),
    #[error("another transaction holds a lock that this needs; try again once it has ended")]
    Locked,
    #[error("the database accepts no writes at present, so nothing was changed")]
    ReadOnly,
    /// The schema is not whole, as during a restore.
    #[error(transparent)]
    Unavailable(Unusable),
    #[error(transparent)]
    Database(tokio_postgres::Error),
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        if is_lock_timeout(&error) || has_sql_state(&error, &SqlState::T_R_DEADLOCK_DETECTED) {
            return Self::Locked;
        }
        if is_read_only(&error) {
            return Self::ReadOnly;
        }
        match Unusable::of(&error) {
            Some(Unusable { cause: Cause::Older | Cause::Newer, message }) => {
                Self::conflict(message)
            }
            Some(unusable) => Self::Unavailable(unusable),
            None => Self::Database(error),
        }
    }
}

impl From<Invalid> for Error {
    fn from(why: Invalid) -> Self {
        Remark::from(why).into()
    }
}

impl From<Remark> for Error {
    fn from(why: Remark) -> Self {
        Self::Invalid(vec![why])
    }
}

impl From<Vec<Remark>> for Error {
    fn from(all: Vec<Remark>) -> Self {
        Self::Invalid(all)
    }
}

impl Error {
    pub fn conflict(why: impl Into<Remark>) -> Self {
        Self::Conflict(why.into())
    }

    pub fn not_found(why: impl Into<Remark>) -> Self {
        Self::NotFound(why.into())
    }

    pub fn words(&self, interface: Interface) -> String {
        match self {
            Self::Invalid(all) => {
                Vec::from_iter(all.iter().map(|it| it.words(interface))).join("; ")
            }
            Self::NotFound(why) | Self::Conflict(why) => why.words(interface),
            other => other.to_string(),
        }
    }

    /// Says which of many links an error is about.
    pub fn about(mut self, link: &str) -> Self {
        let first = match &mut self {
            Self::Invalid(all) => all.first_mut(),
            Self::Conflict(why) => Some(why),
            _ => None,
        };
        if let Some(first) = first {
            first.link = Some(link.into());
        }
        self
    }

    /// Turns a unique violation into a `Conflict`, whose cause `describe` makes from Postgres's
    /// detail. Any other error is converted as usual.
    fn on_unique_violation(
        error: tokio_postgres::Error,
        describe: impl FnOnce(&str) -> Remark,
    ) -> Self {
        match error.as_db_error().filter(|it| *it.code() == SqlState::UNIQUE_VIOLATION) {
            Some(violation) => Self::Conflict(describe(violation.detail().unwrap_or_default())),
            None => error.into(),
        }
    }
}

/// What replicas serve besides the database. A link that is written is tried against it.
#[derive(Debug, Clone, Default)]
pub struct Serving {
    pub table: Arc<HostTable>,
    /// Where the default domain's links are served.
    pub public_host: Option<Host>,
    pub has_redis: bool,
}

/// A transaction from [`begin_edit`] that may write links.
pub struct Editor<'a> {
    pub transaction: Transaction<'a>,
    pub serving: &'a Serving,
}

impl Editor<'_> {
    pub async fn commit(self) -> Result<(), tokio_postgres::Error> {
        self.transaction.commit().await
    }
}

impl<'a> Deref for Editor<'a> {
    type Target = Transaction<'a>;

    fn deref(&self) -> &Transaction<'a> {
        &self.transaction
    }
}

/// Fails if the database's schema is one that hopd only reads.
pub fn ensure_writable(store: &Store) -> Result<(), Error> {
    store.schema.read_only_reason().map_or(Ok(()), |why| Err(Error::conflict(why)))
}

/// Begins a transaction that may write. The history of links will name the store's caller.
pub async fn begin_edit(store: &mut Store, timeouts: Timeouts) -> Result<Transaction<'_>, Error> {
    ensure_writable(store)?;
    let transaction = store.begin(timeouts).await?;
    keys::of_caller(&transaction).await?;
    if let Some(author) = &transaction.caller.author {
        transaction
            .execute_typed("SELECT set_config('hopd.author', $1, true)", &[(author, Type::TEXT)])
            .await?;
    }
    Ok(transaction)
}

/// Runs `work` in a transaction from [`begin_edit`], and commits it.
pub async fn edit<T>(
    store: &mut Store,
    serving: &Serving,
    timeouts: Timeouts,
    work: impl AsyncFnOnce(&Editor) -> Result<T, Error>,
) -> Result<T, Error> {
    let editor = Editor { transaction: begin_edit(store, timeouts).await?, serving };
    let value = work(&editor).await?;
    editor.commit().await?;
    Ok(value)
}

/// Fails unless the database is hopd's own.
pub fn ensure_own(transaction: &Transaction<'_>) -> Result<(), Error> {
    if transaction.schema.read_only_reason().is_some() {
        return Err(Error::conflict(
            "this needs a database of hopd's own, and not another program's",
        ));
    }
    Ok(())
}
