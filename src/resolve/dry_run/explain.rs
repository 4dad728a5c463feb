//! `hopd explain`: decides one request as a worker would, and gives the reasons. It spends no click
//! and records nothing.

use std::{cell::RefCell, net::IpAddr, path::PathBuf};

use anyhow::{Context, bail};
use percent_encoding::utf8_percent_encode;
use serde::Serialize;
use uuid::Uuid;

use super::{DryRun, Reader, answer};
use crate::{
    files::{BROWSER_LINE, ENCODED_IN_REQUESTS},
    gates::{GateResults, Signature},
    http::{DateLine, Limits, Page, Pages, Peer, Request, Response, TrustedProxies},
    link::{
        AddedHeaders, Admission, Conventions, DomainPolicy, GateCheck, GateQuestion, Host, Invalid,
        Moment, Note, Scheme, StoredKey, Verdict, Visit,
    },
    origin::{OriginKey, OriginRule},
    protocol::http1::{Framed, Framer, Persistence, ResponseWriter},
    resolve::{
        headers::Finish,
        pipeline::{Builtin, Route},
    },
    table::{Decision, HostTable, MatchSource, Scratch},
    visitor::{Geo, Memo, RequestVisitor, VisitorCache},
};

/// The request to explain.
pub struct Question<'a> {
    /// As people type it.
    pub url: &'a str,
    /// These take precedence over a browser's own.
    pub headers: &'a [String],
    /// The host for a URL that is only a path.
    pub own_host: &'a str,
    pub client: IpAddr,
    pub proxies: &'a TrustedProxies,
    pub pages: &'a Pages,
}

/// What a link's gate asks the database.
enum Gate {
    Pass(Uuid, GateCheck),
    Signature { tenant: Uuid, key: StoredKey, query: Vec<u8> },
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
    fn name_builtin(&mut self, builtin: &Builtin) {
        let tier = match builtin {
            Builtin::Static(_) => "a file from --static",
            Builtin::HttpsRedirect => "--https-redirect",
            _ => "a reserved path",
        };
        self.tier = Some(tier.into());
        if matches!(builtin, Builtin::Health(_)) {
            self.steps
                .push("it is a health check, whose body tells how the replica is doing".into());
        } else if matches!(builtin, Builtin::HttpsRedirect) {
            self.steps.push("if hopd ends TLS itself, the host must have a certificate".into());
        }
    }

    fn name_entry(
        &mut self,
        decision: &Decision,
        visit: &Visit,
        table: &HostTable,
        scratch: &mut Scratch,
    ) {
        let Decision { verdict, matched, policy } = *decision;
        let text = |bytes: &[u8]| Some(String::from_utf8_lossy(bytes).into_owned());
        self.tier = match matched {
            MatchSource::File(file, entry) => {
                let (parts, name) = (&table.files[file].parts, table.files[file].name.text);
                self.file = parts.get(entry.part as usize).cloned().or(Some(name.into()));
                (self.source, self.line) = (text(entry.source), Some(entry.line));
                Some("file".into())
            }
            MatchSource::Link(domain, link) => {
                self.source = text(scratch.name_of(domain, link, visit.path));
                Some("postgres".into())
            }
            MatchSource::Root => Some("root target".into()),
            MatchSource::Path if verdict == Verdict::TooMuchWork => Some("the work limit".into()),
            MatchSource::Path => table
                .serving_policy()
                .router
                .as_ref()
                .map(|it| format!("{}'s rules for paths", it.owner())),
            MatchSource::Nothing => None,
        };
        let unserved = table
            .unserved_domain(visit.authority)
            .filter(|_| matches!(matched, MatchSource::Nothing));
        self.steps.push(match unserved {
            Some(name) => format!("the domain {name} is not verified, or was removed, so it answers 404 until it is verified"),
            None => conclusion(verdict, matched),
        });
        if verdict == Verdict::NotFound && policy.not_found(visit, &mut Vec::new()) != verdict {
            let is_general = policy.not_found_target == table.policy.not_found_target;
            let setting =
                if is_general { "--not-found-target" } else { "the domain's not_found_target" };
            self.steps.push(format!("so it goes to the not-found target, which {setting} sets"));
            self.tier.get_or_insert_with(|| "not-found target".into());
        }
    }

    fn show(&mut self, response: Response, finish: &Finish, at: Moment) {
        let (mut out, mut merged, mut date) = (Vec::new(), Vec::new(), DateLine::default());
        let writer = ResponseWriter {
            out: &mut out,
            date_line: date.at(at),
            persistence: Persistence::KeepAlive,
            head_only: true,
        };
        writer.write(finish.apply(response, &mut merged));
        self.status = Some(response.status());
        self.response =
            String::from_utf8_lossy(&out).trim_end().lines().map(str::to_owned).collect();
        self.location =
            self.response.iter().find_map(|line| Some(line.strip_prefix("Location: ")?.to_owned()));
    }
}

impl DryRun {
    pub async fn explain(
        &mut self,
        reader: Option<Reader<'_>>,
        question: Question<'_>,
    ) -> anyhow::Result<Explanation> {
        let mut gates = GateResults { is_returning: Some(false), ..GateResults::default() };
        loop {
            let attempt = self.settle(reader, &[()], |run, ()| run.attempt(&question, &gates));
            let (explanation, gate) = attempt.await?.remove(0)?;
            if gate.is_none() && self.known.misses() == 0 {
                return Ok(explanation);
            }
            let (Reader { client, schema, .. }, gate) =
                reader.zip(gate).context("this needs the database")?;
            match gate {
                Gate::Pass(link, check) => {
                    let passed = schema
                        .pass(client, &[(link, GateCheck { is_dry_run: true, ..check })])
                        .await?;
                    let granted = passed[0].map(|rotation| Admission::Granted { rotation });
                    gates.admission = Some((check, granted.unwrap_or(Admission::Spent)));
                }
                Gate::Signature { tenant, key, query } => {
                    let secret = schema.signing_secret(client, tenant).await?;
                    gates.signature =
                        Some(Signature::check_for_tenant(secret, &key, &query, self.now));
                }
            }
        }
    }

    /// The request that a browser would send.
    fn request_for(&mut self, question: &Question) -> Result<(Scheme, String), Invalid> {
        let Question { url, headers, own_host, .. } = *question;
        let url = url.split('#').next().unwrap_or_default();
        let (first, rest) = url.split_at(url.find(['/', '?']).unwrap_or(url.len()));
        // On its own, `report.pdf` is a path unless it is served as a host.
        let names_host = first.contains(['.', ':'])
            && !first.ends_with(':')
            && (rest.starts_with('/')
                || Host::parse(first).is_ok_and(|it| {
                    self.serves(it.as_str())
                        || self.table.unserved_domain(it.as_str().as_bytes()).is_some()
                }));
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
        let headers = headers.iter().map(String::as_str).chain(host.as_deref());
        let headers = String::from_iter(headers.flat_map(|it| [it, "\r\n"]));
        let target =
            utf8_percent_encode(local.strip_prefix('/').unwrap_or(local), ENCODED_IN_REQUESTS);
        Ok((scheme, format!("GET /{target} HTTP/1.1\r\n{headers}{BROWSER_LINE}\r\n")))
    }

    /// The explanation holds unless a gate has a question.
    fn attempt(
        &mut self,
        question: &Question,
        gates: &GateResults,
    ) -> anyhow::Result<(Explanation, Option<Gate>)> {
        let ((scheme, head), chunks) = (self.request_for(question)?, &mut Vec::new());
        let Ok(Framed::Whole { request, .. }) =
            Framer::default().next(head.as_bytes(), &Limits::default(), chunks)
        else {
            bail!("hopd would refuse this request as malformed or too long");
        };
        let Request { method, authority, path, query, .. } = request;
        self.known.need_host(authority);
        let Self { table, pipeline, known, scratch, now, .. } = self;
        let (notes, added) = (RefCell::default(), AddedHeaders::default());
        let peer = Peer { is_secure: scheme == Scheme::Https, ..question.client.into() };
        let scheme = question.proxies.scheme(peer, request.headers);
        let visitor = RequestVisitor {
            request: &request,
            peer: question.client,
            proxies: question.proxies,
            geo: table.geo.as_deref(),
            read_language: table.serving_policy().read_language,
            cache: &VisitorCache::default(),
            memo: Memo::default(),
            notes: Some(&notes),
        };
        let visit = Visit {
            method,
            scheme,
            authority,
            path,
            query,
            now: *now,
            visitor: &visitor,
            gatekeeper: gates,
            conventions: Conventions::HOPD,
            policy: DomainPolicy::NONE,
            added: Some(&added),
        };
        let route = pipeline
            .route(table, &visit, scratch, known)
            .ok()
            .context("this needs the database")?;
        let steps = describe(&notes.borrow(), table.geo.as_deref());
        let (mut explanation, mut gate) = (Explanation { steps, ..Explanation::default() }, None);
        match &route {
            Route::Builtin(builtin) => explanation.name_builtin(builtin),
            Route::Origin(_, rule) => {
                explanation.steps.extend(describe_origin_request(*rule, &request, scheme));
                (explanation.tier, explanation.source) =
                    (Some("origin".into()), Some(rule.1.path.clone()));
            }
            Route::Entry(decision) => {
                explanation.name_entry(decision, &visit, table, scratch);
                gate = Gate::of(decision, &visit, scratch);
            }
        }
        if let Some(answer) =
            answer(Some(route), &visit, question.pages.for_host(authority), scratch)
        {
            let finish = Finish {
                general: table.headers_for(authority, scratch),
                operators: &table.answers.headers,
                added: &added,
                is_from_file: explanation.line.is_some(),
                alt_svc: &[],
                is_secure: scheme == Scheme::Https,
                permanent_max_age: table.answers.permanent_max_age,
            };
            explanation.show(
                answer.into_response(&scratch.location, &mut Page::default()),
                &finish,
                *now,
            );
        }
        Ok((explanation, gate))
    }
}

impl Gate {
    fn of(decision: &Decision, visit: &Visit, scratch: &mut Scratch) -> Option<Self> {
        let MatchSource::Link(domain, link) = decision.matched else { return None };
        match decision.verdict {
            Verdict::Ask(GateQuestion::MayPass(check)) => Some(Self::Pass(link.id, check)),
            Verdict::Ask(GateQuestion::IsSigned) => Some(Self::Signature {
                tenant: scratch.attribution.unwrap_or_default().tenant(),
                key: scratch.key_of(domain, link, visit.path),
                query: visit.query.into(),
            }),
            _ => None,
        }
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
            Note::Used { .. } => {}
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
