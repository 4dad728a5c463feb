//! Apache's and nginx's rewriting rules, as one small program.
//!
//! Both dialects compile to lists of [`Rule`]s (`program.rs`), which one machine runs
//! (`machine/`). They differ in how a request is led from one list to the next, and in how a target
//! is escaped. That is in `apache/` and `nginx.rs`.

pub mod apache;
mod block;
mod examples;
mod geo;
mod index;
mod listeners;
mod machine;
mod names;
pub mod nginx;
mod program;

pub use block::Block;
pub use examples::Example;
pub use geo::Networks;
pub use listeners::{Listener, Listeners, Listening};
pub use machine::Memory;
pub use names::Names;
pub use program::{
    AccessList, Action, Check, Header, HeaderEdit, Map, MapValue, Order, Place, Rule, Stop, Test,
};

use self::machine::Machine;
use crate::link::{Found, Visit};

/// The rules of one tree or configuration.
#[derive(Debug)]
pub enum Rules {
    Apache(Box<apache::Servers>),
    Nginx(Box<nginx::Servers>),
}

/// A request, as the rules see it.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub visit: &'a Visit<'a>,
    /// In lower case, without a port.
    pub host: &'a [u8],
    /// The name that selects the server. It is `host`, unless that is served as another.
    pub served_as: &'a [u8],
    pub selection: Selection,
}

/// Which rules may answer a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Selection {
    /// Those of the server that names the host.
    ByName,
    /// Those for any host.
    Default,
    /// Those for any host that name this one in a condition.
    ByCondition,
}

/// Answers from the list of Apache's `Redirect`s that has this number. They are patterns.
pub type Redirects<'r, 'a> = dyn FnMut(usize, &Visit, &mut Vec<u8>) -> Found<'r> + 'a;

impl Rules {
    /// Returns `None` if no rule answers. A redirect's target, or a page's text, is written to
    /// `location`.
    pub fn answer<'r>(
        &'r self,
        request: Request,
        memory: &mut Memory,
        location: &mut Vec<u8>,
        redirects: &mut Redirects<'r, '_>,
    ) -> Found<'r> {
        memory.try_forks(request.visit, location, |memory, location| match self {
            Self::Apache(servers) => {
                let (site, _) = servers.listeners.select(request, memory)?;
                Machine::new(self, request, memory, location, redirects).walk(site)
            }
            Self::Nginx(servers) => {
                let server = servers.listeners.select(request, memory)?;
                Machine::new(self, request, memory, location, redirects)
                    .serve(server, request.served_as)
            }
        })
    }

    /// The hosts that the rules name. The subdomains of `example.com` are written `.example.com`.
    pub fn hosts(&self) -> Vec<String> {
        match self {
            Self::Apache(it) => it.listeners.hosts(|_| true),
            Self::Nginx(it) => it.listeners.hosts(|_| true),
        }
    }

    /// The hosts of the servers that listen just so, for HTTP and for HTTPS.
    pub fn hosts_served_for(&self, schemes: [bool; 2]) -> Vec<String> {
        match self {
            Self::Apache(it) => it.listeners.hosts(|it| it == schemes),
            Self::Nginx(it) => it.listeners.hosts(|it| it == schemes),
        }
    }

    /// Whether one of its servers has this host's name, for either scheme.
    pub fn names(&self, host: &[u8], memory: &mut Memory) -> bool {
        match self {
            Self::Apache(it) => it.listeners.names(host, memory),
            Self::Nginx(it) => it.listeners.names(host, memory),
        }
    }

    /// Whether a server's name has a wildcard, or is an expression.
    pub fn has_wildcards(&self) -> bool {
        match self {
            Self::Apache(it) => it.listeners.has_wildcards(),
            Self::Nginx(it) => it.listeners.has_wildcards(),
        }
    }

    /// Whether the hosts that it does not name go to a default server.
    pub fn has_servers(&self) -> bool {
        match self {
            Self::Apache(it) => it.listeners.has_servers,
            Self::Nginx(it) => it.listeners.has_servers,
        }
    }

    /// Each key of its maps, as the place where it is written.
    pub fn map_keys(&self) -> Vec<Place> {
        let place = |(key, it): (String, &MapValue)| Place {
            part: it.part,
            line: it.line,
            name: key.into(),
        };
        match self {
            Self::Apache(it) => it.tables.iter().flat_map(apache::keys).map(place).collect(),
            Self::Nginx(it) => {
                it.maps.values().flat_map(|it| it.values.examples()).map(place).collect()
            }
        }
    }
}
