//! The directives that nginx runs in order: `return`, `rewrite`, `set`, `break` and `if`.

use std::sync::Arc;

use super::{Config, locations::Scope, syntax::Directive};
use crate::{
    files::{
        RuleEntry,
        dialects::rules::{self, Compiled},
    },
    link::pattern::Expression,
    link::template::{Bank, Piece, Template},
    link::{Invalid, Status},
    rewrite::{Action, Block, Check, Place, Rule, Stop, Test, nginx::Rewrite},
};

pub(super) fn is_statement(name: &str) -> bool {
    matches!(name, "return" | "rewrite" | "set" | "break" | "if")
}

/// Whether the directive has another server or a script make the response.
pub(super) fn is_handler(name: &str) -> bool {
    name.ends_with("_pass") || name.contains("_by_lua") || matches!(name, "js_content" | "perl")
}

pub(super) fn status(text: &str) -> Result<u16, Invalid> {
    match text.parse() {
        // nginx closes the connection for this one.
        Ok(444) => Ok(404),
        Ok(code @ 200..600) => Ok(code),
        _ => Err(Invalid::new(text, "is not a status")),
    }
}

pub(super) fn has_conditional_headers(body: &[Directive]) -> bool {
    body.iter().any(|it| match &it.shared {
        Some(shared) => shared.has_conditional_headers,
        None => it.name() == "if" && it.children().iter().any(|it| it.name() == "add_header"),
    })
}

fn is_url(text: &str) -> bool {
    ["http://", "https://", "$scheme"].iter().any(|it| text.starts_with(it))
}

impl Config<'_, '_> {
    pub fn statements(&mut self, body: &[Directive], scope: &Scope) -> Vec<Rule> {
        self.statements_with(body, scope, has_conditional_headers(body))
    }

    /// With `switches_headers`, the last `if` that holds decides the headers, even if it has none.
    pub fn statements_with(
        &mut self,
        body: &[Directive],
        scope: &Scope,
        switches_headers: bool,
    ) -> Vec<Rule> {
        let mut compiled = Vec::new();
        for directive in body {
            let name = directive.name();
            let head =
                &directive.words[..directive.words.len().min(if name == "if" { 5 } else { 2 })];
            let place = self.place(directive, &scope.context, &head.join(" "));
            let mut rule = Rule::new(place, Vec::new());
            compiled.extend(self.referer_rules(directive, scope));
            let outcome = match (name, &directive.arguments()[..]) {
                _ if let Some(shared) = &directive.shared => {
                    let block =
                        self.shared_statements((directive, shared), scope, switches_headers);
                    rule.actions.push(Action::Run(block));
                    Ok(())
                }
                ("return", arguments @ ([_] | [_, _])) => {
                    self.answer(directive, arguments, scope, &mut rule)
                }
                ("rewrite", [pattern, target, flag @ ..]) if flag.len() < 2 => self.rewrite(
                    directive,
                    (pattern, target, flag.first().copied()),
                    scope,
                    &mut rule,
                ),
                ("set", [variable, value]) => {
                    self.set(variable, value).map(|it| rule.actions.push(it))
                }
                ("break", []) => {
                    rule.actions.push(Action::Stop(Stop::End));
                    Ok(())
                }
                ("if", [_, ..]) => self.branch(directive, scope, switches_headers, &mut rule),
                _ if is_statement(name) => {
                    Err(Invalid::new(name, "has the wrong number of arguments; is a ; missing?"))
                }
                _ if directive.block.is_none()
                    && directive
                        .words
                        .iter()
                        .rev()
                        .skip(1)
                        .any(|it| it == "return" || it == "rewrite") =>
                {
                    Err(Invalid("this directive lacks its ;".into()))
                }
                _ if name.starts_with("if(") => {
                    Err(Invalid("if needs a space before its (".into()))
                }
                _ => match ["return", "rewrite", "location", "server_name", "add_header"]
                    .into_iter()
                    .find(|it| strsim::osa_distance(it, name) == 1)
                {
                    Some(meant) => {
                        Err(Invalid::new(name, format_args!("is not a directive; is it {meant}?")))
                    }
                    None => continue,
                },
            };
            match outcome {
                Ok(()) => compiled.push(rule),
                Err(why) => self.error(directive, why),
            }
        }
        compiled
    }

    /// Counts a rule that can answer. A `regex` of its own gives better sample requests than its location.
    pub fn add_entry(&mut self, place: &Place, scope: &Scope, regex: Option<Arc<Expression>>) {
        let regex = regex.or(scope.regex.clone());
        let path = if regex.is_none() && scope.path.starts_with('/') { &scope.path } else { "/" };
        self.entries.push(RuleEntry {
            place: place.clone(),
            start: format!("{}{path}", scope.origin),
            regex,
            works: true,
        });
    }

    fn answer(
        &mut self,
        directive: &Directive,
        arguments: &[&str],
        scope: &Scope,
        rule: &mut Rule,
    ) -> Result<(), Invalid> {
        let (status, text) = match arguments {
            [url] if is_url(url) => (302, *url),
            _ => (status(arguments[0])?, arguments.get(1).copied().unwrap_or_default()),
        };
        let is_redirect = matches!(Status::from_code(status), Some(Status::Redirect(_)));
        self.add_entry(&rule.place, scope, None);
        match self.template(&text.replace(r"\n", "\n").replace(r"\r", "\r").replace(r"\t", "\t")) {
            Err(why) if status >= 400 => {
                self.warn(directive, format!("its text is left out: {why}"));
                rule.actions.push(Action::Answer(status, Template::default()))
            }
            Err(why) => self.warn(directive, rules::refuse(rule, &why)),
            Ok(target) if is_redirect && target.always_escapes(false) => {
                self.warn(directive, rules::refuse(rule, &rules::open_redirect(text)))
            }
            Ok(target) if is_redirect || text.is_empty() => {
                rule.actions.push(Action::Answer(status, target))
            }
            Ok(page) => {
                self.header_uses += 1;
                rule.actions.extend([page_headers(&page, scope)?, Action::Answer(status, page)])
            }
        }
        Ok(())
    }

    fn rewrite(
        &mut self,
        directive: &Directive,
        (pattern, target, flag): (&str, &str, Option<&str>),
        scope: &Scope,
        rule: &mut Rule,
    ) -> Result<(), Invalid> {
        let (status, stop) = match flag {
            Some("permanent") => (Some(301), None),
            Some("redirect") => (Some(302), None),
            Some("last") => (None, Some(Stop::Last)),
            Some("break") => (None, Some(Stop::End)),
            Some(other) => {
                return Err(Invalid::new(other, "is not last, break, redirect or permanent"));
            }
            None => (None, None),
        };
        let (test, doubt) = self.compiler.matches(Piece::Path, pattern, false);
        self.add_entry(&rule.place, scope, test.regex());
        let is_open = test.regex().is_some_and(|it| it.is_open());
        rule.tests.push(test);
        let status = status.or(is_url(target).then_some(302));
        match (
            doubt,
            self.replacement(
                target.strip_suffix('?').unwrap_or(target),
                status,
                !target.ends_with('?'),
            ),
        ) {
            (Some(why), _) if status.is_some() => self.warn(directive, rules::refuse(rule, &why)),
            (Some(why), _) => self.warn(directive, rules::disarm(rule, true, &why)),
            (None, Ok(Action::Rewrite(it)))
                if is_open && status.is_some() && it.path.always_escapes(true) =>
            {
                self.warn(directive, rules::refuse(rule, &rules::open_redirect(target)))
            }
            (None, Err(why)) => self.warn(directive, rules::refuse(rule, &why)),
            (None, Ok(action)) => {
                rule.actions.extend([action].into_iter().chain(stop.map(Action::Stop)))
            }
        }
        Ok(())
    }

    pub fn replacement(
        &mut self,
        target: &str,
        status: Option<u16>,
        keeps_query: bool,
    ) -> Result<Action, Invalid> {
        let (path, query) =
            target.split_once('?').map_or((target, None), |(path, query)| (path, Some(query)));
        let (path, query) = (self.template(path)?, query.map(|it| self.template(it)).transpose()?);
        Ok(Action::Rewrite(Rewrite { path, query, status, keeps_query }))
    }

    fn branch(
        &mut self,
        directive: &Directive,
        scope: &Scope,
        switches_headers: bool,
        rule: &mut Rule,
    ) -> Result<(), Invalid> {
        let (test, doubt) = self.condition(&directive.arguments())?;
        if let Some(protocol) = obsolete_protocol(&directive.arguments().concat()) {
            self.warn(directive, format!("{}: hopd never speaks {protocol}", rules::SKIPPED));
            return Ok(());
        }
        self.header_uses += usize::from(switches_headers);
        let (scope, body) = (self.scope(directive.children(), scope), directive.children());
        let mut rules = self.statements(body, &scope);
        rules.extend(
            body.iter().find(|it| is_handler(it.name())).map(|it| self.unservable(it, &scope)),
        );
        rule.tests.push(test);
        rule.actions.extend(switches_headers.then(|| Action::UseHeaders(scope.headers)));
        rule.actions.push(Action::Run(Block::of_statements(rules).into()));
        if let Some(why) = doubt {
            // The condition's named groups would have set variables.
            for name in directive.group_names() {
                rule.actions.insert(0, rules::set_unknown(self.compiler.name(name)));
            }
            let could_answer = rule.has_action(|it| {
                matches!(it, Action::Answer(..) | Action::Rewrite(_) | Action::Refuse(_))
            });
            self.warn(directive, rules::disarm(rule, could_answer, &why));
        }
        Ok(())
    }

    fn condition(&mut self, words: &[&str]) -> Result<Compiled, Invalid> {
        let invalid = || Invalid::new(&words.join(" "), "is not a condition");
        let mut inside = words.to_vec();
        // Each parenthesis is either a word of its own, or joined to its neighbour.
        match inside.pop().and_then(|it| it.strip_suffix(')')).ok_or_else(invalid)? {
            "" => {}
            rest => inside.push(rest),
        }
        match inside.first().and_then(|it| it.strip_prefix('(')).ok_or_else(invalid)? {
            "" => _ = inside.remove(0),
            rest => inside[0] = rest,
        }
        let test = match inside[..] {
            [test, _] if matches!(test.trim_start_matches('!'), "-f" | "-d" | "-e" | "-x") => {
                Ok(rules::constant(test.starts_with('!')))
            }
            [variable, ..] if !variable.starts_with('$') => return Err(invalid()),
            [variable] => self.lone_variable(variable).map(|it| Test::new(it, Check::IsTrue)),
            [variable, operator @ ("=" | "!=" | "~" | "~*" | "!~" | "!~*"), other] => {
                self.comparison(variable, operator, other)
            }
            _ => return Err(invalid()),
        };
        Ok(rules::approximate(test))
    }

    fn comparison(&mut self, variable: &str, operator: &str, other: &str) -> Result<Test, Invalid> {
        let subject = self.lone_variable(variable)?;
        let check = if operator.ends_with('=') {
            Check::Equals { other: self.template(other)?, ignores_case: false }
        } else {
            Check::Matches(self.compiler.regex(other, operator.ends_with('*'))?, Bank::Rule)
        };
        Ok(Test { is_negated: operator.starts_with('!'), ..Test::new(subject, check) })
    }
}

/// A test for one of these is known to fail, so a restriction by it need apply to nobody.
fn obsolete_protocol(condition: &str) -> Option<&str> {
    let protocol = condition.strip_prefix("($ssl_protocol=")?.strip_suffix(')')?;
    matches!(protocol, "SSLv2" | "SSLv3" | "TLSv1" | "TLSv1.1").then_some(protocol)
}

/// A page that repeats anything of the request is always plain text, so that it cannot carry a script.
fn page_headers(page: &Template, scope: &Scope) -> Result<Action, Invalid> {
    let (own, mut headers): (Vec<_>, Vec<_>) =
        scope.headers.iter().cloned().partition(|it| it.name.eq_ignore_ascii_case("content-type"));
    let by_default = scope.default_type.as_deref().filter(|it| *it != "application/octet-stream");
    if let Some(kind) = own
        .first()
        .and_then(|it| it.value.fixed())
        .or(by_default)
        .filter(|_| page.fixed().is_some())
    {
        headers.push(rules::header("Content-Type", kind.into(), true)?);
    }
    Ok(Action::UseHeaders(headers.into()))
}
