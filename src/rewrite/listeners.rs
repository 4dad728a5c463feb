//! Which of a configuration's servers, or virtual hosts, takes a request.

use std::sync::Arc;

use super::{Memory, Names, Request, Selection};
use crate::link::{Scheme, pattern::Expression};

#[derive(Debug)]
pub struct Listeners<S> {
    /// For HTTP and for HTTPS.
    pub by_scheme: [Listener<S>; 2],
    /// Each server, in the order written.
    pub all: Vec<Listening<S>>,
    /// The file has servers of its own, and is not merely rules for any host.
    pub has_servers: bool,
}

/// The servers that listen for one scheme.
#[derive(Debug)]
pub struct Listener<S> {
    pub names: Names<Arc<S>>,
    pub expressions: Vec<(Arc<Expression>, Arc<S>)>,
    pub default: Option<Arc<S>>,
}

#[derive(Debug)]
pub struct Listening<S> {
    pub server: Arc<S>,
    /// The subdomains of `example.com` are written `.example.com`.
    pub hosts: Vec<String>,
    /// Whether it listens for HTTP, and for HTTPS.
    pub schemes: [bool; 2],
}

/// A server, with the expression that selected it.
pub(super) type Selected<'r, S> = (&'r S, Option<&'r Expression>);

impl<S> Default for Listeners<S> {
    fn default() -> Self {
        let listener =
            |()| Listener { names: Names::new(), expressions: Vec::new(), default: None };
        Self { by_scheme: [(); 2].map(listener), all: Vec::new(), has_servers: false }
    }
}

impl<S> Listener<S> {
    pub fn named(&self, host: &[u8], memory: &mut Memory) -> Option<Selected<'_, S>> {
        self.names.get(host).map(|it| (&**it, None)).or_else(|| {
            let mut all = self.expressions.iter();
            let (regex, server) =
                all.find(|it| it.0.search(host, &mut memory.expressions).is_some())?;
            Some((&**server, Some(&**regex)))
        })
    }
}

impl<S> Listeners<S> {
    pub(super) fn select(&self, request: Request, memory: &mut Memory) -> Option<Selected<'_, S>> {
        let listener = &self.by_scheme[usize::from(request.visit.scheme == Scheme::Https)];
        let named = listener.named(request.served_as, memory);
        match request.selection {
            Selection::ByName => named,
            Selection::Default | Selection::ByCondition => {
                Some((&**listener.default.as_ref().filter(|_| named.is_none())?, None))
            }
        }
    }

    pub(super) fn names(&self, host: &[u8], memory: &mut Memory) -> bool {
        self.by_scheme.iter().any(|it| it.named(host, memory).is_some())
    }

    pub(super) fn has_wildcards(&self) -> bool {
        self.by_scheme.iter().any(|it| it.names.has_wildcards() || !it.expressions.is_empty())
    }

    pub(super) fn hosts(&self, has_schemes: impl Fn([bool; 2]) -> bool) -> Vec<String> {
        self.all
            .iter()
            .filter(|it| has_schemes(it.schemes))
            .flat_map(|it| it.hosts.clone())
            .collect()
    }
}
