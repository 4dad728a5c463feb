//! Limits that a file is held to while it is read, before it has cost much time or memory.

use bytesize::ByteSize;

use super::dialects::{Format, MAX_ERRORS, NO_HEADER, ReadOptions, read};
use crate::link::Invalid;

pub(super) const MAX_LINE_BYTES: usize = 4 << 20;
/// As many as Excel has columns.
pub(super) const MAX_CELLS: usize = 16_384;
/// Separators and white space with nothing between. Excel's million empty rows stay below it.
const MAX_BLANK_BYTES: usize = 64 << 20;
/// A file larger than `LARGE` is not read on if its first `HEAD` bytes show that it is the wrong file.
const LARGE: usize = 8 << 20;
const HEAD: usize = 1 << 20;

/// Takes a file piece by piece, and keeps only its head.
pub struct FileLimits {
    options: ReadOptions,
    head: Vec<u8>,
    bytes: usize,
    line: usize,
    in_line: usize,
    blank: usize,
}

impl FileLimits {
    pub fn new(options: ReadOptions) -> Self {
        Self { options, head: Vec::new(), bytes: 0, line: 1, in_line: 0, blank: 0 }
    }

    pub fn check_size(&self, bytes: u64) -> Result<(), Invalid> {
        let max = self.options.max_bytes as u64;
        match bytes > max {
            true => Err(Invalid(format!(
                "it is larger than {}; split it, or raise --max-file-size",
                ByteSize(max)
            ))),
            false => Ok(()),
        }
    }

    /// `piece` is shorter than the longest line.
    pub fn check(&mut self, piece: &[u8]) -> Result<(), Invalid> {
        self.head.extend(piece.iter().take(HEAD - self.head.len()));
        let was_small = self.bytes <= LARGE;
        self.bytes += piece.len();
        self.check_size(self.bytes as u64)?;
        self.check_line(piece)?;
        let is_blank = piece.iter().all(|byte| b",;|\" \t\r\n\0".contains(byte));
        self.blank = if is_blank { self.blank + piece.len() } else { 0 };
        if self.blank > MAX_BLANK_BYTES {
            return Err(Invalid("it has more than 64 MiB of empty rows".into()));
        }
        if was_small && self.bytes > LARGE { self.check_head() } else { Ok(()) }
    }

    fn check_line(&mut self, piece: &[u8]) -> Result<(), Invalid> {
        // Where line breaks mean nothing, the limit is on an entry.
        let (what, [a, b, c]) = match self.options.format {
            Format::Json => ("an entry at line", *b"}}}"),
            Format::Toml => ("an entry at line", *b"}[["),
            Format::Nginx => ("line", *b"\n\r;"),
            _ => ("line", *b"\n\r\r"),
        };
        let mut ends = memchr::memchr3_iter(a, b, c, piece);
        let first = ends.next();
        if self.in_line + first.unwrap_or(piece.len()) > MAX_LINE_BYTES {
            return Err(Invalid(format!("{what} {} is longer than the limit of 4 MiB", self.line)));
        }
        self.in_line = ends
            .next_back()
            .or(first)
            .map_or(self.in_line + piece.len(), |end| piece.len() - end - 1);
        self.line += memchr::memchr_iter(b'\n', piece).count();
        Ok(())
    }

    /// Cutting a good file short makes a few errors at most, and none of these.
    fn check_head(&mut self) -> Result<(), Invalid> {
        let is_utf16 = encoding_rs::Encoding::for_bom(&self.head).is_some_and(|(_, len)| len == 2);
        if !is_utf16 && self.head.contains(&0) {
            return Err(Invalid("it is not text: it holds a NUL".into()));
        }
        if self.options.format == Format::Json {
            self.head.truncate(memchr::memrchr(b'}', &self.head).map_or(0, |end| end + 1));
            self.head.push(b']');
        } else {
            self.head.truncate(memchr::memrchr2(b'\n', b'\r', &self.head).unwrap_or(0));
        }
        let mut errors = read(&self.head, self.options, &mut |_, _| Ok(()));
        errors.retain(|it| it.is_error());
        self.head.resize(HEAD, 0);
        match errors.first().filter(|it| errors.len() >= MAX_ERRORS / 10 || it.message == NO_HEADER)
        {
            Some(first) => Err(Invalid(format!(
                "it starts with errors, and the rest was not read; line {}: {}",
                first.line.unwrap_or(1),
                first.message
            ))),
            None => Ok(()),
        }
    }
}
