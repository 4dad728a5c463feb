//! Reading and writing `domains`.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use tokio_postgres::{
    Client, Error,
    types::{Json, Type},
};
use tracing::warn;
use uuid::Uuid;

use super::migrations;
use crate::{
    database::{DomainRow, SslStatus, postgres::query_json},
    link::DomainRecord,
};

/// Every domain, the removed ones too, with the default one first.
pub async fn all(client: &Client) -> Result<Vec<DomainRow>, Error> {
    // hopd 0.1's schema is still served, and has no columns `tls_failed` and `headers`.
    let sql = "SELECT json_build_object('id', id, 'headers', to_jsonb(domains) -> 'headers',
        'ssl_status', CASE WHEN ssl_status = 'pending' AND to_jsonb(domains) -> 'tls_failed' = 'true'
                      THEN 'error' ELSE ssl_status END,
        'record', json_build_object(
            'domain', hostname, 'id', CASE WHEN NOT is_default THEN id END,
            'verified', verified_at IS NOT NULL, 'removed', deleted_at IS NOT NULL,
            'root_target', root_redirect_url, 'not_found_target', not_found_url, 'matching', matching,
            'bots', CASE WHEN block_bots_enforced THEN 'enforce' WHEN block_bots THEN 'block' ELSE 'allow' END,
            'signing_secret', encode(signing_secret, 'hex')))
        FROM domains ORDER BY NOT is_default, hostname";
    let rows: Vec<WithHeaders> = query_json(client, sql, &[]).await?;
    Ok(rows.into_iter().map(WithHeaders::into_row).collect())
}

/// Headers that were written by SQL may be invalid, which must not keep the domains from being read.
#[derive(Deserialize)]
struct WithHeaders {
    #[serde(flatten)]
    row: DomainRow,
    headers: Value,
}

impl WithHeaders {
    fn into_row(mut self) -> DomainRow {
        match self.headers.try_into() {
            Ok(headers) => self.row.record.headers = headers,
            Err(why) => warn!(domain = %self.row.record.domain, "its headers are skipped: {why}"),
        }
        self.row
    }
}

/// Keeps other writers of domains waiting until the transaction ends.
pub async fn lock(transaction: &Client) -> Result<(), Error> {
    transaction.batch_execute("SELECT pg_advisory_xact_lock(x'686f7064'::int, 2)").await
}

/// Adds the domain, or overwrites its settings if it exists.
pub async fn put(client: &Client, record: &DomainRecord) -> Result<(), Error> {
    let sql = "
        UPDATE domains SET id = coalesce(r.id, domains.id),
            verified_at = CASE WHEN verified THEN coalesce(verified_at, now()) END,
            tls_asked_at = CASE WHEN verified THEN tls_asked_at END,
            deleted_at = CASE WHEN removed THEN coalesce(deleted_at, now()) END,
            root_redirect_url = root_target, not_found_url = not_found_target, matching = r.matching,
            block_bots = bots <> 'allow', block_bots_enforced = bots = 'enforce',
            signing_secret = coalesce(decode(r.signing_secret, 'hex'), domains.signing_secret)
        FROM json_to_record($1) r(id uuid, domain text, verified bool, removed bool, root_target text,
                                  not_found_target text, matching text, bots text, signing_secret text)
        WHERE hostname = domain";
    let add = "INSERT INTO domains (hostname, id)
        VALUES ($1, CASE WHEN $1 = 'default' THEN '00000000-0000-4000-8000-0000000000d1' ELSE gen_random_uuid() END)
        ON CONFLICT (hostname) DO NOTHING";
    client.execute_typed(add, &[(&record.domain, Type::TEXT)]).await?;
    let parameters = [(&Json(record) as _, Type::JSON)];
    client.execute_typed(sql, &parameters).await?;
    if !record.headers.is_empty() || migrations::has_headers(client).await? {
        let sql = "UPDATE domains SET headers = ($1 -> 'headers')::jsonb WHERE hostname = $1 ->> 'domain'";
        client.execute_typed(sql, &parameters).await?;
    }
    Ok(())
}

/// Changes the domain's `ssl_status` from `pending` to `active`. It checks first, since even an
/// `UPDATE` that matches no row is announced as an edit.
pub async fn mark_asked(client: &Client, host: &str) -> Result<(), Error> {
    const PENDING: &str = "WHERE hostname = $1 AND ssl_status = 'pending'";
    let host = [(&host as _, Type::TEXT)];
    if client.execute_typed(&format!("SELECT FROM domains {PENDING}"), &host).await? > 0 {
        client
            .execute_typed(&format!("UPDATE domains SET tls_asked_at = now() {PENDING}"), &host)
            .await?;
    }
    Ok(())
}

/// Like [`mark_asked`], this checks first.
pub async fn set_ssl_statuses(
    client: &Client,
    by_host: &BTreeMap<String, SslStatus>,
) -> Result<(), Error> {
    const DIFFERING: &str =
        "json_each_text($1) new(host, status) WHERE hostname = host AND ssl_status <> 'none'
        AND (ssl_status = 'active', tls_failed) <> (status = 'active', status = 'error')";
    let statuses = [(&Json(by_host) as _, Type::JSON)];
    if client.execute_typed(&format!("SELECT FROM domains, {DIFFERING}"), &statuses).await? > 0 {
        let update = format!(
            "UPDATE domains SET tls_failed = status = 'error',
                tls_asked_at = CASE WHEN status = 'active' THEN coalesce(tls_asked_at, now()) END FROM {DIFFERING}"
        );
        client.execute_typed(&update, &statuses).await?;
    }
    Ok(())
}

/// Whether the domain has any link, and whether it has one that requires a signature.
pub async fn has_links(client: &Client, id: Uuid) -> Result<(bool, bool), Error> {
    let sql = "SELECT EXISTS (SELECT FROM links WHERE domain_id = $1),
        EXISTS (SELECT FROM links WHERE domain_id = $1 AND require_signature)";
    let row = client.query_typed_one(sql, &[(&id, Type::UUID)]).await?;
    Ok((row.try_get(0)?, row.try_get(1)?))
}
