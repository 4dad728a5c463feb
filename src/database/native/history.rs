//! The versions of links, which the triggers of `migrations/0009_history.sql` keep.

use jiff::Timestamp;
use serde::Deserialize;
use tokio_postgres::{Client, Error, types::Type};
use uuid::Uuid;

use crate::{
    database::{DomainRow, LinkRow, postgres::query_json},
    link::{Matching, Moment, Source},
};

#[derive(Debug, Clone, Deserialize)]
pub struct Version {
    /// Its counters are the link's present ones.
    pub link: LinkRow,
    /// False if the link was added as this version.
    pub is_edit: bool,
    pub at: Timestamp,
    /// `None` for a version from before history was kept.
    pub by: Option<String>,
    /// When the link was deleted and by whom, if that ended this version.
    pub deletion: Option<(Timestamp, String)>,
    pub is_current: bool,
}

/// Every version of each link that is or was at `source`. Each link's versions are in order.
pub async fn versions(
    client: &Client,
    domain: &DomainRow,
    source: &Source,
) -> Result<Vec<Version>, Error> {
    let sql = "WITH ids AS (SELECT ARRAY(
            SELECT link_id FROM link_history WHERE host = $1 AND path = $2 AND hopd_lookup_key(link ->> 'alias', $3) = $4
            UNION SELECT id FROM links WHERE domain_id = $5 AND lookup_key = $4) AS ids),
        versions AS (
            SELECT id AS n, link_id, host, link, replaced_at, deleted_by FROM link_history, ids WHERE link_id = ANY (ids)
            UNION ALL SELECT NULL, l.id, hostname, to_jsonb(l), NULL, NULL
            FROM links l JOIN domains d ON d.id = domain_id, ids WHERE l.id = ANY (ids))
        SELECT json_build_object(
            'link', link || jsonb_build_object('host', nullif(host, 'default'),
                'consumed', coalesce(live.consumed, kept.consumed), 'rotation', coalesce(live.rotation, kept.rotation)),
            'is_edit', link -> 'edits' <> '0', 'at', coalesce(link ->> 'changed_at', link ->> 'created_at'), 'by', link -> 'changed_by',
            'deletion', CASE WHEN deleted_by IS NOT NULL THEN json_build_array(replaced_at, deleted_by) END, 'is_current', n IS NULL)
        FROM versions LEFT JOIN link_click_budget live USING (link_id)
            LEFT JOIN deleted_link_budget kept ON kept.link_id = versions.link_id
                AND NOT EXISTS (SELECT FROM links WHERE id = kept.link_id)
        ORDER BY versions.link_id, n";
    let matching = domain.record.matching;
    let parameters = [
        (&domain.record.domain as _, Type::TEXT),
        (&source.key(Matching::Forgiving) as _, Type::TEXT),
        (&matching.name() as _, Type::TEXT),
        (&source.key(matching) as _, Type::TEXT),
        (&domain.id as _, Type::UUID),
    ];
    query_json(client, sql, &parameters).await
}

/// Returns those of the `aliases` that no link has on this domain, and that no link has ever given up.
pub async fn unused(
    client: &Client,
    domain: Uuid,
    aliases: &[String],
    checks_retired: bool,
) -> Result<Vec<String>, Error> {
    let is_retired = if checks_retired { "hopd_is_retired(wanted)" } else { "false" };
    let sql = format!(
        "SELECT ARRAY(SELECT wanted FROM unnest($2) wanted WHERE NOT {is_retired}
             AND (SELECT true FROM links WHERE domain_id = $1 AND lookup_key = '/' || wanted) IS NULL)"
    );
    client
        .query_typed_one(&sql, &[(&domain, Type::UUID), (&aliases, Type::TEXT_ARRAY)])
        .await?
        .try_get(0)
}

/// Deletes the versions that were replaced before `before`.
pub async fn prune(client: &Client, before: Moment) -> Result<(), Error> {
    client
        .execute_typed(
            "DELETE FROM link_history WHERE replaced_at < $1",
            &[(&before.timestamp(), Type::TIMESTAMPTZ)],
        )
        .await?;
    client
        .batch_execute("DELETE FROM deleted_link_budget b WHERE NOT EXISTS (SELECT FROM link_history WHERE link_id = b.link_id)")
        .await
}
