//! `RewriteCond`, `RewriteRule` and `RewriteOptions`.

use super::{expression, variables};
use crate::{
    files::{
        RuleEntry,
        dialects::{
            NOT_UTF8, Sink,
            rules::{self, Compiled, Compiler},
        },
    },
    link::template::{Bank, Piece, Template},
    link::{Invalid, Status},
    rewrite::{
        Action, Block, Check, Order, Place, Rule, Stop, Test,
        apache::{RewriteOptions, Substitution},
    },
};

#[derive(Default)]
pub(super) struct RuleList {
    /// Each with what it does after its own actions.
    rules: Vec<(Rule, Then)>,
    /// The conditions for the next rule, each with its line.
    conditions: Vec<(usize, Compiled)>,
}

#[derive(Default)]
struct Then {
    stop: Option<Stop>,
    restarts: bool,
    skips: usize,
    is_chained: bool,
}

#[derive(Default)]
struct Flags<'a> {
    substitution: Substitution,
    then: Then,
    ignores_case: bool,
    /// A status that is not a redirect.
    answer: Option<u16>,
    settings: Vec<&'a str>,
    /// Why the rule cannot be honoured.
    obstacle: Option<Invalid>,
    proxies: bool,
    sets_cookie: bool,
}

impl RuleList {
    pub fn first_place(&self) -> Option<&Place> {
        self.rules.first().map(|it| &it.0.place)
    }

    pub fn add_condition(
        &mut self,
        place: &Place,
        arguments: &str,
        compiler: &mut Compiler,
    ) -> Result<(), Invalid> {
        let (subject, pattern, flags) = split(arguments)?;
        let (mut ignores_case, mut is_or_next) = (false, false);
        for flag in flags {
            match flag.to_ascii_lowercase().as_str() {
                "nc" | "nocase" => ignores_case = true,
                "or" | "ornext" => is_or_next = true,
                "nv" | "novary" => {}
                _ => return Err(Invalid::new(flag, "is not a flag of RewriteCond")),
            }
        }
        let (test, doubt) =
            rules::approximate(condition((subject, pattern), ignores_case, place, compiler));
        self.conditions.push((place.line as usize, (Test { is_or_next, ..test }, doubt)));
        Ok(())
    }

    /// Adds the conditions of the section that the next rule is in.
    pub fn add_outer_conditions(&mut self, line: usize, all: impl Iterator<Item = Compiled>) {
        self.conditions.splice(..0, all.map(|it| (line, it)));
    }

    /// Returns an entry if the rule can answer or rewrite. `place` makes the rule's place from its name.
    /// `sees_slash` says that the path which the rule is compared with starts with a slash.
    pub fn add_rule(
        &mut self,
        place: impl Fn(&str) -> Place,
        (arguments, sees_slash): (&str, bool),
        compiler: &mut Compiler,
        sink: &mut Sink,
    ) -> Result<Option<RuleEntry>, Invalid> {
        let conditions = std::mem::take(&mut self.conditions);
        let (pattern, target, written_flags) = split(arguments)?;
        let mut flags = Flags::default();
        written_flags.into_iter().try_for_each(|it| flags.read(it))?;
        let (place, expression) = (place(pattern), pattern.strip_prefix('!').unwrap_or(pattern));
        let line = place.line as usize;
        if flags.proxies && compiler.server.lacks_proxy && target != "-" {
            sink.warn(line, "the rule's requests get 403, as in Apache: mod_proxy is not loaded");
            flags.answer.get_or_insert(403);
        } else if flags.proxies {
            flags.obstacle = Some(Invalid("hopd does not proxy".into()));
        }
        let own = match compiler.matches(Piece::Subject, expression, flags.ignores_case) {
            (test, None) if pattern.starts_with('!') => (test.negated(), None),
            other => other,
        };
        let regex = own.0.regex();
        let (mut rule, mut doubt) = (Rule::new(place.clone(), Vec::new()), None);
        for (line, (test, why)) in [(line, own)].into_iter().chain(conditions) {
            rule.tests.push(test);
            doubt = doubt.or(why.map(|it| (line, it)));
        }

        let could_answer = target != "-" || flags.answer.is_some();
        match flags.answer {
            Some(status) => rule.actions.push(Action::Answer(status, Template::default())),
            None if target == "-" => {}
            None => match substitution(
                target,
                flags.substitution,
                regex.as_ref().is_some_and(|it| it.is_open()),
                compiler,
            ) {
                Ok(substitution) => rule.actions.push(Action::Substitute(substitution)),
                Err(why) => flags.obstacle = flags.obstacle.or(Some(why)),
            },
        }
        // An answer ends the run, so the variables that its headers may read are set before it.
        let mut settings = Vec::new();
        for setting in flags.settings {
            let (name, value) =
                setting.split_once(':').unwrap_or((setting.trim_start_matches('!'), ""));
            let variable = variables::environment(name, compiler);
            settings.push(match variables::template(value, compiler) {
                _ if setting.starts_with('!') => Action::Unset(variable),
                Ok(value) => Action::Set(variable, value),
                Err(why) => {
                    sink.warn(
                        line,
                        format!(
                            "E={name} is skipped, and a redirect that reads it gives 404: {why}"
                        ),
                    );
                    rules::set_unknown(variable)
                }
            });
        }
        let at = if flags.answer.is_some() { 0 } else { rule.actions.len() };
        rule.actions.splice(at..at, settings);

        let cannot_match = !sees_slash && needs_slash(pattern);
        let works = doubt.is_none() && flags.obstacle.is_none() && !cannot_match;
        match (doubt, flags.obstacle) {
            (_, Some(why)) if flags.answer.is_none() => {
                sink.warn(line, rules::refuse(&mut rule, &why))
            }
            (Some((line, why)), _) => {
                // Where it sends the request next becomes an action only once all the rules are known.
                let Then { stop, restarts, skips, is_chained } = flags.then;
                let leads_on = stop.is_some() || restarts || skips > 0 || is_chained;
                rule.actions.extend(leads_on.then(|| Action::Chain(Vec::new())));
                sink.warn(line, rules::disarm(&mut rule, could_answer, &why));
                rule.actions.pop_if(|it| matches!(it, Action::Chain(_)));
            }
            _ if flags.sets_cookie => {
                sink.warn(line, "its cookie is not set: use Header always add Set-Cookie")
            }
            _ if cannot_match => sink.warn(
                line,
                Invalid::new(
                    pattern,
                    "is unlikely to match: in .htaccess, the path has no leading slash",
                ),
            ),
            _ => {}
        }
        let is_entry = could_answer && !rule.actions.is_empty();
        self.rules.push((rule, flags.then));
        Ok(is_entry.then_some(RuleEntry { place, start: String::new(), regex, works }))
    }

    /// The rules of a chain become actions of its first, since they are tried only if that holds.
    pub fn finish(self) -> Block {
        let starts_chain = [true].into_iter().chain(self.rules.iter().map(|it| !it.1.is_chained));
        let starts = Vec::from_iter(starts_chain.enumerate().filter(|it| it.1).map(|it| it.0));
        let (mut block, mut is_in_chain) = (Vec::<Rule>::new(), false);
        for (index, (mut rule, then)) in self.rules.into_iter().enumerate() {
            rule.actions.extend(match then {
                Then { stop: Some(stop), .. } => Some(Action::Stop(stop)),
                Then { restarts: true, .. } => Some(Action::Jump(0)),
                Then { skips: 0, .. } => None,
                Then { skips, .. } => Some(Action::Jump(
                    starts.partition_point(|&it| it <= index.saturating_add(skips)),
                )),
            });
            match block.last_mut().and_then(|it| it.actions.last_mut()) {
                Some(Action::Chain(rules)) if is_in_chain => rules.push(rule),
                _ => {
                    rule.actions.extend(then.is_chained.then(|| Action::Chain(Vec::new())));
                    block.push(rule);
                }
            }
            is_in_chain = then.is_chained;
        }
        Block::new(block)
    }
}

/// Whether the pattern matches only a path that starts with a slash.
pub(super) fn needs_slash(pattern: &str) -> bool {
    pattern.starts_with("^/")
        && !pattern[2..].starts_with(['?', '*', '{'])
        && !pattern.contains('|')
}

fn condition(
    (subject, pattern): (&str, &str),
    ignores_case: bool,
    place: &Place,
    compiler: &mut Compiler,
) -> Result<Test, Invalid> {
    if subject.eq_ignore_ascii_case("expr") {
        return expression::test(pattern, place, compiler);
    }
    let (is_negated, pattern) = pattern.strip_prefix('!').map_or((false, pattern), |it| (true, it));
    if pattern == "-U" {
        return Err(Invalid::new(pattern, "is not a test that hopd has"));
    }
    if matches!(pattern, "-f" | "-s" | "-l" | "-L" | "-h" | "-x" | "-F") {
        return Ok(rules::constant(is_negated));
    }
    let subject = variables::template(subject, compiler)?;
    let operators = ["<=", ">=", "<", ">", "-eq", "-ne", "-lt", "-le", "-gt", "-ge"];
    let order = if ignores_case { Order::BytesInAnyCase } else { Order::LengthFirst };
    let compared = operators.into_iter().find_map(|operator| {
        let other = pattern.strip_prefix(operator).filter(|it| !it.is_empty())?;
        expression::comparison(subject.clone(), operator, order, other.into())
    });
    if let Some(test) = compared {
        return Ok(if is_negated { test.negated() } else { test });
    }
    let check = match pattern {
        "-d" => Check::IsDirectory,
        r#"="""# => Check::Equals { other: Template::default(), ignores_case },
        _ if pattern.len() > 1 && pattern.starts_with('=') => {
            Check::Equals { other: pattern[1..].into(), ignores_case }
        }
        _ => Check::Matches(compiler.regex(pattern, ignores_case)?, Bank::Condition),
    };
    Ok(Test { is_negated, ..Test::new(subject, check) })
}

fn substitution(
    written: &str,
    mut substitution: Substitution,
    groups_are_tainted: bool,
    compiler: &mut Compiler,
) -> Result<Substitution, Invalid> {
    let text = match written.strip_suffix('?') {
        Some(_) if substitution.appends_query => {
            substitution.splits_at_last_mark = true;
            written
        }
        Some(front) => {
            substitution.has_no_query = true;
            front
        }
        None => written,
    };
    substitution.target = variables::template(text, compiler)?;
    if substitution.target.always_escapes(groups_are_tainted) {
        return Err(rules::open_redirect(written));
    }
    Ok(substitution)
}

impl<'a> Flags<'a> {
    fn read(&mut self, flag: &'a str) -> Result<(), Invalid> {
        let (name, value) = flag.split_once('=').unwrap_or((flag, ""));
        let Self { substitution, then, .. } = self;
        match name.to_ascii_lowercase().as_str() {
            "r" | "redirect" => match status(value)
                .ok_or_else(|| Invalid::new(flag, "has no valid status"))?
            {
                code @ 300..400 if Status::from_code(code).is_some() => {
                    substitution.status = Some(code)
                }
                300..400 => {
                    self.obstacle = Some(Invalid::new(flag, "is not a redirect that hopd sends"))
                }
                code => self.answer = Some(code),
            },
            "f" | "forbidden" => self.answer = Some(403),
            "g" | "gone" => self.answer = Some(410),
            "l" | "last" => then.stop = then.stop.or(Some(Stop::Last)),
            "pt" | "passthrough" => {
                (substitution.passes_through, then.stop) = (true, then.stop.or(Some(Stop::Last)))
            }
            "end" => then.stop = Some(Stop::End),
            "n" | "next" => then.restarts = true,
            "s" | "skip" => then.skips = value.parse().unwrap_or(0),
            "c" | "chain" => then.is_chained = true,
            "nc" | "nocase" => self.ignores_case = true,
            "ne" | "noescape" => substitution.is_unescaped = true,
            "b" if value.is_empty() => substitution.escapes_groups = true,
            "bnp" | "backrefnoplus" => substitution.has_no_plus = true,
            "qsa" | "qsappend" => substitution.appends_query = true,
            "qsd" | "qsdiscard" => substitution.discards_query = true,
            "qsl" | "qslast" => substitution.splits_at_last_mark = true,
            "dpi" | "discardpath" => substitution.discards_path_info = true,
            "unsafeallow3f" => substitution.allows_encoded_mark = true,
            "e" | "env" => self.settings.push(value),
            "co" | "cookie" => self.sets_cookie = true,
            "t" | "type" | "h" | "handler" | "ns" | "nosubreq" | "unsafeprefixstat" | "unc" => {}
            "p" | "proxy" => self.proxies = true,
            "b" | "bctls" | "bne" => {
                self.obstacle = Some(Invalid::new(flag, "is not a flag that hopd has"))
            }
            _ => return Err(Invalid::new(flag, "is not a flag of RewriteRule")),
        }
        Ok(())
    }
}

/// Reads one word of a `RewriteOptions`.
pub(super) fn set_option(options: &mut RewriteOptions, option: &str) -> Result<(), Invalid> {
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

fn status(text: &str) -> Option<u16> {
    match text.split(|c: char| !c.is_ascii_digit()).next()? {
        "" => Some(super::redirect::code(text).unwrap_or(302)),
        digits => digits.parse().ok().filter(|it| (200..600).contains(it)),
    }
}

/// Splits a directive into its two arguments and its flags. Unlike other directives, these keep their
/// backslashes, and ignore whatever follows the flags.
pub(super) fn split(arguments: &str) -> Result<(&str, &str, Vec<&str>), Invalid> {
    let mut rest = arguments;
    let mut next = || {
        rest = rest.trim_ascii_start();
        let quote = Some(rest.chars().next()?).filter(|it| matches!(it, '"' | '\''));
        let text = &rest[usize::from(quote.is_some())..];
        let is_end = |&(at, c): &(usize, char)| match quote {
            Some(quote) => c == quote,
            None => c.is_ascii_whitespace() && !text[..at].ends_with('\\'),
        };
        let end = text.char_indices().find(is_end).map_or(text.len(), |it| it.0);
        rest = text.get(end + 1..).unwrap_or_default();
        Some(&text[..end])
    };
    let (Some(first), Some(second), flags) = (next(), next(), next()) else {
        return Err(Invalid::new(arguments, "lacks its second argument"));
    };
    if first.contains('\u{fffd}') || second.contains('\u{fffd}') {
        return Err(Invalid(NOT_UTF8.into()));
    }
    let Some(flags) = flags else { return Ok((first, second, Vec::new())) };
    let inside = flags.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
    let inside = inside.ok_or_else(|| {
        Invalid::new(flags, "is not a list of flags such as [R=301,L], which has no spaces")
    })?;
    Ok((first, second, inside.split(',').map(str::trim).collect()))
}
