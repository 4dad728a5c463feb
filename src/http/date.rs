use jiff::fmt::rfc2822::DateTimePrinter;

use crate::link::Moment;

const NAME: &[u8] = b"Date: ";

/// The `Date` header, formatted once a second.
#[derive(Debug, Default)]
pub struct DateLine {
    second: Option<i64>,
    line: Vec<u8>,
}

impl DateLine {
    /// The whole line, with its CRLF.
    pub fn at(&mut self, now: Moment) -> &[u8] {
        if self.second.replace(now.seconds()) != Some(now.seconds()) {
            NAME.clone_into(&mut self.line);
            match DateTimePrinter::new().print_timestamp_rfc9110(&now.timestamp(), &mut self.line) {
                Ok(()) => self.line.extend_from_slice(b"\r\n"),
                Err(_) => self.line.clear(),
            }
        }
        &self.line
    }

    pub fn value_at(&mut self, now: Moment) -> &[u8] {
        self.at(now).strip_prefix(NAME).unwrap_or_default().trim_ascii_end()
    }
}
