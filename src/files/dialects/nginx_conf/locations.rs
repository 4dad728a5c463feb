//! The body of a `server` or a `location`: what it inherits, its nested locations, and its content.

use std::{rc::Rc, sync::Arc};

use super::{Config, access, statements, syntax::Directive};
use crate::{
    files::dialects::rules,
    link::Invalid,
    link::pattern::Expression,
    link::template::{Piece, Template},
    rewrite::{
        Action, Block, Header, Place, Rule, Stop,
        nginx::{Content, ErrorPage, Location, Locations, NamedLocations},
    },
};

/// What a block passes on to the blocks within it.
#[derive(Clone, Default)]
pub(super) struct Scope {
    /// Two scopes with the same id pass on the same directives.
    pub id: usize,
    pub headers: Arc<[Header]>,
    /// The rule of `allow` and `deny`.
    pub addresses: Option<Arc<Rule>>,
    /// By the directive's name.
    pub logins: Vec<(String, Arc<Rule>)>,
    pub verify_client: Option<Rc<Directive>>,
    pub error_pages: Arc<[ErrorPage]>,
    /// The arguments of `valid_referers`, and the names that its `server_names` stands for.
    pub referers: Rc<[String]>,
    pub server_names: Rc<[String]>,
    pub default_type: Option<String>,
    /// Names the server and the location.
    pub context: String,
    /// For sample requests: the server's scheme and host, and the location's path or expression.
    pub origin: String,
    pub path: String,
    pub regex: Option<Arc<Expression>>,
}

impl Scope {
    /// For rules that several servers share, and that are therefore named for none.
    pub fn unnamed(&self) -> Self {
        Self { context: String::new(), ..self.clone() }
    }
}

/// The locations in a body.
#[derive(Clone, Default)]
pub(super) struct Nested {
    groups: Vec<Arc<Locations>>,
    named: NamedLocations,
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
            scope.error_pages = named("error_page")
                .filter_map(|it| {
                    self.error_page(it, outer)
                        .map_err(|why| self.warn(it, format!("skipped: {why}")))
                        .ok()?
                })
                .collect();
        }
        if named("valid_referers").next().is_some() {
            scope.referers =
                named("valid_referers").flat_map(|it| it.words[1..].to_vec()).collect();
        }
        let has_own_addresses = self.restrict(body, &mut scope);
        scope.default_type =
            named("default_type").find_map(|it| it.words.get(1).cloned()).or(scope.default_type);
        scope.id = self.scope_id(body, outer.id, has_own_addresses);
        scope
    }

    fn scope_id(&mut self, body: &[Directive], outer: usize, has_own_addresses: bool) -> usize {
        let is_passed_on = |it: &&Directive| match it.name() {
            "add_header" | "error_page" | "default_type" | "valid_referers" | "allow" | "deny" => {
                true
            }
            "include" => has_own_addresses,
            other => access::is_login(other),
        };
        let text =
            String::from_iter(body.iter().filter(is_passed_on).map(|it| format!("{:?}", it.words)));
        let next = self.scope_ids.len() + 1;
        if text.is_empty() { outer } else { *self.scope_ids.entry((outer, text)).or_insert(next) }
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
    ) -> Result<Option<ErrorPage>, Invalid> {
        let arguments = directive.arguments();
        let Some((target, codes)) = arguments.split_last() else { return Ok(None) };
        let place = self.place(directive, &scope.context, "error_page");
        let new_status = codes.iter().find_map(|it| it.strip_prefix('='));
        let content = match target.chars().next() {
            Some('@') => Content::Named((*target).into()),
            Some('/') => {
                Content::Rule(Rule::new(place, vec![self.replacement(target, None, false)?]))
            }
            _ => {
                let status = new_status.and_then(|it| it.parse().ok());
                let status = status.filter(|it| matches!(it, 301..=303 | 307 | 308)).unwrap_or(302);
                self.add_entry(&place, scope, None);
                Content::Rule(Rule::new(
                    place,
                    vec![Action::Answer(status, self.template(target)?)],
                ))
            }
        };
        let codes = codes.iter().filter_map(|it| it.parse().ok()).collect();
        Ok(Some(ErrorPage { codes, content, changes_status: new_status.is_some() }))
    }

    /// The rule for a directive such as `proxy_pass`.
    pub fn unservable(&mut self, directive: &Directive, scope: &Scope) -> Rule {
        let mut rule =
            Rule::new(self.place(directive, &scope.context, directive.name()), Vec::new());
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
        is_server: bool,
        named: &mut NamedLocations,
    ) -> Location {
        let scope = self.scope(body, outer);
        let mut rules = Vec::from_iter(is_server.then(|| self.certificate_check(&scope)).flatten());
        for directive in body.iter().filter(|it| it.name() == "limit_except") {
            rules.push(self.limit_except(directive, &scope));
        }
        rules.extend(self.statements(body, &scope));
        let nested = self.nested(body, &scope);
        named.extend(nested.named);
        let mut location = Location {
            place,
            rules: Block::of_statements(rules),
            headers: scope.headers.clone(),
            access: scope.access(),
            error_pages: scope.error_pages.clone(),
            is_internal: body.iter().any(|it| it.name() == "internal"),
            nested: nested.groups,
            ..Location::default()
        };
        for directive in body.iter().filter(|it| it.words == ["merge_slashes", "off"]) {
            self.warn(directive, "skipped: hopd always merges slashes");
        }
        // `try_files` runs before any proxy.
        location.content = match body.iter().find(|it| it.name() == "try_files") {
            Some(directive) => self.try_files(directive, &scope),
            None => body
                .iter()
                .find(|it| statements::is_handler(it.name()))
                .map(|it| Content::Rule(self.unservable(it, &scope))),
        };
        location
    }

    pub fn nested(&mut self, body: &[Directive], scope: &Scope) -> Nested {
        let mut nested = Nested::default();
        for run in body.split_inclusive(|it| it.shared.is_some()) {
            let (mut own, mut selectors) = (Locations::default(), Vec::new());
            let mut directives = run.iter().filter(|it| it.name() == "location").peekable();
            if let Some(&first) = directives.peek() {
                for directive in directives {
                    self.nest(directive, scope, &mut own, &mut selectors, &mut nested.named)
                        .unwrap_or_else(|why| self.error(directive, why));
                }
                own.expressions = Block::new(selectors);
                own.prefix_lens = own.prefixes.keys().map(Vec::len).collect();
                own.prefix_lens.sort_unstable_by(|a, b| b.cmp(a));
                own.prefix_lens.dedup();
                self.add_groups(first, vec![own.into()], &mut nested);
            }
            if let Some(include @ Directive { shared: Some(shared), .. }) = run.last() {
                let included = self.shared_locations((include, shared), scope);
                self.add_groups(include, included.groups, &mut nested);
                nested.named.extend(included.named);
            }
        }
        nested
    }

    fn add_groups(&mut self, at: &Directive, groups: Vec<Arc<Locations>>, nested: &mut Nested) {
        let pairs = nested.groups.iter().flat_map(|old| groups.iter().map(move |new| (old, new)));
        let repeated = pairs
            .flat_map(|(old, new)| [(&old.exact, &new.exact), (&old.prefixes, &new.prefixes)])
            .find_map(|(old, new)| {
                let fewer = if old.len() < new.len() { old } else { new };
                fewer.keys().find_map(|path| Some((path, old.get(path)?, new.get(path)?)))
            });
        if let Some((path, old, new)) = repeated {
            let why = format_args!("is also a location on line {}", old.place.line);
            let at =
                Directive { part: new.place.part, line: new.place.line as usize, ..at.clone() };
            self.error(&at, Invalid::new(&String::from_utf8_lossy(path), why));
        }
        nested.groups.extend(groups);
    }

    /// Adds a `location` to `outer`. `selectors` has the rules for [`Locations::expressions`].
    fn nest(
        &mut self,
        directive: &Directive,
        scope: &Scope,
        outer: &mut Locations,
        selectors: &mut Vec<Rule>,
        named: &mut NamedLocations,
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
            let (test, doubt) = self.compiler.matches(Piece::Path, path, modifier == "~*");
            (scope.path, scope.regex) = (String::new(), test.regex());
            let mut selector = Rule {
                place: place.clone(),
                tests: vec![test],
                actions: vec![Action::Stop(Stop::Last)],
            };
            if let Some(why) = doubt {
                if access::restricts(directive.children()) {
                    selector.actions = vec![Action::Answer(403, Template::default())];
                } else if directive.has(&|it| matches!(it.name(), "return" | "rewrite")) {
                    selector.actions = vec![Action::Refuse(why.clone())];
                }
                self.warn(directive, rules::disarm(&mut selector, true, &why));
            }
            selectors.push(selector);
        }
        let location = Location {
            skips_expressions: modifier == "^~",
            ..self.location(place, directive.children(), &scope, false, named)
        };
        let earlier = match modifier {
            "~" | "~*" => {
                outer.by_expression.push(location);
                None
            }
            "=" => outer.exact.insert(path.into(), location).map(|it| it.place.line),
            "" if path.starts_with('@') => {
                named.insert(path.into(), location.into()).map(|it| it.place.line)
            }
            _ => outer.prefixes.insert(path.into(), location).map(|it| it.place.line),
        };
        earlier.map_or(Ok(()), |line| {
            Err(Invalid::new(&written, format_args!("is also a location on line {line}")))
        })
    }

    /// There are no files, so `try_files` always comes to its last argument.
    fn try_files(&mut self, directive: &Directive, scope: &Scope) -> Option<Content> {
        let last = directive.words.last()?.as_str();
        let mut rule =
            Rule::new(self.place(directive, &scope.context, directive.name()), Vec::new());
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
