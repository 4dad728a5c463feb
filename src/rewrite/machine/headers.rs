//! Writes the headers that the rules add to an answer.

use std::ops::Range;

use super::{Machine, Step};
use crate::{
    link::Verdict,
    rewrite::{Header, HeaderEdit},
};

impl<'r> Machine<'r, '_> {
    pub(super) fn add_headers(&mut self, verdict: Verdict) {
        let mut headers = self.server_headers.iter().chain(self.headers).peekable();
        let Some(added) = self.visit.added.filter(|_| headers.peek().is_some()) else { return };
        let is_error = !matches!(verdict, Verdict::Redirect(..) | Verdict::Page(..400));
        let mut lines = self.memory.text();
        for header in headers.filter(|it| it.is_always || !is_error) {
            _ = self.write_header(header, &mut lines.bytes);
        }
        added.set_verbatim(&lines.bytes);
        self.memory.recycle(lines);
    }

    /// A header whose value is empty, or is not printable ASCII, is left out.
    fn write_header(&mut self, header: &'r Header, lines: &mut Vec<u8>) -> Step {
        if !header.only_if.as_ref().map_or(Ok(true), |test| self.holds(test))? {
            return Ok(());
        }
        if header.edit != HeaderEdit::Add {
            self.spend(lines.len() / 16)?;
            let mut from = 0;
            while let Some(earlier) = find_line(lines, from, &header.name) {
                if header.edit == HeaderEdit::AddIfAbsent {
                    return Ok(());
                }
                from = earlier.start;
                lines.drain(earlier);
            }
        }
        let value = self.render(&header.value)?;
        let text = value.bytes.trim_ascii();
        if !text.is_empty() && text.iter().all(|byte| (b' '..=b'~').contains(byte)) {
            for piece in [header.name.as_bytes(), b": ", text, b"\r\n"] {
                lines.extend_from_slice(piece);
            }
        }
        self.memory.recycle(value);
        Ok(())
    }
}

/// The first line with this header, from the one that starts at `start` on.
fn find_line(lines: &[u8], mut start: usize, name: &str) -> Option<Range<usize>> {
    loop {
        let line = start..start + memchr::memchr(b'\n', &lines[start..])? + 1;
        if let Some((own, [b':', ..])) = lines[line.clone()].split_at_checked(name.len())
            && own.eq_ignore_ascii_case(name.as_bytes())
        {
            return Some(line);
        }
        start = line.end;
    }
}
