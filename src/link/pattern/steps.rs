//! A pattern's source, as a list of path segments and query parameters to match.

use super::{Captures, target::SEGMENT};
use crate::link::query;

/// One part of a source's path. One trailing slash is ignored.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step {
    /// Exactly this segment.
    Literal(Vec<u8>),
    /// Any one non-empty segment, captured.
    Segment,
    /// Any number of whole segments, captured. A pattern has at most one of these, and never as its
    /// last step.
    Segments,
    /// The rest of the path, which must start with this text. What follows the text is captured.
    Tail(Vec<u8>),
}

/// A query parameter that must be present. If `value` is `None`, any value matches and is captured.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Parameter {
    pub name: String,
    pub value: Option<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Steps {
    pub path: Vec<Step>,
    pub parameters: Vec<Parameter>,
}

/// Splits `/a/b` into `a` and `/b`. The end of a path, with or without a slash, has no segment.
pub fn next_segment(path: &[u8]) -> Option<(&[u8], &[u8])> {
    let rest = path.get(1..).filter(|rest| !rest.is_empty())?;
    Some(rest.split_at(memchr::memchr(b'/', rest).unwrap_or(rest.len())))
}

impl Steps {
    /// The most steps in a path. The limit bounds the recursion with which the index walks them.
    pub const MAX: usize = 128;

    /// Builds an outline from the known start of every matching subject. `start` gives its bytes,
    /// with `None` for a run of any bytes other than slashes. `is_whole` says that nothing can
    /// follow.
    pub(super) fn outlining(start: impl IntoIterator<Item = Option<u8>>, is_whole: bool) -> Self {
        let start: Vec<_> =
            start.into_iter().map(|byte| byte.map(|it| it.to_ascii_lowercase())).collect();
        let start = start.strip_prefix(&[Some(b'/')]).unwrap_or(&start);
        let mut segments = start.split(|&byte| byte == Some(b'/')).peekable();
        let mut path = Vec::new();
        while let Some(segment) = segments.next() {
            let is_last = segments.peek().is_none();
            let known: Vec<_> = segment.iter().map_while(|&byte| byte).collect();
            let is_known = known.len() == segment.len();
            if (is_last && !(is_whole && is_known))
                || path.len() == Self::MAX
                || (segment.is_empty() && !is_last)
            {
                path.push(Step::Tail(known));
                break;
            }
            path.extend((!segment.is_empty()).then_some(if is_known {
                Step::Literal(known)
            } else {
                Step::Segment
            }));
        }
        Self { path, parameters: Vec::new() }
    }

    pub(super) fn is_literal(&self) -> bool {
        self.parameters.is_empty() && self.path.iter().all(|step| matches!(step, Step::Literal(_)))
    }

    pub(super) fn example(&self, filler: &str) -> String {
        let something = if filler.is_empty() { "x" } else { filler };
        let segments = self.path.iter().map(|step| match step {
            Step::Literal(text) => String::from_utf8_lossy(text).into_owned(),
            Step::Segment | Step::Segments => something.to_owned(),
            Step::Tail(text) => String::from_utf8_lossy(text).into_owned() + filler,
        });
        let pieces = self
            .parameters
            .iter()
            .map(|it| format!("{}={}", it.name, it.value.as_deref().unwrap_or(something)));
        let (path, query) =
            (segments.collect::<Vec<_>>().join("/"), pieces.collect::<Vec<_>>().join("&"));
        format!("/{path}{}{query}", if query.is_empty() { "" } else { "?" })
    }

    pub(super) fn capture<'a>(
        &self,
        path: &'a [u8],
        sent: &'a [u8],
        captures: &mut Captures<'a>,
    ) -> Option<()> {
        self.capture_path(path, captures)?;
        captures.beyond_path = Some((captures.len, SEGMENT));
        for Parameter { name, value: wanted } in &self.parameters {
            let piece = query::pieces(sent).rfind(|it| query::same(it.name, name.as_bytes()))?;
            match wanted {
                Some(wanted) => query::same(piece.value?, wanted.as_bytes()).then_some(())?,
                None => captures.push(piece.value?)?,
            }
        }
        Some(())
    }

    fn capture_path<'a>(&self, mut path: &'a [u8], captures: &mut Captures<'a>) -> Option<()> {
        for (index, step) in self.path.iter().enumerate() {
            path = match step {
                Step::Literal(text) => next_segment(path).filter(|(segment, _)| segment == text)?.1,
                Step::Segment => {
                    let (segment, rest) = next_segment(path).filter(|(it, _)| !it.is_empty())?;
                    captures.push(segment)?;
                    rest
                }
                Step::Segments => {
                    let whole = path.strip_suffix(b"/").unwrap_or(path);
                    let after = self.path.len() - index - 1;
                    let cut = memchr::memrchr_iter(b'/', whole).nth(after.checked_sub(1)?)?;
                    captures.push(path.get(1..cut).unwrap_or_default())?;
                    &path[cut..]
                }
                Step::Tail(text) => {
                    let tail = path.get(1..).unwrap_or_default().strip_prefix(text.as_slice())?;
                    let joined = tail.strip_prefix(b"/").filter(|_| !text.is_empty());
                    return captures.push(joined.unwrap_or(tail));
                }
            };
        }
        next_segment(path).is_none().then_some(())
    }
}
