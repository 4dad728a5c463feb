//! A server's configuration: its virtual hosts, their names, and what each inherits from the main server.

use std::{collections::BTreeMap, ops::ControlFlow, sync::Arc};

use super::{
    Config,
    layer::Level,
    outline::{Main, Mount, Outline},
    sections::from_wildcards,
    sharing::Trees,
    syntax::Directive,
};
use crate::{
    files::dialects::{
        listening::{self, Address},
        rules,
    },
    link::{Invalid, Scheme, host, template::Piece},
    rewrite::{
        Block, Listener, Listening, Memory,
        apache::{Directory, EncodedSlashes, Rewrites, Servers, Site},
    },
};

/// Debian's. It matters only for the `<Directory>`s above it.
const DEFAULT_DOCUMENT_ROOT: &str = "/var/www/html";
const TAKEN: &str = "goes to an earlier virtual host";

/// What the main server passes on to its virtual hosts.
#[derive(Clone, Default)]
struct Inherited {
    /// The server's own rules, which are read like a directory's.
    rules: Directory,
    base: Arc<Directory>,
    proxies: Vec<Arc<Block>>,
    aliases: Vec<Arc<Block>>,
}

impl Directive {
    /// Whether, outside any section, it runs before Apache has chosen a directory.
    fn is_server_rule(&self) -> bool {
        let starts = [
            "redirect",
            "rewriterule",
            "rewritecond",
            "rewriteoptions",
            "setenvif",
            "browsermatch",
        ];
        starts.iter().any(|it| self.name.starts_with(it))
    }
}

impl Config<'_, '_> {
    pub fn servers(&mut self) -> ControlFlow<(), Servers> {
        let top = self.preprocessor.read(0);
        self.report_faults()?;
        let main = Main::new(&top, &self.preprocessor);
        let outlines = Outline::all(&top, &main);
        let addresses = Vec::from_iter(outlines[1..].iter().map(addresses));
        let roles = listening::roles(&addresses);
        let mut trees = Trees::new(self.bundle, &top);
        self.compiler.server.lacks_proxy = !self.preprocessor.has_module("proxy");

        let mut servers = Servers::default();
        servers.listeners.has_servers = outlines.len() > 1;
        // The main server answers only for a scheme that no virtual host has.
        let is_left = [0, 1].map(|at| roles.iter().flatten().all(|it| it[at].is_none()));
        // Its rules may be meant for virtual hosts that turn rewriting on.
        let mut outer = Inherited::default();
        outer.rules.is_engine_on = outlines.len() > 1;
        let (main_site, inherited) = self.site(&outlines[0], &outer, is_left, &mut trees)?;
        for (outline, role) in outlines[1..].iter().zip(roles) {
            let (Some(section), main) = (outline.section, &inherited) else { continue };
            match role {
                Ok(schemes) => {
                    let schemes = schemes.map(|it| it.is_some());
                    let (site, _) = self.site(outline, main, schemes, &mut trees)?;
                    self.listen(site, names(outline), schemes, &mut servers);
                }
                Err(why) => {
                    self.enter(section);
                    self.sink.warn(section.line, why)
                }
            }
        }
        if is_left.contains(&true) {
            self.listen(main_site, names(&outlines[0]), is_left, &mut servers);
        }
        ControlFlow::Continue(servers)
    }

    fn site(
        &mut self,
        outline: &Outline,
        main: &Inherited,
        schemes: [bool; 2],
        trees: &mut Trees,
    ) -> ControlFlow<(), (Site, Inherited)> {
        let name = outline.setting("servername").map(|it| host_in(&it.word())).unwrap_or_default();
        let is_canonical =
            outline.setting("usecanonicalname").is_some_and(|it| it.is_on() == Ok(true))
                && !name.is_empty();
        let mut mounts = outline.mounts(&self.preprocessor);
        if outline.setting("documentroot").is_none() {
            mounts.push(Mount { root: DEFAULT_DOCUMENT_ROOT.into(), ..Mount::default() });
        }
        let hosts = names(outline).into_iter().flat_map(|it| listening::hosts_named(&it.1));
        self.origin = listening::origin(
            schemes,
            &Vec::from_iter(hosts.filter(|_| outline.section.is_some())),
        );
        self.server_name = outline.section.map(|_| name.clone()).unwrap_or_default();
        (self.has_one_scheme, self.compiler.server.has_canonical_name) =
            (schemes[0] != schemes[1], is_canonical);
        self.compiler.server.edited_headers = edited_headers(outline);
        self.read_maps(outline)?;

        let whole = Directive { line: 1, ..Directive::default() };
        let place = self.place(outline.section.unwrap_or(&whole), "a directory's slash");
        let own = || outline.own.iter().copied().filter(|it| !it.is_plain_directory());
        let server_rules =
            Vec::from_iter(own().filter(|it| it.is_server_rule() || it.name == "rewriteengine"));
        let mut rules = self.layer(place.clone(), &server_rules, Level::Server, &main.rules)?;
        let settings = Vec::from_iter(own().filter(|it| !it.is_server_rule()));
        let mut base = self.layer(place, &settings, Level::Directory("", ""), &main.base)?;
        base.rewrites.take_if(|it| it.blocks.is_empty());
        rules.is_engine_on = base.is_engine_on;
        let own_proxies = Some(self.proxies(&outline.own)).filter(|it| !it.is_empty());
        let inherited = Inherited {
            proxies: main
                .proxies
                .iter()
                .cloned()
                .chain(own_proxies.map(|it| Block::new(it).into()))
                .collect(),
            aliases: self
                .alias_expressions(&outline.own)
                .into_iter()
                .chain(main.aliases.clone())
                .collect(),
            base: base.into(),
            rules,
        };

        let Inherited { rules, base, proxies, aliases, .. } = &inherited;
        let blocks =
            rules.rewrites.as_ref().map(|it| it.blocks.clone()).filter(|it| !it.is_empty());
        let redirects = base.redirects[0].iter().chain(&rules.redirects[1]).map(|it| &it.1);
        let certificate_check = self.certificate_check(outline);
        let mut site = Site {
            canonical_name: is_canonical.then_some(name),
            encoded_slashes: encoded_slashes(outline),
            base: Arc::clone(base),
            above_sections: format!("{}/", mounts.last().map_or("", |it| &it.root)),
            environment: certificate_check.into_iter().chain(rules.environment.clone()).collect(),
            rewrites: blocks.map(|blocks| Rewrites { blocks, ..Rewrites::default() }),
            mappings: proxies.iter().chain(redirects).chain(aliases).cloned().collect(),
            trees: Vec::new(),
            can_refuse: rules.can_refuse() || base.can_refuse(),
        };
        if schemes.contains(&true) {
            self.add_trees(outline, mounts, &mut site, trees)?;
        }
        ControlFlow::Continue((site, inherited))
    }

    /// A virtual host has the main server's maps only if it has its rules too.
    fn read_maps(&mut self, outline: &Outline) -> ControlFlow<()> {
        let options = outline.setting("rewriteoptions").map(|it| it.arguments.to_ascii_lowercase());
        let inherits =
            options.is_some_and(|it| it.split_whitespace().any(|it| it.starts_with("inherit")));
        self.compiler.server.maps = Some(BTreeMap::new());
        let main = outline.main.iter().copied().filter(|it| inherits && it.name == "rewritemap");
        main.chain(outline.named("rewritemap")).try_for_each(|it| self.add_map(it))
    }

    /// A server that demands a client's certificate answers nothing over HTTPS without one.
    fn certificate_check(&self, outline: &Outline) -> Option<Arc<Block>> {
        let at = outline
            .setting("sslverifyclient")
            .filter(|it| it.word().eq_ignore_ascii_case("require"))?;
        let denial = rules::denial(
            self.place(at, "access is denied"),
            rules::equals(Piece::SCHEME, "https"),
        );
        Some(Block::new(vec![denial]).into())
    }

    fn listen(
        &mut self,
        site: Site,
        names: Vec<(&Directive, String)>,
        schemes: [bool; 2],
        servers: &mut Servers,
    ) {
        let server = Arc::new(site);
        let mut taken = None;
        for scheme in (0..2).filter(|&it| schemes[it]) {
            let listener = &mut servers.listeners.by_scheme[scheme];
            if self.has_catch_all[scheme] {
                taken = names.first().map(|(at, name)| (*at, Invalid::new(name, TAKEN)));
                continue;
            }
            listener.default.get_or_insert_with(|| Arc::clone(&server));
            for (at, name) in &names {
                // `*` is a way to write the default, so it takes no host that another file names.
                if name == "*" {
                    (listener.default, self.has_catch_all[scheme]) =
                        (Some(Arc::clone(&server)), true);
                } else if let Err(why) = self.add_name(name, &server, listener) {
                    taken = Some((*at, why));
                }
            }
        }
        if let Some((at, why)) = taken {
            self.enter(at);
            self.sink.warn(at.line, format!("name skipped: {why}"));
        }
        let hosts = names.iter().flat_map(|it| listening::hosts_named(&it.1)).collect();
        servers.listeners.all.push(Listening { server, hosts, schemes });
    }

    /// The first virtual host that a name matches has it, even if a later one names it more exactly.
    fn add_name(
        &mut self,
        name: &str,
        site: &Arc<Site>,
        listener: &mut Listener<Site>,
    ) -> Result<(), Invalid> {
        let is_plain = |text: &str| !text.contains(['*', '?']);
        match listener.named(name.as_bytes(), &mut Memory::default()) {
            Some((earlier, _)) if std::ptr::eq(earlier, &**site) => {}
            Some(_) => return Err(Invalid::new(name, TAKEN)),
            None if is_plain(name) => _ = listener.names.insert_exact(name, Arc::clone(site)),
            None if listener.expressions.is_empty()
                && name.strip_prefix("*.").is_some_and(is_plain) =>
            {
                listener.names.insert(name, Arc::clone(site));
            }
            None => {
                let regex =
                    self.compiler.regex(&format!("^{}$", from_wildcards(name, ".")), true)?;
                listener.expressions.push((regex, Arc::clone(site)));
            }
        }
        Ok(())
    }
}

/// A `ServerName` may have a scheme and a port.
fn host_in(name: &str) -> String {
    let authority = Scheme::split_url(name).map_or(name, |it| it.1);
    String::from_utf8_lossy(host::split_port(authority.as_bytes()).0).to_ascii_lowercase()
}

fn names<'d>(outline: &Outline<'d>) -> Vec<(&'d Directive, String)> {
    let all = outline.setting("servername").into_iter().chain(outline.named("serveralias"));
    all.flat_map(|at| at.words().unwrap_or_default().into_iter().map(move |it| (at, host_in(&it))))
        .collect()
}

/// The headers that are changed before any rule sees them, each with its new value if that is fixed.
fn edited_headers(outline: &Outline) -> Vec<(String, Option<String>)> {
    let all = outline.main.iter().chain(&outline.own).filter(|it| it.name == "requestheader");
    let edit = |it: &&Directive| {
        let words = it.words().ok()?;
        let [action, name, rest @ .., last] = &words[..] else { return None };
        let value = match (action.to_ascii_lowercase().as_str(), rest) {
            ("unset", []) => Some(String::new()),
            ("set", [value]) if !value.contains('%') && !value.starts_with("expr=") => {
                Some(value.clone())
            }
            _ => None,
        };
        last.eq_ignore_ascii_case("early").then(|| (name.trim_end_matches(':').into(), value))
    };
    all.filter_map(edit).collect()
}

fn addresses(outline: &Outline) -> Vec<Address> {
    let has_tls = outline.named("sslengine").next_back().is_some_and(|it| it.is_on() == Ok(true));
    let words = outline.section.and_then(|it| it.words().ok()).unwrap_or_default();
    words.iter().map(|it| Address::new(it, has_tls, false)).collect()
}

fn encoded_slashes(outline: &Outline) -> EncodedSlashes {
    match outline
        .named("allowencodedslashes")
        .next_back()
        .map(|it| it.word().to_ascii_lowercase())
        .as_deref()
    {
        Some("on") => EncodedSlashes::Decoded,
        Some("nodecode") => EncodedSlashes::Kept,
        _ => EncodedSlashes::Refused,
    }
}
