//! Who is asking: what a request's headers and address tell about the visitor.

mod agent;
mod geo;

use std::{
    cell::{OnceCell, RefCell},
    net::IpAddr,
    sync::Once,
};

pub use agent::Agents;
pub use geo::Geo;
use hashbrown::HashMap;
use jiff::tz::TimeZone;

use crate::{
    http::{Request, TrustedProxies},
    link::{
        Agent, Clearance, Gatepass, Note, Place, Signature, Visitor, first_language, referrer_host,
        zone_named,
    },
};

/// What one thread remembers between requests, so as not to work it out again.
#[derive(Default)]
pub struct Memory {
    agents: RefCell<Agents>,
    /// Names come from rules that were checked, so there are at most a few hundred.
    zones: RefCell<HashMap<Vec<u8>, Option<TimeZone>>>,
}

/// What the backend has said about this request so far.
#[derive(Debug, Clone, Copy, Default)]
pub struct Replies {
    pub is_returning: Option<bool>,
    pub signature: Option<Signature>,
    pub clearance: Option<(Gatepass, Clearance)>,
}

pub struct RequestVisitor<'a> {
    pub request: &'a Request<'a>,
    pub peer: IpAddr,
    pub proxies: &'a TrustedProxies,
    pub geo: Option<&'a Geo>,
    pub memory: &'a Memory,
    pub replies: Replies,
    pub found: Findings<'a>,
    pub notes: Option<&'a RefCell<Vec<Note>>>,
}

/// Worked out for this request so far.
#[derive(Default)]
pub struct Findings<'a> {
    agent: OnceCell<Agent>,
    places: [OnceCell<&'a str>; 3],
}

impl RequestVisitor<'_> {
    pub fn address(&self) -> IpAddr {
        self.proxies.client(self.peer, self.request)
    }
}

impl Visitor for RequestVisitor<'_> {
    fn note(&self, note: Note) {
        self.notes.iter().for_each(|notes| notes.borrow_mut().push(note));
    }

    fn agent(&self) -> Agent {
        *self
            .found
            .agent
            .get_or_init(|| self.memory.agents.borrow_mut().classify(self.request.user_agent))
    }

    fn place(&self, which: Place) -> &str {
        let Some(geo) = self.geo else {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| {
                tracing::warn!("a rule names a place, and never matches without --geoip")
            });
            return "";
        };
        self.found.places[which as usize]
            .get_or_init(|| geo.place(self.address(), which).unwrap_or_default())
    }

    fn language(&self) -> &[u8] {
        first_language(self.request.accept_language)
    }

    fn referrer_host(&self) -> &[u8] {
        referrer_host(self.request.referer)
    }

    fn is_prefetch(&self) -> bool {
        let says = |value: &[u8], word: &str| {
            value.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()))
        };
        let mut purposes = ["sec-purpose", "purpose", "x-purpose", "x-moz"]
            .into_iter()
            .flat_map(|name| self.request.headers(name));
        purposes
            .any(|value| ["prefetch", "prerender", "preview"].iter().any(|word| says(value, word)))
    }

    fn zone(&self, name: &[u8]) -> Option<TimeZone> {
        self.memory.zones.borrow_mut().entry_ref(name).or_insert_with(|| zone_named(name)).clone()
    }

    fn is_returning(&self) -> Option<bool> {
        self.replies.is_returning
    }

    fn signature(&self) -> Option<Signature> {
        self.replies.signature
    }

    fn clearance(&self, pass: Gatepass) -> Option<Clearance> {
        self.replies.clearance.filter(|(asked, _)| *asked == pass).map(|(_, clearance)| clearance)
    }
}
