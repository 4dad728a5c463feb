//! Reading and writing `domains`.

use serde::Deserialize;
use tokio_postgres::{
    Error, GenericClient,
    types::{Json, Type},
};
use tracing::warn;
use uuid::Uuid;

use super::query_json;
use crate::{
    formats::DomainRecord,
    link::{Domain, Landing, Target},
};

#[derive(Debug, Clone, Deserialize)]
pub struct DomainRow {
    pub id: Uuid,
    pub record: DomainRecord,
}

/// Every domain, the removed ones too, with the default one first.
pub async fn all(client: &impl GenericClient) -> Result<Vec<DomainRow>, Error> {
    let sql = "SELECT json_build_object('id', id, 'record', json_build_object(
            'domain', hostname, 'id', CASE WHEN NOT is_default THEN id END,
            'verified', verified_at IS NOT NULL, 'removed', deleted_at IS NOT NULL,
            'root_target', root_redirect_url, 'not_found_target', not_found_url, 'matching', matching))
        FROM domains ORDER BY NOT is_default, hostname";
    query_json(client, sql, &[]).await
}

/// Keeps other writers of domains waiting until the transaction ends.
pub async fn lock(transaction: &impl GenericClient) -> Result<(), Error> {
    transaction.batch_execute("SELECT pg_advisory_xact_lock(x'686f7064'::int, 2)").await
}

/// Adds the domain, or sets everything about it.
pub async fn put(client: &impl GenericClient, record: &DomainRecord) -> Result<(), Error> {
    let sql = "
        INSERT INTO domains AS old (id, hostname, verified_at, deleted_at, root_redirect_url, not_found_url, matching)
        SELECT coalesce(id, (SELECT id FROM domains WHERE hostname = domain), gen_random_uuid()),
               domain, CASE WHEN verified THEN now() END, CASE WHEN removed THEN now() END,
               root_target, not_found_target, matching
        FROM json_to_record($1) AS r(id uuid, domain text, verified bool, removed bool, root_target text,
                                     not_found_target text, matching text)
        ON CONFLICT (hostname) DO UPDATE SET id = excluded.id,
            verified_at = CASE WHEN excluded.verified_at IS NOT NULL THEN coalesce(old.verified_at, now()) END,
            deleted_at = excluded.deleted_at, root_redirect_url = excluded.root_redirect_url,
            not_found_url = excluded.not_found_url, matching = excluded.matching";
    client.execute_typed(sql, &[(&Json(record), Type::JSON)]).await.map(drop)
}

pub async fn has_links(client: &impl GenericClient, id: Uuid) -> Result<bool, Error> {
    let sql = "SELECT EXISTS (SELECT FROM links WHERE domain_id = $1)";
    client.query_typed_one(sql, &[(&id, Type::UUID)]).await?.try_get(0)
}

impl From<DomainRow> for Domain {
    fn from(DomainRow { id, record }: DomainRow) -> Self {
        let target = |url: &Option<String>| {
            let target =
                Target::parse(url.as_deref().map(str::trim).filter(|url| !url.is_empty())?);
            target.inspect_err(|why| warn!(domain = %record.domain, "not served: {why}")).ok()
        };
        Self {
            id,
            is_served: record.verified && !record.removed,
            matching: record.matching,
            landing: Landing {
                root_target: target(&record.root_target),
                not_found_target: target(&record.not_found_target),
            },
            host: (!record.is_default()).then_some(record.domain),
        }
    }
}
