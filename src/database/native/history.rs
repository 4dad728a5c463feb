//! The versions of links, which the triggers of `migrations/0009_history.sql` keep.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio_postgres::{
    Client, Error,
    types::{Json, Type},
};
use uuid::Uuid;

use crate::{
    database::{
        DomainRow, LinkRow,
        batch::{self, Batch},
        postgres::{Parameters, query_json},
    },
    link::{Matching, Moment, Source},
};

/// The `row` of a link's current version, which is in `links` and follows all those in `link_history`.
const CURRENT: i64 = i64::MAX;
const MANY_LINKS: usize = 100;
/// The condition that a row's `host` is among the domains `$2`.
const IS_SEEN: &str = "($2 IS NULL OR host = ANY ($2))";
const LINKS: &str =
    "(SELECT l.*, hostname AS host FROM links l JOIN domains d ON d.id = domain_id)";

/// The end of a query for a link's newest row in `link_history` before `row`. With `link_id =`, Postgres
/// would walk back through every link's rows whenever one link has most of them.
fn newest(link_id: &str, row: &str) -> String {
    format!(
        "link_id >= {link_id} AND (link_id, id) < ({link_id}, {row}) ORDER BY link_id DESC, id DESC LIMIT 1"
    )
}

/// The making of a version, or the deletion that ended it. Events are in the order of these fields.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Mark {
    pub at: Timestamp,
    pub link_id: Uuid,
    row: i64,
    pub is_deletion: bool,
}

#[derive(Debug, Deserialize)]
pub struct Version {
    pub mark: Mark,
    /// Its counters are the link's present ones.
    pub link: LinkRow,
    /// The version before, and whether a deletion ended that one.
    pub previous: Option<(LinkRow, bool)>,
    /// False if the link was added as this version.
    pub is_edit: bool,
    /// Who caused the event. `None` for a version from before history was kept.
    pub by: Option<String>,
    /// The counters that were set to make this version, each with `from` and `to`.
    pub reset: Option<Map<String, Value>>,
}

/// Which events to read.
#[derive(Debug, Clone, Copy, Default)]
pub struct Span {
    pub is_newest_first: bool,
    pub after: Option<Mark>,
    pub skip: usize,
    pub limit: usize,
}

/// The links that are or were at a source, as someone sees them who has only some `domains`.
pub struct Links<'a> {
    pub ids: Vec<Uuid>,
    domains: Option<&'a [String]>,
}

impl<'a> Links<'a> {
    /// A link that has moved to a domain which the caller cannot see is no longer theirs.
    pub async fn at(
        client: &Client,
        (domain, source): (&DomainRow, &Source),
        domains: Option<&'a [String]>,
    ) -> Result<Self, Error> {
        let here = "FROM link_history h WHERE host = $1 AND path = $3";
        let sql = format!(
            "WITH found AS (
                 SELECT link_id FROM (SELECT DISTINCT link_id {here}) near WHERE $4 = 'forgiving'
                 OR (SELECT true {here} AND link_id = near.link_id AND hopd_lookup_key(link ->> 'alias', $4) = $5 LIMIT 1)
                 UNION SELECT id FROM links WHERE domain_id = $6 AND lookup_key = $5)
             SELECT ARRAY(SELECT link_id FROM found WHERE $2 IS NULL OR coalesce(
                 (SELECT host FROM {LINKS} l WHERE id = link_id),
                 (SELECT host FROM link_history WHERE {})) = ANY ($2))",
            newest("found.link_id", &CURRENT.to_string())
        );
        let matching = domain.record.matching;
        let parameters: Parameters = &[
            (&domain.record.domain, Type::TEXT),
            (&domains, Type::TEXT_ARRAY),
            (&source.key(Matching::Forgiving), Type::TEXT),
            (&matching.name(), Type::TEXT),
            (&source.key(matching), Type::TEXT),
            (&domain.id, Type::UUID),
        ];
        Ok(Self { ids: client.query_typed_one(&sql, parameters).await?.try_get(0)?, domains })
    }

    pub async fn count_events(&self, client: &Client) -> Result<usize, Error> {
        let sql = format!(
            "SELECT (SELECT count(*) + count(deleted_by) FROM link_history WHERE link_id = ANY ($1) AND {IS_SEEN})
                  + (SELECT count(*) FROM links WHERE id = ANY ($1))"
        );
        let parameters: Parameters =
            &[(&self.ids, Type::UUID_ARRAY), (&self.domains, Type::TEXT_ARRAY)];
        Ok(client.query_typed_one(&sql, parameters).await?.try_get::<_, i64>(0)? as usize)
    }

    /// Merges the first events of each link, which an index has in order. Many links are read together
    /// instead, which is then quicker.
    pub async fn marks(&self, client: &Client, span: Span) -> Result<Vec<Mark>, Error> {
        let (order, beyond) = if span.is_newest_first { ("DESC", "<") } else { ("ASC", ">") };
        let (each, wanted) = if self.ids.len() > MANY_LINKS {
            ("", "ANY ($1)")
        } else {
            ("unnest($1) wanted, LATERAL", "wanted")
        };
        let events = |at: &str, row: &str, is_deletion: bool, rows: &str| {
            format!(
                "(SELECT {at} AS at, link_id, {row} AS row, {is_deletion} AS is_deletion FROM {rows} link_id = {wanted} AND {IS_SEEN}
                  AND ($3 IS NULL OR {at} {beyond}= $3 AND ({at}, link_id, {row}, {is_deletion}) {beyond} ($3, $4, $5, $6))
                  ORDER BY 1 {order}, 2 {order}, 3 {order} LIMIT $7 + $8)"
            )
        };
        let all = [
            events("made_at", "id", false, "link_history WHERE"),
            events("replaced_at", "id", true, "link_history WHERE deleted_by IS NOT NULL AND"),
            events(
                "coalesce(changed_at, created_at)",
                &CURRENT.to_string(),
                false,
                &format!("(SELECT id AS link_id, * FROM {LINKS} l) l WHERE"),
            ),
        ];
        let sql = format!(
            "SELECT to_json(mark) FROM (
                 SELECT e.* FROM {each} ({}) e
                 ORDER BY 1 {order}, 2 {order}, 3 {order}, 4 {order} OFFSET $7 LIMIT $8) mark",
            all.join(" UNION ALL ")
        );
        let [skip, limit] = [span.skip, span.limit].map(|it| it.min(i32::MAX as usize) as i64);
        let parameters: Parameters = &[
            (&self.ids, Type::UUID_ARRAY),
            (&self.domains, Type::TEXT_ARRAY),
            (&span.after.map(|it| it.at), Type::TIMESTAMPTZ),
            (&span.after.map(|it| it.link_id), Type::UUID),
            (&span.after.map(|it| it.row), Type::INT8),
            (&span.after.map(|it| it.is_deletion), Type::BOOL),
            (&skip, Type::INT8),
            (&limit, Type::INT8),
        ];
        query_json(client, &sql, parameters).await
    }

    /// The last thing that happened to one link, whatever the clocks said.
    pub async fn last_mark(&self, client: &Client, id: Uuid) -> Result<Option<Mark>, Error> {
        let sql = format!(
            "SELECT to_json(mark) FROM (
                 SELECT coalesce(changed_at, created_at), id, {CURRENT}, false FROM links WHERE id = $1
                 UNION ALL (SELECT replaced_at, link_id, id, true FROM link_history WHERE {})
                 ORDER BY 3 DESC LIMIT 1) mark(at, link_id, row, is_deletion)",
            newest("$1", &CURRENT.to_string())
        );
        Ok(query_json(client, &sql, &[(&id, Type::UUID)]).await?.pop())
    }

    /// The versions of the first batch of these events.
    pub async fn versions(&self, client: &Client, marks: &[Mark]) -> Result<Batch<Version>, Error> {
        let version = "link || jsonb_build_object('host', nullif(host, 'default'))";
        let rows = format!(
            "(SELECT to_jsonb(m) AS mark, m.link_id, is_deletion, own.*, before.link AS previous, before.is_deleted
              FROM jsonb_to_recordset($1) m(at text, link_id uuid, row bigint, is_deletion boolean)
              CROSS JOIN LATERAL (
                  SELECT {version} AS link, deleted_by FROM link_history WHERE id = row
                  UNION ALL SELECT to_jsonb(l) || jsonb_build_object('host', nullif(host, 'default')), NULL
                  FROM {LINKS} l WHERE id = m.link_id AND row = {CURRENT} LIMIT 1) own
              LEFT JOIN LATERAL (
                  SELECT {version} AS link, deleted_by IS NOT NULL AS is_deleted FROM link_history
                  WHERE NOT is_deletion AND {IS_SEEN} AND {}) before ON true)",
            newest("m.link_id", "row")
        );
        let sql = format!(
            "SELECT json_build_object(
                 'mark', mark,
                 'link', link || coalesce((SELECT to_jsonb(b) FROM link_click_budget b WHERE link_id = l.link_id),
                     (SELECT to_jsonb(b) FROM deleted_link_budget b WHERE link_id = l.link_id
                      AND NOT EXISTS (SELECT FROM links WHERE id = l.link_id)), '{{}}'),
                 'previous', CASE WHEN previous IS NOT NULL THEN json_build_array(previous, is_deleted) END,
                 'is_edit', link -> 'edits' <> '0',
                 'by', CASE WHEN is_deletion THEN deleted_by ELSE link ->> 'changed_by' END,
                 'reset', CASE WHEN link #> '{{last_reset,edit}}' = link -> 'edits' THEN link #> '{{last_reset,changes}}' END), is_cut
             FROM {} l ORDER BY place",
            batch::first(&rows, "3::bigint * octet_length(concat(link, previous))")
        );
        batch::query(
            client,
            &sql,
            &[(&Json(marks), Type::JSONB), (&self.domains, Type::TEXT_ARRAY)],
        )
        .await
    }
}

/// Returns those of the `aliases` that no link has on this domain, and that no link has ever given up.
pub async fn unused(
    client: &Client,
    domain: Uuid,
    aliases: &[String],
) -> Result<Vec<String>, Error> {
    let sql = "SELECT ARRAY(SELECT wanted FROM unnest($2) wanted WHERE NOT hopd_is_retired(wanted)
        AND (SELECT true FROM links WHERE domain_id = $1 AND lookup_key = '/' || wanted) IS NULL)";
    client
        .query_typed_one(sql, &[(&domain, Type::UUID), (&aliases, Type::TEXT_ARRAY)])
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

/// The counters and click limits that these links had when they were deleted, if they had counters.
pub async fn counts_of_deleted(client: &Client, ids: &[Uuid]) -> Result<Vec<LinkRow>, Error> {
    let sql = format!("SELECT jsonb_build_object('id', link_id, 'consumed', consumed, 'rotation', rotation) || coalesce((
            SELECT jsonb_build_object('max_clicks', link -> 'max_clicks', 'one_time', link -> 'one_time')
            FROM link_history WHERE {}), '{{}}')
        FROM deleted_link_budget b WHERE link_id = ANY ($1)", newest("b.link_id", &CURRENT.to_string()));
    query_json(client, &sql, &[(&ids, Type::UUID_ARRAY)]).await
}
