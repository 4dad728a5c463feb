//! Reading LinkCtrl's links.

use async_trait::async_trait;
use serde::Deserialize;
use serde_json::{Map, Value};
use tokio_postgres::{Client, Error, types::Json};
use uuid::Uuid;

use super::{
    ClickIds, LinkCtrl,
    routes::{self, Route},
};
use crate::{
    database::{
        LinkPage, LinkRow, Position,
        batch::Batch,
        postgres::{Parameters, params, query_json},
        schema::LinkStore,
    },
    link::StoredKey,
};

/// The columns of a link `l`, renamed to match hopd's own table.
const COLUMNS: &str = "l.id, l.workspace_id, l.domain_id, l.alias, '/' || l.alias AS lookup_key, l.primary_url,
    302 AS redirect_status, replace(l.status, 'expired', 'active') AS status,
    CASE WHEN l.status = 'expired' AND (l.expires_at < now()) IS NOT TRUE THEN 'epoch'
         ELSE nullif(l.expires_at, 'infinity') END AS expires_at,
    l.forward_query, l.forward_path, l.bot_blocking, l.require_signature, l.max_clicks, l.one_time,
    coalesce(l.password_hash <> '', false) AS has_password,
    ARRAY(SELECT json_build_object('kind', kind, 'conditions', conditions, 'destination', t.id, 'url', url, 'weight', weight)
          FROM routing_rules r JOIN destinations t ON t.id = r.destination_id
          WHERE r.link_id = l.id AND enabled AND t.deleted_at IS NULL AND url <> ''
          ORDER BY kind <> 'match', priority, position, r.created_at, r.id) AS routes,
    ARRAY(SELECT slug FROM qr_codes q WHERE q.link_id = l.id AND slug <> ''
          ORDER BY q.created_at, q.id LIMIT 20) AS qr_slugs";

/// The tags of a link `l`.
pub(super) const TAGS: &str = "ARRAY(SELECT name::text FROM link_tags JOIN tags g ON g.id = tag_id WHERE link_id = l.id ORDER BY name)";

#[async_trait]
impl LinkStore for LinkCtrl {
    async fn look_up(
        &self,
        client: &Client,
        keys: &[&StoredKey],
    ) -> Result<(Option<Position>, Vec<Vec<u8>>), Error> {
        Ok((None, payloads(client, keys).await?))
    }

    async fn link(
        &self,
        client: &Client,
        domain: Uuid,
        key: &str,
    ) -> Result<Option<LinkRow>, Error> {
        let rest = "l.domain_id = $1 AND alias = substr($2, 2)";
        Ok(select(client, rest, &params![domain, key]).await?.pop())
    }

    async fn links(&self, client: &Client, page: &LinkPage) -> Result<Batch<LinkRow>, Error> {
        let rest = format!(
            "(l.domain_id, alias) > ($1, substr($2, 2)) AND {}
             AND ($4 IS NULL OR lower($4) IN (SELECT lower(unnest(tags))))
             AND ($6 IS NULL OR concat_ws(E'\\n', '/' || alias, primary_url, whole ->> 'title') ILIKE ANY ($6))
             ORDER BY l.domain_id, alias LIMIT $5",
            LinkPage::ON_DOMAINS
        );
        let patterns = page.search.as_ref().map(|it| &it.patterns);
        let parameters = [&page.parameters()[..], &params![patterns]].concat();
        Ok(Batch { items: select(client, &rest, &parameters).await?, is_cut: false })
    }

    fn export_link(&self, link: &LinkRow) -> Map<String, Value> {
        let mut fields = link.to_object();
        fields["status"] = (self.settings.linkctrl_status as u16).into();
        fields
    }
}

#[derive(Debug, Default, Deserialize)]
struct Row {
    #[serde(flatten)]
    link: LinkRow,
    workspace_id: Uuid,
    routes: Vec<Route>,
    qr_slugs: Vec<String>,
}

impl Row {
    fn payload(mut self, key: &str) -> Vec<u8> {
        routes::apply(&self.routes, &mut self.link);
        let click_ids = ClickIds::pack(self.workspace_id, &self.link.target_ids, &self.qr_slugs);
        self.link.payload(key, Some(&click_ids))
    }
}

async fn payloads(client: &Client, keys: &[&StoredKey]) -> Result<Vec<Vec<u8>>, Error> {
    let (domains, paths): (Vec<_>, Vec<_>) =
        keys.iter().map(|key| key.parts().unwrap_or_default()).unzip();
    let sql = format!(
        "SELECT n, row_to_json(found) FROM unnest($1, $2) WITH ORDINALITY wanted(domain_id, key, n), LATERAL (
            SELECT {COLUMNS} FROM links l
            WHERE l.domain_id = wanted.domain_id AND alias = substr(key, 2) AND deleted_at IS NULL LIMIT 1) found"
    );
    let mut payloads = vec![Vec::new(); keys.len()];
    for row in client.query_typed(&sql, &params![domains, paths]).await? {
        let at = row.try_get::<_, i64>(0)? as usize - 1;
        // A row that cannot be read must not fail the others.
        payloads[at] =
            row.try_get(1).map(|Json::<Row>(it)| it).unwrap_or_default().payload(paths[at]);
    }
    Ok(payloads)
}

/// Reads links with all their fields. `rest` ends the `WHERE` clause, and may refer to `l` and
/// `tags`.
async fn select(
    client: &Client,
    rest: &str,
    parameters: Parameters<'_>,
) -> Result<Vec<LinkRow>, Error> {
    // Titles and tags are not needed for serving, so a database or a role without them is still
    // accepted.
    let has_tags = "SELECT coalesce(has_table_privilege(to_regclass('link_tags'), 'SELECT')
        AND has_table_privilege(to_regclass('tags'), 'SELECT'), false)";
    let tags = if client.query_typed_one(has_tags, &[]).await?.try_get(0)? {
        TAGS
    } else {
        "'{}'::text[]"
    };
    let sql = format!(
        "SELECT row_to_json(found) FROM (
            SELECT {COLUMNS}, l.password_hash, consumed, rotation, tags,
                nullif(whole ->> 'title', '') AS title, whole -> 'created_at' AS created_at,
                CASE WHEN NOT is_default THEN rtrim(lower(hostname), '.') END AS host
            FROM links l JOIN domains d ON d.id = l.domain_id LEFT JOIN link_click_budget b ON b.link_id = l.id,
                to_jsonb(l) whole, LATERAL (SELECT {tags} AS tags) own
            WHERE l.deleted_at IS NULL AND d.deleted_at IS NULL AND {rest}) found"
    );
    let rows: Vec<Row> = query_json(client, &sql, parameters).await?;
    let translate = |Row { mut link, routes, .. }| {
        routes::apply(&routes, &mut link);
        link
    };
    Ok(rows.into_iter().map(translate).collect())
}
