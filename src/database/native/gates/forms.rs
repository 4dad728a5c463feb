//! Lets a gate's form through once, however often and to whichever replicas it is sent.
//!
//! A form's id serves as an idempotency key, so what it got is kept in `hopd_answers`, in the
//! transaction that spends the click.

use tokio_postgres::{Client, Error};

use crate::{
    database::{postgres::params, schema::GateVisitor},
    link::Admission,
};

/// Another replica that has one of the forms waits here, and then finds its answer.
const LOCK: &str = "SELECT pg_advisory_xact_lock(key) FROM unnest($1) key";

/// An answer is eight bytes of rotation, and one that says whether the visitor was returning.
/// `first` is the place in the batch where a visitor's form occurs first.
const PASS: &str = "
    WITH visitor AS (
        SELECT v.*, answer, CASE WHEN form IS NULL THEN n ELSE min(n) OVER (PARTITION BY form) END AS first
        FROM unnest($1, $2, $3, $4, $5) WITH ORDINALITY v(link, advances, is_dry_run, form, is_returning, n)
        LEFT JOIN hopd_answers a ON a.id = form AND a.created_at > now() - interval '30 seconds'),
    fresh AS (SELECT *, row_number() OVER (ORDER BY n) AS place FROM visitor WHERE answer IS NULL AND n = first),
    turn AS MATERIALIZED (
        SELECT * FROM hopd_pass(ARRAY(SELECT link FROM fresh ORDER BY n), ARRAY(SELECT advances FROM fresh ORDER BY n),
                                ARRAY(SELECT is_dry_run FROM fresh ORDER BY n)) WITH ORDINALITY t(rotation, place)),
    passed AS (SELECT n, form, int8send(rotation) || boolsend(is_returning) AS answer FROM fresh JOIN turn USING (place)),
    kept AS (
        INSERT INTO hopd_answers (id, answer) SELECT form, answer FROM passed WHERE form IS NOT NULL AND answer IS NOT NULL
        ON CONFLICT (id) DO UPDATE SET answer = excluded.answer, created_at = now())
    SELECT coalesce(v.answer, p.answer), p.n IS DISTINCT FROM v.n
    FROM visitor v LEFT JOIN passed p ON p.n = v.first ORDER BY v.n";

/// The statements are pipelined, so they take one round trip.
pub async fn pass(transaction: &Client, visitors: &[GateVisitor]) -> Result<Vec<Admission>, Error> {
    let links = Vec::from_iter(visitors.iter().map(|it| it.link));
    let advances = Vec::from_iter(visitors.iter().map(|it| it.check.advances_rotation));
    let dry_runs = Vec::from_iter(visitors.iter().map(|it| it.check.is_dry_run));
    let forms = Vec::from_iter(visitors.iter().map(|it| it.form.as_ref().map(|id| &id[..])));
    let returning = Vec::from_iter(visitors.iter().map(|it| it.is_returning));
    let lock_key = |id: &&[u8]| Some(i64::from_le_bytes(*id.first_chunk()?));
    let mut keys = Vec::from_iter(forms.iter().flatten().filter_map(lock_key));
    // Replicas that lock in the same order cannot deadlock.
    keys.sort_unstable();

    let keys = params![keys];
    let parameters = params![links, advances, dry_runs, forms, returning];
    let (_, rows) = tokio::try_join!(biased; transaction.query_typed(LOCK, &keys), transaction.query_typed(PASS, &parameters))?;
    rows.iter().map(|row| Ok(admission(row.try_get(0)?, row.try_get(1)?))).collect()
}

fn admission(answer: Option<&[u8]>, is_repeat: bool) -> Admission {
    let Some((rotation, rest)) = answer.and_then(<[u8]>::split_first_chunk) else {
        return Admission::Spent;
    };
    let rotation = u64::from_be_bytes(*rotation);
    if is_repeat {
        Admission::Repeated { rotation, was_returning: rest == [1] }
    } else {
        Admission::Granted { rotation }
    }
}
