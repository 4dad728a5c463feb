//! The directives that restrict access. hopd can test an address or a method, and nothing else.

use std::sync::Arc;

use super::{Config, locations::Scope, statements, syntax::Directive};
use crate::{
    files::dialects::rules,
    link::template::Piece,
    link::{Invalid, Method},
    rewrite::{AccessList, Action, Rule},
};

/// Each has a module, another server or a script decide who may pass, unless its argument is `off`.
const LOGINS: &str = "auth_basic auth_request auth_jwt auth_digest auth_gss auth_ldap auth_oidc auth_pam \
    access_by_lua access_by_lua_file js_access shib_request";

pub(super) fn is_login(name: &str) -> bool {
    LOGINS.split(' ').any(|it| it == name)
}

/// Whether anything in this body turns visitors away.
pub(super) fn restricts(body: &[Directive]) -> bool {
    body.iter().any(|it| {
        let status = it.words.get(1).and_then(|it| statements::status(it).ok());
        matches!(it.name(), "deny" | "internal")
            || is_login(it.name()) && it.arguments() != ["off"]
            || it.name() == "return" && status >= Some(400)
            || restricts(it.shared.as_ref().map_or(it.children(), |it| &it.directives))
    })
}

impl Config<'_, '_> {
    /// The networks of `allow` and `deny`, in order, each with whether it is denied.
    pub fn access_lists(&mut self, body: &[Directive]) -> Vec<AccessList> {
        let mut lists = Vec::new();
        for run in body.split_inclusive(|it| it.shared.is_some()) {
            let own = run.iter().filter(|it| matches!(it.name(), "allow" | "deny"));
            let networks = own.clone().flat_map(|it| {
                let networks = it.words.get(1).and_then(|it| rules::network(it));
                networks.into_iter().flatten().map(|network| (network, it.name() == "deny"))
            });
            lists.extend(own.clone().next().map(|_| networks.collect()));
            if let Some(shared) = run.last().and_then(|it| it.shared.as_ref()) {
                lists.extend(self.shared_access(shared));
            }
        }
        lists
    }

    /// Replaces each kind of access rule in `scope` that `body` has directives for. Returns true if it
    /// has any `allow` or `deny`.
    pub fn restrict(&mut self, body: &[Directive], scope: &mut Scope) -> bool {
        let lists = self.access_lists(body);
        let has_lists = !lists.is_empty();
        let last = body.iter().rfind(|it| matches!(it.name(), "allow" | "deny" | "include"));
        if let Some(last) = last.filter(|_| has_lists) {
            let place = self.place(last, &scope.context, "access is denied");
            scope.addresses = Some(rules::denial(place, rules::is_from(lists)).into());
        }
        if let Some(directive) = body.iter().rfind(|it| it.name() == "ssl_verify_client") {
            scope.verify_client = Some(directive.clone().into());
        }
        for login in body.iter().filter(|it| is_login(it.name())) {
            scope.logins.retain(|it| it.0 != login.name());
            if login.arguments() != ["off"] {
                let rule = self.unservable(login, scope);
                scope.logins.push((login.name().into(), rule.into()));
            }
        }
        has_lists
    }

    /// For the methods that it does not name, `limit_except` comes before the location's own rules.
    pub fn limit_except(&mut self, directive: &Directive, outer: &Scope) -> Rule {
        let mut methods = rules::methods(directive.arguments());
        // hopd does not tell the rarer methods apart, so it restricts them all.
        methods.retain(|it| *it != Method::Other);
        let place = self.place(directive, &outer.context, "limit_except");
        let access = self.scope(directive.children(), outer).access();
        Rule {
            tests: vec![rules::has_method(&methods, &place).negated()],
            actions: access.into_iter().map(Action::Apply).collect(),
            place,
        }
    }

    /// A server that demands a client's certificate answers nothing over HTTPS without one.
    pub fn certificate_check(&mut self, scope: &Scope) -> Option<Rule> {
        let directive = scope.verify_client.as_deref().filter(|it| it.arguments() == ["on"])?;
        let place = self.place(directive, &scope.context, directive.name());
        let why = Invalid::new(
            directive.name(),
            "needs a client's certificate, which hopd never asks for",
        );
        self.warn(directive, format!("{}: {why}", rules::CLOSED));
        Some(rules::denial(place, rules::equals(Piece::SCHEME, "https")))
    }
}

impl Scope {
    pub fn access(&self) -> Vec<Arc<Rule>> {
        self.addresses.iter().chain(self.logins.iter().map(|it| &it.1)).cloned().collect()
    }
}
