//! A pattern's target, with placeholders that are filled in from the request.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::Captures;
use crate::link::{
    Invalid, NOT_IN_HEADER, Target, Visit,
    forward::{self, NOT_IN_PATH},
};

/// Escapes a captured query value, so that it stays one segment wherever the target puts it.
const NOT_IN_SEGMENT: &AsciiSet = &NOT_IN_PATH.add(b'/').add(b'?');
/// What Apache percent-encodes in a path.
pub const NOT_IN_DECODED_PATH: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'$')
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'+')
    .remove(b'!')
    .remove(b'*')
    .remove(b'\'')
    .remove(b'(')
    .remove(b')')
    .remove(b',')
    .remove(b':')
    .remove(b';')
    .remove(b'@')
    .remove(b'&')
    .remove(b'=')
    .remove(b'/')
    .remove(b'~');

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Placeholder {
    Capture(usize),
    /// A capture that is appended to the target's path as further segments, joined by one slash.
    Below(usize),
    Path,
    /// `?`, if there is a query.
    QueryMark,
    Query,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Escaping {
    /// Escapes as little as possible: the request's text is still percent-encoded as it was sent.
    #[default]
    Least,
    /// Captures come from the decoded path, and are percent-encoded again.
    Captures,
    /// The same, and the target's own path is percent-encoded too, all as Apache does it.
    Path,
}

#[derive(Debug, Clone, Default)]
pub struct Template {
    text: Vec<u8>,
    /// Each placeholder with its offset in `text`, in order.
    placeholders: Vec<(usize, Placeholder)>,
    escaping: Escaping,
}

impl Template {
    /// Parses a target in which `mark`, such as `$` or `:`, introduces a placeholder. The callback
    /// gets the text after each `mark`. It returns the placeholders that the name there stands for
    /// and the name's length, or `None` if the mark is literal text.
    pub fn new(
        target: &str,
        mark: char,
        escaping: Escaping,
        mut placeholder: impl FnMut(&str) -> Result<Option<(Vec<Placeholder>, usize)>, Invalid>,
    ) -> Result<Self, Invalid> {
        let mut pieces = vec![(Vec::new(), String::new())];
        for (index, piece) in target.split(mark).enumerate() {
            match (if index > 0 { placeholder(piece)? } else { None }, pieces.last_mut()) {
                (None, Some((_, text))) => {
                    text.extend((index > 0).then_some(mark).into_iter().chain(piece.chars()))
                }
                (found, _) => pieces.extend(
                    found.map(|(placeholders, len)| (placeholders, piece[len..].to_owned())),
                ),
            }
        }
        if escaping == Escaping::Path {
            escape_path(&mut pieces);
        }
        let start = &pieces[0].1;
        // A placeholder directly after the host must not be able to change the host. Before a dot,
        // a regex group is allowed, since it may start with a slash, as in
        // `https://d.example$1.jpg`. A `:name` capture never does.
        let ends_in_host = forward::origin(start.as_bytes()).len() == start.len();
        if let Some((_, after)) = pieces.get(1)
            && !start.is_empty()
            && ends_in_host
            && (start.ends_with(['/', '.', '-', ':'])
                || after.starts_with('@')
                || mark == ':' && after.starts_with('.'))
        {
            return Err(Invalid::new(target, "would let a visitor choose the host"));
        }
        let text = if start.is_empty() && pieces.len() > 1 {
            Vec::new()
        } else {
            String::from(Target::parse_untrimmed(start)?).into()
        };
        let mut template = Self { text, placeholders: Vec::new(), escaping };
        for (placeholders, text) in &pieces[1..] {
            template
                .placeholders
                .extend(placeholders.iter().map(|&placeholder| (template.text.len(), placeholder)));
            forward::append_encoded(text.as_bytes(), NOT_IN_HEADER, &mut template.text);
        }
        Ok(template)
    }

    /// Makes a placeholder of each `:name`, where `names` lists the captures in order. If several
    /// names fit, the longest wins.
    pub fn with_names(target: &str, names: &[&str]) -> Result<Self, Invalid> {
        Self::new(target, ':', Escaping::Least, |text| {
            let named = names
                .iter()
                .enumerate()
                .filter(|(_, name)| !name.is_empty() && text.starts_with(**name));
            let longest = named.min_by_key(|(_, name)| std::cmp::Reverse(name.len()));
            Ok(longest.map(|(capture, name)| (Placeholder::capture(capture), name.len())))
        })
    }

    /// A target with one placeholder at its end. An address such as `mailto:` gets none, since
    /// appended text would change the recipient.
    pub fn ending_in(
        target: &str,
        placeholder: Placeholder,
        escaping: Escaping,
    ) -> Result<Self, Invalid> {
        let text: Vec<u8> = String::from(Target::parse(target)?).into();
        let at = if matches!(placeholder, Placeholder::Below(_)) {
            forward::Parts::of(&text).base.len()
        } else {
            text.len()
        };
        let placeholders =
            Vec::from_iter(forward::is_hierarchical(&text).then_some((at, placeholder)));
        Ok(Self { placeholders, text, escaping })
    }

    /// The target, if it has no placeholders.
    pub fn fixed(&self) -> Option<String> {
        self.placeholders.is_empty().then(|| String::from_utf8_lossy(&self.text).into_owned())
    }

    /// Whether this template could have produced `path`, judging by the fixed text at the start and
    /// end of its own path. `in_segments` says that placeholders are only ever filled with whole
    /// segments.
    pub(super) fn could_produce(&self, path: &[u8], in_segments: bool) -> bool {
        let start = forward::origin(self.start()).len();
        let end = forward::Parts::of(&self.text).base.len();
        let mut placeholders = self.placeholders.iter().map(|&(at, _)| at).filter(|&at| at <= end);
        match (placeholders.clone().next(), placeholders.next_back()) {
            (Some(first), Some(last)) => {
                let front = &self.text[start..first];
                let fits = |rest: &[u8]| {
                    !in_segments || front.ends_with(b"/") || matches!(rest, [] | [b'/', ..])
                };
                path.strip_prefix(front).is_some_and(fits) && path.ends_with(&self.text[last..end])
            }
            _ => path == &self.text[start..end],
        }
    }

    /// The text before the first placeholder.
    fn start(&self) -> &[u8] {
        &self.text[..self.placeholders.first().map_or(self.text.len(), |placeholder| placeholder.0)]
    }

    pub fn is_path(&self) -> bool {
        forward::origin(self.start()).is_empty()
    }

    pub fn has_query(&self) -> bool {
        forward::Parts::of(&self.text).base.len()
            < memchr::memchr(b'#', &self.text).unwrap_or(self.text.len())
    }

    /// Writes the target to `location`, with its placeholders filled in. `None` if the request's
    /// text would escape the target, by a dot segment or a change of origin.
    pub(super) fn render(
        &self,
        captures: &Captures,
        visit: &Visit,
        location: &mut Vec<u8>,
    ) -> Option<()> {
        location.clear();
        let mut copied = 0;
        for &(at, placeholder) in &self.placeholders {
            location.extend_from_slice(&self.text[copied..at]);
            copied = at;
            let (value, unsafe_bytes) = match placeholder {
                Placeholder::Capture(index) | Placeholder::Below(index) => {
                    (*captures.values.get(index)?, self.unsafe_in(index, captures))
                }
                Placeholder::Path => (visit.path, NOT_IN_PATH),
                Placeholder::QueryMark => (&b"?"[..visit.query.len().min(1)], NOT_IN_HEADER),
                Placeholder::Query => (visit.query, NOT_IN_PATH),
            };
            // Dot segments have no special meaning in the query.
            let query_at = memchr::memchr(b'?', value).filter(|_| self.escaping == Escaping::Least);
            if placeholder != Placeholder::Query
                && forward::has_dot_segment(&value[..query_at.unwrap_or(value.len())])
            {
                return None;
            }
            if matches!(placeholder, Placeholder::Below(_)) && !value.is_empty() {
                location.pop_if(|last| *last == b'/');
                location.extend(Some(b'/').filter(|_| !value.starts_with(b"/")));
            }
            let start = location.len();
            forward::append_encoded(value, unsafe_bytes, location);
            if self.escaping == Escaping::Path {
                lower_escapes(&mut location[start..]);
            }
        }
        location.extend_from_slice(&self.text[copied..]);
        let start = self.start();
        (forward::origin(location) == forward::origin(start)
            && (!start.is_empty() || location.starts_with(b"/")))
        .then_some(())
    }

    fn unsafe_in(&self, capture: usize, captures: &Captures) -> &'static AsciiSet {
        match self.escaping {
            Escaping::Captures | Escaping::Path => NOT_IN_DECODED_PATH,
            Escaping::Least if captures.first_from_query.is_some_and(|first| capture >= first) => {
                NOT_IN_SEGMENT
            }
            Escaping::Least => NOT_IN_PATH,
        }
    }
}

/// Percent-encodes the fixed text of the target's path. Apache encodes the whole path of a
/// `RedirectMatch` result, including any `%` in the target itself.
fn escape_path(pieces: &mut [(Vec<Placeholder>, String)]) {
    for (index, (_, text)) in pieces.iter_mut().enumerate() {
        let start = if index == 0 { forward::origin(text.as_bytes()).len() } else { 0 };
        let end = text.find(['?', '#']);
        let path = start..end.unwrap_or(text.len()).max(start);
        let encoded: String = utf8_percent_encode(&text[path.clone()], NOT_IN_DECODED_PATH)
            .map(|run| if run.starts_with('%') { run.to_ascii_lowercase() } else { run.to_owned() })
            .collect();
        text.replace_range(path, &encoded);
        if end.is_some() {
            return;
        }
    }
}

/// Puts the hex digits of percent escapes in lower case, as Apache writes them.
fn lower_escapes(encoded: &mut [u8]) {
    for after_percent in encoded.split_mut(|&byte| byte == b'%').skip(1) {
        after_percent.iter_mut().take(2).for_each(u8::make_ascii_lowercase);
    }
}

impl Placeholder {
    /// For [`Template::new`]: the capture whose one digit starts `text`.
    pub fn numbered(text: &str) -> Option<(Vec<Self>, usize)> {
        Some((Self::capture(text.chars().next()?.to_digit(10)? as usize), 1))
    }

    /// The placeholder for a capture. Empty if `index` is beyond the most captures that a rule can have.
    pub fn capture(index: usize) -> Vec<Self> {
        Vec::from_iter((index < super::MAX_CAPTURES).then_some(Self::Capture(index)))
    }
}
