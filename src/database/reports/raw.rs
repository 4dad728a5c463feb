//! Counts rows of `click_events`. That is needed for the minutes at either end of a report, and for
//! the whole report in a database that has no rollups. Postgres does the adding up.

use std::{future::ready, ops::Range, pin::pin};

use futures_util::TryStreamExt;
use tokio_postgres::{Error, RowStream};

use super::{
    Counts, Dimension, Members, Quarter, Subject, Tally, Unnamed,
    backlog::counted_part,
    ranked_link,
    tally::{Change, MAX_VALUES, ValueCount},
    totals::SHOWN_SOURCE,
    visitors::FirstVisit,
};
use crate::{
    database::{HOST_OF_SOURCE, Transaction, postgres::params, schema::ReportSql},
    link::Moment,
};

/// Of a dimension, as many values are read as rollups would have: [`MAX_VALUES`] for each day with
/// clicks. They are never more than this, which is as many as a report can list.
const MAX_VALUES_READ: usize = 100_000;
const PEOPLE_AND_BOTS: &str =
    "count(*) FILTER (WHERE NOT is_bot) AS clicks, count(*) FILTER (WHERE is_bot) AS bots";

pub(super) struct Rows<'a> {
    pub transaction: &'a Transaction<'a>,
    pub subject: &'a Subject,
    pub members: &'a Members,
    pub period: &'a Range<Moment>,
    pub set: RowSet,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum RowSet {
    All,
    /// Those that are in the rollups, counted exactly as the rollups count them.
    RolledUp,
    Backlog,
}

impl Rows<'_> {
    /// The `FROM` and `WHERE` clauses, in terms of the parameters of [`query`](Self::query).
    fn selection(&self) -> String {
        let ReportSql { host, tags, sources, .. } = self.transaction.schema.report_sql();
        let on_hosts = format!(
            "SELECT l.id FROM links l JOIN domains d ON d.id = l.domain_id WHERE {host} = ANY ($4)"
        );
        let set = match self.set {
            RowSet::All => "true",
            RowSet::RolledUp => "position IS NOT NULL",
            RowSet::Backlog => "position IS NULL",
        };
        let links = match self.subject {
            Subject::All => "true".into(),
            Subject::Link(_) => "link_id = $3".into(),
            Subject::Domains { .. } if self.set == RowSet::RolledUp => {
                format!("link_id IN (SELECT link_id FROM link_click_totals WHERE {})", Members::condition(4))
            }
            Subject::Domains { tag: Some(_), .. } => format!("link_id IN ({on_hosts} AND $5 = ANY ({tags}))"),
            // A link that is gone, or is in a file, is known only by the source that was clicked.
            Subject::Domains { tag: None, .. } => format!(
                "link_id IN ({on_hosts} UNION SELECT link_id FROM {sources} WHERE NOT EXISTS (SELECT FROM links WHERE id = link_id)
                     AND {HOST_OF_SOURCE} = ANY ($4))"),
        };
        format!(
            "FROM click_events WHERE occurred_at >= $1 AND occurred_at < $2 AND {set} AND {links}"
        )
    }

    async fn query(&self, sql: &str) -> Result<RowStream, Error> {
        let link = if let Subject::Link(id) = self.subject { Some(id) } else { None };
        let [start, end] = [self.period.start, self.period.end].map(Moment::timestamp);
        let own = params![start, end, link];
        let parameters = [&own[..], &self.members.parameters()].concat();
        self.transaction.query_typed_raw(sql, parameters).await
    }

    /// Whether a row is its visitor's first click of the UTC day.
    fn is_first_visit(&self) -> String {
        let needed = FirstVisit::needed_for(self.subject);
        if self.set == RowSet::RolledUp {
            return format!("first_visit >= {}", needed as i16);
        }
        let link = if needed == FirstVisit::OnLink { ", link_id" } else { "" };
        format!(
            "visitor_hash IS NOT NULL AND 1 = row_number() OVER (
                PARTITION BY (occurred_at AT TIME ZONE 'UTC')::date, visitor_hash, is_bot{link} ORDER BY occurred_at)"
        )
    }

    pub async fn add_to(&self, tally: &mut Tally, dimensions: &[Dimension]) -> Result<(), Error> {
        let ReportSql { is_refused, served_by, .. } = self.transaction.schema.report_sql();
        let column = |&dimension: &Dimension| match Dimension::ALL[dimension as usize] {
            (Dimension::ServedBy, _) => served_by,
            (_, column) => column,
        };
        let each = |text: &dyn Fn(usize, &str) -> String| -> String {
            dimensions.iter().map(column).enumerate().map(|(n, column)| text(n, column)).collect()
        };
        let values =
            each(&|n, column| format!(", coalesce({}, '') AS value_{n}", counted_part(column)));
        let names = each(&|n, _| format!(", value_{n}"));
        let cases = each(&|n, _| format!("WHEN value_{n} IS NOT NULL THEN {n} "));
        // One pass groups the rows by quarter, and by each dimension on its own.
        let sql = format!(
            "WITH clicks AS (
                 SELECT floor(date_part('epoch', occurred_at) / {quarter})::bigint AS quarter, is_bot,
                     {is_refused} AS is_refused, {is_first} AS is_first {values} {selection}),
             groups AS (
                 SELECT quarter, CASE {cases} ELSE -1 END AS dimension, coalesce(NULL {names}) AS value, {PEOPLE_AND_BOTS},
                     count(*) FILTER (WHERE is_refused AND NOT is_bot) AS refused,
                     count(*) FILTER (WHERE is_first AND NOT is_bot) AS visitors
                 FROM clicks GROUP BY GROUPING SETS (quarter {names})),
             most AS (SELECT least({MAX_VALUES} * count(DISTINCT quarter * {quarter} / 86400), {MAX_VALUES_READ}) FROM groups)
             SELECT quarter, dimension, CASE WHEN rank <= (TABLE most) THEN value END,
                 sum(clicks)::bigint, sum(bots)::bigint, sum(refused)::bigint, sum(visitors)::bigint, max(clicks + bots)
             FROM (SELECT *, row_number() OVER (PARTITION BY dimension ORDER BY clicks + bots DESC, value) AS rank
                   FROM groups WHERE value IS DISTINCT FROM '') ranked
             GROUP BY 1, 2, 3",
            quarter = Quarter::SECONDS,
            is_first = self.is_first_visit(),
            selection = self.selection(),
        );
        let mut rows = pin!(self.query(&sql).await?);
        while let Some(row) = rows.try_next().await? {
            let counts = Counts {
                clicks: row.try_get(3)?,
                bots: row.try_get(4)?,
                refused: row.try_get(5)?,
                visitors: row.try_get(6)?,
                wider_visitors: 0,
            };
            if let Some(quarter) = row.try_get(0)? {
                tally.add_to_quarter(Quarter(quarter), counts);
                continue;
            }
            let dimension = dimensions[row.try_get::<_, i32>(1)? as usize];
            let Counts { clicks, bots, .. } = counts;
            if let Some(value) = row.try_get(2)? {
                let count = ValueCount { clicks, bots, discount: 0 };
                tally.add_to_value(dimension, value, count, Change::Add);
            } else {
                // All that are left out could be spellings of one UTM value.
                let margin = if dimension.is_utm() { clicks + bots } else { row.try_get(7)? };
                tally.add_unnamed(dimension, Unnamed { clicks, bots, margin }, Change::Add);
            }
        }
        Ok(())
    }

    /// `has_totals` says whether the database has hopd's own table of them.
    pub async fn top_links(
        &self,
        limit: usize,
        has_totals: bool,
    ) -> Result<Vec<(String, Counts)>, Error> {
        let (source, sources) = if has_totals {
            (SHOWN_SOURCE, "link_click_totals t")
        } else {
            ("source", self.transaction.schema.report_sql().sources)
        };
        let sql = format!(
            "SELECT coalesce({source}, link_id::text), clicks, bots FROM (
                 SELECT link_id, {PEOPLE_AND_BOTS} {} GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT {limit}) top
             LEFT JOIN {sources} USING (link_id)",
            self.selection()
        );
        self.query(&sql).await?.and_then(|row| ready(ranked_link(&row))).try_collect().await
    }
}
