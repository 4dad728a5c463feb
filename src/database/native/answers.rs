//! `hopd_answers`: the answers that are kept for calls with an idempotency key.

use tokio_postgres::{Client, Error, types::Type};

const IS_EXPIRED: &str = "hopd_answers.created_at < now() - interval '1 day'";

/// Returns the answer that is kept under `id`, or else claims the id for this transaction. If
/// another transaction has claimed it, this waits for that one to end.
pub async fn claim(transaction: &Client, id: &[u8]) -> Result<Option<Vec<u8>>, Error> {
    let id = [(&id as _, Type::BYTEA)];
    let claim = format!(
        "INSERT INTO hopd_answers VALUES ($1) ON CONFLICT (id) DO UPDATE SET created_at = now() WHERE {IS_EXPIRED}"
    );
    if transaction.execute_typed(&claim, &id).await? > 0 {
        return Ok(None);
    }
    transaction
        .query_typed_one("SELECT answer FROM hopd_answers WHERE id = $1", &id)
        .await?
        .try_get(0)
}

pub async fn keep(transaction: &Client, id: &[u8], answer: &[u8]) -> Result<(), Error> {
    let sql = "UPDATE hopd_answers SET answer = $2 WHERE id = $1";
    transaction.execute_typed(sql, &[(&id, Type::BYTEA), (&answer, Type::BYTEA)]).await.map(drop)
}

pub async fn prune(client: &Client) -> Result<(), Error> {
    client.batch_execute(&format!("DELETE FROM hopd_answers WHERE {IS_EXPIRED}")).await
}
