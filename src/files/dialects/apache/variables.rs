//! Apache's variables: where they are read, in targets and headers, and where they are set.

use super::{expression, syntax::MAX_DEPTH};
use crate::{
    files::dialects::{
        names::unknown_variable,
        rules::{self, Compiler},
    },
    link::Invalid,
    link::template::{Bank, Call, Function, Name, Piece, Template},
    rewrite::{Action, Header, HeaderEdit, Place, Test},
};

const HTTPS: Piece = Piece::ByScheme(&["off", "on"]);

/// The text of a `RewriteRule` or `RewriteCond`, with `$1`, `%1` and `%{NAME}`.
pub(super) fn template(text: &str, compiler: &mut Compiler) -> Result<Template, Invalid> {
    expand(text, |rest| match rest.as_bytes() {
        [b'$', b'{', ..] => map_lookup(rest, compiler),
        [b'%', b'{', ..] => in_braces(rest, compiler),
        [b'%', ..] => group(rest, '%', Bank::Condition),
        _ => group(rest, '$', Bank::Rule),
    })
}

/// The length of the `${…}` or `%{…}` that the text starts with. It may hold others, though not very many.
pub(super) fn braced_len(text: &str) -> Option<usize> {
    let mut depth = 0;
    for (at, mark) in text.match_indices(['{', '}']) {
        depth = if mark == "{" { depth + 1 } else { depth - 1 };
        match depth {
            0 => return Some(at + 1),
            MAX_DEPTH => break,
            _ => {}
        }
    }
    None
}

/// Reads `${name:key|default}`.
fn map_lookup(text: &str, compiler: &mut Compiler) -> Expansion {
    let Some(len) = braced_len(text) else { return Ok(None) };
    let Some((name, rest)) = text[2..len - 1].split_once(':') else { return Ok(None) };
    let is_outermost =
        |at: &usize| rest[..*at].matches('{').count() == rest[..*at].matches('}').count();
    let bar = rest.match_indices('|').map(|it| it.0).take(MAX_DEPTH).find(is_outermost);
    let (key, default) = bar.map_or((rest, ""), |at| (&rest[..at], &rest[at + 1..]));
    let (argument, default) = (template(key, compiler)?, template(default, compiler)?);
    let needs_map =
        || Invalid::new(&text[..len], "needs a RewriteMap, from a server's configuration");
    let pieces = match compiler.server.maps.as_ref().ok_or_else(needs_map)?.get(name) {
        Some(function) => {
            vec![Piece::Call(Call { function: function.clone()?, argument, default }.into())]
        }
        None => default.0,
    };
    Ok(Some((pieces, len)))
}

/// A string in an expression, with `%{NAME}`, `%{function:text}`, and `$1` for the last match's groups.
pub(super) fn expression_text(text: &str, compiler: &mut Compiler) -> Result<Template, Invalid> {
    expand(text, |rest| {
        let Some(len) = rest.starts_with("%{").then(|| braced_len(rest)).flatten() else {
            return group(rest, '$', Bank::Condition);
        };
        let Some((name, argument)) = rest[2..len - 1].split_once(':') else {
            return in_braces(rest, compiler);
        };
        let argument = expression_text(argument, compiler)?;
        Ok(Some((function(name, argument, compiler)?.0, len)))
    })
}

/// A function of an expression.
pub(super) fn function(
    name: &str,
    argument: Template,
    compiler: &mut Compiler,
) -> Result<Template, Invalid> {
    let function = match (name.to_ascii_lowercase().as_str(), argument.fixed()) {
        ("req" | "http" | "req_novary", Some(name)) => return Ok(header(name, compiler)),
        ("env" | "reqenv" | "v", Some(name)) => return Ok(in_environment(name, compiler)),
        ("tolower", _) => Function::ToLower,
        ("toupper", _) => Function::ToUpper,
        ("escape", _) => Function::Escape,
        ("unescape", _) => Function::Unescape,
        _ => return Err(Invalid::new(name, "is not a function that hopd has")),
    };
    Ok(Piece::Call(Call { function, argument, default: Template::default() }.into()).into())
}

fn header(name: &str, compiler: &Compiler) -> Template {
    let mut edits = compiler.server.edited_headers.iter();
    match edits.rfind(|it| it.0.eq_ignore_ascii_case(name)) {
        None => Piece::header(name).into(),
        Some((_, Some(value))) => value.as_str().into(),
        Some((_, None)) => Template(vec![Piece::header(name), Piece::Doubt]),
    }
}

fn in_environment(name: &str, compiler: &mut Compiler) -> Template {
    match name.to_ascii_uppercase().as_str() {
        "HTTPS" => Piece::ByScheme(&["", "on"]).into(),
        "SCRIPT_URL" => Piece::Path.into(),
        // `<LocationMatch>` sets these from its named groups.
        upper if let Some(group) = upper.strip_prefix("MATCH_") => value_of(group, compiler),
        _ => value_of(name, compiler),
    }
}

/// Pieces, and the length of the text that they stand for.
type Expansion = Result<Option<(Vec<Piece>, usize)>, Invalid>;

/// Offers `special` the text from each `$` and `%` on. A backslash makes the next character literal.
fn expand(mut text: &str, mut special: impl FnMut(&str) -> Expansion) -> Result<Template, Invalid> {
    let (mut template, mut literal) = (Template::default(), String::new());
    while let Some(first) = text.chars().next() {
        if let Some((pieces, len)) = if matches!(first, '$' | '%') { special(text)? } else { None }
        {
            template.push_text(&std::mem::take(&mut literal));
            template.0.extend(pieces);
            text = &text[len..];
            continue;
        }
        let mut chars = text.chars();
        literal.push(chars.nth(usize::from(first == '\\')).unwrap_or(first));
        text = chars.as_str();
    }
    template.push_text(&literal);
    Ok(template)
}

/// A reference to a group, such as `$1`.
fn group(text: &str, mark: char, bank: Bank) -> Expansion {
    let digit = text.strip_prefix(mark).and_then(|it| it.chars().next()?.to_digit(10));
    Ok(digit.map(|it| (vec![Piece::Group(bank, it as u8)], 2)))
}

fn in_braces(text: &str, compiler: &mut Compiler) -> Expansion {
    let Some((name, _)) = text.strip_prefix("%{").and_then(|it| it.split_once('}')) else {
        return Ok(None);
    };
    let fixed = |text: &str| Piece::Text(text.into());
    let whole = |value: Template| Ok(Some((value.0, name.len() + 3)));
    let piece = match name.to_ascii_uppercase().as_str() {
        "THE_REQUEST" => return whole(Template(Piece::request_line())),
        "REQUEST_URI" | "DOCUMENT_URI" | "SCRIPT_URL" => Piece::Path,
        "REQUEST_FILENAME"
        | "SCRIPT_FILENAME"
        | "LA-U:REQUEST_FILENAME"
        | "LA-F:REQUEST_FILENAME" => Piece::Filename,
        "QUERY_STRING" => Piece::Query,
        "REMOTE_ADDR" | "REMOTE_HOST" => Piece::Address,
        "REQUEST_METHOD" => Piece::Method,
        "REQUEST_SCHEME" => Piece::SCHEME,
        "SERVER_NAME" if compiler.server.has_canonical_name => Piece::ServerName,
        "SERVER_NAME" => Piece::Host,
        "SERVER_PORT" => Piece::PORT,
        "SERVER_PROTOCOL" => fixed("HTTP/1.1"),
        "HTTPS" => HTTPS,
        "TIME" => Piece::Time("%Y%m%d%H%M%S"),
        "TIME_YEAR" => Piece::Time("%Y"),
        "TIME_MON" => Piece::Time("%m"),
        "TIME_DAY" => Piece::Time("%d"),
        "TIME_HOUR" => Piece::Time("%H"),
        "TIME_MIN" => Piece::Time("%M"),
        "TIME_SEC" => Piece::Time("%S"),
        "TIME_WDAY" => Piece::Time("%w"),
        "IS_SUBREQ" => fixed("false"),
        "DOCUMENT_ROOT" | "CONTEXT_DOCUMENT_ROOT" | "CONTEXT_PREFIX" => fixed(""),
        "HTTP_ACCEPT"
        | "HTTP_COOKIE"
        | "HTTP_FORWARDED"
        | "HTTP_HOST"
        | "HTTP_PROXY_CONNECTION"
        | "HTTP_REFERER"
        | "HTTP_USER_AGENT" => return whole(header(&name[5..].replace('_', "-"), compiler)),
        upper if upper.starts_with("HTTP:") => return whole(header(&name[5..], compiler)),
        upper if upper.starts_with("ENV:") => return whole(in_environment(&name[4..], compiler)),
        // Apache has no other variable of this form, and takes it as empty.
        upper if upper.starts_with("HTTP_") => fixed(""),
        _ => return Err(unknown_variable(&text[..name.len() + 3])),
    };
    whole(piece.into())
}

pub(super) fn environment(name: &str, compiler: &mut Compiler) -> Name {
    let upper = name.to_ascii_uppercase();
    let bare = upper.trim_start_matches("REDIRECT_");
    Name {
        redirects: ((upper.len() - bare.len()) / "REDIRECT_".len()).min(100) as u8,
        ..compiler.name(bare)
    }
}

/// The value of a variable. Those of the modules for TLS and GeoIP are set where hopd cannot see.
pub(super) fn value_of(name: &str, compiler: &mut Compiler) -> Template {
    let upper = name.to_ascii_uppercase();
    let is_of_module = ["SSL_", "GEOIP_", "MM_", "MMDB_", "IP2LOCATION_"]
        .iter()
        .any(|it| upper.trim_start_matches("REDIRECT_").starts_with(it));
    if is_of_module {
        compiler.guessed = Some(name.into());
    }
    let variable = Piece::Variable(environment(name, compiler));
    Template([variable].into_iter().chain(is_of_module.then_some(Piece::Doubt)).collect())
}

/// Whether a variable is set, as `env=` and `Require env` ask.
pub(super) fn is_set(name: &str, compiler: &mut Compiler) -> Test {
    if name.eq_ignore_ascii_case("https") {
        return rules::equals(HTTPS, "on");
    }
    let mut subject = value_of(name, compiler);
    subject.0[0] = Piece::Presence(environment(name, compiler));
    rules::equals(subject, "1")
}

/// What a `SetEnvIf` tests. Apache takes a name for a variable if there is no such header.
pub(super) fn attribute(name: &str, compiler: &mut Compiler) -> Result<Template, Invalid> {
    let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    let piece = match name.to_ascii_lowercase().as_str() {
        "request_uri" => Piece::Path,
        "remote_addr" => Piece::Address,
        "request_method" => Piece::Method,
        lower
            if !is_name || ["remote_host", "server_addr", "request_protocol"].contains(&lower) =>
        {
            return Err(Invalid::new(name, "is not something that hopd can test"));
        }
        lower if compiler.has_name(lower) || lower.contains('_') => {
            return Ok(value_of(name, compiler));
        }
        _ => return Ok(header(name, compiler)),
    };
    Ok(piece.into())
}

/// One of the `NAME=value`, `NAME` or `!NAME` that follow a `SetEnvIf`. Its `$1` is in `bank`.
pub(super) fn setting(text: &str, bank: Bank, compiler: &mut Compiler) -> Action {
    let (name, value) = match text.split_once('=').unwrap_or((text, "")) {
        (name, "") => name.strip_prefix('!').map_or((name, "1"), |it| (it, "!")),
        both => both,
    };
    if value.starts_with('!') {
        return Action::Unset(environment(name, compiler));
    }
    let group = |rest: &str| group(rest, '$', bank);
    Action::Set(environment(name, compiler), expand(value, group).unwrap_or_default())
}

/// Reads a `Header` directive. Without `always`, it does not affect a redirect or an error. `section` are the
/// tests of the section that it is in.
pub(super) fn header_edit(
    words: &[String],
    (section, place): (&[Test], &Place),
    compiler: &mut Compiler,
) -> Result<Option<Header>, Invalid> {
    let [first, action, name, rest @ ..] = words else { return Ok(None) };
    if !first.eq_ignore_ascii_case("always") {
        return Ok(None);
    }
    let name = name.trim_end_matches(':');
    let only_if = |condition: Option<&String>, compiler: &mut Compiler| {
        let own =
            condition.filter(|it| *it != "early").map(|it| header_condition(it, place, compiler));
        let tests = Vec::from_iter(section.iter().cloned().chain(own.transpose()?));
        Ok::<_, Invalid>((!tests.is_empty()).then(|| Test::all(tests, place)))
    };
    let (edit, value, condition) = match (action.to_ascii_lowercase().as_str(), rest) {
        ("unset", condition) => {
            let (name, only_if) = (name.into(), only_if(condition.first(), compiler)?);
            let (value, edit) = (Template::default(), HeaderEdit::Replace);
            return Ok(Some(Header { name, value, only_if, is_always: true, edit }));
        }
        ("set", [value, rest @ ..]) => (HeaderEdit::Replace, value, rest.first()),
        ("setifempty", [value, rest @ ..]) => (HeaderEdit::AddIfAbsent, value, rest.first()),
        ("add" | "append" | "merge", [value, rest @ ..]) => (HeaderEdit::Add, value, rest.first()),
        _ => return Err(Invalid::new(&words.join(" "), "is not a form of Header that hopd reads")),
    };
    let value = match value.strip_prefix("expr=") {
        Some(text) => expression_text(text, compiler)?,
        None => {
            expand(value, |rest| match rest.strip_prefix("%{").and_then(|it| it.split_once('}')) {
                Some((name, after)) if after.starts_with('e') => {
                    Ok(Some((vec![Piece::Variable(environment(name, compiler))], name.len() + 4)))
                }
                _ if rest.starts_with("%%") => Ok(Some((vec![Piece::Text("%".into())], 2))),
                _ if rest.starts_with('%') => {
                    Err(Invalid::new(value, "has a format that hopd does not have"))
                }
                _ => Ok(None),
            })?
        }
    };
    let only_if = only_if(condition, compiler)?;
    Ok(Some(Header { only_if, edit, ..rules::header(name, value, true)? }))
}

fn header_condition(text: &str, place: &Place, compiler: &mut Compiler) -> Result<Test, Invalid> {
    match text.split_once('=').unwrap_or_default() {
        ("expr", text) => expression::test(text, place, compiler),
        ("env", name) if let Some(name) = name.strip_prefix('!') => {
            Ok(is_set(name, compiler).negated())
        }
        ("env", name) => Ok(is_set(name, compiler)),
        _ => Err(Invalid::new(text, "is not a condition that hopd can test")),
    }
}
