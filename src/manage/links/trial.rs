//! Asks the pipeline whether links that have just been written answer as their owner means.

use percent_encoding::utf8_percent_encode;

use super::{Change, LinkView};
use crate::{
    database::{LinkRow, native::links},
    files::{ANY_HOST, ENCODED_IN_REQUESTS},
    link::{
        Moment, Scheme, Snapshot, StoredKey, StoredLink,
        fields::{Cause, Field, Remark},
    },
    manage::{Editor, Error, Pace, Serving},
    resolve::{
        Pipeline,
        dry_run::{Answerer, Chain, DryRun, Reader},
    },
    table::HostTable,
    visitor::Geo,
};

/// How many links share their lookups. What those read is in memory together.
const LINKS_AT_ONCE: usize = 256;

/// Sees the database as its editor's transaction does.
pub struct Trial<'a> {
    pub editor: &'a Editor<'a>,
    reader: Reader<'a>,
    run: DryRun,
    now: Moment,
}

#[derive(Default)]
pub struct Outcome {
    pub warnings: Vec<Remark>,
    /// Set if the link is part of a loop that every visitor would enter.
    pub closed_loop: Option<Remark>,
    leads_to_own_host: bool,
}

impl<'a> Trial<'a> {
    pub async fn begin(editor: &'a Editor<'a>) -> Result<Self, Error> {
        let Serving { table, public_host, .. } = editor.serving;
        let (mut reader, now) = (Reader::from(&editor.transaction), Moment::now());
        // A loop on a domain that is not verified yet would otherwise be found by its first visitors.
        reader.verified_for = Some(editor.caller);
        let mut run = DryRun::new(HostTable::clone(table), Pipeline::default(), now);
        run.other_hosts.extend(public_host.as_ref().map(|it| it.as_str().into()));
        run.read_domains(reader).await?;
        Ok(Self { editor, reader, run, now })
    }

    /// Adds its warnings to one link, and fails if the write has closed a loop.
    pub async fn of_one(editor: &'a Editor<'a>, link: &mut LinkView) -> Result<(), Error> {
        let mut trial = Self::begin(editor).await?;
        let mut outcome = trial.outcomes(&[&link.row]).await?.remove(0);
        // Of two writes that close a loop between them, the second must see the first.
        if outcome.leads_to_own_host && link.change == Change::Answer {
            links::take_turn(editor, link.row.domain_id).await?;
            outcome = trial.outcomes(&[&link.row]).await?.remove(0);
        }
        outcome.apply_to(link)
    }

    /// Like [`of_one`](Self::of_one), for many. `name` says which link an error is about.
    pub async fn of_all(
        &mut self,
        links: &mut [LinkView],
        name: impl Fn(usize, &LinkRow) -> String,
    ) -> Result<(), Error> {
        let outcomes = self.outcomes(&Vec::from_iter(links.iter().map(|it| &it.row))).await?;
        for (index, (link, outcome)) in links.iter_mut().zip(outcomes).enumerate() {
            outcome.apply_to(link).map_err(|why| why.about(&name(index, &link.row)))?;
        }
        Ok(())
    }

    pub async fn outcomes(&mut self, rows: &[&LinkRow]) -> Result<Vec<Outcome>, Error> {
        let (mut outcomes, mut pace) = (Vec::new(), Pace::default());
        for rows in rows.chunks(LINKS_AT_ONCE) {
            let links =
                Vec::from_iter(rows.iter().map(|row| (*row, row.payload(&row.lookup_key, None))));
            let key = |row: &LinkRow| StoredKey::new(row.domain_id, row.lookup_key.as_bytes());
            self.run.start_afresh(links.iter().map(|(row, payload)| (key(row), payload.clone())));
            let (serving, now) = (self.editor.serving, self.now);
            let attempt = |run: &mut DryRun, (row, payload): &(&LinkRow, Vec<u8>)| {
                let link = StoredLink::unpack(payload).map_or(Snapshot::DISABLED, |it| it.snapshot);
                run.now = link.starts_at.map_or(now, |start| start.max(now));
                Outcome::of(row, &link, serving, run)
            };
            outcomes.extend(self.run.settle(Some(self.reader), &links, attempt).await?);
            pace.keep().await;
        }
        Ok(outcomes)
    }
}

impl Outcome {
    fn of(row: &LinkRow, link: &Snapshot, serving: &Serving, run: &mut DryRun) -> Self {
        let mut outcome = Self { warnings: unanswerable_rules(link, serving), ..Self::default() };
        let (url, own) = (url_of(row, serving, run), Answerer::Link(row.id));
        let first = run.ask(url.clone());
        if first.by != own && first.skipped_self_redirect {
            outcome.closed_loop = Some(Cause::Loop(format!("{url} -> {url}")).into());
            return outcome;
        }
        let hidden_by = match first.by {
            Answerer::File(..) => Some("an entry of a link file"),
            Answerer::Static => Some("a static file"),
            Answerer::RootTarget => Some("the domain's root target"),
            _ => None,
        };
        if let Some(by) = hidden_by {
            let why = format!(
                "{by} answers {} before this link does, with {}",
                row.typed_path(),
                first.summary()
            );
            outcome.warnings.push(why.into());
        }
        if first.by != own || first.is_not_found {
            return outcome;
        }
        let returns = |chain: &Chain| chain.hops[1..].iter().any(|it| it.by == own);
        let chain = run.follow(first.clone());
        outcome.leads_to_own_host = chain.hops.len() > 1;
        if chain.is_endless && returns(&chain) && link.program.0.is_empty() {
            outcome.closed_loop = Some(Cause::Loop(chain.describe()).into());
            return outcome;
        }
        // Rules and splits send only some visitors each way.
        let others = link.program.targets().chain(link.expired_target).map(|target| {
            let mut hop = first.clone();
            hop.location = Some(String::from_utf8_lossy(target).into());
            run.follow(hop)
        });
        if let Some(chain) = [chain].into_iter().chain(others).find(|it| it.is_endless) {
            outcome.warnings.push(
                format!("some visitors would be sent in a loop: {}", chain.describe()).into(),
            );
        }
        outcome
    }

    /// A loop that was there already does not stop an edit of a title.
    fn apply_to(self, link: &mut LinkView) -> Result<(), Error> {
        link.warnings.extend(self.warnings);
        match self.closed_loop {
            Some(why) if link.change == Change::Answer => {
                return Err(Remark::at(Field::Target, why).into());
            }
            other => link.warnings.extend(other),
        }
        Ok(())
    }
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
