//! The directives of one `.htaccess`, `<Directory>` or server, and what they change of what is inherited.

use std::{collections::BTreeMap, mem, ops::ControlFlow, sync::Arc};

use super::{
    Config,
    access::{Access, Requiring},
    expression, redirect,
    rewrite::RuleList,
    sections::{Section, UNTESTABLE},
    syntax::Directive,
    variables,
};
use crate::{
    files::{
        RuleEntry,
        dialects::rules::{self, Compiled},
    },
    link::{Invalid, Target, pattern::Pattern, template::Bank},
    rewrite::{
        Action, Block, Place, Rule,
        apache::{Directory, Precedence, Ranked, RewriteOptions, Rewrites, SectionRewrites},
    },
};

/// How the directives of an `.htaccess` start that have no bearing on a redirect.
const IRRELEVANT: &str = "options add remove default expires php_ index fileetag forcetype sethandler setoutputfilter \
    setenv unsetenv passenv satisfy auth serversignature filter limitrequest requestheader acceptpathinfo \
    headername readmename languagepriority forcelanguagepriority multiviewsmatch mod_gzip cache deflate";
/// A server has hundreds more. So there it is the other way round, and these are the ones that have a bearing.
const RELEVANT_IN_SERVER: &str = "redirect rewrite jkmount virtualdocumentroot checkspelling luahook luamaphandler mdrequirehttps mergeslashes";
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
    /// Set by any `Rewrite` directive, after which the inherited rules no longer apply.
    rules: Option<RuleList>,
    is_engine_on: Option<bool>,
    base: Option<String>,
    /// Set by its first `RewriteOptions`, which replaces those that the directory inherits.
    options: Option<RewriteOptions>,
    entries: Vec<RuleEntry>,
    redirects: Vec<(Place, Pattern)>,
}

struct Layer<'c, 'a, 's> {
    config: &'c mut Config<'a, 's>,
    level: Level<'c>,
    directory: Directory,
    own: Own,
    /// The layer's own first, and then those of its sections.
    access: Vec<Access>,
    environment: Vec<Rule>,
    /// For [`Directory::redirects`], in the order written.
    redirects: [Vec<(Precedence, Rule)>; 2],
    first_error: Option<(Place, Invalid)>,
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
        let mut layer = Layer {
            config: self,
            level,
            directory: Directory { place: at, ..parent.clone() },
            own: Own::default(),
            access: vec![Access::new(Section::whole_file())],
            environment: Vec::new(),
            redirects: Default::default(),
            first_error: None,
        };
        layer.read(body.iter().copied(), &Open { section: Section::whole_file(), access: 0 })?;
        ControlFlow::Continue(layer.finish())
    }
}

impl Layer<'_, '_, '_> {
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
                self.first_error.get_or_insert((
                    self.config.place(directive, "the file has an error"),
                    why.clone(),
                ));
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
        let (position, inherited) =
            (self.redirects[1].len(), self.directory.section_rewrites.len());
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
                above: format!("{}/", self.config.document_root),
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
            let all = &mut self.directory.section_rewrites;
            all.insert(all.len() - inherited, own.into());
        }
        self.own.redirects = outer_redirects;
        ControlFlow::Continue(())
    }

    /// An error is one for which Apache would refuse the file too.
    fn directive(&mut self, at: &Directive, section: &Section) -> Result<(), Invalid> {
        let (name, is_in_section) = (at.name.as_str(), section.precedence != Precedence::Directory);
        let skipped = match name {
            "rewriteengine" | "rewritebase" | "rewriteoptions" if section.is_untestable() => None,
            "rewriteengine" | "rewritebase" | "rewriteoptions" | "rewritecond" | "rewriterule" => {
                self.rewriting(at, section)?
            }
            "redirect" | "redirectmatch" | "redirectpermanent" | "redirecttemp" => {
                self.redirect(at, section).map(|()| None)?
            }
            "setenvif" | "setenvifnocase" | "setenvifexpr" | "browsermatch"
            | "browsermatchnocase" => self.set_if(at, section).err(),
            "header" | "errordocument" if section.is_untestable() => None,
            "header" => {
                let (place, headers) =
                    (self.config.place(at, "Header"), &mut self.directory.headers);
                let compiler = &mut self.config.compiler;
                at.words()
                    .and_then(|it| {
                        variables::edit_headers(&it, (&section.tests, &place), headers, compiler)
                    })
                    .err()
            }
            "errordocument" => self.error_document(at, section).err(),
            "directoryslash" | "directoryindex" if is_in_section => None,
            "directoryslash" => {
                at.is_on().map(|it| self.directory.adds_no_slash = !it).map(|()| None)?
            }
            "directoryindex" => {
                let mut names = at.words()?;
                names.retain(|it| it != "disabled" && !it.starts_with('/'));
                self.directory.index_names = Some(names.into());
                None
            }
            "rewritemap" | "rewritelog" | "rewriteloglevel" | "rewritelock"
                if self.config.is_of_server =>
            {
                None
            }
            _ if !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') => {
                return Err(Invalid::new(
                    &at.written_name,
                    "is not a directive; it may belong to the line before",
                ));
            }
            _ if self.config.is_of_server && !starts_with_any(name, RELEVANT_IN_SERVER) => None,
            _ if starts_with_any(name, IRRELEVANT) => None,
            _ => Some(Invalid::new(&at.written_name, "is not a directive that hopd reads")),
        };
        if let Some(why) = skipped {
            self.config.sink.warn(at.line, format!("skipped: {why}"));
        }
        Ok(())
    }

    /// Returns why it is skipped, if it is.
    fn rewriting(&mut self, at: &Directive, section: &Section) -> Result<Option<Invalid>, Invalid> {
        let (own, config) = (&mut self.own, &mut *self.config);
        let (rules, place) = (own.rules.get_or_insert_default(), config.place(at, ""));
        match at.name.as_str() {
            "rewriteengine" => own.is_engine_on = Some(at.is_on()?),
            "rewritebase" => match &at.words()?[..] {
                [base] if base.starts_with('/') => {
                    own.base = Some(format!("{}/", base.trim_end_matches('/')))
                }
                _ => return Err(Invalid::new(&at.arguments, "is not one path")),
            },
            "rewriteoptions" => {
                let options = own.options.get_or_insert_default();
                return Ok(at
                    .words()?
                    .iter()
                    .filter_map(|it| set_option(options, it).err())
                    .last());
            }
            "rewritecond" => rules.add_condition(&place, &at.arguments, &mut config.compiler)?,
            _ => {
                if section.is_untestable() {
                    rules.add_outer_conditions(at.line, section.conditions());
                }
                let sees_slash = matches!(self.level, Level::Server)
                    || section.precedence != Precedence::Directory;
                let named = |name: &str| Place {
                    name: format!("{}{name}", place.name).into(),
                    ..place.clone()
                };
                own.entries.extend(rules.add_rule(
                    named,
                    (&at.arguments, sees_slash),
                    &mut config.compiler,
                    config.sink,
                )?);
            }
        }
        Ok(None)
    }

    fn redirect(&mut self, at: &Directive, section: &Section) -> Result<(), Invalid> {
        let (words, config) = (at.words()?, &mut *self.config);
        let untestable = section.is_untestable().then(|| Invalid(UNTESTABLE.into()));
        if let Some(action) = redirect::without_path(&at.name, &words, &mut config.compiler)
            && !matches!(self.level, Level::Server)
        {
            let place = config.place(at, &format!("{} {}", at.written_name, at.arguments));
            let mut rule =
                Rule { place: place.clone(), tests: section.tests.clone(), actions: Vec::new() };
            let action = untestable.map_or(action, Err);
            config.entries.push(RuleEntry {
                place,
                start: config.origin.clone() + "/",
                regex: None,
                works: action.is_ok(),
            });
            match action {
                Ok(action) => rule.actions.push(action),
                Err(why) => config.sink.warn(at.line, rules::refuse(&mut rule, &why)),
            }
            self.redirects[0].push((section.precedence, rule));
        } else if let Some(mut pattern) = redirect::read(at.line, &at.name, &words, config.sink)? {
            if let Some(why) = untestable {
                config.sink.warn(at.line, format!("{}: {why}", rules::REFUSED));
                pattern.status = None;
            }
            self.own.redirects.push((config.place(at, &pattern.source), pattern));
        }
        Ok(())
    }

    /// Reads `SetEnvIf` or one of its like. If hopd cannot test it, its variables become doubtful.
    fn set_if(&mut self, at: &Directive, section: &Section) -> Result<(), Invalid> {
        let words = at.words()?;
        let (attribute, pattern, settings) = match (at.name.as_str(), &words[..]) {
            ("setenvifexpr", [pattern, settings @ ..]) => ("an expression", pattern, settings),
            ("browsermatch" | "browsermatchnocase", [pattern, settings @ ..]) => {
                ("User-Agent", pattern, settings)
            }
            (_, [attribute, pattern, settings @ ..]) => (attribute.as_str(), pattern, settings),
            _ => return Err(Invalid("it lacks its pattern".into())),
        };
        let place = self.config.place(at, &format!("SetEnvIf {attribute} {pattern}"));
        let compiler = &mut self.config.compiler;
        let (bank, (test, doubt)) = if at.name == "setenvifexpr" {
            (Bank::Condition, rules::approximate(expression::test(pattern, &place, compiler)))
        } else {
            let subject = variables::attribute(attribute, compiler);
            let test = subject.map(|it| compiler.matches(it, pattern, at.name.ends_with("nocase")));
            (Bank::Rule, test.unwrap_or_else(rules::untestable))
        };
        let mut rule = Rule {
            place,
            tests: section.tests.iter().cloned().chain([test]).collect(),
            actions: settings.iter().map(|it| variables::setting(it, bank, compiler)).collect(),
        };
        if doubt.is_some() || section.is_untestable() {
            rules::cast_doubt(&mut rule);
        }
        self.environment.push(rule);
        doubt.map_or(Ok(()), Err)
    }

    /// Only a URL makes Apache redirect. hopd has its own pages for the rest.
    fn error_document(&mut self, at: &Directive, section: &Section) -> Result<(), Invalid> {
        let [code, target] = &at.words()?[..] else { return Ok(()) };
        let status = code.parse().map_err(|_| Invalid::new(code, "is not a status"))?;
        let place = self.config.place(at, &format!("ErrorDocument {status}"));
        let mut rule =
            Rule { place: place.clone(), tests: section.tests.clone(), actions: Vec::new() };
        if target.contains("://") && !target.contains(' ') && status >= 400 {
            let target = variables::expression_text(target, &mut self.config.compiler)?;
            target.fixed().map(Target::parse).transpose()?;
            rule.actions.push(Action::Answer(302, target));
            let start = format!("{}{}", self.config.origin, self.own_path());
            self.config.entries.push(RuleEntry { place, start, regex: None, works: true });
        }
        let all = &mut self.directory.error_rules;
        all.retain(|it| it.0 != status || !section.tests.is_empty());
        all.push((status, rule.into()));
        Ok(())
    }

    /// Returns false if the directive is not about access.
    fn restrict(&mut self, at: &Directive, open: &Open) -> bool {
        let (name, arguments) = (at.name.as_str(), at.arguments.as_str());
        let (mut access, mut directive) = (open.access, (name, arguments));
        match name {
            "require" | "order" | "allow" | "deny" => {}
            "authmerging" => {
                self.access[access].is_merged = arguments.eq_ignore_ascii_case("and");
                return true;
            }
            "sslverifyclient" if !arguments.eq_ignore_ascii_case("require") => return false,
            // These are checked apart from any `Require`, which cannot override them.
            "sslrequiressl" | "sslrequire" | "sslverifyclient" => {
                let section =
                    Section { precedence: Precedence::Untestable, ..open.section.clone() };
                access = self.access.len();
                self.access.push(Access::new(section));
                directive = ("require", if name == "sslrequiressl" { "ssl" } else { name });
            }
            _ => return false,
        }
        let place = self.config.place(at, "access is denied");
        let read = self.access[access].read(
            directive,
            &open.section.methods,
            &place,
            &mut self.config.compiler,
        );
        let is_open = name == "order" || arguments.eq_ignore_ascii_case("all granted");
        match read {
            Err(why) => self.config.sink.warn(at.line, why),
            Ok(()) if open.section.is_untestable() && !is_open => {
                self.config.sink.warn(at.line, format!("{}: {UNTESTABLE}", rules::CLOSED))
            }
            Ok(()) => {}
        }
        true
    }

    /// The path of the layer's directory, with its final slash.
    fn own_path(&self) -> String {
        match self.level {
            Level::Alone => self.own.base.clone().unwrap_or("/".into()),
            Level::Directory(path, _) => format!("{path}/"),
            Level::Server => "/".into(),
        }
    }

    fn finish(mut self) -> Directory {
        for (module, ranked) in self.directory.access.iter_mut().enumerate() {
            rank(self.access.iter().flat_map(|it| it.rules(module)).collect(), ranked);
        }
        if let Some((place, why)) = self.first_error.take() {
            self.directory.refusal = Some(Rule::new(place, vec![Action::Refuse(why)]).into());
            self.directory.rewrites = None;
            return self.directory;
        }
        if let Some(action) = self.config.redirect_list(mem::take(&mut self.own.redirects)) {
            let place = Place { name: "its Redirects".into(), ..self.directory.place.clone() };
            self.redirects[1].push((Precedence::Directory, Rule::new(place, vec![action])));
        }
        for (own, ranked) in
            mem::take(&mut self.redirects).into_iter().zip(&mut self.directory.redirects)
        {
            rank(own, ranked);
        }
        self.directory.section_rewrites.sort_by_key(|it| it.precedence);
        self.finish_rewrites();
        let environment =
            (!self.environment.is_empty()).then(|| Block::new(self.environment).into());
        self.directory.environment.extend(environment);
        self.directory
    }

    fn finish_rewrites(&mut self) {
        let (path, is_of_server) = (self.own_path(), matches!(self.level, Level::Server));
        let (own, directory) = (mem::take(&mut self.own), &mut self.directory);
        let passed_down_at = directory.options.passed_down_at;
        directory.options = own.options.unwrap_or(directory.options);
        directory.is_engine_on = own.is_engine_on.unwrap_or(directory.is_engine_on);
        // Unlike a directory, a virtual host has none of the rules around it unless it asks for them.
        let Some(rules) = own.rules.or(is_of_server.then(RuleList::default)) else { return };
        if let Some(place) = rules.first_place().filter(|_| !directory.is_engine_on) {
            self.config.sink.enter(self.config.bundle, place.part);
            self.config.sink.warn(
                place.line as usize,
                "these rules never apply: write RewriteEngine on before them",
            );
        }
        let mut blocks =
            Vec::from_iter(rules.first_place().is_some().then(|| Arc::new(rules.finish())));
        let RewriteOptions { inherited_at, ignores_passed_down, allows_no_slash, .. } =
            directory.options;
        if let Some(at) = inherited_at.or(passed_down_at.filter(|_| !ignores_passed_down)) {
            let at = at.min(blocks.len());
            blocks.splice(at..at, directory.rewrites.iter().flat_map(|it| it.blocks.clone()));
        }
        let rewrites = match self.level {
            Level::Server => Rewrites { blocks, allows_no_slash: true, ..Rewrites::default() },
            level => Rewrites {
                directory: path.clone(),
                base: own.base.unwrap_or(path.clone()),
                above: if let Level::Directory(_, above) = level {
                    above.into()
                } else {
                    String::new()
                },
                allows_no_slash,
                blocks,
            },
        };
        directory.rewrites = Some(rewrites.into());
        self.config.add_entries(own.entries, &path, directory.is_engine_on);
    }
}

fn starts_with_any(name: &str, starts: &str) -> bool {
    starts.split(' ').any(|it| name.starts_with(it))
}

/// Puts a layer's own rules, which are in the order written, before the inherited ones that they override.
fn rank(own: Vec<(Precedence, Rule)>, ranked: &mut Ranked) {
    let mut by_precedence = BTreeMap::<_, Vec<_>>::new();
    for (precedence, rule) in own.into_iter().rev() {
        by_precedence.entry(precedence).or_default().push(rule);
    }
    ranked.splice(..0, by_precedence.into_iter().map(|(it, rules)| (it, Block::new(rules).into())));
    ranked.sort_by_key(|it| it.0);
}

fn set_option(options: &mut RewriteOptions, option: &str) -> Result<(), Invalid> {
    match option.to_ascii_lowercase().as_str() {
        "inherit" => options.inherited_at = Some(1),
        "inheritbefore" => options.inherited_at = Some(0),
        "inheritdown" => options.passed_down_at = Some(1),
        "inheritdownbefore" => options.passed_down_at = Some(0),
        "ignoreinherit" => options.ignores_passed_down = true,
        "allownoslash" => options.allows_no_slash = true,
        "allowanyuri" | "ignorecontextinfo" | "legacyprefixdocroot" | "longurloptimization" => {}
        _ => return Err(Invalid::new(option, "is not an option that hopd has")),
    }
    Ok(())
}
