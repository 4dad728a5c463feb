//! Batches of links, which are limited by the memory that they take as well as by their number.
//!
//! One link may be thousands of times larger than another. A batch ends with the link that takes it
//! to [`MAX_WEIGHT`], so it always has one, however large that is.

use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio_postgres::{Client, Error, types::Json};

use crate::{
    database::postgres::Parameters,
    link::fields::{Field, Limit},
};

pub const MAX_WEIGHT: usize = 4 << 20;

pub struct Batch<T> {
    pub items: Vec<T>,
    /// It ended early, so there may be more.
    pub is_cut: bool,
}

impl<T> Batch<T> {
    /// Keeps the first `limit` items. Whoever reads one more than that learns whether there are more.
    pub fn up_to(mut self, limit: usize) -> Self {
        self.is_cut |= self.items.len() > limit;
        self.items.truncate(limit);
        self
    }
}

/// About how many bytes a value takes in memory.
pub fn weight(value: &Value) -> usize {
    size_of::<Value>()
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(weight).sum(),
            Value::Object(members) => {
                members.iter().map(|(name, it)| name.len() + weight(it)).sum()
            }
            _ => 0,
        }
}

/// How many of the first items make a batch.
pub fn len(weights: impl Iterator<Item = usize>) -> usize {
    let mut total = 0;
    let has_room = |weight: &usize| {
        total += weight;
        total - weight < MAX_WEIGHT
    };
    weights.take_while(has_room).count()
}

/// The weight of a row `l` of `links`, in SQL. Lists and objects take several times the memory of their text.
pub fn link_weight() -> String {
    let of_field = |field: Field| match (field.limit(), field.column()?) {
        (Limit::Small, _) => None,
        (Limit::Text { .. }, column) => Some(format!("coalesce(octet_length(l.{column}), 0)")),
        (_, column) => Some(format!("coalesce(octet_length(l.{column}::text), 0) * 8::bigint")),
    };
    format!(
        "octet_length(l.alias)::bigint + {}",
        Vec::from_iter(Field::all().filter_map(of_field)).join(" + ")
    )
}

/// A subquery with as many of the first `rows` as make a batch, in which `weight` is that of a row `l`.
/// It adds the columns `place` and `is_cut`. Postgres reads no further than the batch goes.
pub fn first(rows: &str, weight: &str) -> String {
    format!(
        "(WITH weighed AS MATERIALIZED (
              SELECT l.*, row_number() OVER so_far AS place, sum({weight}) OVER so_far >= {MAX_WEIGHT} AS is_cut
              FROM {rows} l WINDOW so_far AS (ROWS UNBOUNDED PRECEDING))
          SELECT * FROM weighed LIMIT (SELECT place FROM weighed WHERE is_cut LIMIT 1))"
    )
}

/// Runs a query whose columns are an item as JSON, and `is_cut`.
pub async fn query<T: DeserializeOwned>(
    client: &Client,
    sql: &str,
    parameters: Parameters<'_>,
) -> Result<Batch<T>, Error> {
    let rows = client.query_typed(sql, parameters).await?;
    let is_cut = rows.last().map_or(Ok(false), |row| row.try_get(1))?;
    let items = rows.into_iter().map(|row| row.try_get(0).map(|Json(item)| item));
    Ok(Batch { items: items.collect::<Result<_, _>>()?, is_cut })
}
