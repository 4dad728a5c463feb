//! Splits nginx and Apache configuration into words, quoted or bare, and skips comments.

use crate::link::{
    Invalid,
    text::{is_blank, is_invisible},
};

pub(super) struct Words<'a> {
    rest: &'a str,
    /// The characters that end a statement. Each is returned as a word of its own.
    terminators: &'static str,
    /// The last statement had a `}` that was not in quotes.
    pub had_stray_brace: bool,
}

impl<'a> Words<'a> {
    pub fn new(text: &'a str, terminators: &'static str) -> Self {
        Self { rest: text, terminators, had_stray_brace: false }
    }

    /// Returns the text from the start of the next statement on, and that statement's words,
    /// including its terminator if it has one.
    pub fn statement(&mut self) -> Option<(&'a str, Result<Vec<String>, Invalid>)> {
        self.skip_blanks();
        self.had_stray_brace = false;
        let (start, mut words) = (Some(self.rest).filter(|it| !it.is_empty())?, Vec::new());
        while let Some(first) = self.rest.chars().next() {
            if self.terminators.contains(first) || (first == '}' && words.is_empty()) {
                words.push(first.to_string());
                self.rest = &self.rest[1..];
                break;
            }
            match self.word().inspect(|it| self.had_stray_brace |= first == '}' && it == "}") {
                Some(word) => words.push(word.trim_matches(is_invisible).to_owned()),
                None => {
                    return Some((
                        start,
                        Err(Invalid("a quote is opened and never closed".into())),
                    ));
                }
            }
            self.skip_blanks();
        }
        Some((start, Ok(words)))
    }

    fn skip_blanks(&mut self) {
        self.rest = self.rest.trim_start_matches(is_blank);
        while self.rest.starts_with('#') {
            self.rest = self
                .rest
                .trim_start_matches(|c| c != '\n' && c != '\r')
                .trim_start_matches(is_blank);
        }
    }

    fn word(&mut self) -> Option<String> {
        let quote = self.rest.chars().next().filter(|c| matches!(c, '"' | '\''));
        let (mut chars, mut word) =
            (self.rest[quote.map_or(0, char::len_utf8)..].chars(), String::new());
        loop {
            self.rest = chars.as_str();
            let ends_bare_word = |c: char| {
                c.is_whitespace()
                    || (self.terminators.contains(c) && !(c == '{' && word.ends_with('$')))
            };
            match chars.next() {
                None => return quote.is_none().then_some(word),
                Some(c) if quote.is_none() && ends_bare_word(c) => return Some(word),
                c if c == quote => {
                    self.rest = chars.as_str();
                    return Some(word);
                }
                // Any other backslash is kept, since it belongs to a regular expression.
                Some('\\') => match chars.next() {
                    Some(escaped @ ('"' | '\'' | '\\')) => word.push(escaped),
                    other => word.extend(['\\'].into_iter().chain(other)),
                },
                Some(c) => word.push(c),
            }
        }
    }
}
