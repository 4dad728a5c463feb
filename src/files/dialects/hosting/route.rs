//! Sources such as `/blog/:year(\d+)/:rest*`, and the targets that use their names.

use crate::{
    files::dialects::names::leading_name,
    link::template::{Encoding, Piece, Template},
    link::{
        Invalid,
        pattern::{Expression, Matcher},
    },
};

pub(super) struct Route {
    /// A regular expression for the whole path, without anchors.
    pub expression: String,
    /// The name of each group from the first on. An unnamed one is empty.
    pub names: Vec<String>,
    /// The path, if the source matches only one.
    literal: Option<String>,
}

impl Route {
    /// `encode` turns the source's literal text into the form that paths are compared in.
    pub fn parse(source: &str, encode: fn(&str) -> String) -> Result<Self, Invalid> {
        let escape = |text: &str| regex_syntax::escape(&encode(text));
        let (mut expression, mut names, mut text) = (String::new(), Vec::new(), String::new());
        let mut rest = source;
        while let Some(c) = rest.chars().next() {
            let (before, after) = (rest, &rest[c.len_utf8()..]);
            rest = after;
            let (name, pattern) = match c {
                '\\' => {
                    let escaped = rest.split_at(rest.ceil_char_boundary(1));
                    text.push_str(escaped.0);
                    rest = escaped.1;
                    continue;
                }
                ':' if !leading_name(rest).is_empty() => {
                    let name = leading_name(rest);
                    rest = &rest[name.len()..];
                    (name, take_group(&mut rest, source)?.unwrap_or("[^/]+?"))
                }
                '(' => {
                    rest = before;
                    ("", take_group(&mut rest, source)?.unwrap_or_default())
                }
                '*' => ("*", ".*"),
                '{' if let Some((inside, after)) = rest.split_once('}')
                    && !after.starts_with(['*', '+']) =>
                {
                    let inner = Self::parse(inside, encode)?;
                    let modifier;
                    (modifier, rest) = after.split_at(usize::from(after.starts_with('?')));
                    expression += &escape(&std::mem::take(&mut text));
                    expression += &format!("(?:{}){modifier}", inner.expression);
                    names.extend(inner.names);
                    continue;
                }
                '{' | '}' | '?' | '+' => {
                    return Err(Invalid::new(
                        source,
                        format_args!("has a {c} that hopd cannot read"),
                    ));
                }
                _ => {
                    text.push(c);
                    continue;
                }
            };
            // A slash or a dot before a parameter is optional, and is repeated, together with it.
            let prefix =
                escape(&text.split_off(text.len() - usize::from(text.ends_with(['/', '.']))));
            expression += &escape(&std::mem::take(&mut text));
            let modifier = &rest[..usize::from(rest.starts_with(['?', '*', '+']))];
            rest = &rest[modifier.len()..];
            expression += &match modifier {
                "" | "?" => format!("(?:{prefix}({pattern})){modifier}"),
                _ => format!(
                    "(?:{prefix}((?:{pattern})(?:{prefix}(?:{pattern}))*)){}",
                    if modifier == "*" { "?" } else { "" }
                ),
            };
            names.push(name.to_owned());
        }
        let literal = expression.is_empty().then(|| encode(&text));
        Ok(Self { expression: expression + &escape(&text), names, literal })
    }

    /// Matches the path exactly as it was sent.
    pub fn matcher(&self) -> Result<Matcher, Invalid> {
        Ok(match self.literal.clone() {
            Some(text) => Matcher::Whole { text, ignores_case: false },
            None => Matcher::Expression(
                Expression::new(&format!("^{}$", self.expression), false)?.into(),
            ),
        })
    }

    pub fn group_named(&self, name: &str) -> Option<usize> {
        self.names.iter().position(|it| !it.is_empty() && it == name).map(|it| it + 1)
    }
}

/// Stands in for a route or a glob that hopd cannot read. It matches every path that starts as that does.
pub(super) fn widened(source: &str, encode: fn(&str) -> String) -> Result<Expression, Invalid> {
    let fixed = source.split(|c| r":()*?+{}[]!@\".contains(c)).next().unwrap_or_default();
    let start = regex_syntax::escape(&encode(fixed.trim_matches(['/', '.'])));
    Expression::new(&format!("^/{start}"), true)
}

/// Makes a placeholder of each `:name` that `group` knows, and of each `:$1`. With `drops_slash`, the slash before a
/// `:name*` is left out when the value is empty.
pub(super) fn template(
    target: &str,
    drops_slash: bool,
    expression: Option<&Expression>,
    group: impl Fn(&str) -> Option<usize>,
) -> Result<Template, Invalid> {
    let is_below = |after: &str| {
        let name = leading_name(after);
        drops_slash && group(name).is_some() && after[name.len()..].starts_with('*')
    };
    let mut joined = target.to_owned();
    for (at, _) in
        target.rmatch_indices("/:").filter(|&(at, _)| at > 0 && is_below(&target[at + 2..]))
    {
        joined.replace_range(at..at + 2, ":/");
    }
    Template::target(&joined, (':', Encoding::HEADER), expression, |text| {
        if let Some(after) = text.strip_prefix('/').filter(|it| is_below(it)) {
            let name = leading_name(after);
            return Ok(group(name).map(|it| (vec![Piece::Below(it as u8)], name.len() + 2)));
        }
        if let Some(number) = text.strip_prefix('$') {
            return Ok(Piece::numbered(number).map(|(group, len)| (group, len + 1)));
        }
        let name = leading_name(text);
        let has_modifier =
            matches!(&text.as_bytes()[name.len()..], [b'*' | b'+', ..] | [b'?'] | [b'?', b'/', ..]);
        Ok(group(name).map(|it| (Piece::capture(it), name.len() + usize::from(has_modifier))))
    })
}

/// Takes a parenthesised expression from the start of `rest`, if there is one.
fn take_group<'a>(rest: &mut &'a str, source: &str) -> Result<Option<&'a str>, Invalid> {
    let Some(inside) = rest.strip_prefix('(') else { return Ok(None) };
    let (mut depth, mut chars) = (0, inside.char_indices());
    while let Some((at, c)) = chars.next() {
        match c {
            '\\' => _ = chars.next(),
            '(' if !inside[at..].starts_with("(?") => {
                return Err(Invalid::new(source, "has a group within a group: write (?:…)"));
            }
            '(' => depth += 1,
            ')' if depth > 0 => depth -= 1,
            ')' => {
                *rest = &inside[at + 1..];
                return Ok(Some(&inside[..at]));
            }
            _ => {}
        }
    }
    Err(Invalid::new(source, "has a ( that is never closed"))
}
