//! Excel's workbooks. Each sheet of links is read as the CSV file that it would be saved as.

mod archive;
mod sheet;

use std::{io::Cursor, ops::ControlFlow};

use calamine::{Reader, SheetType, SheetVisible, Xlsx};

use self::sheet::Sheet;
use super::{Format, ReadOptions, Sink, delimited};
use crate::{
    files::Problem,
    link::{Invalid, fields::Cause},
};

pub(super) fn read(bytes: &[u8], sink: &mut Sink) -> ControlFlow<()> {
    let sheets = match filled_sheets(bytes, sink) {
        Ok(sheets) => sheets,
        Err(why) => {
            sink.errors += 1;
            sink.problems.push(Problem::of_file(why));
            return ControlFlow::Break(());
        }
    };
    // A sheet of notes can look like links with no header, so it is read only for want of any other.
    let has_header = Vec::from_iter(sheets.iter().map(|it| delimited::has_header(&it.text)));
    let lacks_headers = !has_header.contains(&true);
    for (index, sheet) in sheets.iter().enumerate() {
        if has_header[index] || lacks_headers && index == 0 {
            read_sheet(sheet, sheets.len() > 1, sink)?;
        } else {
            leave_out(&sheet.name, "it has no header with a source and a target", sink);
        }
    }
    ControlFlow::Continue(())
}

/// The visible sheets that are not empty, other than those whose names mark them as notes.
fn filled_sheets(bytes: &[u8], sink: &mut Sink) -> Result<Vec<Sheet>, Invalid> {
    let mut room = archive::Room::measure(bytes, sink.options.max_bytes)?;
    let mut workbook = Xlsx::new(Cursor::new(bytes)).map_err(archive::unreadable)?;
    let (listed, mut sheets) = (workbook.sheets_metadata().to_vec(), Vec::new());
    for it in listed {
        if it.typ != SheetType::WorkSheet || it.name.starts_with(['_', '#']) {
            continue;
        }
        if it.visible == SheetVisible::Visible {
            sheets.push(Sheet::read(&mut workbook, it.name, &mut room)?);
        } else {
            leave_out(&it.name, "it is hidden", sink);
        }
    }
    sheets.retain(|it| !it.text.is_empty());
    Ok(sheets)
}

fn leave_out(name: &str, why: &str, sink: &mut Sink) {
    sink.warn_of_file(format!("the sheet {name:?} is not read, since {why}"));
}

/// Lines are the sheet's row numbers. With `is_named`, each problem also says which sheet it is in.
fn read_sheet(sheet: &Sheet, is_named: bool, sink: &mut Sink) -> ControlFlow<()> {
    let options = ReadOptions { format: Format::Csv, ..sink.options };
    let problems = super::read(sheet.text.as_bytes(), options, &mut |line, entry| {
        sink.entries += 1;
        if sink.entries > options.max_entries {
            return Err(Cause::TooManyEntries(options.max_entries).into());
        }
        (sink.accept)(sheet.row_at(line), entry)
    });
    for mut problem in problems.into_iter().filter(|it| it.remark.cause != Cause::NoLinks) {
        problem.line = problem.line.map(|it| sheet.row_at(it));
        if is_named {
            problem.remark.link = Some(format!("sheet {:?}", sheet.name));
        }
        sink.errors += usize::from(problem.is_error());
        sink.problems.push(problem);
    }
    if sink.errors < super::MAX_ERRORS { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
}
