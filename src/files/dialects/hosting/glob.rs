//! Globs such as `/docs{,/**}` and `/**/*.@(png|jpg)`.

use regex_syntax::escape;

use crate::link::Invalid;

const MAX_ALTERNATIVES: usize = 64;
/// A wildcard never matches a segment that starts with a dot.
const SEGMENT: &str = "[^/.][^/]*";

/// A regular expression for each way of expanding the glob's braces.
pub(super) fn expressions(glob: &str) -> Result<Vec<String>, Invalid> {
    let (mut expanded, mut pending) = (Vec::new(), vec![glob.to_owned()]);
    while let Some(next) = pending.pop() {
        match innermost_braces(&next) {
            Some((before, choices, after)) => pending.extend(
                choices
                    .rsplit(',')
                    .take(MAX_ALTERNATIVES + 1)
                    .map(|it| [before, it, after].concat()),
            ),
            None => expanded.push(expression(&next).map_err(|why| Invalid::new(glob, why))?),
        }
        if expanded.len() + pending.len() > MAX_ALTERNATIVES {
            return Err(Invalid::new(
                glob,
                format_args!("has more than {MAX_ALTERNATIVES} alternatives"),
            ));
        }
    }
    expanded.dedup();
    Ok(expanded)
}

fn innermost_braces(glob: &str) -> Option<(&str, &str, &str)> {
    let (front, after) = glob.split_once('}')?;
    let (before, choices) = front.rsplit_once('{')?;
    choices.contains(',').then_some((before, choices, after))
}

fn expression(glob: &str) -> Result<String, &'static str> {
    let mut expression = String::from("^");
    let mut segments = glob.split('/').filter(|it| !it.is_empty()).peekable();
    while let Some(segment) = segments.next() {
        match (segment, segments.peek()) {
            ("**", None) => return Ok(format!("{expression}/(?:{SEGMENT}(?:/{SEGMENT})*/?)?$")),
            ("**", Some(_)) => expression += &format!("(?:/{SEGMENT})*"),
            _ => expression += &format!("/{}", segment_expression(segment)?),
        }
    }
    Ok(expression + if glob.ends_with('/') { "/$" } else { "/?$" })
}

fn segment_expression(segment: &str) -> Result<String, &'static str> {
    if segment.trim_matches('*').is_empty() {
        return Ok(SEGMENT.into());
    }
    let (mut expression, mut endings) = (String::new(), Vec::new());
    let mut chars = segment.char_indices();
    while let Some((at, c)) = chars.next() {
        let opens_group = segment[at + c.len_utf8()..].starts_with('(');
        match c {
            '!' if opens_group => return Err("has !(…), which hopd cannot match"),
            '@' | '?' | '*' | '+' if opens_group => {
                chars.next();
                expression += "(?:";
                endings.push(if c == '@' { ")".into() } else { format!("){c}") });
            }
            '|' if !endings.is_empty() => expression.push('|'),
            ')' if let Some(ending) = endings.pop() => expression += &ending,
            '*' if at == 0 => expression += &format!("(?:{SEGMENT})?"),
            '*' => expression += "[^/]*",
            '?' => expression += if at == 0 { "[^/.]" } else { "[^/]" },
            '[' if let Some((class, _)) = segment[at + 1..].split_once(']') => {
                chars.nth(class.chars().count());
                expression += &match class.strip_prefix(['!', '^']) {
                    Some(excluded) => format!("[^/{excluded}]"),
                    None => format!("[{class}]"),
                };
            }
            '\\' => expression += &escape(&String::from_iter(chars.next().map(|it| it.1))),
            _ => expression += &escape(c.encode_utf8(&mut [0; 4])),
        }
    }
    Ok(expression)
}
