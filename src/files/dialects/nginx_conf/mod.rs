//! nginx's configuration: a whole `nginx.conf`, some `server` blocks, or the body of one.

mod access;
mod includes;
mod locations;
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
use super::{Bundle, Sink, rules::Compiler};
use crate::{
    files::{Entry, RuleEntry},
    link::fields::Remark,
    link::{ANY_WORD, Host, Invalid},
    rewrite::{
        Place, Rules,
        nginx::{Listener, Server, Servers},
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

/// For HTTP and HTTPS: whether a server listens for it, and whether as the default.
type Schemes = [Option<bool>; 2];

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
        let has_tls = blocks.iter().any(|it| schemes(it.children())[1].is_some());
        let has_usual_port = blocks.iter().any(|it| is_on_usual_port(it.children()));
        for block in blocks {
            if has_usual_port && !is_on_usual_port(block.children()) {
                self.warn(
                    block,
                    "server skipped: unlike the others, it listens on neither port 80 nor 443",
                );
                continue;
            }
            let schemes = match schemes(block.children()) {
                [None, None] => [Some(false); 2],
                // TLS ends before such an nginx, or at hopd in its place.
                [plain, _] if !has_tls => [plain; 2],
                both => both,
            };
            self.add_server(block, block.children(), &scope, schemes, &mut servers);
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
        let hosts = Vec::from_iter(names.clone().flat_map(|it| hosts_named(it.1)));
        let scheme = if matches!(self::schemes(body), [Some(_), None]) { "http" } else { "https" };
        let origin = hosts.first().map(|it| {
            format!("{scheme}://{}{it}", if it.starts_with('.') { ANY_WORD } else { "" })
        });
        let scope =
            Scope { context: name.clone(), origin: origin.unwrap_or_default(), ..outer.clone() };
        let (place, mut named) = (self.place(at, "server", &name), Default::default());
        let top = self.location(place, body, &scope, true, &mut named);
        servers.hosts.extend(hosts);

        let (server, mut taken) = (Arc::new(Server::new(name, top, named)), None);
        for (listener, is_default) in
            [&mut servers.http, &mut servers.https].into_iter().zip(schemes)
        {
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
        listener: &mut Listener,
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

fn schemes(body: &[Directive]) -> Schemes {
    let mut schemes = [None; 2];
    for arguments in body.iter().filter(|it| it.name() == "listen").map(Directive::arguments) {
        let is_secure = arguments
            .iter()
            .any(|it| matches!(*it, "ssl" | "quic" | "443") || it.ends_with(":443"));
        *schemes[usize::from(is_secure)].get_or_insert(false) |=
            arguments.iter().any(|it| it.starts_with("default"));
    }
    schemes
}

fn is_on_usual_port(body: &[Directive]) -> bool {
    let mut addresses =
        body.iter().filter(|it| it.name() == "listen").filter_map(|it| it.words.get(1)).peekable();
    let port = |address: &str| address.rsplit(':').next()?.parse::<u16>().ok();
    addresses.peek().is_none()
        || addresses.any(|it| !it.starts_with("unix:") && matches!(port(it), None | Some(80 | 443)))
}

/// The hosts in a server's name, in the form of [`Servers::hosts`].
fn hosts_named(name: &str) -> Vec<String> {
    let Some(host) = Host::parse(name.trim_start_matches(['*', '.']))
        .ok()
        .filter(|it| it.as_str().contains('.') && !name.ends_with('*') && !name.starts_with('~'))
    else {
        return Vec::new();
    };
    let own = (!name.starts_with('*')).then(|| host.as_str().to_owned());
    own.into_iter()
        .chain(name.starts_with(['*', '.']).then(|| format!(".{}", host.as_str())))
        .collect()
}
