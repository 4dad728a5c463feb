//! The entries of a link file, and how a single entry answers a request for its own source. That
//! answer is used to find loops and hidden entries.

use std::{
    cell::{Cell, RefCell},
    net::{IpAddr, Ipv4Addr},
    path::PathBuf,
    sync::Arc,
};

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::{
    http::Headers,
    link::pattern::Expression,
    link::{
        Agent, Matching, Moment, Note, Reach, Record, Scheme, Unmatched, Verdict, Visit, Visitor,
        WrittenDomain,
        fields::Supplied,
        key,
        pattern::{MatchBuffers, Pattern, Subject},
        query,
    },
    rewrite::{Place, Rules},
};

/// The host for a sample request whose source names none. Nobody can register a `.invalid` name.
pub const ANY_HOST: &str = "hopd.invalid";
/// Who a dry run says that it is.
pub const BROWSER_LINE: &str =
    "User-Agent: Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0\r\n";
/// The characters that a client never sends unencoded in a request target.
pub const ENCODED_IN_REQUESTS: &AsciiSet = &CONTROLS.add(b' ');

#[derive(Debug)]
pub enum Entry {
    Link(Record, Supplied),
    Pattern(Pattern),
    Domain(WrittenDomain),
    /// One of Apache's or nginx's rules that can answer. It is served as part of the `Rules` that follow.
    Rule(RuleEntry),
    /// All the rules, with the path of each file that they came from.
    Rules(Box<Rules>, Vec<PathBuf>),
}

#[derive(Debug)]
pub struct RuleEntry {
    pub place: Place,
    /// How the URLs start that it is meant for. If there is a `regex`, it matches the rest.
    pub start: String,
    pub regex: Option<Arc<Expression>>,
    /// False if hopd cannot honour it, or it can never apply.
    pub works: bool,
}

/// How an entry answers a request for its own source, ignoring all other entries.
pub struct OwnAnswer {
    pub url: String,
    /// `None` if the entry does not match `url`.
    pub verdict: Option<Verdict>,
    pub location: Vec<u8>,
    /// The entry did not match because it would have redirected the request to itself.
    pub leads_to_itself: bool,
}

/// An anonymous visitor that records whether an entry was skipped because it would redirect the
/// request to itself.
#[derive(Default)]
pub struct SelfRedirectDetector {
    pub has_skipped: Cell<bool>,
    /// A rule or a split would have sent another visitor elsewhere.
    pub has_met_choice: Cell<bool>,
    /// The request's headers. Without any, it has a browser's `User-Agent`.
    pub lines: String,
    /// Without one, it is in no network that a rule names.
    pub address: Option<IpAddr>,
    /// If this is set, it gets the part and line of each of Apache's or nginx's rules that applies.
    pub uses: Option<RefCell<Vec<(u32, u32)>>>,
}

impl Visitor for SelfRedirectDetector {
    fn note(&self, note: Note) {
        self.has_skipped.update(|seen| seen || note == Note::LeadsToItself);
        self.has_met_choice.update(|seen| seen || matches!(note, Note::RuleFailed(_)));
        if let (Note::Used { part, line }, Some(uses)) = (note, &self.uses) {
            uses.borrow_mut().push((part, line));
        }
    }

    fn wants_uses(&self) -> bool {
        self.uses.is_some()
    }

    fn header(&self, name: &str) -> &[u8] {
        Headers(self.header_lines()).get(name).unwrap_or_default()
    }

    /// Many sites turn away clients that are not browsers.
    fn header_lines(&self) -> &[u8] {
        if self.lines.is_empty() { BROWSER_LINE } else { &self.lines }.as_bytes()
    }

    fn agent(&self) -> Agent {
        Agent { device: "desktop", browser: "Firefox", os: "Linux", is_browser: true }
    }

    fn client_address(&self) -> IpAddr {
        self.address.unwrap_or(Ipv4Addr::UNSPECIFIED.into())
    }

    /// A split always gives its first arm, so that what is found does not depend on chance.
    fn random_below(&self, _bound: u64) -> u64 {
        self.has_met_choice.set(true);
        0
    }
}

impl SelfRedirectDetector {
    /// `url` is absolute, or a path on a host that no entry names.
    pub fn visit<'a>(&'a self, url: &'a str, now: Moment) -> Visit<'a> {
        let (scheme, authority, local) =
            Scheme::split_url(url).unwrap_or((Scheme::Https, ANY_HOST, url));
        Visit {
            scheme,
            authority: authority.as_bytes(),
            visitor: self,
            ..Visit::anonymous(local, now)
        }
    }
}

impl Entry {
    /// The index of its file, among those of a tree or of a configuration with includes.
    pub fn part(&self) -> u32 {
        match self {
            Self::Pattern(pattern) => pattern.part,
            Self::Rule(rule) => rule.place.part,
            _ => 0,
        }
    }

    /// The name that logs and reports give it.
    pub fn name(&self, matching: Matching) -> Vec<u8> {
        let mut name = Vec::new();
        match self {
            Self::Link(record, _) => record.source.write_name(matching, &mut name),
            Self::Pattern(pattern) => name.extend(pattern.source.bytes()),
            Self::Rule(rule) => name.extend(rule.place.name.bytes()),
            Self::Domain(_) | Self::Rules(..) => {}
        }
        name
    }

    /// A URL that this entry should match, with `filler` in place of each wildcard of a pattern.
    pub fn example_url(&self, subject: Subject, filler: &str) -> Option<String> {
        const NOT_IN_DECODED: &AsciiSet = &ENCODED_IN_REQUESTS.add(b'%').add(b'?').add(b'#');
        let encode = |text: &str, set| utf8_percent_encode(text, set).to_string();
        Some(match self {
            Self::Link(record, _) => encode(&record.source.example(filler), ENCODED_IN_REQUESTS),
            Self::Rule(RuleEntry { start, regex, .. }) => {
                let rest = regex.as_ref().map(|it| it.example(filler)).unwrap_or_default();
                encode(&format!("{start}{}", rest.trim_start_matches('/')), NOT_IN_DECODED)
            }
            Self::Pattern(pattern) => {
                let set = if subject.is_decoded() { NOT_IN_DECODED } else { ENCODED_IN_REQUESTS };
                let example = encode(&pattern.example(filler), set);
                match &pattern.site {
                    Some(site) => {
                        let scheme = site.scheme.unwrap_or(Scheme::Https).name();
                        format!("{scheme}://{}{example}", site.host.as_str())
                    }
                    None if subject == Subject::HostAndNormalised => format!("https://{example}"),
                    None => {
                        let origin = pattern.within.as_ref().map_or("", |it| &it.origin);
                        format!("{origin}/{}", example.strip_prefix('/').unwrap_or(&example))
                    }
                }
            }
            Self::Domain(_) | Self::Rules(..) => return None,
        })
    }

    pub fn own_answer(&self, subject: Subject, now: Moment) -> Option<OwnAnswer> {
        let answer = self.answer(self.example_url(subject, "")?, subject, now);
        // An entry that upgrades HTTP to HTTPS seems to redirect to itself when it is asked over
        // HTTPS, so ask it again over HTTP.
        let over_http = answer.url.strip_prefix("https://").filter(|_| answer.leads_to_itself);
        let over_http = over_http.map(|rest| self.answer(format!("http://{rest}"), subject, now));
        let is_upgrade =
            |it: &OwnAnswer| it.verdict.is_some() && it.location.starts_with(b"https://");
        Some(over_http.filter(is_upgrade).unwrap_or(answer))
    }

    /// Returns a warning if this entry would redirect in a loop, were it not for hopd's loop
    /// protection.
    pub fn loop_warning(&self, subject: Subject, now: Moment) -> Option<String> {
        let may_stay_on_host = match self {
            Self::Link(record, _) => {
                record.source.host.is_some() || record.target.as_ref()?.as_str().starts_with('/')
            }
            Self::Pattern(pattern) => pattern.site.is_some() || pattern.target.is_path(),
            _ => false,
        };
        let first = may_stay_on_host.then(|| self.own_answer(subject, now))??;
        if first.leads_to_itself {
            return Some(format!(
                "{} redirects to itself, so this entry never answers it",
                first.url
            ));
        }
        first.verdict.filter(|it| matches!(it, Verdict::Redirect(..)))?;
        let detector = SelfRedirectDetector::default();
        let local =
            str::from_utf8(detector.visit(&first.url, now).on_own_host(&first.location)?).ok()?;
        let site = Scheme::split_url(&first.url)
            .map_or("", |(.., local)| &first.url[..first.url.len() - local.len()]);
        let second = self.answer([site, local].concat(), subject, now);
        second.leads_to_itself.then(|| {
            format!("this entry matches its own target {local}, and would loop: it does not answer there")
        })
    }

    fn answer(&self, url: String, subject: Subject, now: Moment) -> OwnAnswer {
        let (detector, mut location, mut text) =
            (SelfRedirectDetector::default(), Vec::new(), Vec::new());
        let visit = detector.visit(&url, now);
        let verdict = match self {
            Self::Link(record, _) => {
                key::write(visit.path, Matching::CaseSensitive, &mut text);
                let own = record.source.key(Matching::CaseSensitive);
                let ancestor = key::ancestors(&text, visit.path, usize::MAX)
                    .find(|it| text[..it.key_len] == *own.as_bytes());
                // A target with other parameters than the source's is another entry's concern.
                let has_query = !matches!(&record.source.reach, Reach::Query(own) if !query::same(own.as_bytes(), visit.query));
                if has_query && (ancestor.is_some() || text == own.as_bytes()) {
                    let is_wildcard = record.source.reach == Reach::Wildcard;
                    let rest = ancestor.map(|it| it.rest).or(is_wildcard.then_some(&[]));
                    // The example has no parameters but those of the source, which are not forwarded.
                    let query = if record.source.is_plain() { visit.query } else { &[] };
                    let (link, unmatched) = (record.snapshot(), Unmatched { rest, query });
                    link.decide_with_query(&visit, own.as_bytes(), unmatched, &mut location)
                } else {
                    None
                }
            }
            Self::Pattern(pattern) => subject.write(&visit, &mut text).and_then(|()| {
                pattern.decide(
                    &visit,
                    (subject, &text),
                    &mut MatchBuffers::default(),
                    &mut location,
                )
            }),
            _ => None,
        };
        OwnAnswer {
            leads_to_itself: detector.has_skipped.get() && verdict.is_none(),
            url,
            verdict,
            location,
        }
    }
}
