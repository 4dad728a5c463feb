//! Connecting to PostgreSQL, and running statements with time limits.
//!
//! Every statement is unnamed and declares its parameters' types, so it takes one round trip and
//! works through any connection pooler.

mod connection;
mod conninfo;
mod distance;
mod parameters;
mod passfile;
mod require_auth;
mod servers;
mod session;
mod standing;
mod timeouts;
mod tls;
mod typed;

pub use connection::{Access, Connection, while_awake};
pub use distance::RoundTrip;
use serde::de::DeserializeOwned;
pub use servers::Servers;
pub use session::{Borrowed, Pipeline, Session};
pub use timeouts::{Timeouts, has_sql_state, is_lock_timeout, is_read_only};
use tokio_postgres::{
    Client, Error,
    types::{Json, ToSql, Type},
};

pub(crate) use typed::params;
pub use typed::typed;

pub type Parameters<'a> = &'a [(&'a (dyn ToSql + Sync), Type)];

/// Runs a query whose first column is JSON.
pub async fn query_json<T: DeserializeOwned>(
    client: &Client,
    sql: &str,
    parameters: Parameters<'_>,
) -> Result<Vec<T>, Error> {
    let rows = client.query_typed(sql, parameters).await?;
    rows.iter().map(|row| row.try_get(0).map(|Json(value)| value)).collect()
}
