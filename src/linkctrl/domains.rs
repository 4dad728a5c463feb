//! LinkCtrl's domains.

use std::collections::BTreeMap;

use async_trait::async_trait;
use tokio_postgres::{Client, Error, types::Json};
use uuid::Uuid;

use super::LinkCtrl;
use crate::database::{
    DomainRow, SslStatus,
    postgres::{params, query_json},
    schema::DomainStore,
};

/// Selects each domain as a [`DomainRow`], but with no signing secret, since those belong to
/// workspaces.
const DOMAINS: &str = "
    SELECT json_build_object('id', id, 'ssl_status', ssl_status, 'record', json_build_object(
        'domain', CASE WHEN is_default THEN 'default' ELSE rtrim(lower(hostname), '.') END,
        'id', CASE WHEN NOT is_default THEN id END, 'verified', is_default OR verified_at IS NOT NULL,
        'root_target', nullif(root_redirect_url, ''),
        'bots', CASE WHEN NOT block_bots THEN 'allow' WHEN block_bots_enforced THEN 'enforce' ELSE 'block' END))
    FROM domains WHERE deleted_at IS NULL ORDER BY NOT is_default, hostname";

#[async_trait]
impl DomainStore for LinkCtrl {
    /// The short URLs that LinkCtrl shows include a host even on the default domain.
    fn takes_any_host_for_default(&self) -> bool {
        true
    }

    async fn domains(&self, client: &Client) -> Result<Vec<DomainRow>, Error> {
        query_json(client, DOMAINS, &[]).await
    }

    /// The domains for an export, and warnings. hopd has one signing secret for each domain, so a
    /// domain gets the secret of the workspace that has the most signed links on it.
    async fn export_domains(
        &self,
        client: &Client,
    ) -> Result<(Vec<DomainRow>, Vec<String>), Error> {
        let (mut domains, secrets, mut warnings) =
            (self.domains(client).await?, signing_secrets(client).await?, Vec::new());
        for DomainRow { id, record, .. } in &mut domains {
            for (_, secret, links) in secrets.iter().filter(|(domain, ..)| domain == id) {
                if record.signing_secret.get_or_insert(secret.clone()) != secret {
                    warnings.push(format!("{links} signed links on {} are of another workspace than most, and their URLs must be signed again", record.domain));
                }
            }
        }
        Ok((domains, warnings))
    }

    async fn mark_certificate_asked(&self, client: &Client, host: &str) -> Result<(), Error> {
        let sql = "UPDATE domains SET ssl_status = 'active', updated_at = now()
        WHERE rtrim(lower(hostname), '.') = $1 AND ssl_status = 'pending' AND deleted_at IS NULL";
        client.execute_typed(sql, &params![host]).await.map(drop)
    }

    async fn set_ssl_statuses(
        &self,
        client: &Client,
        by_host: &BTreeMap<String, SslStatus>,
    ) -> Result<(), Error> {
        let sql = "UPDATE domains SET ssl_status = new.status, updated_at = now() FROM json_each_text($1) new(host, status)
        WHERE rtrim(lower(hostname), '.') = new.host AND ssl_status <> new.status
            AND verified_at IS NOT NULL AND deleted_at IS NULL";
        client.execute_typed(sql, &params![Json(by_host)]).await.map(drop)
    }
}

/// Each domain's id, a secret in hex and how many of its links are signed with it, the most used
/// first.
async fn signing_secrets(client: &Client) -> Result<Vec<(Uuid, String, u64)>, Error> {
    let sql = "SELECT json_build_array(domain_id, encode(signing_secret, 'hex'), count(*))
        FROM links l JOIN workspaces w ON w.id = workspace_id
        WHERE require_signature AND signing_secret IS NOT NULL AND l.deleted_at IS NULL AND w.deleted_at IS NULL
        GROUP BY domain_id, signing_secret ORDER BY count(*) DESC, signing_secret";
    query_json(client, sql, &[]).await
}
