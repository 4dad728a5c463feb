//! The directives of one `.htaccess`, and what they change of what its directory inherits.

use std::{collections::BTreeMap, ops::ControlFlow, sync::Arc};

use super::{
    access::{Access, Requiring},
    redirect,
    rewrite::RuleList,
    sections::{self, Section, UNTESTABLE},
    variables,
};
use crate::{
    files::{
        Entry, RuleEntry,
        dialects::{
            Lines, NOT_UTF8, Part, Sink,
            rules::{self, Compiler},
            words::Words,
        },
    },
    link::{
        Invalid, Status, Target,
        pattern::{Pattern, Within},
    },
    rewrite::{
        Action, Block, Place, Rule,
        apache::{Directory, Precedence, RewriteOptions, Rewrites},
    },
};

/// How the directives start that have no bearing on a redirect.
const IRRELEVANT: &str = "options add remove default expires php_ directoryindex index fileetag forcetype sethandler setoutputfilter \
    setenv unsetenv passenv satisfy auth serversignature filter limitrequest requestheader acceptpathinfo \
    headername readmename languagepriority forcelanguagepriority multiviewsmatch mod_gzip cache deflate";

/// The limit bounds the recursion of the tests that are made of sections.
const MAX_SECTION_DEPTH: usize = 32;

/// A section that has been opened and not yet closed.
#[derive(Clone)]
struct Open {
    section: Section,
    /// The index of the [`Access`] that takes its access directives.
    access: usize,
    /// It is `<RequireAll>` or one of its like.
    is_group: bool,
}

pub(super) struct File<'a, 's> {
    part: (u32, &'a Part),
    /// Of its directory, without a final slash.
    path: &'a str,
    directory: Directory,
    /// It is a server's configuration, and not an `.htaccess`.
    is_of_server: bool,
    compiler: &'a mut Compiler,
    sink: &'a mut Sink<'s>,
    /// Set by any `Rewrite` directive, after which the parent's rules no longer apply.
    rules: Option<RuleList>,
    base: Option<String>,
    /// Set by its first `RewriteOptions`, which replaces those that the directory inherits.
    options: Option<RewriteOptions>,
    /// The file's own first, and then those of its sections.
    access: Vec<Access>,
    environment: Vec<Rule>,
    redirects: Vec<(usize, Pattern)>,
    /// These stand for the `Redirect`s in sections, which Apache tries first.
    refusals: Vec<(usize, Pattern)>,
    entries: Vec<RuleEntry>,
    first_error: Option<(usize, Invalid)>,
}

impl<'a, 's> File<'a, 's> {
    pub fn new(
        part: (u32, &'a Part),
        path: &'a str,
        parent: &Directory,
        compiler: &'a mut Compiler,
        sink: &'a mut Sink<'s>,
    ) -> Self {
        let directory = Directory { refusal: None, ..parent.clone() };
        Self {
            part,
            path,
            directory,
            is_of_server: part.1.path.is_empty()
                && part.1.text.as_deref().is_ok_and(sections::are_of_server),
            compiler,
            sink,
            rules: None,
            base: None,
            options: None,
            access: vec![Access::new(Section::whole_file())],
            environment: Vec::new(),
            redirects: Vec::new(),
            refusals: Vec::new(),
            entries: Vec::new(),
            first_error: None,
        }
    }

    fn place(&self, line: usize, name: &str) -> Place {
        Place { part: self.part.0, line: line as u32, name: self.part.1.qualify(name).into() }
    }

    fn answering(&self, line: usize, name: &str, action: Action) -> Arc<Rule> {
        Arc::new(Rule::new(self.place(line, name), vec![action]))
    }

    fn fail(&mut self, line: usize, why: Invalid) -> ControlFlow<()> {
        self.sink.error(line, why.clone());
        self.first_error.get_or_insert((line, why));
        self.sink.check_errors(line)
    }

    pub fn read(&mut self) -> ControlFlow<()> {
        let mut lines = match &self.part.1.text {
            Ok(text) => Lines::non_blank(text),
            Err(why) => {
                // It may have been meant to close its subdirectories.
                let place = self.place(1, "the file cannot be read");
                let refusal =
                    Block::new(vec![Rule::new(place, vec![Action::Refuse(Invalid(why.clone()))])]);
                self.directory.access[0] = vec![(Precedence::Directory, refusal.into())];
                return self.fail(1, Invalid(why.clone()));
            }
        };
        let mut sections = Vec::new();
        let whole_file = Open { section: Section::whole_file(), access: 0, is_group: false };
        while let Some((line, first)) = lines.next() {
            let mut text = first.to_owned();
            while text.ends_with('\\')
                && let Some((_, next)) = lines.next()
            {
                text.pop();
                text.extend([" ", next]);
            }
            let (word, arguments) = text.split_once(char::is_whitespace).unwrap_or((&text, ""));
            let (name, arguments) = (word.to_ascii_lowercase(), arguments.trim_start());
            let open: &Open = sections.last().unwrap_or(&whole_file);
            let outcome = match name.as_str() {
                _ if name.starts_with('#') => Ok(()),
                _ if name.starts_with("</") => {
                    if let Some(Open { access, is_group: true, .. }) = sections.pop() {
                        self.access[access].close();
                    }
                    continue;
                }
                _ if name.starts_with('<') && sections.len() == MAX_SECTION_DEPTH => {
                    return self.fail(line, Invalid("sections are nested too deeply".into()));
                }
                _ if name.starts_with('<') => {
                    let inner = self.open(name.trim_matches(['<', '>']), arguments, open);
                    sections.push(inner);
                    continue;
                }
                _ if !open.section.is_active => Ok(()),
                _ if self.restrict(line, &name, &arguments.to_ascii_lowercase(), open) => Ok(()),
                _ if open.section.tests.is_empty() => self.directive(line, &name, word, arguments),
                _ => self.conditional_directive(line, &name, arguments, &open.section),
            };
            if let Some(name) = self.compiler.guessed.take() {
                let why = "is set by a module, so a restriction that depends on it applies to every visitor";
                self.sink.warn(line, Invalid::new(&name, why));
            }
            if let Err(why) = outcome {
                self.fail(line, why)?;
            }
        }
        ControlFlow::Continue(())
    }

    fn open(&mut self, name: &str, arguments: &str, outer: &Open) -> Open {
        let arguments = arguments.rsplit_once('>').map_or(arguments, |it| it.0);
        let arguments = words(arguments).unwrap_or_default();
        let group = match name {
            "requireany" => Some(Requiring::Any),
            "requireall" => Some(Requiring::All),
            "requirenone" => Some(Requiring::None),
            _ => None,
        };
        if let Some(kind) = group {
            self.access[outer.access].open(kind);
        }
        if let Some(section) = outer.section.narrowed(name, &arguments) {
            return Open { section, access: outer.access, is_group: group.is_some() };
        }
        let is_in_tree = !self.part.1.path.is_empty();
        let section = outer.section.conditional((name, &arguments), is_in_tree, self.compiler);
        self.access.push(Access::new(section.clone()));
        Open { section, access: self.access.len() - 1, is_group: false }
    }

    /// A rule in a section such as `<If>` is one with a condition that hopd cannot test.
    fn conditional_directive(
        &mut self,
        line: usize,
        name: &str,
        arguments: &str,
        section: &Section,
    ) -> Result<(), Invalid> {
        match name {
            "rewriterule" | "rewritecond" => {
                let rules = self.rules.get_or_insert_default();
                rules.add_outer_conditions(line, section.conditions());
                return self.directive(line, name, name, arguments);
            }
            _ if name.starts_with("redirect") => {
                let pattern = redirect::read(line, name, &words(arguments)?, self.sink)?;
                let is_restriction = |it: &Pattern| !matches!(it.status, Some(Status::Redirect(_)));
                let refusal = pattern
                    .filter(|it| it.example("").len() > 1 || is_restriction(it))
                    .map(|it| (line, Pattern { status: None, ..it }));
                let outcome = if refusal.is_some() { rules::REFUSED } else { rules::SKIPPED };
                self.sink.warn(line, format!("{outcome}: {UNTESTABLE}"));
                self.refusals.extend(refusal);
            }
            _ if name.starts_with("setenvif") || name.starts_with("browsermatch") => {
                _ = self.set_if(line, name, &words(arguments)?, Some(section));
            }
            _ => {}
        }
        Ok(())
    }

    /// An error is one for which Apache would refuse the file too.
    fn directive(
        &mut self,
        line: usize,
        name: &str,
        as_written: &str,
        arguments: &str,
    ) -> Result<(), Invalid> {
        let words = || words(arguments);
        let is_on = || match arguments
            .split_whitespace()
            .next()
            .map(|it| it.trim_matches('"').to_ascii_lowercase())
            .as_deref()
        {
            Some(word @ ("on" | "off")) => Ok(word == "on"),
            _ => Err(Invalid::new(as_written, "must be on or off")),
        };
        if name.starts_with("rewrite") {
            self.rules.get_or_insert_default();
        }
        let skipped = match name {
            "rewriteengine" => is_on().map(|it| self.directory.is_engine_on = it).map(|()| None)?,
            "directoryslash" => {
                is_on().map(|it| self.directory.adds_no_slash = !it).map(|()| None)?
            }
            "rewritebase" => match &words()?[..] {
                [base] if base.starts_with('/') => {
                    self.base.replace(format!("{}/", base.trim_end_matches('/'))).and(None)
                }
                _ => return Err(Invalid::new(arguments, "is not one path")),
            },
            "rewriteoptions" => words()?.iter().filter_map(|it| self.option(it).err()).last(),
            "rewritecond" => self
                .rules
                .get_or_insert_default()
                .add_condition(line, arguments, self.compiler)
                .map(|()| None)?,
            "rewriterule" => {
                let place = |name: &str| Place {
                    part: self.part.0,
                    line: line as u32,
                    name: self.part.1.qualify(name).into(),
                };
                let added = self.rules.get_or_insert_default().add_rule(
                    place,
                    arguments,
                    self.compiler,
                    self.sink,
                )?;
                self.entries.extend(added);
                None
            }
            "redirect" | "redirectmatch" | "redirectpermanent" | "redirecttemp" => {
                let pattern = redirect::read(line, name, &words()?, self.sink)?;
                self.redirects.extend(pattern.map(|it| (line, it)));
                None
            }
            "setenvif" | "setenvifnocase" | "setenvifexpr" | "browsermatch"
            | "browsermatchnocase" => self.set_if(line, name, &words()?, None).err(),
            "header" => words()
                .and_then(|it| {
                    variables::edit_headers(&it, &mut self.directory.headers, self.compiler)
                })
                .err(),
            "errordocument" => words().and_then(|it| self.error_document(line, &it)).err(),
            _ if IRRELEVANT.split(' ').any(|it| name.starts_with(it)) => None,
            _ if name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') => {
                Some(Invalid::new(as_written, "is not a directive that hopd reads"))
            }
            _ => {
                return Err(Invalid::new(
                    as_written,
                    "is not a directive; it may belong to the line before",
                ));
            }
        };
        if let Some(why) = skipped {
            self.sink.warn(line, format!("skipped: {why}"));
        }
        Ok(())
    }

    fn option(&mut self, option: &str) -> Result<(), Invalid> {
        let options = self.options.get_or_insert_default();
        match option.to_ascii_lowercase().as_str() {
            "inherit" => options.inherited_at = Some(1),
            "inheritbefore" => options.inherited_at = Some(0),
            "allownoslash" => options.allows_no_slash = true,
            "allowanyuri" | "ignoreinherit" | "ignorecontextinfo" | "legacyprefixdocroot" => {}
            _ => return Err(Invalid::new(option, "is not an option that hopd has")),
        }
        Ok(())
    }

    /// Reads `SetEnvIf` or one of its like. If hopd cannot test it, its variables become doubtful.
    fn set_if(
        &mut self,
        line: usize,
        name: &str,
        words: &[String],
        section: Option<&Section>,
    ) -> Result<(), Invalid> {
        let (attribute, pattern, settings) = match (name, words) {
            ("setenvifexpr", [pattern, settings @ ..]) => ("an expression", pattern, settings),
            ("browsermatch" | "browsermatchnocase", [pattern, settings @ ..]) => {
                ("User-Agent", pattern, settings)
            }
            (_, [attribute, pattern, settings @ ..]) => (attribute.as_str(), pattern, settings),
            _ => return Err(Invalid("it lacks its pattern".into())),
        };
        let ignores_case = name.ends_with("nocase");
        let (test, doubt) = variables::attribute(attribute, self.compiler)
            .map(|it| self.compiler.matches(it, pattern, ignores_case))
            .unwrap_or_else(rules::untestable);
        let mut rule = Rule {
            place: self.place(line, &format!("SetEnvIf {attribute} {pattern}")),
            tests: section.iter().flat_map(|it| &it.tests).cloned().chain([test]).collect(),
            actions: settings.iter().map(|it| variables::setting(it, self.compiler)).collect(),
        };
        if doubt.is_some() || section.is_some_and(|it| it.precedence == Precedence::Untestable) {
            rules::cast_doubt(&mut rule);
        }
        self.environment.push(rule);
        doubt.map_or(Ok(()), Err)
    }

    /// Only a URL makes Apache redirect. hopd has its own pages for the rest.
    fn error_document(&mut self, line: usize, words: &[String]) -> Result<(), Invalid> {
        let [code, target] = words else { return Ok(()) };
        let status = code.parse().map_err(|_| Invalid::new(code, "is not a status"))?;
        self.directory.error_rules.retain(|it| it.0 != status);
        if target.contains("://") && !target.contains(' ') && status >= 400 {
            let action = Action::Answer(
                302,
                variables::expression_text(Target::parse(target)?.as_str(), self.compiler)?,
            );
            let rule = self.answering(line, &format!("ErrorDocument {status}"), action);
            self.entries.push(RuleEntry {
                place: rule.place.clone(),
                start: String::new(),
                regex: None,
            });
            self.directory.error_rules.push((status, rule));
        }
        Ok(())
    }

    /// Returns false if the directive is not about access. `arguments` are in lower case.
    fn restrict(&mut self, line: usize, name: &str, arguments: &str, open: &Open) -> bool {
        let place = self.place(line, "access is denied");
        let (mut access, mut directive) = (open.access, (name, arguments));
        match name {
            "require" | "order" | "allow" | "deny" => {}
            "authmerging" => {
                self.access[access].is_merged = arguments == "and";
                return true;
            }
            "sslverifyclient" if arguments != "require" => return false,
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
        // A server sends its own redirects before it looks at the access rules of any section.
        if self.is_of_server && !open.section.tests.is_empty() && name != "sslverifyclient" {
            return true;
        }
        let read =
            self.access[access].read(directive, &open.section.methods, &place, self.compiler);
        let is_untestable = open.section.precedence == Precedence::Untestable;
        match read {
            Err(why) => self.sink.warn(line, why),
            Ok(()) if is_untestable && name != "order" && arguments != "all granted" => {
                self.sink.warn(line, format!("{}: {UNTESTABLE}", rules::CLOSED))
            }
            Ok(()) => {}
        }
        true
    }

    /// Returns the directory, and its `Redirect`s with their lines.
    pub fn finish(mut self) -> ControlFlow<(), (Directory, Vec<(usize, Pattern)>)> {
        self.directory.place = self.place(1, "a directory's slash");
        let is_in_tree = !self.part.1.path.is_empty();
        for module in 0..2 {
            let own = self.access.iter().rev().flat_map(|access| {
                access.rules(module, &self.place(access.last_line, "access is denied"))
            });
            let mut by_precedence = BTreeMap::<_, Vec<_>>::new();
            for (precedence, rule) in own {
                by_precedence.entry(precedence).or_default().push(rule);
            }
            let own = by_precedence.into_iter().map(|(it, rules)| (it, Block::new(rules).into()));
            let blocks = &mut self.directory.access[module];
            blocks.splice(..0, own);
            blocks.sort_by_key(|it| it.0);
        }
        if let Some((line, why)) = self.first_error.take() {
            self.directory.refusal =
                Some(self.answering(line, "the file has an error", Action::Refuse(why)));
            self.directory.rewrites = None;
            return ControlFlow::Continue((self.directory, Vec::new()));
        }
        let own = self.base.clone().filter(|_| !is_in_tree).unwrap_or(format!("{}/", self.path));
        self.directory.options = self.options.unwrap_or(self.directory.options);
        let RewriteOptions { inherited_at, allows_no_slash } = self.directory.options;
        if let Some(rules) = self.rules {
            if let Some(line) = rules.first_line().filter(|_| !self.directory.is_engine_on) {
                self.sink.warn(line, "these rules never apply: write RewriteEngine on before them");
            }
            let mut blocks = vec![Arc::new(rules.finish())];
            if let Some((at, parent)) = inherited_at.zip(self.directory.rewrites.as_ref()) {
                blocks.splice(at..at, parent.blocks.iter().cloned());
            }
            self.directory.rewrites = Some(
                Rewrites {
                    base: self.base.unwrap_or(own.clone()),
                    directory: own.clone(),
                    allows_no_slash,
                    blocks,
                }
                .into(),
            );
        }
        self.directory
            .environment
            .extend((!self.environment.is_empty()).then(|| Block::new(self.environment).into()));
        for entry in self.entries {
            self.sink.entry(
                entry.place.line as usize,
                Entry::Rule(RuleEntry { start: own.clone(), ..entry }),
            )?;
        }
        self.redirects.splice(..0, self.refusals);
        for (_, pattern) in self.redirects.iter_mut().filter(|_| is_in_tree) {
            pattern.within = Some(Within { path: self.path.into(), part: self.part.0 }.into());
            pattern.source = self.part.1.qualify(&pattern.source);
        }
        ControlFlow::Continue((self.directory, self.redirects))
    }
}

fn words(arguments: &str) -> Result<Vec<String>, Invalid> {
    match Words::new(arguments, "").statement() {
        _ if arguments.contains('\u{fffd}') => Err(Invalid(NOT_UTF8.into())),
        statement => statement.map_or(Ok(Vec::new()), |it| it.1),
    }
}
