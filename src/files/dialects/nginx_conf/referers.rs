//! `valid_referers`, which sets `$invalid_referer`.

use super::{Config, locations::Scope, syntax::Directive};
use crate::{
    files::dialects::rules,
    link::{
        Invalid,
        template::{Bank, Piece, Template},
    },
    rewrite::{Action, Check, Place, Rule, Test},
};

pub(super) const VARIABLE: &str = "invalid_referer";

impl Config<'_, '_> {
    /// The rules that set the variable, if `at` reads it. They run only then, so that other answers do not
    /// vary by the header.
    pub fn referer_rules(&mut self, at: &Directive, scope: &Scope) -> Vec<Rule> {
        if scope.referers.is_empty() || !at.words.iter().any(|it| it.contains(VARIABLE)) {
            return Vec::new();
        }
        self.header_uses += 1;
        let (place, name) =
            (self.place(at, &scope.context, "valid_referers"), self.compiler.name(VARIABLE));
        let names = |it| {
            if it == "server_names" { &scope.server_names[..] } else { std::slice::from_ref(it) }
        };
        let valid = scope.referers.iter().flat_map(names).map(|it| self.referer_test(it, &place));
        let set =
            |value: &str| Rule::new(place.clone(), vec![Action::Set(name, Template::from(value))]);
        match valid.collect::<Result<Vec<_>, _>>() {
            Ok(valid) => vec![set("1"), Rule { tests: vec![Test::any(valid, &place)], ..set("") }],
            Err(why) => {
                self.warn(at, format!("{}: {why}", rules::CLOSED));
                vec![set("1")]
            }
        }
    }

    fn referer_test(&mut self, written: &str, place: &Place) -> Result<Test, Invalid> {
        // These groups are not the rules' own, which a `return` may still need.
        let mut matches = |subject: Piece, text: &str| {
            Ok(Test::new(
                subject,
                Check::Matches(self.compiler.regex(text, true)?, Bank::Condition),
            ))
        };
        let header = Piece::header("Referer");
        if let Some(text) = written.strip_prefix('~') {
            let rest = matches(Piece::Group(Bank::Condition, 1), text)?;
            return Ok(Test::all(vec![matches(header, "^https?://(.*)")?, rest], place));
        }
        let (host, path) = written.split_at(written.find('/').unwrap_or(written.len()));
        let [host, path] = [host, path].map(regex_syntax::escape);
        let host =
            host.strip_prefix(r"\.").map_or(host.clone(), |it| format!(r"(?:[^/:]+\.)?{it}"));
        let (host, end) =
            (host.replace(r"\*", "[^/:]+"), if path.is_empty() { "(?:/|$)" } else { "" });
        match written {
            "none" => Ok(rules::equals(header, "")),
            "blocked" => {
                let is_url = matches(header.clone(), "^https?://.{4}")?;
                Ok(Test::all(vec![rules::equals(header, "").negated(), is_url.negated()], place))
            }
            _ => matches(header, &format!("^https?://{host}(?::[^/]*)?(?-i:{path}){end}")),
        }
    }
}
