//! The body of a `server` or a `location`: what it inherits, its nested locations, and its content.

use std::sync::Arc;

use hashbrown::HashMap;

use super::{Config, statements, syntax::Directive};
use crate::{
    files::dialects::rules,
    link::Invalid,
    rewrite::{
        Action, Bank, Block, Header, Piece, Place, Regex, Rule, Stop, Template,
        nginx::{Content, Location},
    },
};

/// What a block passes on to the blocks within it.
#[derive(Clone, Default)]
pub(super) struct Scope {
    pub headers: Arc<[Header]>,
    pub access: [Option<Arc<Rule>>; 2],
    pub not_found: Option<Arc<Content>>,
    pub default_type: Option<String>,
    /// Names the server and the location.
    pub context: String,
    /// For sample requests: the server's scheme and host, and the location's path or expression.
    pub origin: String,
    pub path: String,
    pub regex: Option<Arc<Regex>>,
}

impl Config<'_, '_> {
    /// A block that has any directive of one kind, such as `add_header`, inherits none of that kind.
    pub fn scope(&mut self, body: &[Directive], outer: &Scope) -> Scope {
        let named = |name| body.iter().filter(move |it| it.name() == name);
        let mut scope = outer.clone();
        if named("add_header").next().is_some() {
            scope.headers = named("add_header")
                .filter_map(|it| {
                    self.header(it)
                        .map_err(|why| self.warn(it, format!("header skipped: {why}")))
                        .ok()
                })
                .collect();
        }
        if named("error_page").next().is_some() {
            scope.not_found = named("error_page")
                .filter_map(|it| {
                    self.error_page(it, outer)
                        .map_err(|why| self.warn(it, format!("skipped: {why}")))
                        .ok()?
                })
                .last();
        }
        let listed = Vec::from_iter(body.iter().filter(|it| matches!(it.name(), "allow" | "deny")));
        if let Some(last) = listed.last() {
            let networks = listed.iter().flat_map(|it| {
                it.words
                    .get(1)
                    .and_then(|it| rules::network(it))
                    .into_iter()
                    .flatten()
                    .map(|network| (network, it.name() == "deny"))
            });
            scope.access[0] = Some(rules::denial(
                self.place(last, &outer.context, "access is denied"),
                networks.collect(),
            ));
        }
        for login in named("auth_basic").chain(named("auth_request")) {
            scope.access[1] =
                (login.arguments() != ["off"]).then(|| self.unservable(login, outer).into());
        }
        scope.default_type =
            named("default_type").find_map(|it| it.words.get(1).cloned()).or(scope.default_type);
        scope
    }

    fn header(&mut self, directive: &Directive) -> Result<Header, Invalid> {
        match directive.arguments()[..] {
            [name, value, ref always @ ..] if matches!(always, [] | ["always"]) => {
                rules::header(name, self.template(value)?, !always.is_empty())
            }
            _ => Err(Invalid("write it as add_header NAME VALUE [always]".into())),
        }
    }

    /// hopd has its own pages, so this matters only if it leads to a rule that answers.
    fn error_page(
        &mut self,
        directive: &Directive,
        scope: &Scope,
    ) -> Result<Option<Arc<Content>>, Invalid> {
        let arguments = directive.arguments();
        let Some((target, codes)) = arguments.split_last() else { return Ok(None) };
        let place = self.place(directive, &scope.context, "error_page");
        let action = match (codes.contains(&"404"), target.chars().next()) {
            (false, Some('/')) => return Ok(None),
            (false, _) => return Err(Invalid("hopd follows error_page only from 404".into())),
            (true, Some('@')) => return Ok(Some(Content::Named((*target).into()).into())),
            (true, Some('/')) => self.replacement(target, None, false)?,
            (true, _) => {
                let status = codes.iter().find_map(|it| {
                    it.strip_prefix('=')?
                        .parse()
                        .ok()
                        .filter(|it| matches!(it, 301..=303 | 307 | 308))
                });
                self.add_entry(&place, scope, None);
                Action::Answer(status.unwrap_or(302), self.template(target)?)
            }
        };
        Ok(Some(Content::Rule(Rule { place, tests: Vec::new(), actions: vec![action] }).into()))
    }

    /// The rule for a directive such as `proxy_pass`.
    pub fn unservable(&mut self, directive: &Directive, scope: &Scope) -> Rule {
        let mut rule = Rule {
            place: self.place(directive, &scope.context, directive.name()),
            tests: Vec::new(),
            actions: Vec::new(),
        };
        self.warn(
            directive,
            rules::refuse(
                &mut rule,
                &Invalid::new(directive.name(), "needs another server or a module"),
            ),
        );
        rule
    }

    pub fn location(
        &mut self,
        place: Place,
        body: &[Directive],
        outer: &Scope,
        named: &mut HashMap<String, Location>,
    ) -> Location {
        let scope = self.scope(body, outer);
        let rules = Block::new(self.statements(body, &scope));
        let mut location = Location {
            place,
            rules,
            headers: scope.headers.clone(),
            access: scope.access.clone(),
            not_found: scope.not_found.clone(),
            ..Location::default()
        };
        let mut selectors = Vec::new();
        for directive in body {
            match directive.name() {
                "location" => {
                    if let Err(why) =
                        self.nest(directive, &scope, &mut location, &mut selectors, named)
                    {
                        self.error(directive, why);
                    }
                }
                "internal" => location.is_internal = true,
                "merge_slashes" if directive.arguments() == ["off"] => {
                    self.warn(directive, "skipped: hopd always merges slashes")
                }
                _ => {}
            }
        }
        // `try_files` runs before any proxy.
        location.content = match body.iter().find(|it| it.name() == "try_files") {
            Some(directive) => self.try_files(directive, &scope),
            None => body
                .iter()
                .find(|it| statements::is_handler(it.name()))
                .map(|it| Content::Rule(self.unservable(it, &scope))),
        };
        location.expressions = Block::new(selectors);
        location.prefix_lens = location.prefixes.keys().map(Vec::len).collect();
        location.prefix_lens.sort_unstable_by(|a, b| b.cmp(a));
        location.prefix_lens.dedup();
        location
    }

    /// Adds a `location` to `outer`. `selectors` has the rules for [`Location::expressions`].
    fn nest(
        &mut self,
        directive: &Directive,
        scope: &Scope,
        outer: &mut Location,
        selectors: &mut Vec<Rule>,
        named: &mut HashMap<String, Location>,
    ) -> Result<(), Invalid> {
        let written = directive.arguments().join(" ");
        let (modifier, path) = match directive.arguments()[..] {
            [modifier @ ("=" | "~" | "~*" | "^~"), path] => (modifier, path),
            [both] => ["=", "~*", "~", "^~"]
                .into_iter()
                .find_map(|it| Some((it, both.strip_prefix(it)?)))
                .unwrap_or(("", both)),
            _ => {
                return Err(Invalid::new(
                    &written,
                    "is not a path with at most one of =, ~, ~* and ^~ before it",
                ));
            }
        };
        let place = self.place(directive, &scope.context, &format!("location {written}"));
        let mut scope = Scope {
            context: format!("{} {written}", scope.context),
            path: path.into(),
            regex: None,
            ..scope.clone()
        };
        if modifier.starts_with('~') {
            let (test, doubt) =
                self.compiler.matches(Piece::Path, path, modifier == "~*", false, Bank::Rule);
            (scope.path, scope.regex) = (String::new(), test.regex());
            let mut selector = Rule {
                place: place.clone(),
                tests: vec![test],
                actions: vec![Action::Stop(Stop::Last)],
            };
            doubt
                .iter()
                .for_each(|why| self.warn(directive, rules::disarm(&mut selector, true, why)));
            selectors.push(selector);
            outer.by_expression.push(self.location(place, directive.children(), &scope, named));
            return Ok(());
        }
        let location = Location {
            skips_expressions: modifier == "^~",
            ..self.location(place, directive.children(), &scope, named)
        };
        let earlier = match modifier {
            "=" => outer.exact.insert(path.into(), location),
            "" if path.starts_with('@') => named.insert(path.into(), location),
            _ => outer.prefixes.insert(path.into(), location),
        };
        earlier.map_or(Ok(()), |it| {
            Err(Invalid::new(
                &written,
                format_args!("is also a location on line {}", it.place.line),
            ))
        })
    }

    /// There are no files, so `try_files` always comes to its last argument.
    fn try_files(&mut self, directive: &Directive, scope: &Scope) -> Option<Content> {
        let last = directive.words.last()?.as_str();
        let mut rule = Rule {
            place: self.place(directive, &scope.context, directive.name()),
            tests: Vec::new(),
            actions: Vec::new(),
        };
        let action = match last.strip_prefix('=') {
            Some("404") => return None,
            Some(code) => {
                statements::status(code).map(|it| Action::Answer(it, Template::default()))
            }
            None if last.starts_with('@') => return Some(Content::Named(last.into())),
            None => self.replacement(last, None, false),
        };
        match action {
            Ok(action) => rule.actions.push(action),
            Err(why) => self.warn(directive, rules::refuse(&mut rule, &why)),
        }
        Some(Content::Rule(rule))
    }
}
