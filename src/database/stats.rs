//! The queries behind click reports.

use std::collections::HashMap;

use jiff::civil::Date;
use serde::Deserialize;
use tokio_postgres::{
    Client, Error,
    types::{Json, Type},
};
use uuid::Uuid;

use super::{Transaction, schema::ReportSql};
use crate::link::Moment;

/// Which clicks a report is about.
#[derive(Clone, Copy)]
pub struct ReportScope {
    pub link: Option<Uuid>,
    pub since: Moment,
}

/// A report's totals. Postgres adds them up, so that only these few rows are transferred. All
/// fields but `days` leave out bots.
#[derive(Debug, Default, Deserialize)]
pub struct Totals {
    pub days: Vec<DayTotals>,
    pub countries: Vec<(String, i64)>,
    pub referrers: Vec<(String, i64)>,
    pub devices: Vec<(String, i64)>,
    /// The clicks on each target, named as by [`ReportSql::served_by`]. Unlike the lists above, it
    /// is not cut to the top few, and it is filled only in a report on one link.
    pub served_by: Vec<(String, i64)>,
}

#[derive(Debug, Deserialize)]
pub struct DayTotals {
    pub day: Date,
    pub clicks: i64,
    pub bots: i64,
    pub refused: i64,
}

const DAY: &str = "(occurred_at AT TIME ZONE 'UTC')::date";
const IN_SCOPE: &str = "FROM click_events WHERE ($1 IS NULL OR link_id = $1) AND occurred_at >= $2";

impl ReportScope {
    async fn query(self, client: &Client, sql: &str) -> Result<Vec<tokio_postgres::Row>, Error> {
        client
            .query_typed(
                sql,
                &[(&self.link, Type::UUID), (&self.since.timestamp(), Type::TIMESTAMPTZ)],
            )
            .await
    }

    pub async fn totals(self, client: &Transaction<'_>, top: usize) -> Result<Totals, Error> {
        let ReportSql { is_refused, served_by, .. } = client.schema.report_sql();
        let served_by = if self.link.is_some() { served_by } else { "NULL::text" };
        let ranked = |column: &str, limit: &dyn std::fmt::Display| {
            format!(
                "ARRAY(SELECT json_build_array({column}, sum(n)) FROM groups WHERE NOT is_bot AND {column} IS NOT NULL
                 GROUP BY {column} ORDER BY sum(n) DESC, {column} COLLATE \"C\" LIMIT {limit})"
            )
        };
        let [countries, devices] = ["country", "device"].map(|it| ranked(it, &top));
        // Referrers get their own subquery. There are so many that grouping by them too would put
        // nearly every click in a group of its own.
        let referrers = format!(
            "ARRAY(SELECT json_build_array(referrer_host, count(*)) {IN_SCOPE} AND NOT is_bot AND referrer_host <> ''
             GROUP BY referrer_host ORDER BY count(*) DESC, referrer_host COLLATE \"C\" LIMIT {top})"
        );
        let targets = ranked("served_by", &"ALL");
        let sql = format!(
            "WITH groups (day, is_bot, is_refused, country, device, served_by, n) AS MATERIALIZED (
                 SELECT {DAY}, is_bot, {is_refused}, country, device, {served_by}, count(*)
                 {IN_SCOPE} GROUP BY 1, 2, 3, 4, 5, 6),
             days AS (
                 SELECT day, sum(n * (NOT is_bot)::int) AS clicks, sum(n * is_bot::int) AS bots,
                        sum(n * (is_refused AND NOT is_bot)::int) AS refused
                 FROM groups GROUP BY day)
             SELECT json_build_object('days', ARRAY(SELECT to_json(days) FROM days ORDER BY day),
                 'countries', {countries}, 'referrers', {referrers}, 'devices', {devices}, 'served_by', {targets})"
        );
        let rows = self.query(client, &sql).await?;
        rows.first().map_or(Ok(Totals::default()), |row| row.try_get(0).map(|Json(totals)| totals))
    }

    /// The number of distinct visitors on each day. A visitor's hash changes daily, so they cannot
    /// be counted over a longer period.
    pub async fn visitors(self, client: &Transaction<'_>) -> Result<HashMap<Date, i64>, Error> {
        let sql = format!(
            "SELECT day, count(visitor_hash) FROM (SELECT DISTINCT {DAY} AS day, visitor_hash {IN_SCOPE} AND NOT is_bot) v GROUP BY day"
        );
        self.query(client, &sql)
            .await?
            .iter()
            .map(|row| Ok((row.try_get(0)?, row.try_get(1)?)))
            .collect()
    }

    /// The links with the most clicks, not counting bots. Each is named by the source that it had
    /// when it was last clicked.
    pub async fn top_links(
        self,
        client: &Transaction<'_>,
        limit: usize,
    ) -> Result<Vec<(String, i64)>, Error> {
        let ReportSql { sources, .. } = client.schema.report_sql();
        let sql = format!(
            "SELECT coalesce(source, link_id::text), clicks FROM (
                 SELECT link_id, count(*) AS clicks {IN_SCOPE} AND NOT is_bot GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT {limit}) top
             LEFT JOIN {sources} USING (link_id) ORDER BY 2 DESC, 1"
        );
        self.query(client, &sql)
            .await?
            .iter()
            .map(|row| Ok((row.try_get(0)?, row.try_get(1)?)))
            .collect()
    }
}
