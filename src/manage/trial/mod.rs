//! Asks the pipeline whether links that have just been written answer as their owner means.

mod candidate;

use std::collections::BTreeSet;

use hashbrown::HashMap;
use uuid::Uuid;

use self::candidate::{Candidate, Outcome, describe, domain_of};
use super::{
    Editor, Error, Serving,
    links::{Change, LinkView},
};
use crate::{
    database::{
        LinkRow, Position,
        native::{links, lookup},
    },
    files::ANY_HOST,
    link::{
        DomainRecord, Host, Moment, Snapshot, StoredKey, StoredLink,
        fields::{Cause, Field, Remark},
    },
    resolve::{
        Pipeline,
        dry_run::{Answerer, DryRun, Hop, Reader},
    },
    table::HostTable,
};

/// How many links share their lookups. What those read is in memory together.
const LINKS_AT_ONCE: usize = 256;
/// One trial follows this many targets of rules and arms, which can only give warnings.
const MAX_OTHER_TARGETS: usize = 1000;
const MAX_LOOPS: usize = 100;
/// Domains share this many turns, since PostgreSQL's table of locks is small.
const TURNS: u128 = 256;
/// The turn that writers take whose links lead from one domain to another.
const BETWEEN_DOMAINS: Uuid = Uuid::max();

/// Sees the database as its editor's transaction does.
pub struct Trial<'a> {
    pub editor: &'a Editor<'a>,
    reader: Reader<'a>,
    run: DryRun,
    now: Moment,
    /// Where the change log ended when the trial began.
    position: Position,
    spare_targets: usize,
    suspects: Vec<Suspect>,
    turns: BTreeSet<Uuid>,
}

/// A link that leads to a host which is served here, and must not close a loop.
struct Suspect {
    id: Uuid,
    place: usize,
    seemed_to_loop: bool,
}

/// A link that has closed a loop.
pub struct Loop {
    /// As it was given to [`Trial::warnings`].
    pub place: usize,
    pub source: String,
    pub why: Remark,
}

impl<'a> Trial<'a> {
    pub async fn begin(editor: &'a Editor<'a>) -> Result<Self, Error> {
        let Serving { table, public_host, .. } = editor.serving;
        let (mut reader, now) = (Reader::from(&editor.transaction), Moment::now());
        // A loop on a domain that is not verified yet would otherwise be found by its first visitors.
        reader.verified_for = Some(editor.caller);
        let mut run = DryRun::new(HostTable::clone(table), Pipeline::default(), now);
        run.other_hosts.extend(public_host.as_ref().map(|it| it.as_str().into()));
        let (position, ()) = tokio::try_join!(position(editor), run.read_domains(reader))?;
        let (suspects, turns, spare_targets) = (Vec::new(), BTreeSet::new(), MAX_OTHER_TARGETS);
        Ok(Self { editor, reader, run, now, position, spare_targets, suspects, turns })
    }

    /// Adds its warnings to one link, and fails if the write has closed a loop.
    pub async fn of_one(editor: &'a Editor<'a>, link: &mut LinkView) -> Result<(), Error> {
        let mut trial = Self::begin(editor).await?;
        trial.warn(std::slice::from_mut(link), 0).await?;
        trial.finish().await?.pop().map_or(Ok(()), |it| Err(it.why.into()))
    }

    /// Fails if the domain's root target leads back to its root.
    pub async fn of_root(editor: &'a Editor<'a>, domain: &Host) -> Result<(), Error> {
        let Self { mut run, reader, .. } = Self::begin(editor).await?;
        let host = match &editor.serving.public_host {
            _ if domain.as_str() != DomainRecord::DEFAULT => domain.as_str(),
            public => public.as_ref().map_or(ANY_HOST, Host::as_str),
        };
        let attempt = |run: &mut DryRun, url: &String| {
            let first = run.ask(url.clone());
            let chain = run.follow(first);
            let root = |hop: &Hop| {
                domain_of(hop, run).filter(|_| hop.by == Answerer::RootTarget).map(|it| it.id)
            };
            let is_closed = chain.is_endless_for_all()
                && root(&chain.hops[0])
                    .is_some_and(|own| chain.hops[1..].iter().any(|it| root(it) == Some(own)));
            is_closed.then(|| describe(&chain, editor.caller, run))
        };
        let urls = [format!("https://{host}/"), format!("http://{host}/")];
        let closed = run.settle(Some(reader), &urls, attempt).await?.into_iter().flatten().next();
        closed.map_or(Ok(()), |urls| Err(Remark::from(Cause::Loop(urls)).into()))
    }

    /// Adds their warnings to links, whose places start at `first`. A loop that was there already does
    /// not stop an edit of a title.
    pub async fn warn(&mut self, links: &mut [LinkView], first: usize) -> Result<(), Error> {
        let places = (first..).zip(&*links);
        let rows = places.map(|(at, it)| (&it.row, (it.change == Change::Answer).then_some(at)));
        let warnings = self.warnings(&Vec::from_iter(rows)).await?;
        for (link, warnings) in links.iter_mut().zip(warnings) {
            link.warnings.extend(warnings);
        }
        Ok(())
    }

    /// If a link has a place, a loop that it closes is no warning: [`finish`](Self::finish) returns it.
    pub async fn warnings(
        &mut self,
        links: &[(&LinkRow, Option<usize>)],
    ) -> Result<Vec<Vec<Remark>>, Error> {
        let mut outcomes = self.outcomes(&Vec::from_iter(links.iter().map(|it| it.0))).await?;
        for (&(row, place), outcome) in links.iter().zip(&mut outcomes) {
            if let Some(place) = place.filter(|_| outcome.leads_to_own_host) {
                let seemed_to_loop = outcome.closed_loop.take().is_some();
                self.suspects.push(Suspect { id: row.id, place, seemed_to_loop });
                self.turns.insert(Uuid::from_u128(row.domain_id.as_u128() % TURNS));
                self.turns.extend(outcome.leaves_domain.then_some(BETWEEN_DOMAINS));
            }
            outcome.warnings.extend(outcome.closed_loop.take());
        }
        Ok(outcomes.into_iter().map(|it| it.warnings).collect())
    }

    /// The first of the loops that the links close, now that all are written. Other writers of such
    /// links then wait for the commit, so that of two who close a loop between them, the second sees it.
    pub async fn finish(mut self) -> Result<Vec<Loop>, Error> {
        for &turn in &self.turns {
            links::take_turn(self.editor, turn).await?;
        }
        if self.suspects.is_empty() || position(self.editor).await? == self.position {
            return self.finish_alone().await;
        }
        self.run.read_domains(self.reader).await?;
        self.loops().await
    }

    /// Like [`finish`](Self::finish), with no regard for other writers. That is enough for a write that is rolled back.
    pub async fn finish_alone(mut self) -> Result<Vec<Loop>, Error> {
        self.suspects.retain(|it| it.seemed_to_loop);
        self.loops().await
    }

    async fn loops(mut self) -> Result<Vec<Loop>, Error> {
        let suspects = std::mem::take(&mut self.suspects);
        let (mut loops, mut rest) = (Vec::new(), &suspects[..]);
        self.spare_targets = 0;
        while !rest.is_empty() && loops.len() < MAX_LOOPS {
            let next = &rest[..rest.len().min(LINKS_AT_ONCE)];
            let batch = links::with_ids(self.editor, next.iter().map(|it| it.id).collect()).await?;
            let places = HashMap::<_, _>::from_iter(next.iter().map(|it| (it.id, it.place)));
            let outcomes = self.outcomes(&Vec::from_iter(&batch.items)).await?;
            loops.extend(batch.items.iter().zip(outcomes).filter_map(|(row, outcome)| {
                let why = Remark::at(Field::Target, outcome.closed_loop?);
                Some(Loop { place: *places.get(&row.id)?, source: row.source(), why })
            }));
            rest = &rest[if batch.is_cut { batch.items.len() } else { next.len() }..];
        }
        Ok(loops)
    }

    async fn outcomes(&mut self, rows: &[&LinkRow]) -> Result<Vec<Outcome>, Error> {
        let mut outcomes = Vec::new();
        for rows in rows.chunks(LINKS_AT_ONCE) {
            let payloads = Vec::from_iter(rows.iter().map(|it| it.payload(&it.lookup_key, None)));
            let keys = rows.iter().map(|it| StoredKey::new(it.domain_id, it.lookup_key.as_bytes()));
            self.run.start_afresh(keys.zip(payloads.iter().cloned()));
            let links = Vec::from_iter(rows.iter().zip(&payloads).map(|(&row, payload)| {
                let link = StoredLink::unpack(payload).map_or(Snapshot::DISABLED, |it| it.snapshot);
                let others = link.program.targets().chain(link.expired_target);
                let others = Vec::from_iter(others.take(self.spare_targets));
                self.spare_targets -= others.len();
                Candidate { row, link, others }
            }));
            let (editor, now) = (self.editor, self.now);
            let attempt = |run: &mut DryRun, it: &Candidate| it.outcome(editor, now, run);
            outcomes.extend(self.run.settle(Some(self.reader), &links, attempt).await?);
        }
        Ok(outcomes)
    }
}

async fn position(editor: &Editor<'_>) -> Result<Position, tokio_postgres::Error> {
    Ok(lookup::payloads(editor, &[]).await?.0)
}
