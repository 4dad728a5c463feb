//! Reads the directives of one `.htaccess`, `<Directory>` or server.

mod directives;

use std::{collections::BTreeMap, mem, ops::ControlFlow, sync::Arc};

use super::{
    Config,
    access::{Access, Requiring},
    expression,
    inheritance::Layer,
    redirect::Listed,
    rewrite::RuleList,
    sections::Section,
    syntax::Directive,
};
use crate::{
    files::{
        RuleEntry,
        dialects::rules::{self, Compiled},
    },
    link::Invalid,
    rewrite::{
        Action, Block, Place, Rule,
        apache::{Directory, Precedence, Ranked, RewriteOptions, Rewrites, SectionRewrites},
    },
};

/// Sections that are about other things than the requests for a server's own pages.
const UNRELATED_SECTIONS: &str = "<proxy <mdomain <perl <authnprovideralias <authzprovideralias";
/// Each `<ElseIf>` repeats the tests of all before it.
const MAX_BRANCHES: usize = 100;
/// Left out or kept by a guess, it could send a host's visitors to another site.
const HIDDEN_HOST: &str = "hopd cannot test the section around this virtual host: keep the host without it, or remove both";
const TOO_MANY_BRANCHES: &str = "an <If> may have at most 100 <ElseIf>s";

/// What a layer's directives are for.
#[derive(Clone, Copy)]
pub(super) enum Level<'a> {
    /// A file that is served on its own.
    Alone,
    /// The directory at this path, which has no final slash. The other text is for [`Rewrites::above`].
    Directory(&'a str, &'a str),
    /// A server's own rules, which run before it has chosen a directory.
    Server,
}

/// A section that is being read.
#[derive(Clone)]
struct Open {
    section: Section,
    /// The index of the [`Access`] that takes its access directives.
    access: usize,
}

/// What a section, or the layer itself, has for its own and does not share with the sections in it.
#[derive(Default)]
struct Own {
    /// Set by any `Rewrite` directive.
    rules: Option<RuleList>,
    is_engine_on: Option<bool>,
    base: Option<String>,
    /// Set by its first `RewriteOptions`, which replaces those that the directory inherits.
    options: Option<RewriteOptions>,
    entries: Vec<RuleEntry>,
    redirects: Vec<Listed>,
}

struct Reader<'c, 'a, 's> {
    config: &'c mut Config<'a, 's>,
    level: Level<'c>,
    layer: Layer,
    own: Own,
    /// The layer's own first, and then those of its sections.
    access: Vec<Access>,
    environment: Vec<Rule>,
    /// For [`Directory::redirects`], in the order written.
    redirects: [Vec<(Precedence, Rule)>; 2],
}

impl Config<'_, '_> {
    /// What applies once `body`, which is written `at` a place, has been added to what applies in `parent`.
    pub fn layer(
        &mut self,
        at: Place,
        body: &[&Directive],
        level: Level,
        parent: &Directory,
    ) -> ControlFlow<(), Directory> {
        ControlFlow::Continue(self.read_layer(at, body, level, parent.is_engine_on)?.over(parent))
    }

    /// `was_engine_on` says whether the layer inherits `RewriteEngine on`.
    pub fn read_layer(
        &mut self,
        at: Place,
        body: &[&Directive],
        level: Level,
        was_engine_on: bool,
    ) -> ControlFlow<(), Layer> {
        let mut reader = Reader {
            config: self,
            level,
            layer: Layer { place: at, ..Layer::default() },
            own: Own::default(),
            access: vec![Access::new(Section::whole_file())],
            environment: Vec::new(),
            redirects: Default::default(),
        };
        reader.read(body.iter().copied(), &Open { section: Section::whole_file(), access: 0 })?;
        ControlFlow::Continue(reader.finish(was_engine_on))
    }
}

impl Reader<'_, '_, '_> {
    fn read<'d>(
        &mut self,
        body: impl IntoIterator<Item = &'d Directive>,
        open: &Open,
    ) -> ControlFlow<()> {
        // What must hold for an `<Else>` to apply.
        let mut otherwise = Vec::new();
        for directive in body {
            self.config.enter(directive);
            let outcome = if directive.is_section() {
                self.section(directive, open, &mut otherwise)?;
                Ok(())
            } else if self.restrict(directive, open) {
                Ok(())
            } else {
                self.directive(directive, &open.section)
            };
            self.config.warn_of_guess(directive);
            if let Err(why) = outcome {
                let place = self.config.place(directive, "the file has an error");
                let refusal = Rule::new(place, vec![Action::Refuse(why.clone())]);
                self.layer.refusal.get_or_insert(refusal.into());
                self.config.error(directive, why)?;
            }
        }
        ControlFlow::Continue(())
    }

    fn section(
        &mut self,
        at: &Directive,
        outer: &Open,
        otherwise: &mut Vec<Compiled>,
    ) -> ControlFlow<()> {
        let (name, words) = (at.name.as_str(), at.words().unwrap_or_default());
        if let Some(section) = outer.section.narrowed(name, &words) {
            let group = match name {
                "<requireany" => Some(Requiring::Any),
                "<requireall" => Some(Requiring::All),
                "<requirenone" => Some(Requiring::None),
                _ => None,
            };
            group.inspect(|&kind| self.access[outer.access].open(kind));
            self.read(&at.body, &Open { section, access: outer.access })?;
            group.inspect(|_| self.access[outer.access].close());
            return ControlFlow::Continue(());
        }
        let place = self.config.place(at, &format!("{} {}>", at.written_name, at.arguments));
        let compiler = &mut self.config.compiler;
        let section = match name {
            _ if starts_with_any(name, UNRELATED_SECTIONS) => return ControlFlow::Continue(()),
            "<elseif" if otherwise.len() > MAX_BRANCHES => {
                return self.config.error(at, Invalid(TOO_MANY_BRANCHES.into()));
            }
            "<virtualhost" => {
                return self.config.error(at, Invalid(HIDDEN_HOST.into()));
            }
            "<if" | "<elseif" => {
                otherwise.retain(|_| name == "<elseif");
                let (test, doubt) =
                    rules::approximate(expression::test(&words.join(" "), &place, compiler));
                let section = outer
                    .section
                    .branch(&[&otherwise[..], &[(test.clone(), doubt.clone())]].concat());
                otherwise.push((test.negated(), doubt));
                section
            }
            "<else" => outer.section.branch(&mem::take(otherwise)),
            _ => outer.section.conditional(
                (name, &words),
                !matches!(self.level, Level::Alone),
                compiler,
            ),
        };
        self.config.warn_of_guess(at);
        self.access.push(Access::new(section.clone()));
        let open = Open { section, access: self.access.len() - 1 };
        self.read_section(at, &open, place)?;
        if self.config.is_of_server && name.starts_with("<files") {
            let guess = outer.section.by_last_segment((name, &words), &mut self.config.compiler);
            self.access.push(self.access[open.access].for_section(guess));
        }
        ControlFlow::Continue(())
    }

    fn read_section(&mut self, at: &Directive, open: &Open, place: Place) -> ControlFlow<()> {
        let section @ Section { precedence, tests, .. } = &open.section;
        let outer_redirects = mem::take(&mut self.own.redirects);
        // The rules of a section that cannot be tested must not hide the others, so they join them.
        let outer = (!section.is_untestable()).then(|| mem::take(&mut self.own));
        let (position, earlier) = (self.redirects[1].len(), self.layer.section_rewrites.len());
        self.read(&at.body, open)?;
        let selector = Rule { place, tests: tests.clone(), actions: Vec::new() };
        if let Some(action) = self.config.redirect_list(mem::take(&mut self.own.redirects)) {
            let rule =
                Rule { place: selector.place.clone(), tests: tests.clone(), actions: vec![action] };
            self.redirects[1].insert(position, (*precedence, rule));
        }
        if let Some(mut own) = outer.map(|it| mem::replace(&mut self.own, it))
            && let Some(rules) = own.rules.take()
        {
            self.config.add_entries(own.entries, "/", true);
            let rewrites = Rewrites {
                directory: "/".into(),
                base: own.base.unwrap_or("/".into()),
                above: String::new(),
                allows_no_slash: true,
                blocks: vec![rules.finish().into()],
            };
            let own = SectionRewrites {
                precedence: *precedence,
                selector,
                is_engine_on: own.is_engine_on,
                rewrites,
            };
            // The later section wins, and those within this one count as later.
            let all = &mut self.layer.section_rewrites;
            all.insert(all.len() - earlier, own.into());
        }
        self.own.redirects = outer_redirects;
        ControlFlow::Continue(())
    }

    /// The path of the layer's directory, with its final slash.
    fn own_path(&self) -> String {
        match self.level {
            Level::Alone => self.own.base.clone().unwrap_or("/".into()),
            Level::Directory(path, _) => format!("{path}/"),
            Level::Server => "/".into(),
        }
    }

    fn finish(mut self, was_engine_on: bool) -> Layer {
        if self.layer.refusal.is_some() {
            return Layer {
                place: self.layer.place,
                refusal: self.layer.refusal,
                ..Layer::default()
            };
        }
        if let Some(action) = self.config.redirect_list(mem::take(&mut self.own.redirects)) {
            let place = Place { name: "its Redirects".into(), ..self.layer.place.clone() };
            self.redirects[1].push((Precedence::Directory, Rule::new(place, vec![action])));
        }
        let rewrites = self.finish_rewrites(self.own.is_engine_on.unwrap_or(was_engine_on));
        let Self { layer, own, access, environment, redirects, .. } = self;
        Layer {
            access: [0, 1]
                .map(|module| rank(access.iter().flat_map(|it| it.rules(module)).collect())),
            environment: (!environment.is_empty()).then(|| Block::new(environment).into()),
            rewrites: rewrites.map(Arc::new),
            redirects: redirects.map(rank),
            is_engine_on: own.is_engine_on,
            options: own.options,
            ..layer
        }
    }

    fn finish_rewrites(&mut self, is_engine_on: bool) -> Option<Rewrites> {
        let (path, is_of_server) = (self.own_path(), matches!(self.level, Level::Server));
        // Unlike a directory, a virtual host has none of the rules around it unless it asks for them.
        let rules = self.own.rules.take().or(is_of_server.then(RuleList::default))?;
        if let Some(place) = rules.first_place().filter(|_| !is_engine_on) {
            self.config.sink.enter(self.config.bundle, place.part);
            self.config.sink.warn(
                place.line as usize,
                "these rules never apply: write RewriteEngine on before them",
            );
        }
        self.config.add_entries(mem::take(&mut self.own.entries), &path, is_engine_on);
        let blocks =
            Vec::from_iter(rules.first_place().is_some().then(|| Arc::new(rules.finish())));
        let above = match self.level {
            Level::Server => return Some(Rewrites { blocks, ..Rewrites::default() }),
            Level::Directory(_, above) => above.into(),
            Level::Alone => String::new(),
        };
        let base = self.own.base.take().unwrap_or(path.clone());
        Some(Rewrites { directory: path, base, above, allows_no_slash: false, blocks })
    }
}

fn starts_with_any(name: &str, starts: &str) -> bool {
    starts.split(' ').any(|it| name.starts_with(it))
}

/// Takes rules in the order written, of which the later override the earlier.
fn rank(rules: Vec<(Precedence, Rule)>) -> Ranked {
    let mut by_precedence = BTreeMap::<_, Vec<_>>::new();
    for (precedence, rule) in rules.into_iter().rev() {
        by_precedence.entry(precedence).or_default().push(rule);
    }
    by_precedence.into_iter().map(|(it, rules)| (it, Block::new(rules).into())).collect()
}
