//! `hopd_answers`: the answers that are kept for calls with an idempotency key.

use std::collections::BTreeSet;

use tokio_postgres::{Client, Error};
use uuid::Uuid;

use crate::database::postgres::params;

const IS_EXPIRED: &str = "hopd_answers.created_at < now() - interval '1 day'";

/// The domains and links that an answer tells of. Erasing any of them erases the answer.
#[derive(Default)]
pub struct Subjects {
    pub domains: BTreeSet<String>,
    pub links: Vec<Uuid>,
}

pub enum Claim {
    /// No call has had the id, which now belongs to this transaction.
    First,
    Answered(Vec<u8>),
    /// The row stays, so that the call is not carried out again.
    Erased,
}

/// If another transaction has claimed the id, this waits for that one to end.
pub async fn claim(transaction: &Client, id: &[u8]) -> Result<Claim, Error> {
    let id = params![id];
    let claim = format!(
        "INSERT INTO hopd_answers VALUES ($1) ON CONFLICT (id) DO UPDATE SET created_at = now() WHERE {IS_EXPIRED}"
    );
    if transaction.execute_typed(&claim, &id).await? > 0 {
        return Ok(Claim::First);
    }
    let kept =
        transaction.query_typed_one("SELECT answer FROM hopd_answers WHERE id = $1", &id).await?;
    Ok(kept.try_get::<_, Option<_>>(0)?.map_or(Claim::Erased, Claim::Answered))
}

pub async fn keep(
    transaction: &Client,
    id: &[u8],
    answer: &[u8],
    subjects: &Subjects,
) -> Result<(), Error> {
    let sql = "UPDATE hopd_answers SET answer = $2, domains = $3, link_ids = $4 WHERE id = $1";
    let domains = Vec::from_iter(&subjects.domains);
    transaction.execute_typed(sql, &params![id, answer, domains, subjects.links]).await.map(drop)
}

pub async fn prune(client: &Client) -> Result<(), Error> {
    client.batch_execute(&format!("DELETE FROM hopd_answers WHERE {IS_EXPIRED}")).await
}
