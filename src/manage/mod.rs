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
pub mod upkeep;

pub use pace::Pace;
use tokio_postgres::{error::SqlState, types::Type};

use crate::{
    database::{
        Store, Transaction,
        native::usable::{Cause, Unusable},
        postgres::{Timeouts, has_sql_state, is_lock_timeout},
    },
    link::Invalid,
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", .0.iter().map(|why| why.0.as_str()).collect::<Vec<_>>().join("; "))]
    Invalid(Vec<Invalid>),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    Conflict(String),
    #[error("another transaction holds a lock that this needs; try again once it has ended")]
    Locked,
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
        match Unusable::of(&error) {
            Some(Unusable { cause: Cause::Older | Cause::Newer, message }) => {
                Self::Conflict(message)
            }
            Some(unusable) => Self::Unavailable(unusable),
            None => Self::Database(error),
        }
    }
}

impl From<Invalid> for Error {
    fn from(why: Invalid) -> Self {
        Self::Invalid(vec![why])
    }
}

impl Error {
    /// Says which of many links an error is about.
    pub fn about(self, link: &str) -> Self {
        match self {
            Self::Invalid(_) => Invalid(format!("{link}: {self}")).into(),
            Self::Conflict(why) => Self::Conflict(format!("{link}: {why}")),
            other => other,
        }
    }

    /// Turns a unique violation into a `Conflict`, whose message `describe` makes from Postgres's
    /// detail. Any other error is converted as usual.
    fn on_unique_violation(
        error: tokio_postgres::Error,
        describe: impl FnOnce(&str) -> String,
    ) -> Self {
        match error.as_db_error().filter(|it| *it.code() == SqlState::UNIQUE_VIOLATION) {
            Some(violation) => Self::Conflict(describe(violation.detail().unwrap_or_default())),
            None => error.into(),
        }
    }
}

/// Fails if the database's schema is one that hopd only reads.
pub fn ensure_writable(store: &Store) -> Result<(), Error> {
    store.schema.read_only_reason().map_or(Ok(()), |why| Err(Error::Conflict(why.into())))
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

/// Fails unless the database is hopd's own.
pub fn ensure_own(transaction: &Transaction<'_>) -> Result<(), Error> {
    if transaction.schema.read_only_reason().is_some() {
        return Err(Error::Conflict(
            "this needs a database of hopd's own, and not another program's".into(),
        ));
    }
    Ok(())
}
