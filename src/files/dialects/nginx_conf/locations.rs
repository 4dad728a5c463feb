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
    pub not_found: Option<Arc<Rule>>,
    pub default_type: Option<String>,
    /// Names the server and the location.
    pub context: String,
    /// For sample requests: the server's scheme and host, and the location's path or expression.
    pub origin: String,
    pub path: String,
    pub regex: Option<Arc<Regex>>,
}

impl Config<'_, '_> {
    /// A block that has any `add_header`, or any `error_page`, inherits none.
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

    /// hopd has its own pages, so only a redirect matters.
    fn error_page(
        &mut self,
        directive: &Directive,
        scope: &Scope,
    ) -> Result<Option<Arc<Rule>>, Invalid> {
        let arguments = directive.arguments();
        let Some((target, codes)) = arguments.split_last().filter(|it| !it.0.starts_with('/'))
        else {
            return Ok(None);
        };
        if target.starts_with('@') || !codes.contains(&"404") {
            return Err(Invalid("hopd follows error_page only from 404 to a URL".into()));
        }
        let status = codes.iter().find_map(|it| {
            it.strip_prefix('=')?.parse().ok().filter(|it| matches!(it, 301..=303 | 307 | 308))
        });
        let action = Action::Answer(status.unwrap_or(302), self.template(target)?);
        let place = self.place(directive, &scope.context, "error_page");
        self.add_entry(&place, scope, None);
        Ok(Some(Rule { place, tests: Vec::new(), actions: vec![action] }.into()))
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
        // Access is checked before `try_files`, and that runs before any proxy.
        let phases: [&dyn Fn(&str) -> bool; 3] = [
            &|it| matches!(it, "deny" | "auth_basic" | "auth_request"),
            &|it| it == "try_files",
            &statements::is_handler,
        ];
        location.content = phases
            .iter()
            .flat_map(|is_in| body.iter().filter(|it| is_in(it.name())))
            .find_map(|it| self.content(it, &scope));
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
    fn content(&mut self, directive: &Directive, scope: &Scope) -> Option<Content> {
        let last = directive.words.last()?.as_str();
        let mut rule = Rule {
            place: self.place(directive, &scope.context, directive.name()),
            tests: Vec::new(),
            actions: Vec::new(),
        };
        let action = match (directive.name(), last) {
            ("deny", "all") => Ok(Action::Answer(403, Template::default())),
            ("deny", _) | (_, "off" | "=404") => return None,
            ("try_files", _) if last.starts_with('@') => return Some(Content::Named(last.into())),
            ("try_files", _) if let Some(code) = last.strip_prefix('=') => {
                statements::status(code).map(|it| Action::Answer(it, Template::default()))
            }
            ("try_files", _) => self.replacement(last, None, false),
            (name, _) => Err(Invalid::new(name, "needs another server or a module")),
        };
        match action {
            Ok(action) => rule.actions.push(action),
            Err(why) => self.warn(directive, rules::refuse(&mut rule, &why)),
        }
        Some(Content::Rule(rule))
    }
}
