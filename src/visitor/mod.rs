//! Who is asking: what a request's headers and address tell about the visitor.

mod agent;
mod geo;
mod salts;

use std::{
    cell::{OnceCell, RefCell},
    net::IpAddr,
    sync::Once,
};

pub use agent::Agents;
pub use geo::Geo;
use hashbrown::HashMap;
use jiff::tz::TimeZone;
pub use salts::{Salt, Salts};

use crate::{
    http::{REFERRER_FIELD, Request, TrustedProxies},
    link::{
        Agent, GeoLevel, Method, Note, Visitor, host, pattern::WorkBudget, referrer_host,
        zone_named,
    },
};

/// One thread's cache of classified user agents and loaded time zones, kept between requests.
#[derive(Default)]
pub struct VisitorCache {
    agents: RefCell<Agents>,
    /// Zone names come only from validated rules, so there are at most a few hundred.
    zones: RefCell<HashMap<Vec<u8>, Option<TimeZone>>>,
}

/// The [`Visitor`] behind an HTTP request.
pub struct RequestVisitor<'a> {
    pub request: &'a Request<'a>,
    pub peer: IpAddr,
    pub proxies: &'a TrustedProxies,
    pub geo: Option<&'a Geo>,
    /// Picks the visitor's language from an `Accept-Language` header.
    pub read_language: fn(&[u8]) -> &[u8],
    pub cache: &'a VisitorCache,
    pub memo: Memo<'a>,
    /// Where to collect the reasons that rules did not match. Only `hopd explain` sets this.
    pub notes: Option<&'a RefCell<Vec<Note>>>,
}

/// The values that have been computed for this request so far, so that each is computed only once.
#[derive(Default)]
pub struct Memo<'a> {
    agent: OnceCell<Agent>,
    locations: [OnceCell<&'a str>; 3],
    language: OnceCell<&'a [u8]>,
    posted_referrer: OnceCell<Option<Vec<u8>>>,
    /// The work of testing conditions on this request.
    pub work: RefCell<WorkBudget>,
}

impl RequestVisitor<'_> {
    pub fn address(&self) -> IpAddr {
        self.proxies.client(self.peer, self.request.headers)
    }

    /// The address that rate limits apply to. `None` behind a proxy that was not named with
    /// `--trusted-proxy`, since all its visitors would then share one address.
    pub fn rate_limit_address(&self) -> Option<IpAddr> {
        if self.proxies.is_undeclared(self.peer, self.request.headers) {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| tracing::warn!(peer = %self.peer, "this looks like a proxy, so its visitors cannot be told apart; name it with --trusted-proxy"));
            return None;
        }
        Some(self.address())
    }

    /// The URL or host of the page that the visitor came from. When they post one of hopd's forms,
    /// the `Referer` header names the form itself, so the earlier page is read from a hidden field.
    pub fn referrer(&self) -> &[u8] {
        let Request { method, referer, authority, .. } = *self.request;
        if method != Method::Post {
            return referer;
        }
        match self.memo.posted_referrer.get_or_init(|| self.request.form_field(REFERRER_FIELD)) {
            Some(earlier) => earlier,
            None if referrer_host(referer).eq_ignore_ascii_case(host::split_port(authority).0) => {
                &[]
            }
            None => referer,
        }
    }

    /// False if a header shows that the request is a prefetch, or is for a script or a subresource
    /// such as an image.
    pub fn is_navigation(&self) -> bool {
        let says = |value: &[u8], word: &str| {
            value.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()))
        };
        self.request.headers.iter().all(|(name, value)| {
            let is = |known: &str| name.eq_ignore_ascii_case(known.as_bytes());
            if is("sec-purpose") || is("purpose") || is("x-purpose") || is("x-moz") {
                !["prefetch", "prerender", "preview"].iter().any(|word| says(value, word))
            } else if is("accept") {
                // Browsers send no `Sec-Fetch-Mode` over plain HTTP, so `Accept` is checked too.
                !["image/", "text/css", "video/", "audio/"].iter().any(|kind| says(value, kind))
                    || memchr::memmem::find(value, b"html").is_some()
            } else {
                !is("sec-fetch-mode") || says(value, "navigate")
            }
        })
    }
}

impl Visitor for RequestVisitor<'_> {
    /// A form's token is random too, and gives a form that is sent again the same arm.
    fn random_below(&self, bound: u64) -> u64 {
        match self.request.form_token() {
            Some(token) => (token % u128::from(bound)) as u64,
            None => fastrand::u64(..bound),
        }
    }

    fn note(&self, note: Note) {
        if let Some(notes) = self.notes {
            notes.borrow_mut().push(note);
        }
    }

    fn client_address(&self) -> IpAddr {
        self.address().to_canonical()
    }

    fn wants_steps(&self) -> bool {
        self.notes.is_some()
    }

    fn agent(&self) -> Agent {
        *self
            .memo
            .agent
            .get_or_init(|| self.cache.agents.borrow_mut().classify(self.request.user_agent))
    }

    fn location_at(&self, level: GeoLevel) -> &str {
        let location = self.memo.locations[level as usize].get_or_init(|| {
            self.geo.and_then(|geo| geo.location_at(self.address(), level)).unwrap_or_default()
        });
        if location.is_empty()
            && let Some(why) = Geo::why_unavailable(self.geo, level)
        {
            static WARNED: [Once; 3] = [const { Once::new() }; 3];
            WARNED[level as usize]
                .call_once(|| tracing::warn!("a {} rule never holds: {why}", level.name()));
            self.note(Note::LocationUnknown(level));
        }
        location
    }

    fn header(&self, name: &str) -> &[u8] {
        self.request.headers.get(name).unwrap_or_default()
    }

    fn header_lines(&self) -> &[u8] {
        self.request.headers.0
    }

    fn language(&self) -> &[u8] {
        self.memo.language.get_or_init(|| (self.read_language)(self.request.accept_language))
    }

    fn spend(&self, steps: usize) -> Option<()> {
        self.memo.work.borrow_mut().spend(steps)
    }

    fn referrer_host(&self) -> &[u8] {
        referrer_host(self.referrer())
    }

    fn is_person(&self) -> bool {
        self.agent().is_browser && self.is_navigation()
    }

    fn zone(&self, name: &[u8]) -> Option<TimeZone> {
        self.cache.zones.borrow_mut().entry_ref(name).or_insert_with(|| zone_named(name)).clone()
    }
}
