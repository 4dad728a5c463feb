//! Sends requests through the [pipeline](super::pipeline) with no daemon. Nothing is spent or recorded.

mod explain;
mod known;

use std::{net::IpAddr, sync::LazyLock};

pub use explain::{Explanation, Question};
use hashbrown::HashSet;
pub use known::Reader;
use tokio_postgres::Error;
use uuid::Uuid;

use self::known::Known;
use super::{
    Pipeline,
    answer::Answer,
    pipeline::{Builtin, Route},
};
use crate::{
    files::SelfRedirectDetector,
    http::{Page, Pages, Response},
    link::{
        Form, Gatekeeper, Method, Moment, Scheme, Snapshot, StoredKey, Verdict, Visit, host,
        routing::{Choice, Facts},
    },
    metrics::Outcome,
    table::{HostTable, MatchSource, Scratch},
};

/// The number of redirects after which browsers give up.
pub const MAX_HOPS: usize = 20;

static PAGES: LazyLock<Pages> = LazyLock::new(Pages::default);

/// A file's index among the files with the index of a part of it, and a line number in that part.
pub type FileLine = ((usize, u32), u32);

pub struct DryRun {
    pub table: HostTable,
    pub now: Moment,
    /// Hosts that lead here, though neither a source nor a domain names them.
    pub other_hosts: HashSet<Vec<u8>>,
    /// Whether each [`Hop`] has its `uses`.
    pub notes_uses: bool,
    /// The visitor's address, if it is to have one.
    pub client: Option<IpAddr>,
    pipeline: Pipeline,
    known: Known,
    scratch: Scratch,
}

/// What an anonymous visitor gets for one URL.
#[derive(Debug, Clone)]
pub struct Hop {
    /// Absolute, or a path on a host that nothing names.
    pub url: String,
    /// `None` if an origin would be asked.
    pub status: Option<u16>,
    pub location: Option<String>,
    pub by: Answerer,
    /// It is also set if the visitor is sent to the not-found target.
    pub is_not_found: bool,
    /// An entry matched, but was skipped because it would have redirected the request to itself.
    pub skipped_self_redirect: bool,
    /// A link's rules or split send some visitors elsewhere.
    pub varies: bool,
    /// The part and line of each of Apache's or nginx's rules that applied, and of each key of a map that was found.
    pub uses: Vec<(u32, u32)>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Answerer {
    /// With the name that logs give the entry.
    File(FileLine, Vec<u8>),
    Link(Uuid),
    RootTarget,
    Static,
    HttpsRedirect,
    ReservedPath,
    Origin,
    Nothing,
}

impl Hop {
    pub fn file_line(&self) -> Option<FileLine> {
        if let Answerer::File(line, _) = self.by { Some(line) } else { None }
    }

    /// Such as `301 /new`.
    pub fn summary(&self) -> String {
        let Some(status) = self.status else { return "what its origin says".into() };
        self.location.as_ref().map_or(status.to_string(), |location| format!("{status} {location}"))
    }
}

/// The requests that a browser makes, for as long as its redirects stay on hosts that are served here.
pub struct Chain {
    /// There is at least one.
    pub hops: Vec<Hop>,
    /// The last hop repeats an earlier one, or there are more than [`MAX_HOPS`].
    pub is_endless: bool,
}

impl Chain {
    pub fn is_endless_for_all(&self) -> bool {
        self.is_endless && !self.hops.iter().any(|it| it.varies)
    }

    /// Its URLs joined by arrows. A long one is cut short.
    pub fn describe(&self) -> String {
        let mut urls = Vec::from_iter(self.hops.iter().map(|it| it.url.as_str()));
        if self.hops.len() > MAX_HOPS {
            urls.splice(4.., ["…"]);
        } else if !self.is_endless {
            urls.extend(self.hops.last().and_then(|it| it.location.as_deref()));
        }
        urls.join(" -> ")
    }
}

impl DryRun {
    /// The table's domains are used as they are, unless [`read_domains`](Self::read_domains) is called.
    pub fn new(table: HostTable, pipeline: Pipeline, now: Moment) -> Self {
        let (other_hosts, known, scratch) = Default::default();
        Self { table, now, other_hosts, notes_uses: false, client: None, pipeline, known, scratch }
    }

    pub async fn read_domains(&mut self, reader: Reader<'_>) -> Result<(), Error> {
        self.known = Known::open(reader, &mut self.table).await?;
        Ok(())
    }

    /// Calls `attempt` for each item. One that met a link or a domain which had not been read is tried again,
    /// once all that the items lack has been read together.
    pub async fn settle<T, R>(
        &mut self,
        reader: Option<Reader<'_>>,
        items: &[T],
        mut attempt: impl FnMut(&mut Self, &T) -> R,
    ) -> Result<Vec<R>, Error> {
        let mut results = Vec::from_iter(items.iter().map(|_| None));
        loop {
            for (item, result) in items.iter().zip(&mut results).filter(|it| it.1.is_none()) {
                let misses = self.known.misses();
                *result = Some(attempt(self, item))
                    .filter(|_| reader.is_none() || self.known.misses() == misses);
                // The admin listener's other calls run on this thread too.
                tokio::task::consume_budget().await;
            }
            let Some(reader) = reader.filter(|_| self.known.misses() > 0) else {
                return Ok(results.into_iter().flatten().collect());
            };
            self.known.fetch(reader, &mut self.table).await?;
        }
    }

    /// Frees the links that have been read, and takes these as stored.
    pub fn start_afresh(&mut self, links: impl IntoIterator<Item = (StoredKey, Vec<u8>)>) {
        self.known.forget_links();
        for (key, payload) in links {
            self.known.insert(key, payload);
        }
    }

    /// The id of the domain whose links this host serves.
    pub fn domain_of(&mut self, host: &str) -> Option<Uuid> {
        self.known.need_host(host.as_bytes());
        self.table.domain_of(host).map(|it| it.id)
    }

    /// Whether a domain or a source names this host, or a source names the subdomains of a parent of it.
    fn serves(&mut self, authority: &str) -> bool {
        self.known.need_host(authority.as_bytes());
        let mut name = Vec::new();
        host::write(authority.as_bytes(), &mut name);
        let mut names =
            [0].into_iter().chain(memchr::memchr_iter(b'.', &name)).map(|at| &name[at..]);
        self.other_hosts.contains(&name)
            || self.table.has_domain(&name)
            || names.any(|name| self.table.files.name(name))
    }

    pub fn ask(&mut self, url: String) -> Hop {
        self.ask_with(Method::Get, url, String::new())
    }

    /// `lines` are the request's headers, if they are not a browser's.
    pub fn ask_with(&mut self, method: Method, url: String, lines: String) -> Hop {
        let uses = self.notes_uses.then(Default::default);
        let detector =
            SelfRedirectDetector { lines, uses, address: self.client, ..Default::default() };
        let visit = Visit { method, gatekeeper: &NoLimits, ..detector.visit(&url, self.now) };
        self.known.need_host(visit.authority);
        let Self { table, pipeline, known, scratch, .. } = self;
        let route = pipeline.route(table, &visit, scratch, known).ok();
        let by = match &route {
            Some(Route::Builtin(Builtin::Static(_))) => Answerer::Static,
            Some(Route::Builtin(Builtin::HttpsRedirect)) => Answerer::HttpsRedirect,
            Some(Route::Builtin(_)) => Answerer::ReservedPath,
            Some(Route::Origin(..)) => Answerer::Origin,
            Some(Route::Entry(decision)) => match decision.matched {
                MatchSource::File(file, entry) => {
                    Answerer::File(((file, entry.part), entry.line), entry.source.into())
                }
                MatchSource::Link(_, link) => Answerer::Link(link.id),
                MatchSource::Root => Answerer::RootTarget,
                MatchSource::Path | MatchSource::Nothing => Answerer::Nothing,
            },
            None => Answerer::Nothing,
        };
        let varies = detector.has_met_choice.get()
            || matches!(by, Answerer::Link(id) if known.varied.contains(&id));
        let (answer, mut page) = (answer(route, &visit, &PAGES, scratch), Page::default());
        let outcome = answer.as_ref().map(Answer::outcome);
        let response = answer.map(|it| it.into_response(&scratch.location, &mut page));
        let status = response.map(|it| it.status());
        let location = match response {
            Some(Response::Redirect { location, .. }) => {
                Some(String::from_utf8_lossy(location).into())
            }
            _ => None,
        };
        let is_not_found = outcome == Some(Outcome::NotFound) || status == Some(414);
        let skipped_self_redirect = detector.has_skipped.get();
        let uses = detector.uses.map(|it| it.into_inner()).unwrap_or_default();
        Hop { url, status, location, by, is_not_found, skipped_self_redirect, varies, uses }
    }

    pub fn follow(&mut self, first: Hop) -> Chain {
        let mut chain = Chain { hops: vec![first], is_endless: false };
        while let Some(last) = chain.hops.last().filter(|_| !chain.is_endless)
            && let Some(next) = last.location.as_ref().and_then(|it| self.next_url(&last.url, it))
        {
            chain.is_endless =
                chain.hops.len() == MAX_HOPS || chain.hops.iter().any(|it| it.url == next);
            chain.hops.push(self.ask(next));
        }
        chain
    }

    /// Where a redirect from `url` leads, if that is served here.
    pub fn next_url(&mut self, url: &str, location: &str) -> Option<String> {
        let target = location.split('#').next()?;
        let (_, own, local) = Scheme::split_url(url).unwrap_or((Scheme::Https, "", url));
        match Scheme::split_url(target) {
            Some((_, other, _)) => (host::is_same(other.as_bytes(), own.as_bytes())
                || self.serves(other))
            .then(|| target.into()),
            None => {
                target.starts_with('/').then(|| [&url[..url.len() - local.len()], target].concat())
            }
        }
    }
}

/// `None` if an origin would be asked. `route` is `None` while the database's domains have not been read.
fn answer<'a>(
    route: Option<Route<'a>>,
    visit: &Visit,
    pages: &'a Pages,
    scratch: &mut Scratch,
) -> Option<Answer<'a>> {
    match route {
        Some(Route::Builtin(builtin)) => Some(builtin.answer(pages, |_| Page::json(200, "{}"))),
        Some(Route::Entry(it)) => {
            Some(Answer::to(it.verdict, visit, it.policy, pages, &mut scratch.location))
        }
        Some(Route::Origin(..)) => None,
        None => Some(Answer::unavailable(pages)),
    }
}

/// Takes the visitor for a link's first, who has neither a signature nor a password.
struct NoLimits;

impl Gatekeeper for NoLimits {
    fn admit<'a>(
        &self,
        link: &Snapshot<'a>,
        visit: &Visit,
        key: &[u8],
    ) -> Result<(Choice, &'a [u8]), Verdict> {
        if link.gates.signature {
            return Err(Verdict::BadSignature);
        }
        if link.gates.has_form() {
            return Err(Verdict::Form(if link.gates.password {
                Form::Password
            } else {
                Form::Confirm
            }));
        }
        let facts = Facts { is_returning: Some(false), rotation: Some(0) };
        let chosen = link.program.choose(visit, key, facts).map_err(|_| Verdict::Unavailable)?;
        Ok(chosen.unwrap_or((Choice::Own, link.target)))
    }
}
