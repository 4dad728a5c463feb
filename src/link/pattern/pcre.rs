//! Rewrites the parts of PCRE's syntax that `regex_syntax` reads differently, or refuses.

use std::fmt::Write;

pub(super) fn translate(text: &str) -> String {
    let (mut out, mut rest) = (String::with_capacity(text.len()), text);
    while let Some(first) = take(&mut rest) {
        match first {
            '\\' => escape(&mut rest, false, &mut out),
            '[' => class(&mut rest, &mut out),
            '{' if !starts_with_count(rest) => out.push_str(r"\{"),
            other => out.push(other),
        }
    }
    out
}

fn take(text: &mut &str) -> Option<char> {
    let first = text.chars().next()?;
    *text = &text[first.len_utf8()..];
    Some(first)
}

/// Whether a `{` before this text starts a repetition, as in `{2}` or `{2,}`.
fn starts_with_count(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit())
        && text.trim_start_matches(|c: char| c.is_ascii_digit() || c == ',').starts_with('}')
}

/// Takes what follows a backslash.
fn escape(rest: &mut &str, is_in_class: bool, out: &mut String) {
    if rest.starts_with(|c: char| !c.is_ascii() || c == '<' || c == '>') {
        return;
    }
    match take(rest) {
        Some('Z') => out.push_str(r"\z"),
        Some('h') => out.push_str(r"[ \t]"),
        Some('H') => out.push_str(r"[^ \t]"),
        Some('Q') if !is_in_class => {
            let literal;
            (literal, *rest) = rest.split_once(r"\E").unwrap_or((rest, ""));
            regex_syntax::escape_into(literal, out);
        }
        Some(kind @ ('x' | 'p' | 'P' | 'g' | 'k')) if rest.starts_with('{') => {
            out.extend(['\\', kind].into_iter().chain(take(rest)))
        }
        other => out.extend(['\\'].into_iter().chain(other)),
    }
}

/// Takes what follows a `[`. PCRE has no operators in a class, and takes a character for its bytes.
fn class(rest: &mut &str, out: &mut String) {
    out.push('[');
    out.extend(rest.starts_with('^').then(|| take(rest)).flatten());
    let start = out.len();
    while let Some(next) = take(rest) {
        let is_set = |text: &str| [r"\d", r"\w", r"\s", r"\D", r"\W", r"\S"].contains(&text);
        match next {
            ']' if out.len() > start => return out.push(']'),
            '\\' => escape(rest, true, out),
            '[' if rest.starts_with(':')
                && let Some((name, after)) = rest.split_once(":]") =>
            {
                _ = write!(out, "[{name}:]");
                *rest = after;
            }
            '-' if out.get(out.len().saturating_sub(2)..).is_some_and(is_set)
                || rest.get(..2).is_some_and(is_set) =>
            {
                out.push_str(r"\-")
            }
            '[' | ']' | '&' | '~' => out.extend(['\\', next]),
            _ if next.is_ascii() => out.push(next),
            _ => next.to_string().bytes().for_each(|byte| _ = write!(out, r"\x{byte:02X}")),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn what_pcre_takes_literally_is_escaped() {
        for (pcre, ours) in [
            (r"[a-zä]ä", r"[a-z\xC3\xA4]ä"),
            (r"[\w-.][^][&&][[:alpha:]]", r"[\w\-.][^\]\[\&\&][[:alpha:]]"),
            (r"{id}a{2,}\x{41}", r"\{id}a{2,}\x{41}"),
            (r"\Qa.b\E\<\\<\Z", r"a\.b<\\<\z"),
        ] {
            assert_eq!(super::translate(pcre), ours);
        }
    }
}
