//! The table `hopd_feed`, which lists the positions of each domain's clicks. With it, a page of one
//! tenant's feed costs the same however many clicks the others have.

use std::collections::BTreeMap;

use tokio_postgres::{Client, Error};
use uuid::Uuid;

use super::Members;
use crate::database::postgres::params;

/// Positions that differ only in these bits share a row.
const PAGE_BITS: u32 = 10;
const ADD_TO_PAGE: &str = "ON CONFLICT (host, page) DO UPDATE
    SET positions = ARRAY(SELECT DISTINCT unnest(hopd_feed.positions || excluded.positions) ORDER BY 1)";

/// Lists new clicks, which come in the order of their positions.
pub(super) async fn add(
    transaction: &Client,
    clicks: impl Iterator<Item = (&str, i64)>,
) -> Result<(), Error> {
    let mut pages = BTreeMap::<_, Vec<_>>::new();
    for (host, position) in clicks {
        pages.entry((host, position >> PAGE_BITS)).or_default().push(position);
    }
    let mut positions = Vec::new();
    let (hosts, firsts, lasts): (Vec<_>, Vec<_>, Vec<_>) = pages
        .into_iter()
        .map(|((host, _), own)| {
            let first = positions.len() as i32 + 1;
            positions.extend(own);
            (host, first, positions.len() as i32)
        })
        .collect();
    let sql = format!(
        "INSERT INTO hopd_feed SELECT host, $4[first] >> {PAGE_BITS}, $4[first:last]
         FROM unnest($1, $2, $3) page(host, first, last) {ADD_TO_PAGE}"
    );
    let parameters = params![hosts, firsts, lasts, positions];
    transaction.execute_typed(&sql, &parameters).await.map(drop)
}

/// Moves the clicks of each link from its old host to its new one.
pub(super) async fn move_links(
    transaction: &Client,
    moves: Vec<(Uuid, String, String)>,
) -> Result<(), Error> {
    if moves.is_empty() {
        return Ok(());
    }
    let (links, old_hosts, new_hosts): (Vec<_>, Vec<_>, Vec<_>) = moves.into_iter().collect();
    let pages = format!(
        "SELECT host, position >> {PAGE_BITS} AS page, array_agg(position ORDER BY position) AS positions
         FROM unnest($1, $2) link(id, host) JOIN click_events ON link_id = link.id WHERE position IS NOT NULL GROUP BY 1, 2"
    );
    let remove = format!(
        "WITH rest AS (
             SELECT host, page, ARRAY(SELECT unnest(f.positions) EXCEPT SELECT unnest(moved.positions) ORDER BY 1) AS positions
             FROM ({pages}) moved JOIN hopd_feed f USING (host, page)),
         emptied AS (DELETE FROM hopd_feed f USING rest WHERE (f.host, f.page) = (rest.host, rest.page) AND rest.positions = '{{}}')
         UPDATE hopd_feed f SET positions = rest.positions FROM rest
         WHERE (f.host, f.page) = (rest.host, rest.page) AND rest.positions <> '{{}}'"
    );
    let add = format!("INSERT INTO hopd_feed {pages} {ADD_TO_PAGE}");
    for (sql, hosts) in [(remove, old_hosts), (add, new_hosts)] {
        let parameters = params![links, hosts];
        transaction.execute_typed(&sql, &parameters).await?;
    }
    Ok(())
}

/// The next positions that may be those of the members' clicks. Some may be of clicks that have been
/// deleted, or of links that have just left.
pub async fn positions_after(
    client: &Client,
    members: &Members,
    position: i64,
    limit: usize,
) -> Result<Vec<i64>, Error> {
    let Some(hosts) = members.hosts() else {
        let sql = format!(
            "SELECT ARRAY(SELECT position FROM click_events WHERE position > $1 ORDER BY 1 LIMIT {limit})"
        );
        return client.query_typed_one(&sql, &params![position]).await?.try_get(0);
    };
    let sql = format!(
        "SELECT ARRAY(
             SELECT position FROM unnest($2) wanted(host), LATERAL (
                 SELECT position FROM (
                     SELECT unnest(positions) AS position FROM (
                         SELECT positions FROM hopd_feed WHERE host = wanted.host AND page >= $1 >> {PAGE_BITS}
                         ORDER BY page LIMIT {limit} + 1) pages) listed
                 WHERE position > $1 LIMIT {limit}) of_host
             UNION SELECT position FROM unnest($3) joined, LATERAL (
                 SELECT position FROM click_events WHERE link_id = joined OFFSET 0) of_link WHERE position > $1
             ORDER BY 1 LIMIT {limit})"
    );
    let parameters = params![position, hosts, members.joined];
    client.query_typed_one(&sql, &parameters).await?.try_get(0)
}

/// Deletes the pages from before the first click that is still kept.
pub async fn prune(client: &Client) -> Result<(), Error> {
    let sql = format!(
        "DELETE FROM hopd_feed WHERE page < (
             SELECT coalesce(min(position), (extract(epoch FROM now()) * 1000000)::bigint) >> {PAGE_BITS} FROM click_events)"
    );
    client.batch_execute(&sql).await
}
