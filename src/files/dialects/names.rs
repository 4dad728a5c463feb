//! The names of placeholders and variables.

use crate::link::Invalid;

pub fn unknown_variable(written: &str) -> Invalid {
    Invalid::new(written, "is a variable that hopd does not have")
}

pub fn leading_name(text: &str) -> &str {
    &text[..text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len())]
}

/// Splits what follows a `$` in nginx into the variable's name and the rest.
pub fn split_nginx_variable(text: &str) -> (&str, &str) {
    match text.strip_prefix('{').and_then(|it| it.split_once('}')) {
        Some(braced) => braced,
        None if text.starts_with(|c: char| c.is_ascii_digit()) => text.split_at(1),
        None => text.split_at(leading_name(text).len()),
    }
}
