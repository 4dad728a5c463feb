//! Every statement is unnamed and typed, so it takes one round trip and passes through any pooler.

pub mod changes;
pub mod clicks;
mod connection;
mod conninfo;
pub mod domains;
pub mod gates;
pub mod linkctrl;
pub mod links;
pub mod lookup;
mod parameters;
mod passfile;
mod payload;
mod require_auth;
mod row;
pub mod schema;
pub mod stats;
mod timeouts;
mod tls;

pub use connection::{Connection, Database};
pub use row::LinkRow;
use serde::de::DeserializeOwned;
pub use timeouts::{Timeouts, met_lock};
use tokio_postgres::{
    Error, GenericClient,
    types::{Json, ToSql, Type},
};

type Parameters<'a> = &'a [(&'a (dyn ToSql + Sync), Type)];

/// Runs a query whose first column is JSON.
async fn query_json<T: DeserializeOwned>(
    client: &impl GenericClient,
    sql: &str,
    parameters: Parameters<'_>,
) -> Result<Vec<T>, Error> {
    let rows = client.query_typed(sql, parameters).await?;
    rows.iter().map(|row| row.try_get(0).map(|Json(value)| value)).collect()
}
