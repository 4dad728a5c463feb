use crate::link::text::trim;

/// Line numbers as an editor shows them, whether lines end in LF, CRLF or CR.
pub struct Lines<'a> {
    text: &'a [u8],
    offset: usize,
    line: usize,
}

impl<'a> Lines<'a> {
    pub fn new(text: &'a str) -> Self {
        Self { text: text.as_bytes(), offset: 0, line: 1 }
    }

    /// The number of the line that holds byte `offset`. Calls with increasing offsets take one pass
    /// over the text in total.
    pub fn at(&mut self, offset: usize) -> usize {
        if offset < self.offset {
            (self.offset, self.line) = (0, 1);
        }
        let offset = offset.min(self.text.len());
        let unread = &self.text[self.offset..];
        let ends = memchr::memchr2_iter(b'\n', b'\r', &unread[..offset - self.offset]);
        self.line += ends.filter(|&at| !unread[at..].starts_with(b"\r\n")).count();
        self.offset = offset;
        self.line
    }

    /// The line on which `part`, a slice of the text, starts.
    pub fn of(&mut self, part: &str) -> usize {
        self.at(part.as_ptr().addr() - self.text.as_ptr().addr())
    }

    /// Each line that is not blank, trimmed, with its number.
    pub fn non_blank(text: &'a str) -> impl Iterator<Item = (usize, &'a str)> {
        let bytes = text.as_bytes();
        let ends = memchr::memchr2_iter(b'\n', b'\r', bytes).chain([text.len()]);
        let all = ends.scan((0, 1), |(start, number), end| {
            let line = (*number, trim(&text[*start..end]));
            *start = end + 1;
            *number += usize::from(!bytes[end..].starts_with(b"\r\n"));
            Some(line)
        });
        all.filter(|(_, line)| !line.is_empty())
    }
}
