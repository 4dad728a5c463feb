//! `hopd explain`: decides one request as a worker would, and gives the reasons. It spends no click
//! and records nothing.

use std::{cell::RefCell, collections::HashMap, net::IpAddr, path::PathBuf};

use anyhow::bail;
use percent_encoding::utf8_percent_encode;
use serde::Serialize;
use uuid::Uuid;

use super::{answer::Answer, headers::Finish};
use crate::{
    database::Transaction,
    files::ENCODED_IN_REQUESTS,
    gates::{Admission, GateResults, Signature},
    http::{DateLine, Limits, Page, Pages, Request, Response, TrustedProxies},
    link::{
        AddedHeaders, Conventions, DomainPolicy, GateCheck, GateQuestion, Host, Invalid, Moment,
        Note, Scheme, SigningKey, StoredKey, StoredLink, Verdict, Visit,
    },
    origin::{OriginKey, OriginRule, OriginRules},
    protocol::http1::{Framed, Framer, Persistence, ResponseWriter},
    table::{HostTable, LinkLookup, MatchSource, Scratch, StoredLinks},
    visitor::{Geo, Memo, RequestVisitor, VisitorCache},
};

/// The request to explain.
pub struct Question<'a> {
    /// A whole request, as a client would send it.
    pub request: &'a [u8],
    pub scheme: Scheme,
    pub client: IpAddr,
    pub at: Moment,
}

/// The request that a browser would send for a URL as people type it. `headers` take precedence over
/// the browser's, and `own_host` is for a URL that is only a path.
pub fn request_for(
    url: &str,
    headers: &[String],
    own_host: &str,
) -> Result<(Scheme, String), Invalid> {
    const BROWSER: &str =
        "User-Agent: Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0";
    let url = url.split('#').next().unwrap_or_default();
    let names_host = url
        .split_once('/')
        .is_some_and(|(first, _)| first.contains(['.', ':']) && !first.ends_with(':'));
    let url = if names_host { format!("https://{url}") } else { url.to_owned() };
    let (scheme, authority, local) =
        Scheme::split_url(&url).unwrap_or((Scheme::Http, own_host, &url));
    let authority = if authority.is_ascii() {
        authority.to_owned()
    } else {
        Host::parse(authority)?.as_str().to_owned()
    };
    let is_host = |header: &String| header.to_ascii_lowercase().starts_with("host:");
    let host = (!headers.iter().any(is_host)).then(|| format!("Host: {authority}"));
    let headers = headers.iter().map(String::as_str).chain(host.as_deref()).chain([BROWSER]);
    let headers = String::from_iter(headers.flat_map(|it| [it, "\r\n"]));
    let target = utf8_percent_encode(local.strip_prefix('/').unwrap_or(local), ENCODED_IN_REQUESTS);
    Ok((scheme, format!("GET /{target} HTTP/1.1\r\n{headers}\r\n")))
}

#[derive(Debug, Default, Serialize)]
pub struct Explanation {
    pub tier: Option<String>,
    pub source: Option<String>,
    pub file: Option<PathBuf>,
    pub line: Option<u32>,
    pub steps: Vec<String>,
    /// `None` if the request goes to an origin, whose response is not known.
    pub status: Option<u16>,
    pub location: Option<String>,
    /// The status line and the headers.
    pub response: Vec<String>,
}

impl Explanation {
    fn of(response: Response, finish: &Finish, at: Moment) -> Self {
        let (mut out, mut merged, mut date) = (Vec::new(), Vec::new(), DateLine::default());
        let writer = ResponseWriter {
            out: &mut out,
            date_line: date.at(at),
            persistence: Persistence::KeepAlive,
            head_only: true,
        };
        writer.write(finish.apply(response, &mut merged));
        let lines =
            Vec::from_iter(String::from_utf8_lossy(&out).trim_end().lines().map(str::to_owned));
        let location =
            lines.iter().find_map(|line| Some(line.strip_prefix("Location: ")?.to_owned()));
        Self { status: Some(response.status()), location, response: lines, ..Self::default() }
    }
}

/// The links read from the database so far, and the keys that the last search still lacked.
#[derive(Default)]
struct Fetched {
    payloads: HashMap<StoredKey, Vec<u8>>,
    missing: Vec<StoredKey>,
}

impl StoredLinks for Fetched {
    fn get(&mut self, domain: Uuid, key: &[u8]) -> LinkLookup<'_> {
        let key = StoredKey::new(domain, key);
        let Some(payload) = self.payloads.get(&key) else {
            self.missing.push(key);
            return LinkLookup::Unknown;
        };
        StoredLink::unpack(payload).map_or(LinkLookup::Absent, LinkLookup::Link)
    }
}

pub async fn explain(
    table: &HostTable,
    origins: &OriginRules,
    paths: &[PathBuf],
    database: Option<&Transaction<'_>>,
    question: Question<'_>,
) -> anyhow::Result<Explanation> {
    let chunks = &mut Vec::new();
    let Ok(Framed::Whole { request, .. }) =
        Framer::default().next(question.request, &Limits::default(), chunks)
    else {
        bail!("hopd would refuse this request as malformed or too long");
    };
    let (proxies, visitor_cache, notes) =
        (TrustedProxies::default(), VisitorCache::default(), RefCell::new(Vec::new()));
    let (mut scratch, mut fetched) = (Scratch::default(), Fetched::default());
    let mut gate_results = GateResults { is_returning: Some(false), ..GateResults::default() };

    let added = AddedHeaders::default();
    let mut finish = Finish {
        general: table.headers_for(request.authority, &mut scratch),
        operators: &table.answers.headers,
        added: &added,
        is_from_file: false,
        alt_svc: &[],
        is_secure: question.scheme == Scheme::Https,
        permanent_max_age: table.answers.permanent_max_age,
    };
    if let Some(file) = table.static_file(request.authority, request.path, &mut scratch) {
        return Ok(Explanation {
            tier: Some("a file from --static".into()),
            ..Explanation::of(file.as_response(), &finish, question.at)
        });
    }

    loop {
        added.clear();
        notes.borrow_mut().clear();
        let visitor = RequestVisitor {
            request: &request,
            peer: question.client,
            proxies: &proxies,
            geo: table.geo.as_deref(),
            read_language: table.serving_policy().read_language,
            cache: &visitor_cache,
            memo: Memo::default(),
            notes: Some(&notes),
        };
        let (method, authority, path, query) =
            (request.method, request.authority, request.path, request.query);
        let visit = Visit {
            method,
            scheme: question.scheme,
            authority,
            path,
            query,
            now: question.at,
            visitor: &visitor,
            gatekeeper: &gate_results,
            conventions: Conventions::HOPD,
            policy: DomainPolicy::NONE,
            added: Some(&added),
        };
        let found = match (table.find(&visit, &mut scratch, &mut fetched), database) {
            (Ok(found), _) => found,
            (Err(_), Some(database)) => {
                let keys = std::mem::take(&mut fetched.missing);
                let (_, payloads) =
                    database.schema.look_up(database, &keys.iter().collect::<Vec<_>>()).await?;
                fetched.payloads.extend(keys.into_iter().zip(payloads));
                continue;
            }
            (Err(_), None) => bail!("this needs the database"),
        };
        if let (
            Verdict::Ask(GateQuestion::MayPass(pass)),
            MatchSource::Link(_, link),
            Some(database),
        ) = (found.verdict, found.matched, database)
        {
            let rotation = database
                .schema
                .pass(database, &[(link.id, GateCheck { is_dry_run: true, ..pass })])
                .await?
                .pop()
                .flatten();
            gate_results.admission = Some((
                pass,
                rotation.map_or(Admission::Spent, |rotation| Admission::Granted { rotation }),
            ));
            continue;
        }

        if let (
            Verdict::Ask(GateQuestion::IsSigned),
            MatchSource::Link(domain, link),
            Some(database),
        ) = (found.verdict, found.matched, database)
        {
            let secret = database
                .schema
                .signing_secret(database, scratch.attribution.unwrap_or_default().tenant())
                .await?;
            let (signing_key, key) = (
                secret.map(|secret| SigningKey { domain: domain.id, secret }),
                scratch.key_of(domain, link, path),
            );
            let (_, key) = key.parts().unwrap_or_default();
            gate_results.signature =
                Some(Signature::check(signing_key.as_ref(), key.as_bytes(), query, question.at));
            continue;
        }
        let text = |bytes: &[u8]| Some(String::from_utf8_lossy(bytes).into_owned());
        let (tier, source, file, line) = match found.matched {
            MatchSource::File(file, entry) => (
                Some("file".into()),
                text(entry.source),
                table.files[file].parts.get(entry.part as usize).or(paths.get(file)).cloned(),
                Some(entry.line),
            ),
            MatchSource::Link(domain, link) => {
                (Some("postgres".into()), text(scratch.name_of(domain, link, path)), None, None)
            }
            MatchSource::Root => (Some("root target".into()), None, None, None),
            MatchSource::Path if found.verdict == Verdict::TooMuchWork => {
                (Some("the work limit".into()), None, None, None)
            }
            MatchSource::Path => (
                table
                    .serving_policy()
                    .router
                    .as_ref()
                    .map(|it| format!("{}'s rules for paths", it.owner())),
                None,
                None,
                None,
            ),
            MatchSource::Nothing => (None, None, None, None),
        };
        let mut steps = describe(&notes.borrow(), table.geo.as_deref());
        if let Some(rule) = origins.for_unmatched(table, &found, &visit) {
            steps.extend(describe_origin_request(rule, &request, question.scheme));
            let (tier, source) = (Some("origin".into()), Some(rule.1.path.clone()));
            return Ok(Explanation { tier, source, file, line, steps, ..Explanation::default() });
        }
        steps.push(match table.unserved_domain(authority).filter(|_| matches!(found.matched, MatchSource::Nothing)) {
            Some(name) => format!(
                "the domain {name} is not verified, or was removed, so it answers 404; see `hopd domain verify {name}`"
            ),
            None => conclusion(found.verdict, found.matched),
        });
        finish.is_from_file = matches!(found.matched, MatchSource::File(..));
        let (pages, mut page) = (Pages::default(), Page::default());
        let answer = Answer::to(found.verdict, &visit, found.policy, &pages, &mut scratch.location);
        let response = answer.into_response(&scratch.location, &mut page);
        return Ok(Explanation {
            tier,
            source,
            file,
            line,
            steps,
            ..Explanation::of(response, &finish, question.at)
        });
    }
}

/// Describes the request that the origin would get. Nothing is sent, since the origin might count
/// the visit.
fn describe_origin_request(
    rule: (u64, &OriginRule),
    request: &Request,
    scheme: Scheme,
) -> Vec<String> {
    let mut key = Vec::new();
    OriginKey::write(rule, request, scheme, &mut key);
    let sent = OriginKey::read(&key).map(|key| key.request(rule.1)).unwrap_or_default();
    let heading = format!(
        "no link matches; unless its answer is cached, {} is asked:",
        rule.1.url.origin().ascii_serialization()
    );
    [heading]
        .into_iter()
        .chain(String::from_utf8_lossy(&sent).trim_end().lines().map(|line| format!("  {line}")))
        .collect()
}

fn describe(notes: &[Note], geo: Option<&Geo>) -> Vec<String> {
    let (mut steps, mut cause) = (Vec::new(), None);
    for note in notes {
        match *note {
            Note::ConditionFailed(name) => {
                cause = Some(format!("its {name} condition does not hold"))
            }
            Note::LocationUnknown(level) => steps.extend(
                Geo::why_unavailable(geo, level)
                    .map(|why| format!("the {} is unknown: {why}", level.name())),
            ),
            Note::LeadsToItself => cause = Some("it would redirect to this very URL".into()),
            Note::RuleFailed(index) => steps.push(format!(
                "rule {} fails: {}",
                u32::from(index) + 1,
                cause.take().unwrap_or_default()
            )),
            Note::Step(ref step) => steps.push(step.clone()),
            Note::PatternFailed { line } => steps.push(format!(
                "line {line} fails: {}",
                cause.take().unwrap_or("it does not match, or would lead out of its target".into())
            )),
        }
    }
    steps.extend(cause.map(|cause| format!("an entry is passed over: {cause}")));
    steps
}

fn conclusion(verdict: Verdict, by: MatchSource) -> String {
    match verdict {
        Verdict::Redirect(.., choice) | Verdict::Admitted(choice) => {
            return format!("served by {}", choice.name().unwrap_or("its target".into()));
        }
        Verdict::NotFound if matches!(by, MatchSource::Nothing) => "nothing matches",
        Verdict::NotFound => {
            "the entry answers 404: it says so, is not active, or cannot take this request"
        }
        Verdict::Page(_) => "the rule answers with this status",
        Verdict::Gone => "it has expired, or its status is 410",
        Verdict::Malformed => "its path has a broken escape",
        Verdict::TooMuchWork => "matching it with the patterns would take too much work",
        Verdict::Spent => "its clicks are spent",
        Verdict::BotRefused => "it blocks bots, and this user agent is one; set another with -H",
        Verdict::BadSignature => "its signature is missing, wrong or expired",
        Verdict::Form(_) => "it asks for a password or a confirmation first",
        Verdict::MethodNotAllowed { .. }
        | Verdict::TooManyAttempts { .. }
        | Verdict::Unavailable
        | Verdict::Ask(_) => "it cannot be decided",
    }
    .into()
}
