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
        for section in body.iter().rev().filter(|it| it.name.starts_with("<location")) {
            let Some(proxy) = section.body.iter().rfind(is_proxy) else { continue };
            let words = section.words().unwrap_or_default();
            let tests = Section::whole_file()
                .conditional((&section.name, &words), true, &mut self.compiler)
                .tests;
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
        let rule = |at: &&Directive| Rule {
            place: self.place(at, &at.written_name),
            tests: vec![self.compiler.matches(Piece::Path, &at.word(), false).0],
            actions: vec![Action::Refuse(Invalid("it is for a file".into()))],
        };
        let all =
            Vec::from_iter(body.iter().filter(|it| it.name.ends_with("aliasmatch")).map(rule));
        (!all.is_empty()).then(|| Block::new(all).into())
    }
}
