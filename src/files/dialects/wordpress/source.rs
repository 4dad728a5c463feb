//! Sources, in the form that matches a decoded path. The plugin decodes both before it compares them.

use std::sync::LazyLock;

use percent_encoding::utf8_percent_encode;
use regex::{Captures, Regex};
use regex_syntax::escape;

use crate::{files::ENCODED_IN_REQUESTS, link::pattern::Subject};

static PERCENT_ESCAPES: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?:\\?%[0-9A-Fa-f]{2})+").expect("it is a constant"));
static ESCAPE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\\(.)").expect("it is a constant"));

/// A plain source, as the patterns see a request for it.
pub(super) fn readable(source: &str) -> String {
    let (path, query) = source.split_at(source.find('?').unwrap_or(source.len()));
    String::from_utf8_lossy(&decoded(path)).into_owned() + query
}

/// Matches what a link with this [`readable`] source would.
pub(super) fn plain_expression(source: &str) -> String {
    match source.split_once('?') {
        Some((path, query)) => {
            format!(r"^{}/?\?(?:.*&)?{}(?:&|$)", escape(path.trim_end_matches('/')), escape(query))
        }
        None => format!(r"^{}/?(?:\?|$)", escape(source.trim_end_matches('/'))),
    }
}

/// Decodes the part of an expression that is for the path. The query is compared as it was sent.
pub(super) fn expression(source: &str) -> String {
    let (path, query) = source.split_at(source.find(r"\?").unwrap_or(source.len()));
    let path = PERCENT_ESCAPES.replace_all(path, |escapes: &Captures| {
        let mut text = String::new();
        for chunk in decoded(&escapes[0].replace('\\', "")).utf8_chunks() {
            text += &escape(chunk.valid());
            text.extend(chunk.invalid().iter().map(|byte| format!(r"\x{byte:02X}")));
        }
        text
    });
    format!("{path}{}", utf8_percent_encode(query, ENCODED_IN_REQUESTS))
}

/// Adds groups for the text before the match, the match, and the text after it.
pub(super) fn with_surroundings(front: &str, expression: &str) -> String {
    // Two groups come before the expression's own, so its backreferences move up by two.
    let moved = |it: &Captures| {
        it[1].parse().map_or(it[0].into(), |group: u8| format!(r"\k<{}>", group + 2))
    };
    format!("^({front})({})(.*)", ESCAPE.replace_all(expression, moved))
}

fn decoded(path: &str) -> Vec<u8> {
    let mut text = Vec::new();
    Subject::decode_text(path.as_bytes(), &mut text);
    text
}
