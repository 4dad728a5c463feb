//! Writes a sheet's cells as CSV.

use std::{borrow::Cow, io::Cursor};

use calamine::{DataRef, Xlsx};

use super::archive::{Room, unreadable};
use crate::{
    files::{dialects::Lines, limits::MAX_CELLS},
    link::Invalid,
};

/// A date is a number of days, and Excel's last is 31 December 9999.
const DAYS: std::ops::Range<f64> = 0.0..2_958_466.0;

pub(super) struct Sheet {
    pub name: String,
    pub text: String,
    /// Each row's first line in the text, with its number in the sheet. They differ, since empty rows are left
    /// out and a cell may have several lines.
    rows: Vec<(usize, usize)>,
}

impl Sheet {
    /// Reads cell by cell, since a sheet with one cell in its far corner would not fit in memory as a grid.
    pub fn read(
        workbook: &mut Xlsx<Cursor<&[u8]>>,
        name: String,
        room: &mut Room,
    ) -> Result<Self, Invalid> {
        let mut cells = workbook.worksheet_cells_reader(&name).map_err(unreadable)?;
        let (mut text, mut starts, mut last) = (String::new(), Vec::new(), None);
        while let Some(cell) = cells.next_cell().map_err(unreadable)? {
            let (value, position @ (row, column)) =
                (text_of(cell.get_value()), cell.get_position());
            if value.is_empty() {
                continue;
            }
            if last >= Some(position) || column as usize >= MAX_CELLS {
                return Err(unreadable(format_args!(
                    "a cell of the sheet {name:?} is out of place"
                )));
            }
            let before = text.len();
            let previous = last.replace(position).filter(|it| it.0 == row).map(|it| it.1);
            if previous.is_none() {
                text.extend((before > 0).then_some('\n'));
                starts.push((text.len(), row as usize + 1));
            }
            text.extend(std::iter::repeat_n(',', (column - previous.unwrap_or(0)) as usize));
            if value.contains([',', '"', '\n', '\r']) {
                text += &format!("\"{}\"", value.replace('"', "\"\""));
            } else {
                text += &value;
            }
            room.take((text.len() - before) as u64)?;
        }
        let mut lines = Lines::new(&text);
        let rows = starts.into_iter().map(|(at, row)| (lines.at(at), row)).collect();
        Ok(Self { name, text, rows })
    }

    pub fn row_at(&self, line: usize) -> usize {
        self.rows[..self.rows.partition_point(|it| it.0 <= line)].last().map_or(1, |it| it.1)
    }
}

/// A cell's value, whatever the locale and the format that it is shown in.
fn text_of<'a>(value: &'a DataRef) -> Cow<'a, str> {
    match value {
        DataRef::Empty => "".into(),
        DataRef::SharedString(text) => (*text).into(),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
            text.into()
        }
        DataRef::Int(number) => number.to_string().into(),
        DataRef::Float(number) => number.to_string().into(),
        DataRef::Bool(flag) => flag.to_string().into(),
        DataRef::Error(error) => error.to_string().into(),
        DataRef::DateTime(time) if time.is_datetime() && DAYS.contains(&time.as_f64()) => {
            let (year, month, day, hour, minute, second, _) = time.to_ymd_hms_milli();
            let date = format!("{year:04}-{month:02}-{day:02}");
            match (hour, minute, second) {
                (0, 0, 0) => date.into(),
                _ => format!("{date} {hour:02}:{minute:02}:{second:02}").into(),
            }
        }
        DataRef::DateTime(time) => time.as_f64().to_string().into(),
    }
}
