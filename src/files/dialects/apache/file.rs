//! The directives of one `.htaccess`, and what they change of what its directory inherits.

use std::{ops::ControlFlow, sync::Arc};

use super::{redirect, rewrite::RuleList, variables};
use crate::{
    files::{
        Entry, RuleEntry,
        dialects::{Lines, NOT_UTF8, Part, Sink, rules::Compiler, words::Words},
    },
    link::{
        Invalid, Target,
        pattern::{Pattern, Within},
    },
    rewrite::{
        Action, Bank, Block, Place, Rule, Template,
        apache::{Directory, RewriteOptions, Rewrites},
    },
};

/// How the directives start that have no bearing on a redirect.
const IRRELEVANT: &str = "options add remove default expires php_ directoryindex index fileetag forcetype sethandler setoutputfilter \
    setenv unsetenv passenv order allow satisfy auth serversignature filter limitrequest requestheader acceptpathinfo \
    headername readmename languagepriority forcelanguagepriority multiviewsmatch mod_gzip cache deflate";

pub(super) struct File<'a, 's> {
    part: (u32, &'a Part),
    /// Of its directory, without a final slash.
    path: &'a str,
    directory: Directory,
    compiler: &'a mut Compiler,
    sink: &'a mut Sink<'s>,
    /// Set by any `Rewrite` directive, after which the parent's rules no longer apply.
    rules: Option<RuleList>,
    base: Option<String>,
    /// Set by its first `RewriteOptions`, which replaces those that the directory inherits.
    options: Option<RewriteOptions>,
    environment: Vec<Rule>,
    redirects: Vec<(usize, Pattern)>,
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
        let directory = parent.clone();
        Self {
            part,
            path,
            directory,
            compiler,
            sink,
            rules: None,
            base: None,
            options: None,
            environment: Vec::new(),
            redirects: Vec::new(),
            entries: Vec::new(),
            first_error: None,
        }
    }

    fn place(&self, line: usize, name: &str) -> Place {
        Place { part: self.part.0, line: line as u32, name: self.part.1.qualify(name).into() }
    }

    fn answering(&self, line: usize, name: &str, action: Action) -> Arc<Rule> {
        Arc::new(Rule { place: self.place(line, name), tests: Vec::new(), actions: vec![action] })
    }

    fn fail(&mut self, line: usize, why: Invalid) -> ControlFlow<()> {
        self.sink.error(line, &why);
        self.first_error.get_or_insert((line, why));
        self.sink.check_errors(line)
    }

    pub fn read(&mut self) -> ControlFlow<()> {
        let mut lines = match &self.part.1.text {
            Ok(text) => Lines::non_blank(text),
            Err(why) => return self.fail(1, Invalid(why.clone())),
        };
        // For each open section, such as `<If>`: whether its rules apply only under a condition.
        let mut sections = Vec::new();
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
            let is_conditional = sections.last() == Some(&true);
            match name.as_bytes() {
                [b'#', ..] => {}
                [b'<', b'/', ..] => _ = sections.pop(),
                [b'<', ..] => sections
                    .push(is_conditional || name != "<ifmodule" || arguments.starts_with('!')),
                _ if is_conditional && (name.starts_with("redirect") || name == "rewriterule") => {
                    self.sink.warn(
                        line,
                        "rule skipped: it is in a section whose condition hopd cannot test",
                    )
                }
                _ if is_conditional => {}
                _ => {
                    if let Err(why) = self.directive(line, &name, word, arguments) {
                        self.fail(line, why)?;
                    }
                }
            }
        }
        ControlFlow::Continue(())
    }

    /// An error is one for which Apache would refuse the file too.
    fn directive(
        &mut self,
        line: usize,
        name: &str,
        as_written: &str,
        arguments: &str,
    ) -> Result<(), Invalid> {
        let words = || match Words::new(arguments, "").statement() {
            _ if arguments.contains('\u{fffd}') => Err(Invalid(NOT_UTF8.into())),
            statement => statement.map_or(Ok(Vec::new()), |it| it.1),
        };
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
                let pattern = redirect::read(line, name, &words()?, self.compiler, self.sink)?;
                self.redirects.extend(pattern.map(|it| (line, it)));
                None
            }
            "setenvif" | "setenvifnocase" => {
                self.set_if(line, &words()?, name.ends_with("nocase")).err()
            }
            "browsermatch" | "browsermatchnocase" => self
                .set_if(
                    line,
                    &[vec!["User-Agent".into()], words()?].concat(),
                    name.ends_with("nocase"),
                )
                .err(),
            "header" => words()
                .and_then(|it| {
                    variables::edit_headers(&it, &mut self.directory.headers, self.compiler)
                })
                .err(),
            "errordocument" => words().and_then(|it| self.error_document(line, &it)).err(),
            "require" | "deny" | "allow" => {
                self.restrict(line, name, &arguments.to_ascii_lowercase()).err()
            }
            _ if name != "setenvifexpr" && IRRELEVANT.split(' ').any(|it| name.starts_with(it)) => {
                None
            }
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
        skipped.into_iter().for_each(|why| self.sink.warn(line, format!("skipped: {why}")));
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

    fn set_if(&mut self, line: usize, words: &[String], ignores_case: bool) -> Result<(), Invalid> {
        let [attribute, pattern, settings @ ..] = words else {
            return Err(Invalid("it lacks its pattern".into()));
        };
        let subject = variables::attribute(attribute, self.compiler)?;
        let (test, doubt) =
            self.compiler.matches(subject, pattern, ignores_case, false, Bank::Rule);
        doubt.map_or(Ok(()), Err)?;
        let actions = settings.iter().map(|it| variables::setting(it, self.compiler)).collect();
        self.environment.push(Rule {
            place: self.place(line, &format!("SetEnvIf {attribute} {pattern}")),
            tests: vec![test],
            actions,
        });
        Ok(())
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

    /// hopd knows no users, so what Apache opens only to some, it opens to none.
    fn restrict(&mut self, line: usize, name: &str, arguments: &str) -> Result<(), Invalid> {
        let denial =
            self.answering(line, "access is denied", Action::Answer(403, Template::default()));
        match (name, &Vec::from_iter(arguments.split_whitespace())[..]) {
            ("require", ["all", "granted"]) | ("allow", ["from", "all"]) => {
                self.directory.denied_by = None
            }
            ("require", ["all", "denied"]) | ("deny", ["from", "all"]) => {
                self.directory.denied_by = Some(denial)
            }
            ("require", _) => {
                self.directory.denied_by = Some(denial);
                self.sink.warn(
                    line,
                    format!(
                        "every request gets 403: {}",
                        Invalid::new(arguments, "is not a requirement that hopd can test")
                    ),
                );
            }
            _ => return Err(Invalid::new(arguments, "is not something that hopd can test")),
        }
        Ok(())
    }

    /// Returns the directory, and its `Redirect`s with their lines.
    pub fn finish(mut self) -> ControlFlow<(), (Directory, Vec<(usize, Pattern)>)> {
        self.directory.place = self.place(1, "a directory's slash");
        let is_in_tree = !self.part.1.path.is_empty();
        if let Some((line, why)) = self.first_error.take() {
            let refusal = Rule {
                place: self.place(line, "the file has an error"),
                tests: Vec::new(),
                actions: vec![Action::Refuse(why)],
            };
            let (directory, blocks) =
                (format!("{}/", self.path), vec![Block::new(vec![refusal]).into()]);
            self.directory.rewrites = Some(
                Rewrites { base: directory.clone(), directory, allows_no_slash: true, blocks }
                    .into(),
            );
            self.directory.is_engine_on = true;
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
        for (_, pattern) in self.redirects.iter_mut().filter(|_| is_in_tree) {
            pattern.within = Some(Within { path: self.path.into(), part: self.part.0 }.into());
            pattern.source = self.part.1.qualify(&pattern.source);
        }
        ControlFlow::Continue((self.directory, self.redirects))
    }
}
