//! The directives of a layer that are not sections.

use super::{Level, Open, Reader, starts_with_any};
use crate::{
    files::{
        RuleEntry,
        dialects::{
            apache::{
                access::Access,
                expression,
                redirect::{self, Listed},
                rewrite::set_option,
                sections::{Section, UNTESTABLE},
                syntax::Directive,
                variables,
            },
            rules,
        },
    },
    link::{Invalid, Status, Target, template::Bank},
    rewrite::{
        Action, Place, Rule, Stop,
        apache::{Precedence, Rewrites, SectionRewrites},
    },
};

/// How the directives of an `.htaccess` start that have no bearing on a redirect.
const IRRELEVANT: &str = "options add remove default expires php_ index fileetag forcetype sethandler setoutputfilter \
    setenv unsetenv passenv satisfy auth serversignature filter limitrequest requestheader acceptpathinfo \
    headername readmename languagepriority forcelanguagepriority multiviewsmatch mod_gzip cache deflate";
/// A server has hundreds more. So there it is the other way round, and these are the ones that have a bearing.
const RELEVANT_IN_SERVER: &str = "redirect rewrite jkmount virtualdocumentroot checkspelling luahook luamaphandler mdrequirehttps mergeslashes";

impl Reader<'_, '_, '_> {
    /// An error is one for which Apache would refuse the file too.
    pub(super) fn directive(&mut self, at: &Directive, section: &Section) -> Result<(), Invalid> {
        let (name, is_in_section) = (at.name.as_str(), section.precedence != Precedence::Directory);
        let skipped = match name {
            "rewriteengine" if section.is_untestable() && !at.is_on()? => {
                self.doubt_engine(at, section);
                None
            }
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
                let (place, compiler) =
                    (self.config.place(at, "Header"), &mut self.config.compiler);
                let header = at
                    .words()
                    .and_then(|it| variables::header_edit(&it, (&section.tests, &place), compiler));
                header.map(|it| self.layer.headers.extend(it)).err()
            }
            "errordocument" => self.error_document(at, section).err(),
            "directoryslash" | "directoryindex" if is_in_section => None,
            "directoryslash" => {
                at.is_on().map(|it| self.layer.adds_no_slash = Some(!it)).map(|()| None)?
            }
            "directoryindex" => {
                let mut names = at.words()?;
                names.retain(|it| it != "disabled" && !it.starts_with('/'));
                self.layer.index_names = Some(names.into());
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

    /// A section that hopd cannot test may turn the rules off, so none of them may redirect its requests.
    fn doubt_engine(&mut self, at: &Directive, section: &Section) {
        let place = self.config.place(at, "the rules may be off");
        let mut selector =
            Rule { place, tests: section.tests.clone(), actions: vec![Action::Stop(Stop::Last)] };
        rules::cast_doubt(&mut selector);
        let (precedence, rewrites) = (section.precedence, Rewrites::default());
        let off = SectionRewrites { precedence, selector, is_engine_on: Some(false), rewrites };
        self.layer.section_rewrites.insert(0, off.into());
        self.config.sink.warn(at.line, format!("{}: {UNTESTABLE}", rules::UNCERTAIN));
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
        } else if let Some((mut pattern, mut error_status)) =
            redirect::read(at.line, &at.name, &words, config.sink)?
        {
            if let Some(why) = untestable {
                config.sink.warn(at.line, format!("{}: {why}", rules::REFUSED));
                (pattern.status, error_status) = (None, None);
            }
            self.layer.has_refusing_redirect |=
                !matches!(pattern.status, Some(Status::Redirect(_)));
            let place = config.place(at, &pattern.source);
            self.own.redirects.push(Listed { place, pattern, error_status });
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
        self.layer.error_rules.push((status, rule.into()));
        Ok(())
    }

    /// Returns false if the directive is not about access.
    pub(super) fn restrict(&mut self, at: &Directive, open: &Open) -> bool {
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
}
