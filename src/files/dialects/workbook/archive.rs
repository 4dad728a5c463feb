//! A workbook is a zip archive, so its size says little of what reading it would cost. That is measured
//! first, by unpacking it without keeping anything.

use std::{
    fmt::Display,
    io::{self, BufRead, BufReader, Cursor, Read},
};

use bytesize::ByteSize;
use quick_xml::events::Event;
use zip::ZipArchive;

use crate::link::Invalid;

const MAX_UNPACKED_BYTES: u64 = 1 << 30;
/// A workbook may unpack to this many times its size, or else to `SMALL_BYTES`.
const MAX_RATIO: u64 = 100;
const SMALL_BYTES: u64 = 16 << 20;
/// The least memory that the reader takes for a string that cells share, and for a style or a sheet.
const STRING_BYTES: u64 = 24;
const RECORD_BYTES: u64 = 256;
/// Enough for the 65,000 styles that Excel allows.
const MAX_COPIED_BYTES: u64 = 256 << 20;

/// How many more bytes a workbook may take.
pub(super) struct Room {
    limit: u64,
    used: u64,
}

/// What the reader keeps or repeats, however short its XML is.
#[derive(Default)]
struct Census {
    strings: u64,
    styles: u64,
    sheets: u64,
    longest_tag: u64,
    largest_part: u64,
}

impl Room {
    /// Refuses a workbook that would cost too much. Returns the room for the text of its sheets.
    pub fn measure(bytes: &[u8], max_bytes: usize) -> Result<Self, Invalid> {
        if !bytes.starts_with(b"PK") {
            let why = "this is not an .xlsx workbook, or it has a password: save it as one, without a password";
            return Err(Invalid(why.into()));
        }
        let ceiling = MAX_UNPACKED_BYTES.min(max_bytes as u64);
        let limit = ceiling.min(SMALL_BYTES.max(bytes.len() as u64 * MAX_RATIO));
        let (mut room, mut census) = (Self { limit, used: 0 }, Census::default());
        let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(unreadable)?;
        for index in 0..archive.len() {
            // The sizes that an archive states cannot be trusted.
            let mut part = archive.by_index(index).map_err(unreadable)?.take(limit + 1);
            census.count(BufReader::new(&mut part));
            io::copy(&mut part, &mut io::sink()).map_err(unreadable)?;
            let len = limit + 1 - part.limit();
            census.largest_part = census.largest_part.max(len);
            room.take(len)?;
        }
        room.take(census.strings * STRING_BYTES)?;
        // Each style and each sheet gets a copy of the text that it refers to, such as a font's name.
        let copies = (census.styles + census.sheets) * census.longest_tag.max(RECORD_BYTES);
        // Every sheet could name the same large part, which would then be read for each.
        if copies > MAX_COPIED_BYTES || census.sheets * census.largest_part > 32 * ceiling {
            let why =
                "it has too many sheets or styles for its size; copy the links to a new workbook";
            return Err(Invalid(why.into()));
        }
        Ok(Self { limit, used: 0 })
    }

    pub fn take(&mut self, bytes: u64) -> Result<(), Invalid> {
        self.used += bytes;
        if self.used <= self.limit {
            return Ok(());
        }
        let limit = ByteSize(self.limit);
        Err(Invalid(format!(
            "it unpacks to more than its limit of {limit}; split it, or save it as CSV"
        )))
    }
}

impl Census {
    /// Stops where the part is no longer XML, as the reader would. A part may also be a picture.
    fn count(&mut self, part: impl BufRead) {
        let (mut xml, mut buffer) = (quick_xml::Reader::from_reader(part), Vec::new());
        let config = xml.config_mut();
        (config.check_end_names, config.allow_unmatched_ends) = (false, true);
        while let Some(event) = xml.read_event_into(&mut buffer).ok().filter(|it| *it != Event::Eof)
        {
            if let Event::Start(tag) | Event::Empty(tag) = event {
                self.longest_tag = self.longest_tag.max(tag.len() as u64);
                match tag.local_name().as_ref() {
                    "si" => self.strings += 1,
                    "xf" | "font" | "fill" | "border" => self.styles += 1,
                    "sheet" => self.sheets += 1,
                    _ => {}
                }
            }
            buffer.clear();
        }
    }
}

pub(super) fn unreadable(error: impl Display) -> Invalid {
    let why = error.to_string().replace(char::is_control, "?");
    Invalid(format!("this is not an .xlsx workbook that hopd can read: {why}"))
}
