//! Apache's and nginx's rewriting rules, as one small program.
//!
//! Both dialects compile to lists of [`Rule`]s (`program.rs`), which one machine runs
//! (`machine/`). They differ in how a request is led from one list to the next, and in how a target
//! is escaped. That is in `apache.rs` and `nginx.rs`.

pub mod apache;
mod block;
mod geo;
mod index;
mod machine;
mod map_urls;
mod names;
pub mod nginx;
mod program;

pub use block::Block;
pub use geo::Networks;
pub use machine::Memory;
pub use names::Names;
pub use program::{AccessList, Action, Check, Header, Map, Place, Rule, Stop, Test};

use self::machine::Machine;
use crate::link::{Found, Visit};

/// The rules of one tree or configuration.
#[derive(Debug)]
pub enum Rules {
    Apache(apache::Tree),
    Nginx(Box<nginx::Servers>),
}

/// A request, as the rules see it.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub visit: &'a Visit<'a>,
    /// In lower case, without a port.
    pub host: &'a [u8],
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

impl Rules {
    /// Returns `None` if no rule answers. A redirect's target, or a page's text, is written to
    /// `location`. `redirects` answers from Apache's `Redirect` directives, which are patterns.
    pub fn answer<'r>(
        &'r self,
        request: Request,
        memory: &mut Memory,
        location: &mut Vec<u8>,
        redirects: &mut dyn FnMut(&Visit, &mut Vec<u8>) -> Found<'r>,
    ) -> Found<'r> {
        memory.try_forks(request.visit, |memory| match self {
            Self::Apache(_) if request.selection == Selection::ByName => None,
            Self::Apache(tree) => {
                Machine::new(self, request, memory, location).walk(tree, redirects)
            }
            Self::Nginx(servers) => {
                let server = servers.select(request, memory)?;
                Machine::new(self, request, memory, location).serve(server)
            }
        })
    }

    /// The hosts that the rules name. The subdomains of `example.com` are written `.example.com`.
    pub fn hosts(&self) -> &[String] {
        match self {
            Self::Apache(_) => &[],
            Self::Nginx(servers) => &servers.hosts,
        }
    }
}
