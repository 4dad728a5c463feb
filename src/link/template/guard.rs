//! Keeps a visitor from choosing where a redirect leads.

use super::Text;
use crate::link::{Scheme, forward};

impl Text {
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
