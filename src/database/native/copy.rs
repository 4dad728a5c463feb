//! Inserts many links by `COPY`, which saves Postgres from parsing JSON.

use std::{fmt::Write, pin::pin};

use bytes::Bytes;
use futures_util::SinkExt;
use serde_json::Value;
use tokio_postgres::{Client, Error, error::SqlState};

use crate::{
    database::{
        LinkRow,
        rows::{written_columns, written_fields},
    },
    link::fields::Field,
};

/// Postgres stores one message's rows while the next is being written.
const ROWS_PER_MESSAGE: usize = 200;

/// Returns false, and adds nothing, if any row's path is taken.
pub(super) async fn try_to_insert(transaction: &Client, rows: &[LinkRow]) -> Result<bool, Error> {
    transaction.batch_execute("SAVEPOINT copy").await?;
    match copy(transaction, rows).await {
        Ok(()) => transaction.batch_execute("RELEASE copy").await.map(|()| true),
        Err(error) if error.code() == Some(&SqlState::UNIQUE_VIOLATION) => {
            transaction.batch_execute("ROLLBACK TO copy; RELEASE copy").await.map(|()| false)
        }
        Err(error) => Err(error),
    }
}

async fn copy(transaction: &Client, rows: &[LinkRow]) -> Result<(), Error> {
    let sql = format!("COPY links (id, created_at, {}) FROM STDIN (FORMAT csv)", written_columns());
    let (mut sink, fields) =
        (pin!(transaction.copy_in(&sql).await?), Vec::from_iter(written_fields()));
    for rows in rows.chunks(ROWS_PER_MESSAGE) {
        let mut text = String::new();
        for row in rows {
            write_row(row, &fields, &mut text);
        }
        sink.send(Bytes::from(text)).await?;
    }
    sink.finish().await.map(drop)
}

/// An empty cell is NULL, and a quoted one is not.
fn write_row(row: &LinkRow, fields: &[Field], out: &mut String) {
    let created_at = row.columns.get(Field::CreatedAt).as_str().unwrap_or("now");
    _ = write!(out, "{},{created_at},{},", row.id, row.domain_id);
    write_quoted(&row.alias, out);
    out.extend([",", row.matching.name()]);
    for &field in fields {
        out.push(',');
        match (field, &*field.member().to_column(row.columns.get(field))) {
            (_, Value::Null) => {}
            (_, Value::Bool(is_set)) => out.push(if *is_set { 't' } else { 'f' }),
            (_, Value::String(text)) => write_quoted(text, out),
            (Field::Tags, Value::Array(tags)) => write_quoted(&array_literal(tags), out),
            (_, json) => write_quoted(&json.to_string(), out),
        }
    }
    out.push('\n');
}

fn write_quoted(text: &str, out: &mut String) {
    out.extend(["\"", &text.replace('"', "\"\""), "\""]);
}

fn array_literal(items: &[Value]) -> String {
    let quoted = |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
    format!("{{{}}}", Vec::from_iter(items.iter().filter_map(Value::as_str).map(quoted)).join(","))
}
