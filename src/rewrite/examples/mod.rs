//! Requests that reach each rule, and each key of each map. They are made from the rules' own tests.

mod example;
mod methods;
mod paths;

use std::{collections::HashSet, ptr};

pub use example::Example;

use super::{
    Action, Block, Check, Listeners, Rule, Rules, Test,
    apache::{self, Directory, Rewrites, Site},
    nginx::{Content, Location, Server},
};
use crate::link::{
    ANY_WORD, Method, Scheme,
    template::{Function, Piece, Template},
};

/// The keys of a map are tried on each server that reads it, until there have been this many.
const MAX_REPEATED_KEYS: usize = 200_000;
/// The limit on the ways to meet one rule's tests.
const MAX_WAYS: usize = 10_000;

/// For the number of a list of `Redirect`s, the decoded paths that they are for.
type RedirectPaths<'a> = &'a dyn Fn(usize) -> Vec<String>;

struct Generator<'a> {
    rules: &'a Rules,
    redirect_paths: RedirectPaths<'a>,
    each: &'a mut dyn FnMut(Scheme, Method, &Example),
    schemes: [bool; 2],
    /// The address and size of each block and tree that is done. Servers may share them.
    done: HashSet<(usize, usize)>,
    /// The addresses of the maps that are done, each with the number of the server, or 0 for any.
    done_maps: HashSet<(usize, usize)>,
    server: usize,
    repeated_keys: usize,
}

impl Rules {
    pub fn examples(
        &self,
        redirect_paths: RedirectPaths,
        each: &mut dyn FnMut(Scheme, Method, &Example),
    ) {
        for filler in ["", ANY_WORD] {
            let (done, done_maps) = Default::default();
            let mut generator = Generator {
                rules: self,
                redirect_paths,
                each,
                schemes: [true; 2],
                done,
                done_maps,
                server: 0,
                repeated_keys: 0,
            };
            match self {
                Self::Apache(it) => generator.servers(&it.listeners, filler, Generator::site),
                Self::Nginx(it) => generator.servers(&it.listeners, filler, Generator::server),
            }
        }
    }
}

impl Generator<'_> {
    /// Each host of a server gets one request, and its first host those for the rules.
    fn servers<S>(
        &mut self,
        listeners: &Listeners<S>,
        filler: &'static str,
        visit: fn(&mut Self, &S, &Example),
    ) {
        let mut example = Example::with_filler(filler).at(filler);
        for listening in &listeners.all {
            (self.schemes, self.server) = (listening.schemes, self.server + 1);
            let expressions = listeners.by_scheme.iter().flat_map(|it| &it.expressions);
            let own = expressions.filter(|it| ptr::eq(&*it.1, &*listening.server));
            let names = listening
                .hosts
                .iter()
                .map(|it| [if it.starts_with('.') { ANY_WORD } else { "" }, it].concat());
            let hosts = Vec::from_iter(names.chain(own.map(|it| it.0.example(ANY_WORD))));
            example.host = None;
            for host in hosts.iter().rev() {
                if example.fill(&Piece::Host.into(), host) {
                    self.emit(&example);
                }
            }
            visit(self, &listening.server, &example);
        }
        (self.schemes, example.host) = ([true; 2], None);
        self.emit(&example);
    }

    fn emit(&mut self, example: &Example) {
        for (scheme, is_served) in [Scheme::Http, Scheme::Https].into_iter().zip(self.schemes).rev()
        {
            if is_served && example.scheme.is_none_or(|it| it == scheme) {
                // GET shows that a rule for another method leaves it alone.
                (self.each)(scheme, Method::Get, example);
                if example.method() != Method::Get {
                    (self.each)(scheme, example.method(), example);
                }
            }
        }
    }

    fn is_new<T>(&mut self, item: &T) -> bool {
        self.done.insert((ptr::from_ref(item).addr(), size_of::<T>()))
    }

    fn site(&mut self, site: &Site, example: &Example) {
        let example = &example.in_tree(site.trees.last().map(|it| &**it));
        for block in site.environment.iter().chain(&site.mappings) {
            self.block(block, example);
        }
        self.rewrites(site.rewrites.as_ref(), example);
        self.directory(&site.base, example);
        for tree in &site.trees {
            if !self.is_new(&**tree) {
                continue;
            }
            let example = example.in_tree(Some(tree));
            let mut directories = Vec::from_iter(&tree.directories);
            directories.sort_unstable_by_key(|it| it.0);
            for (path, directory) in directories {
                let path = String::from_utf8_lossy(path);
                let mut inside = example.at(&format!("{path}/{}", example.filler));
                (inside.directory, inside.is_in_directory) = (path.to_string(), true);
                if self.is_new(&**directory) {
                    self.emit(&example.at(&path));
                    self.emit(&inside);
                    self.directory(directory, &inside);
                }
            }
        }
    }

    fn directory(&mut self, directory: &Directory, example: &Example) {
        let ranked = directory.access.iter().chain(&directory.redirects).flatten();
        for block in directory.environment.iter().chain(ranked.map(|it| &it.1)) {
            self.block(block, example);
        }
        self.rewrites(directory.rewrites.as_deref(), example);
        for section in &directory.section_rewrites {
            for way in ways(&section.selector.tests, example) {
                self.rewrites(Some(&section.rewrites), &way);
            }
        }
    }

    fn rewrites(&mut self, rewrites: Option<&Rewrites>, example: &Example) {
        for block in rewrites.iter().flat_map(|it| &it.blocks) {
            self.block(block, example);
        }
    }

    fn server(&mut self, server: &Server, example: &Example) {
        self.location(&server.top, example);
        let mut named = Vec::from_iter(&server.named);
        named.sort_unstable_by_key(|it| it.0);
        for (_, location) in named {
            self.location(location, example);
        }
    }

    fn location(&mut self, location: &Location, example: &Example) {
        self.emit(example);
        self.block(&location.rules, example);
        let pages = location.error_pages.iter().map(|it| &it.content);
        for content in location.content.iter().chain(pages) {
            if let Content::Rule(rule) = content {
                self.rule(rule, example);
            }
        }
        for nested in &location.nested {
            if !self.is_new(&**nested) {
                continue;
            }
            for (by_path, filler) in [(&nested.exact, ""), (&nested.prefixes, example.filler)] {
                let mut by_path = Vec::from_iter(by_path);
                by_path.sort_unstable_by_key(|it| it.0);
                for (path, inner) in by_path {
                    let path = String::from_utf8_lossy(path);
                    self.emit(&example.at(path.trim_end_matches('/')));
                    self.location(inner, &example.at(&format!("{path}{filler}")));
                }
            }
            for (selector, inner) in nested.expressions.rules.iter().zip(&nested.by_expression) {
                for way in ways(&selector.tests, example) {
                    self.location(inner, &way);
                }
            }
        }
    }

    fn block(&mut self, block: &Block, example: &Example) {
        if self.is_new(block) {
            for rule in &block.rules {
                self.rule(rule, example);
            }
        }
    }

    fn rule(&mut self, rule: &Rule, example: &Example) {
        for way in ways(&rule.tests, example) {
            self.emit(&way);
            for test in &rule.tests {
                self.maps_in(&test.subject, &way);
                // No other request would have a header that a rule asks only to be absent, or fail a test
                // of the method, and so come to the rules that follow.
                let is_of_method = methods::is_tested_by(test);
                if is_of_method
                    || test.is_negated && matches!(test.subject.0[..], [Piece::Header(_)])
                {
                    let mut other = way.clone();
                    other.excluded_methods.retain(|_| !is_of_method);
                    if other.meet(&test.clone().negated()) {
                        self.emit(&other);
                    }
                }
            }
            for action in &rule.actions {
                match action {
                    Action::Run(block) => self.block(block, &way),
                    Action::Chain(rules) => rules.iter().for_each(|it| self.rule(it, &way)),
                    Action::Redirects(list) => {
                        for path in (self.redirect_paths)(*list) {
                            self.emit(&way.at(&path));
                        }
                    }
                    Action::Set(_, text) | Action::Answer(_, text) => self.maps_in(text, &way),
                    Action::Substitute(it) => self.maps_in(&it.target, &way),
                    Action::Rewrite(it) => self.maps_in(&it.path, &way),
                    _ => {}
                }
            }
        }
    }

    /// Tries each key of the maps that the template reads.
    fn maps_in(&mut self, template: &Template, example: &Example) {
        for piece in &template.0 {
            match (piece, self.rules) {
                (Piece::Call(call), Rules::Apache(servers)) => {
                    if let Function::Table(at) = call.function
                        && self.is_map_due(&servers.tables[at], servers.tables[at].len())
                    {
                        let keys = apache::keys(&servers.tables[at]).map(|it| it.0);
                        self.keys(keys.collect(), &call.argument, example);
                    }
                    self.maps_in(&call.argument, example);
                    self.maps_in(&call.default, example);
                }
                (Piece::Variable(name), Rules::Nginx(servers))
                    if let Some(map) = servers.maps.get(name)
                        && self.is_map_due(map, map.values.len() + map.expressions.rules.len()) =>
                {
                    let tests = map.expressions.rules.iter().flat_map(|it| &it.tests);
                    let matched = tests.filter_map(|it| Some(it.regex()?.example(example.filler)));
                    let keys = map.values.examples().map(|it| it.0).chain(matched);
                    self.keys(keys.collect(), &map.key, example);
                    self.maps_in(&map.key, example);
                    self.maps_in(&map.default, example);
                }
                _ => {}
            }
        }
    }

    fn is_map_due<T>(&mut self, map: &T, keys: usize) -> bool {
        let address = ptr::from_ref(map).addr();
        let is_first = self.done_maps.insert((address, 0));
        let is_due = self.done_maps.insert((address, self.server))
            && (is_first || self.repeated_keys + keys <= MAX_REPEATED_KEYS);
        self.repeated_keys += if is_due && !is_first { keys } else { 0 };
        is_due
    }

    fn keys(&mut self, mut keys: Vec<String>, template: &Template, example: &Example) {
        keys.sort_unstable();
        for key in keys {
            let mut with_key = example.clone();
            if with_key.fill(template, &key) {
                self.emit(&with_key);
            }
        }
    }
}

/// Requests that meet the tests. Each of several tests of which one must hold is met by one of them.
fn ways(tests: &[Test], example: &Example) -> Vec<Example> {
    let mut found = vec![example.clone()];
    for group in tests.split_inclusive(|it| !it.is_or_next) {
        let Some(first) = found.first().cloned() else { break };
        let meeting = |test: &Test, from: &Example| match &test.check {
            Check::Any(block) if !test.is_negated => {
                block.rules.iter().flat_map(|it| ways(&it.tests, from)).collect()
            }
            _ => {
                let mut way = from.clone();
                let mut all = from.meeting_with_pattern(test);
                all.extend(way.meet(test).then_some(way));
                all
            }
        };
        // The sum of the choices is enough to reach each, where their product would be far too many.
        let choices = |from| group.iter().flat_map(move |test| meeting(test, from));
        let others = found[1..].iter().filter_map(|it| choices(it).next());
        found = choices(&first).chain(others).take(MAX_WAYS).collect();
    }
    found
}
