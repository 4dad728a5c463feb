//! A pattern's target: reading it as a template, and filling that in from what the pattern captured.

use smallvec::SmallVec;

use super::{Captures, Expression, MAX_CAPTURES};
use crate::link::{
    Invalid, Target, Visit,
    forward::{self, NOT_IN_PATH, Parts},
    template::{Bank, Encoding, Piece, Template, Text},
};

/// Escapes a captured query value, so that it stays one segment wherever the target puts it.
pub(super) const SEGMENT: Encoding = Encoding::of(&NOT_IN_PATH.add(b'/').add(b'?'));

/// The pieces that a name in a target stands for, and the name's length. `None` if it is literal text.
pub type Placeholder = Option<(Vec<Piece>, usize)>;

/// A change to the letters or the separators of a capture.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Conversion {
    Lower,
    Upper,
    Dashes,
    Underscores,
}

impl Conversion {
    pub fn apply(self, text: &mut [u8]) {
        for byte in text {
            *byte = match (self, *byte) {
                (Self::Lower, _) => byte.to_ascii_lowercase(),
                (Self::Upper, _) => byte.to_ascii_uppercase(),
                (Self::Dashes, b'_' | b' ') => b'-',
                (Self::Underscores, b'-' | b' ') => b'_',
                (_, other) => other,
            }
        }
    }
}

impl Piece {
    /// Empty if `index` is beyond the most captures that a pattern can have.
    pub fn capture(index: usize) -> Vec<Self> {
        Vec::from_iter((index < MAX_CAPTURES).then_some(Self::Group(Bank::Rule, index as u8)))
    }

    /// The capture whose one digit starts `text`.
    pub fn numbered(text: &str) -> Placeholder {
        Some((Self::capture(text.chars().next()?.to_digit(10)? as usize), 1))
    }
}

impl Template {
    /// Reads a target in which `mark`, such as `$` or `:`, introduces a placeholder. The callback gets the
    /// text after each `mark`. The target's own path is escaped by `encoding`.
    pub fn target(
        target: &str,
        (mark, encoding): (char, Encoding),
        expression: Option<&Expression>,
        mut placeholder: impl FnMut(&str) -> Result<Placeholder, Invalid>,
    ) -> Result<Self, Invalid> {
        let (mut marked, mut parts) = (Vec::new(), target.split(mark));
        let mut start = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            if let Some((pieces, len)) = placeholder(part)? {
                marked.push((pieces, part[len..].to_owned()));
            } else {
                let text = marked.last_mut().map_or(&mut start, |it| &mut it.1);
                text.extend([mark].into_iter().chain(part.chars()));
            }
        }
        let (origin, local) = start.split_at(forward::origin(start.as_bytes()).len());
        let mut is_in_path = true;
        let mut encoded = |text: &str| {
            let path_len = if is_in_path { Parts::of(text.as_bytes()).base.len() } else { 0 };
            is_in_path &= path_len == text.len();
            let mut bytes = Vec::new();
            encoding.write(&text.as_bytes()[..path_len], &mut bytes);
            Encoding::HEADER.write(&text.as_bytes()[path_len..], &mut bytes);
            String::from_utf8_lossy(&bytes).into_owned()
        };
        // A placeholder may complete the host, so a letter stands in for it while the start is checked.
        let is_open =
            !marked.is_empty() && local.is_empty() && origin.ends_with(['/', '.', '-', ':']);
        let mut template = Self::default();
        if marked.is_empty() || !start.is_empty() {
            let chooses_host = || Invalid::new(target, "would let a visitor choose the host");
            let checked = if is_open {
                Target::parse_untrimmed(&format!("{start}x")).map_err(|_| chooses_host())?
            } else {
                Target::parse_untrimmed(&start)?
            };
            let origin_len = forward::origin(checked.as_bytes()).len();
            let origin = &checked.as_str()[..origin_len];
            let origin = if is_open { origin.strip_suffix('x').unwrap_or(origin) } else { origin };
            template.push_text(&[origin, &encoded(local)].concat());
        }
        for (pieces, text) in marked {
            template.0.extend(pieces);
            template.push_text(&encoded(&text));
        }
        if template.always_escapes(expression.is_none_or(Expression::is_open)) {
            return Err(Invalid::new(target, "would let a visitor choose the host"));
        }
        Ok(template)
    }

    /// Makes a placeholder of each `:name`, where `names` lists the captures in order. If several
    /// names fit, the longest wins.
    pub fn with_names(target: &str, names: &[&str]) -> Result<Self, Invalid> {
        Self::target(target, (':', Encoding::HEADER), None, |text| {
            let named = names
                .iter()
                .enumerate()
                .filter(|(_, name)| !name.is_empty() && text.starts_with(**name));
            let longest = named.min_by_key(|(_, name)| std::cmp::Reverse(name.len()));
            Ok(longest.map(|(capture, name)| (Piece::capture(capture), name.len())))
        })
    }

    /// A target with one placeholder at its end, or with [`Piece::Below`] at the end of its path. An
    /// address such as `mailto:` gets none, since appended text would change the recipient.
    pub fn ending_in(target: &str, last: Piece) -> Result<Self, Invalid> {
        let target = Target::parse(target)?;
        let (text, path_len) = (target.as_str(), Parts::of(target.as_bytes()).base.len());
        if !forward::is_hierarchical(text.as_bytes()) {
            return Ok(text.into());
        }
        let (front, rest) =
            text.split_at(if matches!(last, Piece::Below(_)) { path_len } else { text.len() });
        let mut template = Self(vec![Piece::Text(front.into()), last]);
        template.push_text(rest);
        Ok(template)
    }

    /// Whether this template could have produced `path`, judging by the fixed text at the start and
    /// end of its own path. `in_segments` says that placeholders are only ever filled with whole
    /// segments.
    pub(super) fn could_produce(&self, path: &[u8], in_segments: bool) -> bool {
        let start = self.start();
        let front = &Parts::of(start).base[forward::origin(start).len()..];
        let ends_path =
            |piece: &Piece| matches!(piece, Piece::Text(text) if text.contains(['?', '#']));
        let in_path = self.0.iter().position(ends_path).map_or(&self.0[..], |at| &self.0[..=at]);
        let end = match in_path {
            [] | [Piece::Text(_)] => return path == front,
            [.., Piece::Text(text)] => Parts::of(text.as_bytes()).base,
            _ => &[],
        };
        let fits =
            |rest: &[u8]| !in_segments || front.ends_with(b"/") || matches!(rest, [] | [b'/', ..]);
        path.strip_prefix(front).is_some_and(fits) && path.ends_with(end)
    }

    /// The text before the first placeholder.
    fn start(&self) -> &[u8] {
        if let Some(Piece::Text(text)) = self.0.first() { text.as_bytes() } else { &[] }
    }

    pub fn is_path(&self) -> bool {
        forward::origin(self.start()).is_empty()
    }

    pub fn has_query(&self) -> bool {
        let mark = self.0.iter().find_map(|piece| match piece {
            Piece::Text(text) => text.matches(['?', '#']).next(),
            _ => None,
        });
        mark == Some("?")
    }

    /// Writes the target to `url`, with captures escaped by `encoding`. `None` if the visitor must not be
    /// sent there.
    pub(super) fn fill(
        &self,
        captures: &Captures,
        encoding: Encoding,
        conversions: &[(usize, Conversion)],
        visit: &Visit,
        url: &mut Text,
    ) -> Option<()> {
        url.clear();
        let mut first_gap = None;
        for (at, piece) in self.0.iter().enumerate() {
            match *piece {
                Piece::Text(ref text) => url.push_own(&**text),
                Piece::Group(_, index) | Piece::Below(index) => {
                    let mut value = *captures.values.get(usize::from(index))?;
                    let mut own = conversions.iter().filter(|it| it.0 == at).peekable();
                    let mut converted: SmallVec<[u8; 256]>;
                    if own.peek().is_some() {
                        converted = value.into();
                        own.for_each(|it| it.1.apply(&mut converted));
                        value = &converted;
                    }
                    if matches!(piece, Piece::Below(_)) && !value.is_empty() {
                        url.truncate(url.bytes.strip_suffix(b"/").unwrap_or(&url.bytes).len());
                        url.push_own(if value.starts_with(b"/") { "" } else { "/" });
                    }
                    let beyond_path = captures.beyond_path.filter(|it| usize::from(index) >= it.0);
                    let is_tainted = captures.listed >> index & 1 == 0;
                    first_gap = first_gap.or((is_tainted && value.is_empty()).then_some(url.len()));
                    url.push_encoded(value, is_tainted, beyond_path.map_or(encoding, |it| it.1))
                }
                Piece::Path => url.push_encoded(visit.path, true, Encoding::SENT_PATH),
                Piece::QueryMark => url.push_own(if visit.query.is_empty() { "" } else { "?" }),
                Piece::Query => url.push_encoded(visit.query, true, Encoding::SENT_PATH),
                // Only rules have the other pieces.
                _ => return None,
            };
        }
        // An empty group would otherwise turn `https://a.example$1.jpg` into another domain.
        if let Some(at @ 1..) = first_gap.filter(|&at| at < forward::origin(&url.bytes).len()) {
            url.taint(at - 1);
        }
        let is_rooted = !self.start().is_empty() || url.bytes.starts_with(b"/");
        (is_rooted && (self.fixed().is_some() || !url.escapes_its_rule())).then_some(())
    }
}
