//! Netlify's `_redirects`: `from [key=value ...] to [status[!]] [Condition=a,b ...]`. A line that is not
//! a rule at all is an error.

mod rule;
pub mod toml;

use std::ops::ControlFlow;

use self::rule::{Rule, TRY_CLOUDFLARE};
use super::{Lines, Sink};
use crate::link::{Invalid, Scheme, text::trim};

pub(super) fn read(text: &str, sink: &mut Sink) -> ControlFlow<()> {
    let is_format_inferred = sink.options.is_format_inferred;
    for (line, rule) in Lines::non_blank(text) {
        let words = words(rule);
        let Some((from, rest)) = words.split_first() else { continue };
        match Rule::parse(from, rest) {
            Ok(rule) if is_format_inferred && let Some(why) = rule.cloudflare_placeholder() => {
                sink.reject(line, why)?
            }
            Ok(rule) => sink.rule(line, rule.pattern(sink.options))?,
            Err(why) if is_format_inferred => {
                sink.reject(line, format!("{why}; {TRY_CLOUDFLARE}"))?
            }
            Err(why) => sink.reject(line, why)?,
        }
    }
    ControlFlow::Continue(())
}

/// Splits a rule into words. A `#` begins a comment only at the start of a word.
pub(super) fn words(rule: &str) -> Vec<&str> {
    rule.split_whitespace()
        .map(trim)
        .filter(|it| !it.is_empty())
        .take_while(|it| !it.starts_with('#'))
        .collect()
}

impl<'a> Rule<'a> {
    fn parse(from: &'a str, words: &'a [&'a str]) -> Result<Self, Invalid> {
        let is_path_or_url =
            |word: &&str| word.starts_with('/') || Scheme::strip(word.as_bytes()).is_some();
        if !is_path_or_url(&from) {
            return Err(Invalid::new(from, "does not start with /, http:// or https://"));
        }
        let (matches, to, after) = match words.iter().position(is_path_or_url) {
            Some(at) => (&words[..at], words[at], &words[at + 1..]),
            None if matches!(words, ["200" | "200!", ..]) => (&[][..], "", words),
            None => {
                return Err(Invalid::new(
                    from,
                    "has no target that starts with /, http:// or https://",
                ));
            }
        };
        // `!` makes a rule take precedence over a static file at the same path. In hopd a
        // static file always wins, so it is ignored.
        let code = after.first().and_then(|word| word.trim_end_matches('!').parse().ok());
        let conditions = &after[usize::from(code.is_some())..];
        match matches.iter().chain(conditions).find(|word| !word.contains('=')) {
            Some(word) => Err(Invalid::new(word, "is not a target, a status or a name=value")),
            None => Ok(Self { from, matches, to, code, conditions }),
        }
    }
}
