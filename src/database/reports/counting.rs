//! Adds clicks to their links' totals and to the rollups.

use tokio_postgres::{Client, Error};
use uuid::Uuid;

use super::{
    Counts, Dimension, Quarter,
    rollups::{Changes, Period, Scope},
    totals::add_to_totals_and_group,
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

/// The scopes that a link's clicks count towards, besides its own and that of all links.
pub(super) struct Groups {
    pub(super) domain: Scope,
    pub(super) tags: Vec<Scope>,
}

/// Counts clicks that are in the order of their times. The caller holds the [lock](super::lock).
pub async fn count(transaction: &Client, clicks: &[Countable<'_>]) -> Result<Vec<Counted>, Error> {
    let groups = add_to_totals_and_group(transaction, clicks).await?;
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
    for (click, &first) in by_link {
        let Groups { domain, tags } = &groups[&click.link];
        add(click, first, FirstVisit::OnLink, Scope::link(click.link), &mut of_links);
        tags.iter().for_each(|&tag| add(click, first, FirstVisit::OnLink, tag, &mut of_groups));
        add(click, first, FirstVisit::OnDomain, *domain, &mut of_groups);
        add(click, first, FirstVisit::Anywhere, Scope::ALL, &mut of_groups);
        of_links.write_if_many(transaction).await?;
        of_groups.write_if_many(transaction).await?;
    }
    of_links.write(transaction).await?;
    of_groups.write(transaction).await?;

    // A position is also a time, so it is not given out again after a restore or a failover.
    let next = "SELECT greatest(max(position) + 1, (extract(epoch FROM clock_timestamp()) * 1000000)::bigint) FROM click_events";
    let next: i64 = transaction.query_typed_one(next, &[]).await?.try_get(0)?;
    Ok((next..)
        .zip(firsts)
        .map(|(position, first)| Counted { position, first_visit: first as i16 })
        .collect())
}

fn add(
    click: &Countable,
    first: FirstVisit,
    needed: FirstVisit,
    scope: Scope,
    changes: &mut Changes,
) {
    let counts = match click.is_bot {
        true => Counts { bots: 1, ..Counts::default() },
        false => Counts {
            clicks: 1,
            bots: 0,
            refused: (click.status >= 400).into(),
            visitors: (first >= needed).into(),
            wider_visitors: (first > needed).into(),
        },
    };
    for period in Period::both_at(click.at) {
        let tally = changes.to(scope, period);
        tally.add_to_quarter(Quarter::of(click.at), counts);
        for ((dimension, _), value) in Dimension::ALL.into_iter().zip(click.values) {
            tally.add_to_value(dimension, value, counts);
        }
    }
}
