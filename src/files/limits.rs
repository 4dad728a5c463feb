//! Limits that are checked while a file is being read, before it has cost much time or memory.

use bytesize::ByteSize;

use super::dialects::{Format, MAX_ERRORS, ReadOptions, read};
use crate::link::{Invalid, fields::Cause};

pub(super) const MAX_LINE_BYTES: usize = 4 << 20;
/// The number of columns that Excel allows.
pub(super) const MAX_CELLS: usize = 16_384;
/// The longest allowed run of nothing but separators and white space. The million empty rows that
/// Excel can save stay below this.
const MAX_BLANK_BYTES: usize = 64 << 20;
/// Once a file exceeds `LARGE_FILE_BYTES`, its first `HEAD_BYTES` are parsed. If they show that it
/// is the wrong kind of file, the rest is not read.
const LARGE_FILE_BYTES: usize = 8 << 20;
const HEAD_BYTES: usize = 1 << 20;

/// Checks a file chunk by chunk, and keeps only its first `HEAD_BYTES`.
pub struct FileLimits {
    options: ReadOptions,
    head: Vec<u8>,
    bytes: usize,
    line: usize,
    /// The length so far of the unfinished line or entry.
    line_bytes: usize,
    /// The length of the current run of blank chunks.
    blank_bytes: usize,
}

impl FileLimits {
    pub fn new(options: ReadOptions) -> Self {
        Self { options, head: Vec::new(), bytes: 0, line: 1, line_bytes: 0, blank_bytes: 0 }
    }

    pub fn check_size(&self, bytes: u64) -> Result<(), Invalid> {
        let max = self.options.max_bytes as u64;
        if bytes <= max {
            return Ok(());
        }
        Err(Invalid(format!(
            "it is larger than {}; split it, or raise --max-file-size",
            ByteSize(max)
        )))
    }

    /// Checks the next chunk. It must be shorter than `MAX_LINE_BYTES`, because a line that lies
    /// within one chunk is not measured.
    pub fn check(&mut self, chunk: &[u8]) -> Result<(), Invalid> {
        self.head.extend(chunk.iter().take(HEAD_BYTES - self.head.len()));
        let was_small = self.bytes <= LARGE_FILE_BYTES;
        self.bytes += chunk.len();
        self.check_size(self.bytes as u64)?;
        // A workbook is compressed, so its other limits are checked as it is unpacked.
        if self.options.format == Format::Xlsx {
            return Ok(());
        }
        self.check_line(chunk)?;
        let is_blank = chunk.iter().all(|byte| b",;|\" \t\r\n\0".contains(byte));
        self.blank_bytes = if is_blank { self.blank_bytes + chunk.len() } else { 0 };
        if self.blank_bytes > MAX_BLANK_BYTES {
            return Err(Invalid("it has more than 64 MiB of empty rows".into()));
        }
        if was_small && self.bytes > LARGE_FILE_BYTES { self.check_head() } else { Ok(()) }
    }

    fn check_line(&mut self, chunk: &[u8]) -> Result<(), Invalid> {
        // In formats where line breaks have no meaning, the limit applies to an entry instead of a
        // line.
        let (what, [a, b, c]) = match self.options.format {
            Format::Json | Format::Vercel | Format::Firebase => ("an entry at line", *b"}}}"),
            Format::Toml | Format::NetlifyToml => ("an entry at line", *b"}[["),
            Format::Nginx | Format::NginxConf => ("line", *b"\n\r;"),
            _ => ("line", *b"\n\r\r"),
        };
        let mut ends = memchr::memchr3_iter(a, b, c, chunk);
        let first = ends.next();
        if self.line_bytes + first.unwrap_or(chunk.len()) > MAX_LINE_BYTES {
            return Err(Invalid(format!("{what} {} is longer than the limit of 4 MiB", self.line)));
        }
        self.line_bytes = ends
            .next_back()
            .or(first)
            .map_or(self.line_bytes + chunk.len(), |end| chunk.len() - end - 1);
        self.line += memchr::memchr_iter(b'\n', chunk).count();
        Ok(())
    }

    /// Parses the start of a large file, and refuses the file if that has a NUL, no header or many
    /// errors. Truncating a valid file causes a few errors at most, and never one of these.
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
        self.head.resize(HEAD_BYTES, 0);
        match errors.first().filter(|it| {
            errors.len() >= MAX_ERRORS / 10 || matches!(it.remark.cause, Cause::NoHeader { .. })
        }) {
            Some(first) => Err(Invalid(format!(
                "it starts with errors, and the rest was not read; line {}: {}",
                first.line.unwrap_or(1),
                first.remark
            ))),
            None => Ok(()),
        }
    }
}
