//! Parses the lines of one of Apache's files into a tree of directives.

use crate::{
    files::dialects::{Lines, NOT_UTF8, words::Words},
    link::Invalid,
};

/// Of sections, includes and macros together. The limit bounds the recursion of all that walks the tree.
pub(super) const MAX_DEPTH: usize = 32;
pub(super) const TOO_DEEP: &str = "sections or includes are nested too deeply";

#[derive(Debug, Clone, Default)]
pub(super) struct Directive {
    pub part: u32,
    pub line: usize,
    /// In lower case. A section's starts with `<`.
    pub name: String,
    pub written_name: String,
    pub arguments: String,
    pub body: Vec<Directive>,
    /// It is a section that the end of its file has ended.
    pub is_unclosed: bool,
}

impl Directive {
    pub fn is_section(&self) -> bool {
        self.name.starts_with('<')
    }

    fn closes(&self, section: &Self) -> bool {
        let closed = self.name.strip_prefix("</").map(|it| it.trim_end_matches('>'));
        closed.is_some() && closed == section.name.strip_prefix('<')
    }

    /// As in Apache, a quote that is left open ends with the line.
    pub fn words(&self) -> Result<Vec<String>, Invalid> {
        if self.arguments.contains('\u{fffd}') {
            return Err(Invalid(NOT_UTF8.into()));
        }
        let read =
            |quote| Words::new(&format!("{}{quote}", self.arguments), "").statement()?.1.ok();
        Ok(["", "\"", "'"].into_iter().find_map(read).unwrap_or_default())
    }

    /// Its first argument, or nothing.
    pub fn word(&self) -> String {
        self.words().ok().and_then(|it| it.into_iter().next()).unwrap_or_default()
    }

    pub fn is_on(&self) -> Result<bool, Invalid> {
        match self.word().to_ascii_lowercase().as_str() {
            word @ ("on" | "off") => Ok(word == "on"),
            _ => Err(Invalid::new(&self.written_name, "must be on or off")),
        }
    }
}

/// The error has its line.
pub(super) fn parse(part: u32, text: &str) -> Result<Vec<Directive>, (usize, Invalid)> {
    let mut open = vec![Directive::default()];
    let close = |open: &mut Vec<Directive>| {
        if let [.., outer, inner] = &mut open[..] {
            outer.body.push(std::mem::take(inner));
            open.pop();
        }
    };
    for (line, text) in joined_lines(text).filter(|it| it.1.starts_with(|c| c != '#')) {
        let text = match text.rsplit_once('>') {
            Some((inside, _)) if text.starts_with('<') => inside,
            _ => &text,
        };
        let (word, arguments) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
        let (name, arguments) = (word.to_ascii_lowercase(), arguments.trim().into());
        let directive = Directive {
            part,
            line,
            name,
            written_name: word.into(),
            arguments,
            ..Directive::default()
        };
        match &mut open[..] {
            [.., inner] if directive.closes(inner) => close(&mut open),
            _ if word.starts_with("</") => {
                return Err((
                    line,
                    Invalid::new(&format!("{word}>"), "does not close the section that is open"),
                ));
            }
            all if directive.is_section() && all.len() > MAX_DEPTH => {
                return Err((line, Invalid(TOO_DEEP.into())));
            }
            [.., inner] if !directive.is_section() => inner.body.push(directive),
            _ => open.push(directive),
        }
    }
    while let [_, .., inner] = &mut open[..] {
        inner.is_unclosed = true;
        close(&mut open);
    }
    Ok(open.swap_remove(0).body)
}

/// A line that ends in a backslash goes on in the next, even in the middle of a word.
fn joined_lines(text: &str) -> impl Iterator<Item = (usize, String)> {
    let mut lines = Lines::non_blank(text).peekable();
    std::iter::from_fn(move || {
        let (first, start) = lines.next()?;
        let (mut joined, mut last) = (start.to_owned(), first);
        while joined.ends_with('\\') {
            joined.pop();
            let Some((_, next)) = lines.next_if(|it| it.0 == last + 1) else { break };
            let is_indented =
                !text[..next.as_ptr().addr() - text.as_ptr().addr()].ends_with(['\n', '\r']);
            joined.extend([if is_indented { " " } else { "" }, next]);
            last += 1;
        }
        Some((first, joined))
    })
}
