//! Apache's files: one `.htaccess`, a tree of them, or a server's configuration.

mod access;
mod expression;
mod inheritance;
mod layer;
mod mappings;
mod maps;
mod modules;
mod needs;
mod outline;
mod preprocessor;
mod redirect;
mod rewrite;
mod sections;
mod servers;
mod sharing;
mod syntax;
mod tree;
mod variables;

use std::{collections::HashMap, ops::ControlFlow, sync::Arc};

pub use needs::{Needs, is_of_server};

use self::{
    inheritance::Layer, preprocessor::Preprocessor, redirect::Listed, sharing::FileKey,
    syntax::Directive,
};
use super::{Bundle, Sink, rules::Compiler};
use crate::{
    files::{Entry, RuleEntry},
    link::{
        Invalid,
        pattern::{Pattern, Within},
    },
    rewrite::{
        Action, Listening, Place, Rules,
        apache::{ErrorStatuses, Servers, Site, Table},
    },
};

struct Config<'a, 's> {
    bundle: &'a Bundle,
    sink: &'a mut Sink<'s>,
    preprocessor: Preprocessor<'a>,
    compiler: Compiler,
    /// A server's configuration is being read, and not an `.htaccess`.
    is_of_server: bool,
    /// Of the virtual host that is being read: its name, and the start of its URLs.
    server_name: String,
    origin: String,
    has_one_scheme: bool,
    /// For HTTP and for HTTPS: a virtual host has had the name `*`.
    has_catch_all: [bool; 2],
    /// The index of each directory's `.htaccess` among the parts.
    access_files: HashMap<&'a str, u32>,
    /// Those that a server's trees have needed so far.
    compiled_files: HashMap<FileKey, Layer>,
    entries: Vec<RuleEntry>,
    /// The `Redirect`s, each with its line, and the number of their lists.
    redirects: Vec<(usize, Pattern)>,
    redirect_lists: usize,
    error_statuses: ErrorStatuses,
    tables: Vec<Table>,
    /// For the index of a part, that of its table.
    table_of: HashMap<u32, usize>,
}

pub(super) fn read(bundle: &Bundle, sink: &mut Sink) -> ControlFlow<()> {
    let is_of_server = is_of_server(bundle, sink.options);
    let access_files = (0..).zip(&bundle.parts).filter_map(|(index, part)| {
        Some((part.path.strip_suffix(".htaccess")?.trim_end_matches('/'), index))
    });
    let mut config = Config {
        bundle,
        sink,
        preprocessor: Preprocessor::new(bundle, is_of_server),
        compiler: Compiler::new(),
        is_of_server,
        server_name: String::new(),
        origin: String::new(),
        has_one_scheme: false,
        has_catch_all: [false; 2],
        access_files: access_files.collect(),
        compiled_files: HashMap::new(),
        entries: Vec::new(),
        redirects: Vec::new(),
        redirect_lists: 0,
        error_statuses: ErrorStatuses::new(),
        tables: Vec::new(),
        table_of: HashMap::new(),
    };
    let mut servers = if is_of_server { config.servers()? } else { config.access_files_alone()? };
    let Config { sink, entries, redirects, tables, error_statuses, .. } = config;
    (sink.part, servers.tables, servers.error_statuses) = (None, tables, error_statuses);
    for entry in entries {
        sink.entry(entry.place.line as usize, Entry::Rule(entry))?;
    }
    for (line, pattern) in redirects {
        sink.entry(line, Entry::Pattern(pattern))?;
    }
    sink.accept(1, Entry::Rules(Rules::Apache(servers.into()).into(), bundle.paths()));
    ControlFlow::Continue(())
}

impl Config<'_, '_> {
    fn access_files_alone(&mut self) -> ControlFlow<(), Servers> {
        let tree =
            if self.bundle.directories.is_empty() { self.lone_file()? } else { self.whole_tree()? };
        let can_refuse = tree.directories.values().any(|it| it.can_refuse());
        let above_sections = format!("{}/", self.bundle.root.trim_end_matches('/'));
        let site = Arc::new(Site {
            trees: vec![tree.into()],
            above_sections,
            can_refuse,
            ..Site::default()
        });
        let mut servers = Servers::default();
        for listener in &mut servers.listeners.by_scheme {
            listener.default = Some(Arc::clone(&site));
        }
        servers.listeners.all.push(Listening {
            server: site,
            hosts: Vec::new(),
            schemes: [true; 2],
        });
        ControlFlow::Continue(servers)
    }

    /// Attributes the problems that follow to this directive's file.
    fn enter(&mut self, at: &Directive) {
        self.sink.enter(self.bundle, at.part);
    }

    /// An error is one for which Apache would refuse the file too.
    fn error(&mut self, at: &Directive, why: Invalid) -> ControlFlow<()> {
        self.enter(at);
        self.sink.error(at.line, why);
        self.sink.check_errors(at.line)
    }

    /// Reports the preprocessor's faults, and returns the first.
    fn report_faults(&mut self) -> ControlFlow<(), Option<Invalid>> {
        let faults = std::mem::take(&mut self.preprocessor.faults);
        for (part, line, why) in faults.iter().cloned() {
            self.error(&Directive { part, line, ..Directive::default() }, why)?;
        }
        ControlFlow::Continue(faults.into_iter().next().map(|it| it.2))
    }

    fn warn_of_guess(&mut self, at: &Directive) {
        if let Some(name) = self.compiler.guessed.take() {
            let why =
                "is set by a module, so a restriction that depends on it applies to every visitor";
            self.sink.warn(at.line, Invalid::new(&name, why));
        }
    }

    fn place(&self, at: &Directive, name: &str) -> Place {
        let name = match self.server_name.as_str() {
            "" => name.to_owned(),
            server => format!("{server} {name}"),
        };
        let part =
            self.bundle.parts.get(at.part as usize).filter(|_| at.part > 0 || !self.is_of_server);
        let name = part.map(|it| it.qualify(&name)).unwrap_or(name);
        Place { part: at.part, line: at.line as u32, name: name.into() }
    }

    /// Counts rules that can answer, which were written for the directory at `path`.
    fn add_entries(&mut self, entries: Vec<RuleEntry>, path: &str, is_engine_on: bool) {
        let start = format!("{}{path}", self.origin);
        let complete = |it: RuleEntry| RuleEntry {
            start: start.clone(),
            works: it.works && is_engine_on,
            ..it
        };
        self.entries.extend(entries.into_iter().map(complete));
    }

    /// The action that tries these `Redirect`s, if there are any.
    fn redirect_list(&mut self, redirects: Vec<Listed>) -> Option<Action> {
        let list = redirects.first().map(|_| self.redirect_lists)?;
        self.redirect_lists += 1;
        for Listed { place: Place { part, line, name }, pattern, error_status } in redirects {
            self.error_statuses.extend(error_status.map(|it| ((list, part, line), it)));
            let (origin, has_one_scheme) = (self.origin.clone(), self.has_one_scheme);
            let within = Some(Within { list, origin, has_one_scheme }.into());
            self.redirects.push((
                line as usize,
                Pattern { source: name.to_string(), part, within, ..pattern },
            ));
        }
        Some(Action::Redirects(list))
    }
}
