//! Judges one link by what the pipeline answers for it.

use percent_encoding::utf8_percent_encode;

use crate::{
    database::{Caller, LinkRow},
    files::{ANY_HOST, ENCODED_IN_REQUESTS},
    link::{
        Domain, DomainRecord, Moment, Scheme, Snapshot,
        fields::{Cause, Field, Remark},
    },
    manage::{Editor, Serving},
    resolve::dry_run::{Answerer, Chain, DryRun, Hop, MAX_HOPS},
    visitor::Geo,
};

#[derive(Default)]
pub(super) struct Outcome {
    pub warnings: Vec<Remark>,
    /// Set if the link is part of a loop that every visitor would enter.
    pub closed_loop: Option<Remark>,
    pub leads_to_own_host: bool,
    pub leaves_domain: bool,
}

pub(super) struct Candidate<'a> {
    pub row: &'a LinkRow,
    pub link: Snapshot<'a>,
    /// The targets that only some of its visitors are sent to.
    pub others: Vec<&'a [u8]>,
}

impl Candidate<'_> {
    pub fn outcome(&self, editor: &Editor, now: Moment, run: &mut DryRun) -> Outcome {
        let (Self { row, link, others }, Editor { serving, transaction }) = (self, editor);
        let mut outcome =
            Outcome { warnings: unanswerable_rules(link, serving), ..Outcome::default() };
        run.now = link.starts_at.map_or(now, |start| start.max(now));
        let (url, own) = (url_of(row, serving, run), Answerer::Link(row.id));
        let to_itself =
            || format!("some visitors would be sent to {url} itself, so they get an error instead");
        let first = run.ask(url.clone());
        if first.by != own && first.skipped_self_redirect {
            if link.program.0.is_empty() {
                outcome.closed_loop = Some(Cause::Loop(format!("{url} -> {url}")).into());
                outcome.leads_to_own_host = true;
            } else {
                outcome.warnings.push(to_itself().into());
            }
            return outcome;
        }
        outcome.warnings.extend(hidden(row, &first));
        if first.by != own || first.is_not_found {
            return outcome;
        }
        let chain = run.follow(first.clone());
        outcome.leads_to_own_host = chain.hops.len() > 1;
        outcome.leaves_domain =
            chain.hops.iter().any(|it| domain_of(it, run).is_none_or(|it| it.id != row.domain_id));
        if let Some(next) =
            chain.hops.get(1).filter(|it| it.skipped_self_redirect && it.is_not_found)
        {
            let why = format!(
                "it leads to {}, which is not found, since that would redirect to itself",
                next.url
            );
            outcome.warnings.push(why.into());
        }
        // What another tenant's links will do later is not this caller's to know.
        let is_shown_loop = |chain: &Chain, run: &DryRun| {
            let is_shown = |hop| run.now == now || is_visible(hop, transaction.caller, run);
            chain.is_endless && chain.hops.iter().all(is_shown)
        };
        let mut looping = Some(chain).filter(|it| is_shown_loop(it, run));
        let is_closed = |chain: &mut Chain| {
            let is_own =
                chain.hops.len() > MAX_HOPS || chain.hops[1..].iter().any(|it| it.by == own);
            is_own && chain.is_endless_for_all()
        };
        let closed = looping.take_if(is_closed);
        outcome.closed_loop =
            closed.map(|it| Cause::Loop(describe(&it, transaction.caller, run)).into());
        let looping = looping.or_else(|| {
            others.iter().find_map(|target| {
                let location = Some(String::from_utf8_lossy(target).into());
                Some(run.follow(Hop { location, ..first.clone() }))
                    .filter(|it| is_shown_loop(it, run))
            })
        });
        let warning = looping.map(|chain| match &chain.hops[..] {
            [_, next] if next.url == url => to_itself(),
            _ => {
                let urls = describe(&chain, transaction.caller, run);
                format!("some visitors would be sent in a loop: {urls}")
            }
        });
        outcome.warnings.extend(warning.map(Remark::from));
        outcome
    }
}

fn hidden(row: &LinkRow, first: &Hop) -> Option<Remark> {
    let by = match first.by {
        Answerer::File(..) => "an entry of a link file",
        Answerer::Static => "a static file",
        Answerer::RootTarget => "the domain's root target",
        _ => return None,
    };
    let (path, answer) = (row.typed_path(), first.summary());
    Some(format!("{by} answers {path} before this link does, with {answer}").into())
}

pub(super) fn domain_of<'a>(hop: &Hop, run: &'a DryRun) -> Option<&'a Domain> {
    run.table.domain_of(Scheme::split_url(&hop.url).map_or(ANY_HOST, |it| it.1))
}

fn is_visible(hop: &Hop, caller: &Caller, run: &DryRun) -> bool {
    caller.sees(domain_of(hop, run).map_or(DomainRecord::DEFAULT, Domain::name))
}

/// The loop's URLs, as far as the first that is another tenant's.
pub(super) fn describe(chain: &Chain, caller: &Caller, run: &DryRun) -> String {
    let Some(at) = chain.hops.iter().position(|it| !is_visible(it, caller, run)) else {
        return chain.describe();
    };
    Vec::from_iter(chain.hops[..=at].iter().map(|it| it.url.as_str()).chain(["…"])).join(" -> ")
}

/// A link of the default domain is tried on the public host, if that is known.
fn url_of(row: &LinkRow, serving: &Serving, run: &mut DryRun) -> String {
    let source = utf8_percent_encode(&row.source(), ENCODED_IN_REQUESTS).to_string();
    let public = serving.public_host.as_ref().map(|it| it.as_str());
    let path = Scheme::split_url(&source).map_or(&*source, |it| it.2);
    match public.filter(|host| row.host.is_none() && run.domain_of(host) == Some(row.domain_id)) {
        Some(host) => format!("https://{host}{path}"),
        None if row.host.is_none() && path.starts_with("//") => format!("https://{ANY_HOST}{path}"),
        None => source,
    }
}

fn unanswerable_rules(link: &Snapshot, serving: &Serving) -> Vec<Remark> {
    let geo = serving.table.geo.as_deref();
    let level = link.program.geo_levels().find(|&it| Geo::why_unavailable(geo, it).is_some());
    let lacks_redis = link.program.asks_if_returning() && !serving.has_redis;
    let causes =
        level.map(Cause::NoGeoData).into_iter().chain(lacks_redis.then_some(Cause::NoRedis));
    causes.map(|cause| Remark::at(Field::Rules, cause)).collect()
}
