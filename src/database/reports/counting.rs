//! Adds clicks to their links' totals and to the rollups.

use tokio_postgres::{Client, Error};
use uuid::Uuid;

use super::{
    Counts, Dimension, Quarter, Tally,
    changes::Changes,
    feed_index,
    rollups::{Key, Period, Scope},
    tally::{Change, MAX_VALUES, ValueCount},
    totals::{self, Groups},
    visitors::{self, FirstVisit, Visit},
};
use crate::{database::Click, link::Moment};

/// What counting needs of a click, whether it comes from the spool or is stored already.
pub struct Countable<'a> {
    pub(super) link: Uuid,
    pub(super) source: &'a str,
    /// A click that is stored already is also in its link's total.
    pub(super) is_stored: bool,
    pub(super) at: Moment,
    pub(super) status: i16,
    pub(super) is_bot: bool,
    pub(super) visitor_hash: Option<&'a [u8]>,
    /// In the order of [`Dimension::ALL`].
    pub(super) values: [&'a str; 10],
}

impl<'a> From<&'a Click<'a>> for Countable<'a> {
    fn from(click: &'a Click) -> Self {
        let Click { device, browser, os, language, referrer_host, .. } = *click;
        let [utm_source, utm_medium, utm_campaign] = click.utm.map(Option::unwrap_or_default);
        let [country, served_by] = [click.country, click.served_by].map(Option::unwrap_or_default);
        Self {
            link: click.link_id,
            source: click.source,
            is_stored: false,
            at: Moment(click.at),
            status: click.status,
            is_bot: click.is_bot(),
            visitor_hash: Some(&click.visitor_hash),
            values: [
                country,
                referrer_host,
                device,
                browser,
                os,
                language,
                served_by,
                utm_source,
                utm_medium,
                utm_campaign,
            ],
        }
    }
}

/// The values of two columns of `click_events`, which say that a click has been counted.
pub struct Counted {
    pub position: i64,
    pub first_visit: i16,
}

/// Counts clicks that are in the order of their times. The caller holds the [lock](super::lock).
pub async fn count(transaction: &Client, clicks: &[Countable<'_>]) -> Result<Vec<Counted>, Error> {
    let groups = totals::add(transaction, clicks).await?;
    let visits = Vec::from_iter(clicks.iter().map(|click| {
        let visitor_hash = click.visitor_hash.filter(|_| !click.is_bot)?;
        Some(Visit {
            at: click.at,
            visitor_hash,
            link: Scope::link(click.link),
            domain: groups[&click.link].domain,
        })
    }));
    let firsts = visitors::record(transaction, &visits).await?;

    // The links' rollups are many and small, and are written as they are finished. The others are
    // few and large, and are best written once.
    let mut by_link = Vec::from_iter(clicks.iter().zip(&firsts));
    by_link.sort_by_key(|(click, _)| click.link);
    let (mut of_links, mut of_groups) = (Changes::default(), Changes::default());
    for run in by_link.chunk_by(|(a, _), (b, _)| LinkQuarter::key(a) == LinkQuarter::key(b)) {
        let mut sum = LinkQuarter::new(run[0].0);
        for &(click, &first) in run.iter() {
            sum.add(click, first);
        }
        let groups = &groups[&sum.link];
        for period in [Period::quarter_at, Period::day_at].map(|at| at(sum.quarter.start())) {
            sum.add_to(period, groups, &mut of_links, &mut of_groups);
        }
        of_links.write_if_many(transaction).await?;
        of_groups.write_if_many(transaction).await?;
    }
    of_links.write(transaction).await?;
    of_groups.write(transaction).await?;

    // A position is also a time, so it is not given out again after a restore or a failover.
    let next = "SELECT greatest(max(position) + 1, (extract(epoch FROM clock_timestamp()) * 1000000)::bigint) FROM click_events";
    let next: i64 = transaction.query_typed_one(next, &[]).await?.try_get(0)?;
    let hosts = clicks.iter().map(|click| groups[&click.link].host.as_str());
    feed_index::add(transaction, hosts.zip(next..)).await?;
    Ok((next..)
        .zip(firsts)
        .map(|(position, first)| Counted { position, first_visit: first as i16 })
        .collect())
}

/// One link's clicks in one quarter of an hour. They are added up first, and then added to each scope.
pub(super) struct LinkQuarter {
    pub link: Uuid,
    pub quarter: Quarter,
    counts: Counts,
    /// How many were their visitor's first click on any link.
    first_anywhere: i64,
    values: Tally,
}

impl LinkQuarter {
    pub fn key(click: &Countable) -> (Uuid, Quarter) {
        (click.link, Quarter::of(click.at))
    }

    /// An empty sum, to which `click` belongs.
    pub fn new(click: &Countable) -> Self {
        let (link, quarter) = Self::key(click);
        let (counts, values) = Default::default();
        Self { link, quarter, counts, first_anywhere: 0, values }
    }

    pub fn add(&mut self, click: &Countable, first: FirstVisit) {
        let (clicks, bots) = (i64::from(!click.is_bot), i64::from(click.is_bot));
        let if_person = |holds: bool| clicks * i64::from(holds);
        self.counts += Counts {
            clicks,
            bots,
            refused: if_person(click.status >= 400),
            visitors: if_person(first >= FirstVisit::OnLink),
            wider_visitors: if_person(first >= FirstVisit::OnDomain),
        };
        self.first_anywhere += if_person(first == FirstVisit::Anywhere);
        let count = ValueCount { clicks, bots, discount: 0 };
        for ((dimension, _), value) in Dimension::ALL.into_iter().zip(click.values) {
            self.values.add_to_value(dimension, value, count, Change::Add);
        }
        self.values.bound(MAX_VALUES, Dimension::ALL.len());
    }

    pub fn add_to(
        &self,
        period: Period,
        groups: &Groups,
        of_links: &mut Changes,
        of_groups: &mut Changes,
    ) {
        let add = |changes: &mut Changes, scope, counts, wanted: fn(Dimension) -> bool| {
            changes.edit(Key(scope, period), Change::Add, |tally| {
                tally.add_to_quarter(self.quarter, counts);
                tally.add_values(&self.values, Change::Add, wanted);
            });
        };
        let on_link = self.counts;
        let on_domain = Counts {
            visitors: on_link.wider_visitors,
            wider_visitors: self.first_anywhere,
            ..on_link
        };
        let anywhere = Counts { visitors: self.first_anywhere, wider_visitors: 0, ..on_link };
        add(of_links, Scope::link(self.link), on_link, |_| true);
        let tags = groups.tags.iter().map(|&tag| (tag, on_link));
        for (scope, counts) in tags.chain([(groups.domain, on_domain), (Scope::ALL, anywhere)]) {
            add(of_groups, scope, counts, Dimension::is_counted_for_groups);
        }
    }
}
