//! Text that remembers which of its bytes a visitor chose, so that they cannot choose where a
//! redirect leads.

use std::ops::Range;

use percent_encoding::{AsciiSet, percent_encode};

use crate::link::{Scheme, forward};

#[derive(Debug, Default)]
pub(super) struct Text {
    pub bytes: Vec<u8>,
    /// For each byte, whether it is the visitor's. The `Host` header is not counted as theirs, since
    /// a link cannot set it to anything but the host that the link leads to.
    tainted: Vec<bool>,
}

impl Text {
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn clear(&mut self) -> &mut Self {
        self.truncate(0)
    }

    pub fn truncate(&mut self, len: usize) -> &mut Self {
        self.bytes.truncate(len);
        self.tainted.truncate(len);
        self
    }

    pub fn is_tainted(&self, at: usize) -> bool {
        self.tainted[at]
    }

    pub fn trust(&mut self, part: Range<usize>) {
        self.tainted[part].fill(false);
    }

    pub fn push(&mut self, bytes: &[u8], is_tainted: bool) -> &mut Self {
        self.bytes.extend_from_slice(bytes);
        self.tainted.resize(self.bytes.len(), is_tainted);
        self
    }

    pub fn push_own(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.push(bytes.as_ref(), false)
    }

    pub fn append(&mut self, other: &Self) -> &mut Self {
        self.append_part(other, 0..other.len())
    }

    pub fn append_part(&mut self, other: &Self, part: Range<usize>) -> &mut Self {
        self.bytes.extend_from_slice(&other.bytes[part.clone()]);
        self.tainted.extend_from_slice(&other.tainted[part]);
        self
    }

    pub fn append_encoded(
        &mut self,
        other: &Self,
        part: Range<usize>,
        encoding: Encoding,
    ) -> &mut Self {
        let mut at = part.start;
        for run in percent_encode(&other.bytes[part], encoding.set).map(str::as_bytes) {
            // A run is either unchanged bytes, which may start with a literal `%`, or one escape.
            let (start, first) = (self.len(), other.bytes[at]);
            if percent_encode(&[first], encoding.set).next().is_some_and(|it| it.len() == 1) {
                self.append_part(other, at..at + run.len());
                at += run.len();
                continue;
            }
            self.push(
                if first == b' ' && encoding.has_plus { b"+" } else { run },
                other.tainted[at],
            );
            if encoding.is_lower_case {
                self.bytes[start..].make_ascii_lowercase();
            }
            at += 1;
        }
        self
    }

    /// Whether the visitor's text takes this URL out of the domain or the path that the rule wrote.
    pub fn escapes_its_rule(&self) -> bool {
        let (url, origin) = (&self.bytes[..], forward::origin(&self.bytes).len());
        let host_start = Scheme::strip(url).map(|(_, rest)| url.len() - rest.len());
        let leaves_domain = match (self.tainted[..origin].iter().rposition(|&it| it), host_start) {
            // Browsers skip an empty host, and take the path for it.
            (None, Some(start)) => start == origin,
            // They also supply the slashes that a web URL lacks.
            (None, None) => {
                [&b"http:"[..], b"https:"].iter().any(|it| it.eq_ignore_ascii_case(&url[..origin]))
                    && self.tainted.contains(&true)
            }
            (Some(_), None) => true,
            (Some(last), Some(start)) => {
                let is_in_label = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
                let own_labels = || {
                    url[last + 1..origin]
                        .split(|&byte| byte == b'.')
                        .skip(1)
                        .filter(|it| !it.is_empty())
                };
                // Anyone can register a name below the likes of `co.uk`.
                let is_registry = own_labels().next().is_some_and(|it| {
                    matches!(
                        it,
                        b"co" | b"com" | b"org" | b"net" | b"ac" | b"gov" | b"edu" | b"ne" | b"or"
                    )
                });
                own_labels().count() < 2 + usize::from(is_registry)
                    || (0..=last)
                        .any(|at| self.tainted[at] && (at < start || !is_in_label(url[at])))
            }
        };
        let (path_end, mut at) = (forward::Parts::of(url).base.len().max(origin), origin);
        leaves_domain
            || url[origin..path_end].split(|&byte| byte == b'/').any(|segment| {
                at += segment.len() + 1;
                forward::has_dot_segment(segment)
                    && self.tainted[at - 1 - segment.len()..at - 1].contains(&true)
            })
    }
}

/// A way of percent-encoding.
#[derive(Clone, Copy)]
pub(super) struct Encoding {
    pub set: &'static AsciiSet,
    pub is_lower_case: bool,
    /// A space becomes `+`.
    pub has_plus: bool,
}

impl Encoding {
    pub const fn of(set: &'static AsciiSet) -> Self {
        Self { set, is_lower_case: false, has_plus: false }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_visitor_cannot_leave_the_domain_or_the_path() {
        // The visitor's text is between bars.
        for (url, escapes) in [
            ("https://|a.b|.d.example/x", false),
            ("https://v|2|-docs.d.example", false),
            ("https://d.example|/a?b=/../c|", false),
            ("https://d.example/../|a|", false),
            ("|/a|", false),
            ("mailto:|a|", false),
            ("https://|evil.example/|.d.example/", true),
            ("https://|evil.example#|.d.example/", true),
            ("https://|a@b|.d.example/", true),
            ("https://|evil|d.example/", true),
            ("https://|evil|.co.uk/", true),
            ("https://d.example|.evil.example|", true),
            ("https://d.example:|@evil.example|", true),
            ("https:///|evil.example|", true),
            ("https:/|/a|.d.example", true),
            ("https:|/evil.example|", true),
            ("|https://evil.example|", true),
            ("|javascript:a|", true),
            ("/|/evil.example|", true),
            ("https://d.example/a/|%2e.|/b", true),
        ] {
            let mut text = Text::default();
            url.split('|')
                .enumerate()
                .for_each(|(at, it)| _ = text.push(it.as_bytes(), at % 2 == 1));
            assert_eq!(text.escapes_its_rule(), escapes, "{url}");
        }
    }
}
