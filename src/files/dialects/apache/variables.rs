//! Apache's variables: where they are read, in targets and headers, and where they are set.

use crate::{
    files::dialects::{
        names::unknown_variable,
        rules::{self, Compiler},
    },
    link::Invalid,
    link::template::{Bank, Name, Piece, Template},
    rewrite::{Action, Header, Test},
};

const HTTPS: Piece = Piece::ByScheme(&["off", "on"]);

/// The text of a `RewriteRule` or `RewriteCond`, with `$1`, `%1` and `%{NAME}`.
pub(super) fn template(text: &str, compiler: &mut Compiler) -> Result<Template, Invalid> {
    expand(text, |rest| match rest.as_bytes() {
        [b'$', b'{', ..] if rest.split_once('}').is_some_and(|it| it.0.contains(':')) => {
            Err(Invalid::new(text, "needs a RewriteMap"))
        }
        [b'%', b'{', ..] => in_braces(rest, compiler),
        [b'%', ..] => group(rest, '%', Bank::Condition),
        _ => group(rest, '$', Bank::Rule),
    })
}

/// The text of an `expr=`, which has only `%{NAME}`.
pub(super) fn expression_text(text: &str, compiler: &mut Compiler) -> Result<Template, Invalid> {
    expand(text, |rest| in_braces(rest, compiler))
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
    let piece = match name.to_ascii_uppercase().as_str() {
        "THE_REQUEST" => return Ok(Some((Piece::request_line(), name.len() + 3))),
        "REQUEST_URI" | "SCRIPT_URL" => Piece::Path,
        "REQUEST_FILENAME" | "SCRIPT_FILENAME" => Piece::Filename,
        "QUERY_STRING" => Piece::Query,
        "REMOTE_ADDR" | "REMOTE_HOST" => Piece::Address,
        "REQUEST_METHOD" => Piece::Method,
        "REQUEST_SCHEME" => Piece::SCHEME,
        "SERVER_NAME" => Piece::Host,
        "SERVER_PORT" => Piece::PORT,
        "SERVER_PROTOCOL" => fixed("HTTP/1.1"),
        "HTTPS" => HTTPS,
        "ENV:HTTPS" => Piece::ByScheme(&["", "on"]),
        "IS_SUBREQ" => fixed("false"),
        "DOCUMENT_ROOT" | "CONTEXT_DOCUMENT_ROOT" | "CONTEXT_PREFIX" => fixed(""),
        "HTTP_ACCEPT"
        | "HTTP_COOKIE"
        | "HTTP_FORWARDED"
        | "HTTP_HOST"
        | "HTTP_PROXY_CONNECTION"
        | "HTTP_REFERER"
        | "HTTP_USER_AGENT" => Piece::header(&name[5..]),
        upper if upper.starts_with("HTTP:") => Piece::header(&name[5..]),
        upper if upper.starts_with("ENV:") => {
            return Ok(Some((value_of(&name[4..], compiler).0, name.len() + 3)));
        }
        // Apache has no other variable of this form, and takes it as empty.
        upper if upper.starts_with("HTTP_") => fixed(""),
        _ => return Err(unknown_variable(&text[..name.len() + 3])),
    };
    Ok(Some((vec![piece], name.len() + 3)))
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
        _ => Piece::header(name),
    };
    Ok(piece.into())
}

/// One of the `NAME=value`, `NAME` or `!NAME` that follow a `SetEnvIf`.
pub(super) fn setting(text: &str, compiler: &mut Compiler) -> Action {
    let (name, value) = match text.split_once('=').unwrap_or((text, "")) {
        (name, "") => name.strip_prefix('!').map_or((name, "1"), |it| (it, "!")),
        both => both,
    };
    if value.starts_with('!') {
        return Action::Unset(environment(name, compiler));
    }
    let group = |rest: &str| group(rest, '$', Bank::Rule);
    Action::Set(environment(name, compiler), expand(value, group).unwrap_or_default())
}

/// Applies a `Header` directive. Without `always`, it does not affect a redirect or an error.
pub(super) fn edit_headers(
    words: &[String],
    headers: &mut Vec<Header>,
    compiler: &mut Compiler,
) -> Result<(), Invalid> {
    let [first, action, name, rest @ ..] = words else { return Ok(()) };
    if !first.eq_ignore_ascii_case("always") {
        return Ok(());
    }
    let (name, action) = (name.trim_end_matches(':'), action.to_ascii_lowercase());
    let is_same = |it: &Header| it.name.eq_ignore_ascii_case(name);
    let (value, condition) = match (action.as_str(), rest) {
        ("unset", []) => {
            headers.retain(|it| !is_same(it));
            return Ok(());
        }
        ("setifempty", _) if headers.iter().any(is_same) => return Ok(()),
        ("set" | "setifempty" | "add" | "append" | "merge", [value, condition @ ..]) => {
            (value, condition.first())
        }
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
    let only_if = condition
        .filter(|it| *it != "early")
        .map(|it| header_condition(it, compiler))
        .transpose()?;
    if action == "set" && only_if.is_none() {
        headers.retain(|it| !is_same(it));
    }
    headers.push(Header { only_if, ..rules::header(name, value, true)? });
    Ok(())
}

fn header_condition(text: &str, compiler: &mut Compiler) -> Result<Test, Invalid> {
    let (kind, name) = text.split_once('=').unwrap_or_default();
    let (is_wanted, name) = (!name.starts_with('!'), name.trim_start_matches('!'));
    match (kind, name.replace([' ', '\'', '"'], "").as_str()) {
        ("expr", "%{HTTPS}==on") => {
            Ok(Test { is_negated: !is_wanted, ..is_set("HTTPS", compiler) })
        }
        ("env", _) if is_wanted => Ok(is_set(name, compiler)),
        ("env", _) => Ok(is_set(name, compiler).negated()),
        _ => Err(Invalid::new(text, "is not a condition that hopd can test")),
    }
}
