//! nginx's configuration: a whole `nginx.conf`, some `server` blocks, or the body of one.

mod access;
mod includes;
mod locations;
mod referers;
mod statements;
mod syntax;
mod variables;

use std::{
    collections::{HashMap, HashSet},
    ops::ControlFlow,
    sync::Arc,
};

pub use syntax::includes_in;

use self::{locations::Scope, syntax::Directive};
use super::{
    Bundle, Sink,
    listening::{self, Address, Schemes},
    rules::Compiler,
};
use crate::{
    files::{Entry, RuleEntry},
    link::Invalid,
    link::fields::Remark,
    rewrite::{
        Listener, Listening, Place, Rules,
        nginx::{Server, Servers},
    },
};

struct Config<'a, 's> {
    bundle: &'a Bundle,
    sink: &'a mut Sink<'s>,
    compiler: Compiler,
    /// The variables that the configuration defines, in lower case.
    defined: HashSet<String>,
    entries: Vec<RuleEntry>,
    compiled: includes::Compiled,
    /// The id of each [`Scope`], by its outer one's and the text of the directives that it adds.
    scope_ids: HashMap<(usize, String), usize>,
    /// How many statements have been compiled with the headers of their scope.
    header_uses: usize,
}

pub(super) fn read(bundle: &Bundle, sink: &mut Sink) -> ControlFlow<()> {
    let top = syntax::parse(bundle, sink)?;
    let http = top.iter().find(|it| it.name() == "http").map_or(&top[..], Directive::children);
    let mut config = Config {
        bundle,
        sink,
        compiler: Compiler::new(),
        defined: HashSet::new(),
        entries: Vec::new(),
        compiled: includes::Compiled::default(),
        scope_ids: HashMap::new(),
        header_uses: 0,
    };
    config.find_variables(http, &mut HashSet::new());
    let servers = config.servers(http);
    let Config { entries, sink, .. } = config;
    sink.part = None;
    for entry in entries {
        sink.entry(entry.place.line as usize, Entry::Rule(entry))?;
    }
    sink.accept(1, Entry::Rules(Rules::Nginx(servers.into()).into(), bundle.paths()));
    ControlFlow::Continue(())
}

impl Config<'_, '_> {
    fn warn(&mut self, at: &Directive, why: impl Into<Remark>) {
        self.sink.enter(self.bundle, at.part);
        self.sink.warn(at.line, why);
    }

    /// An error is one for which nginx would refuse to start too.
    fn error(&mut self, at: &Directive, why: impl Into<Remark>) {
        if self.sink.errors < super::MAX_ERRORS {
            self.sink.enter(self.bundle, at.part);
            self.sink.error(at.line, why);
        }
    }

    /// `context` names the blocks around the directive.
    fn place(&self, at: &Directive, context: &str, name: &str) -> Place {
        let name = format!("{context} {name}");
        let part = self.bundle.parts.get(at.part as usize).filter(|_| at.part > 0);
        Place {
            part: at.part,
            line: at.line as u32,
            name: part.map_or(name.trim().into(), |it| it.qualify(name.trim()).into()),
        }
    }

    fn servers(&mut self, http: &[Directive]) -> Servers {
        let mut servers = Servers::default();
        for map in http.iter().filter(|it| matches!(it.name(), "map" | "geo")) {
            servers.maps.extend(self.map(map));
        }
        let blocks =
            Vec::from_iter(http.iter().filter(|it| it.name() == "server" && it.block.is_some()));
        let Some(first) = http.first() else { return servers };
        if blocks.is_empty() {
            self.add_server(first, http, &Scope::default(), [Some(false); 2], &mut servers);
            return servers;
        }
        for stray in
            http.iter().filter(|it| statements::is_statement(it.name()) || it.name() == "location")
        {
            self.error(stray, Invalid::new(stray.name(), "belongs in a server block"));
        }
        let scope = self.scope(http, &Scope::default());
        servers.listeners.has_servers = true;
        let (monitors, blocks): (Vec<_>, Vec<_>) =
            blocks.into_iter().partition(|it| is_monitor(it));
        for block in monitors {
            self.warn(block, "server skipped: it only shows nginx's status to its own machine");
        }
        let roles = listening::roles(&Vec::from_iter(blocks.iter().map(|it| addresses(it))));
        for (block, role) in blocks.into_iter().zip(roles) {
            match role {
                Ok(schemes) => {
                    self.add_server(block, block.children(), &scope, schemes, &mut servers)
                }
                Err(why) => self.warn(block, why),
            }
        }
        servers
    }

    fn add_server(
        &mut self,
        at: &Directive,
        body: &[Directive],
        outer: &Scope,
        schemes: Schemes,
        servers: &mut Servers,
    ) {
        let names = body
            .iter()
            .filter(|it| it.name() == "server_name")
            .flat_map(|it| it.words[1..].iter().map(move |name| (it, name.as_str())));
        let name =
            names.clone().next().map_or("", |it| it.1.trim_start_matches('.')).to_ascii_lowercase();
        let hosts = Vec::from_iter(names.clone().flat_map(|it| listening::hosts_named(it.1)));
        let listens = schemes.map(|it| it.is_some());
        let scope = Scope {
            context: name.clone(),
            origin: listening::origin(listens, &hosts),
            server_names: names.clone().map(|it| it.1.to_owned()).collect(),
            ..outer.clone()
        };
        let (place, mut named) = (self.place(at, "server", &name), Default::default());
        let top = self.location(place, body, &scope, true, &mut named);

        let (server, mut taken) = (Arc::new(Server::new(name, top, named)), None);
        servers.listeners.all.push(Listening {
            server: Arc::clone(&server),
            hosts,
            schemes: listens,
        });
        for (listener, is_default) in servers.listeners.by_scheme.iter_mut().zip(schemes) {
            let Some(is_default) = is_default else { continue };
            if is_default || listener.default.is_none() {
                listener.default = Some(Arc::clone(&server));
            }
            for (at, name) in names.clone() {
                taken = self.add_name(name, &server, listener).err().map(|why| (at, why)).or(taken);
            }
        }
        if let Some((at, why)) = taken {
            self.warn(at, format!("name skipped: {why}"));
        }
    }

    fn add_name(
        &mut self,
        name: &str,
        server: &Arc<Server>,
        listener: &mut Listener<Server>,
    ) -> Result<(), Invalid> {
        match name.strip_prefix('~') {
            Some(text) => {
                listener.expressions.push((self.compiler.regex(text, true)?, Arc::clone(server)))
            }
            None if matches!(name, "" | "_") || listener.names.insert(name, Arc::clone(server)) => {
            }
            None => {
                return Err(Invalid::new(
                    name,
                    "already has a server for this scheme, and hopd does not tell ports apart",
                ));
            }
        }
        Ok(())
    }
}

fn addresses(server: &Directive) -> Vec<Address> {
    let has_tls = server.children().iter().any(|it| it.words == ["ssl", "on"]);
    let address = |listen: &Directive| {
        let (text, options) = listen.words.get(1..)?.split_first()?;
        let has_tls = has_tls || options.iter().any(|it| it == "ssl" || it == "quic");
        Some(Address::new(text, has_tls, options.iter().any(|it| it.starts_with("default"))))
    };
    server.children().iter().filter(|it| it.name() == "listen").filter_map(address).collect()
}

/// Whether the server is there only for `stub_status`, on a loopback address.
fn is_monitor(server: &Directive) -> bool {
    let own = addresses(server);
    server.has(&|it| it.name() == "stub_status")
        && !server.has(&|it| {
            it.shared.is_some()
                || it.name() == "rewrite"
                || it.name() == "return" && it.words.len() > 2
        })
        && !own.is_empty()
        && own.iter().all(|it| it.is_local)
}
