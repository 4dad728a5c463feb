//! Reading and writing `domains`.

use std::collections::BTreeMap;

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::Value;
use tokio_postgres::{Client, Error, types::Json};
use tracing::warn;
use uuid::Uuid;

use super::Native;
use crate::{
    database::{
        DomainRow, SslStatus,
        postgres::{Parameters, params, query_json},
        schema::DomainStore,
    },
    link::DomainRecord,
};

/// Every domain, the removed ones too, with the default one first.
pub async fn all(client: &Client) -> Result<Vec<DomainRow>, Error> {
    select(client, "ORDER BY NOT is_default, hostname", &[]).await
}

/// Those of these names that are domains, the removed ones too.
pub async fn named(client: &Client, names: &[String]) -> Result<Vec<DomainRow>, Error> {
    select(client, "WHERE hostname = ANY ($1)", &params![names]).await
}

/// Up to `limit` domains that have not been removed, from the first name above `after`. With
/// `among`, only those of these names.
pub async fn page(
    client: &Client,
    among: Option<&[String]>,
    after: &str,
    limit: i64,
) -> Result<Vec<DomainRow>, Error> {
    let clauses =
        "WHERE ($1 IS NULL OR hostname = ANY ($1)) AND hostname > $2 AND deleted_at IS NULL
        ORDER BY hostname LIMIT $3";
    let parameters = params![among, after, limit];
    select(client, clauses, &parameters).await
}

async fn select(
    client: &Client,
    clauses: &str,
    parameters: Parameters<'_>,
) -> Result<Vec<DomainRow>, Error> {
    // Domains are served before `hopd migrate` has run, so the newer columns may be absent.
    let sql = format!(
        "SELECT json_build_object('id', id, 'headers', newer -> 'headers',
        'ssl_status', CASE WHEN ssl_status = 'pending' AND newer -> 'tls_failed' = 'true'
                      THEN 'error' ELSE ssl_status END,
        'record', json_build_object(
            'domain', hostname, 'id', CASE WHEN NOT is_default THEN id END,
            'verified', verified_at IS NOT NULL, 'removed', deleted_at IS NOT NULL,
            'released', deleted_at IS NOT NULL AND newer @> '{{\"released\": true}}',
            'root_target', root_redirect_url, 'not_found_target', not_found_url, 'matching', matching,
            'bots', CASE WHEN block_bots_enforced THEN 'enforce' WHEN block_bots THEN 'block' ELSE 'allow' END,
            'signing_secret', encode(signing_secret, 'hex')))
        FROM (SELECT *, to_jsonb(domains) AS newer FROM domains {clauses}) found"
    );
    let rows: Vec<WithHeaders> = query_json(client, &sql, parameters).await?;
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
    let add = "INSERT INTO domains (hostname, id)
        VALUES ($1, CASE WHEN $1 = 'default' THEN '00000000-0000-4000-8000-0000000000d1' ELSE gen_random_uuid() END)
        ON CONFLICT (hostname) DO UPDATE SET created_at = domains.created_at";
    client.execute_typed(add, &params![record.domain]).await?;
    let sql = "
        UPDATE domains SET id = coalesce(r.id, domains.id),
            verified_at = CASE WHEN verified THEN coalesce(verified_at, now()) END,
            tls_asked_at = CASE WHEN verified THEN tls_asked_at END,
            deleted_at = CASE WHEN removed THEN coalesce(deleted_at, now()) END, released = r.released IS TRUE,
            root_redirect_url = root_target, not_found_url = not_found_target, matching = r.matching,
            block_bots = bots <> 'allow', block_bots_enforced = bots = 'enforce', headers = r.headers,
            signing_secret = coalesce(decode(r.signing_secret, 'hex'), domains.signing_secret)
        FROM json_to_record($1) r(id uuid, domain text, verified bool, removed bool, released bool, root_target text,
                                  not_found_target text, matching text, bots text, headers jsonb, signing_secret text)
        WHERE hostname = domain";
    client.execute_typed(sql, &params![Json(record)]).await.map(drop)
}

/// Gives an erased domain a new id. The old one is its last owner's TXT record, and its absence
/// tells a replica to drop what it has kept of the domain.
pub async fn renew_id(client: &Client, id: Uuid) -> Result<(), Error> {
    let sql = "UPDATE domains SET id = gen_random_uuid() WHERE id = $1";
    client.execute_typed(sql, &params![id]).await.map(drop)
}

/// Notes that a replica serves the default domain's links on this host.
pub async fn note_public_host(client: &Client, host: &str) -> Result<(), Error> {
    let sql = "INSERT INTO hopd_public_hosts VALUES ($1) ON CONFLICT (host) DO UPDATE SET seen_at = now()";
    client.execute_typed(sql, &params![host]).await.map(drop)
}

/// Whether the default domain has links that are served on `host`, or on it with `www.` before it.
/// They are served on `public_host`, and on the hosts that replicas have noted in the last week.
pub async fn serves_default_links(
    client: &Client,
    host: &str,
    public_host: Option<&str>,
) -> Result<bool, Error> {
    let sql = "SELECT FROM (SELECT host FROM hopd_public_hosts WHERE seen_at > now() - interval '7 days' UNION SELECT $2) public
        WHERE (host = $1 OR host = 'www.' || $1 AND NOT EXISTS (SELECT FROM domains WHERE hostname = host AND NOT released))
        AND EXISTS (SELECT FROM links WHERE domain_id = (SELECT id FROM domains WHERE hostname = 'default'))";
    Ok(client.execute_typed(sql, &params![host, public_host]).await? > 0)
}

/// A condition that always holds. Without it, an `UPDATE` of statuses that matches no row, as when
/// another replica was first, would make every replica read all domains.
const QUIETLY: &str = "(SELECT set_config('hopd.changed_domains', '[]', true)) IS NOT NULL";

#[async_trait]
impl DomainStore for Native {
    async fn domains(&self, client: &Client) -> Result<Vec<DomainRow>, Error> {
        all(client).await
    }

    fn takes_any_host_for_default(&self) -> bool {
        false
    }

    async fn export_domains(
        &self,
        client: &Client,
    ) -> Result<(Vec<DomainRow>, Vec<String>), Error> {
        Ok((all(client).await?, Vec::new()))
    }

    /// Changes the domain's `ssl_status` from `pending` to `active`. It checks first, since there is
    /// seldom anything to write.
    async fn mark_certificate_asked(&self, client: &Client, host: &str) -> Result<(), Error> {
        const PENDING: &str = "WHERE hostname = $1 AND ssl_status = 'pending'";
        let host = params![host];
        if client.execute_typed(&format!("SELECT FROM domains {PENDING}"), &host).await? > 0 {
            client
                .execute_typed(
                    &format!("UPDATE domains SET tls_asked_at = now() {PENDING} AND {QUIETLY}"),
                    &host,
                )
                .await?;
        }
        Ok(())
    }

    /// This checks first too.
    async fn set_ssl_statuses(
        &self,
        client: &Client,
        by_host: &BTreeMap<String, SslStatus>,
    ) -> Result<(), Error> {
        const DIFFERING: &str =
            "json_each_text($1) new(host, status) WHERE hostname = host AND ssl_status <> 'none'
        AND (ssl_status = 'active', tls_failed) <> (status = 'active', status = 'error')";
        let by_host = Json(by_host);
        let statuses = params![by_host];
        if client.execute_typed(&format!("SELECT FROM domains, {DIFFERING}"), &statuses).await? > 0
        {
            let update = format!(
            "UPDATE domains SET tls_failed = status = 'error',
                tls_asked_at = CASE WHEN status = 'active' THEN coalesce(tls_asked_at, now()) END FROM {DIFFERING} AND {QUIETLY}"
        );
            client.execute_typed(&update, &statuses).await?;
        }
        Ok(())
    }
}

/// Whether the domain has any link, and whether it has one that requires a signature.
pub async fn has_links(client: &Client, id: Uuid) -> Result<(bool, bool), Error> {
    let sql = "SELECT EXISTS (SELECT FROM links WHERE domain_id = $1),
        EXISTS (SELECT FROM links WHERE domain_id = $1 AND require_signature)";
    let row = client.query_typed_one(sql, &params![id]).await?;
    Ok((row.try_get(0)?, row.try_get(1)?))
}
