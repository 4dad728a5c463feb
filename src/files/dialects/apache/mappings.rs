//! The directives that hand a server's paths to something that hopd does not have, such as `ProxyPass`.

use std::sync::Arc;

use super::{Config, sections::Section, syntax::Directive};
use crate::{
    files::dialects::rules,
    link::{Invalid, template::Piece},
    rewrite::{Action, Block, Rule, Stop, Test},
};

impl Config<'_, '_> {
    /// The rules that keep the proxied paths from the `Redirect`s, which Apache tries later.
    pub fn proxies(&mut self, body: &[&Directive]) -> Vec<Rule> {
        let is_proxy = |it: &&Directive| matches!(it.name.as_str(), "proxypass" | "proxypassmatch");
        let mut all = Vec::new();
        for (proxy, tests) in self.in_locations(body, is_proxy) {
            all.push(self.proxy(proxy, tests, proxy.word() == "!"));
        }
        for proxy in body.iter().copied().filter(is_proxy) {
            let [path, target, ..] = &proxy.words().unwrap_or_default()[..] else { continue };
            let end = if path.ends_with('/') { "" } else { "(?:/|$)" };
            let prefix = format!("^{}{end}", regex_syntax::escape(path));
            let text = if proxy.name == "proxypass" { &prefix } else { path };
            let (test, _) = self.compiler.matches(Piece::Path, text, false);
            all.push(self.proxy(proxy, vec![test], target == "!"));
        }
        all
    }

    /// The last directive of a kind in each `<Location>`, from the last of those, with that section's tests.
    fn in_locations<'d>(
        &mut self,
        body: &[&'d Directive],
        is_of_kind: fn(&&Directive) -> bool,
    ) -> Vec<(&'d Directive, Vec<Test>)> {
        let with_tests = |at: &&'d Directive| {
            let (found, words) =
                (at.body.iter().rfind(is_of_kind)?, at.words().unwrap_or_default());
            let section =
                Section::whole_file().conditional((&at.name, &words), true, &mut self.compiler);
            Some((found, section.tests))
        };
        body.iter()
            .rev()
            .filter(|it| it.name.starts_with("<location"))
            .filter_map(with_tests)
            .collect()
    }

    fn proxy(&mut self, at: &Directive, tests: Vec<Test>, is_exception: bool) -> Rule {
        let place = self.place(at, &format!("{} {}", at.written_name, at.word()));
        let mut rule = Rule { place, tests, actions: vec![Action::Stop(Stop::Last)] };
        if !is_exception {
            self.enter(at);
            self.sink
                .warn(at.line, rules::refuse(&mut rule, &Invalid("hopd does not proxy".into())));
        }
        rule
    }

    /// The rules that keep the paths of `AliasMatch` and its like from the `DocumentRoot`'s rules.
    pub fn alias_expressions(&mut self, body: &[&Directive]) -> Option<Arc<Block>> {
        let mut aliases = self.in_locations(body, |it| it.is_alias());
        for at in body.iter().filter(|it| it.name.ends_with("aliasmatch")) {
            aliases.push((at, vec![self.compiler.matches(Piece::Path, &at.word(), false).0]));
        }
        let all = Vec::from_iter(aliases.into_iter().map(|(at, tests)| Rule {
            place: self.place(at, &at.written_name),
            tests,
            actions: vec![Action::Refuse(Invalid("it is for a file".into()))],
        }));
        (!all.is_empty()).then(|| Block::new(all).into())
    }
}
