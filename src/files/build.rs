//! Builds a [`FileTable`] from the bytes of a link file.

use super::{
    Entry, Problem, Severity,
    dialects::{self, Bundle, Format, ReadOptions},
};
use crate::{
    link::{GeoLevel, Matching},
    table::{FileTable, FileTableBuilder},
    visitor::Geo,
};

/// Returns the table and every problem found. The table is `None` if any problem is an error.
/// `observe` is called with each entry and its line.
pub fn build_table(
    bytes: &[u8],
    options: ReadOptions,
    matching: Matching,
    observe: &mut dyn FnMut(usize, &Entry),
) -> (Option<FileTable>, Vec<Problem>) {
    let mut table = FileTableBuilder::new(options.matching(matching), options.subject());
    if options.format != Format::Xlsx && !bytes.is_ascii() {
        table.pasted().add_all(&encoding_rs::UTF_8.decode(bytes).0);
    }
    let mut problems = dialects::read(bytes, options, &mut |line, entry| {
        observe(line, &entry);
        match entry {
            Entry::Link(record, supplied) => {
                // JSON and TOML may have written the invisible characters as escapes.
                if supplied.is_trimmed {
                    table.pasted().add(&record.source.path);
                }
                table.add_link(line, &record)?;
            }
            Entry::Pattern(pattern) => table.add_pattern(line, pattern),
            Entry::Rule(_) => table.count_rule(),
            Entry::Rules(rules, parts) => table.set_rules(rules, parts),
            Entry::Domain(_) => return Err("a domain needs a database: use `hopd import`".into()),
        }
        Ok(())
    });
    if problems.iter().any(Problem::is_error) {
        return (None, problems);
    }
    let mut table =
        table.finish().map_err(|error| problems.push(Problem::of_file(error.to_string()))).ok();
    // The other formats with several files name them together with their rules.
    if let (Format::Vercel, Some(table)) = (options.format, &mut table) {
        table.parts = Bundle::from_bytes(bytes).unwrap_or_default().paths();
    }
    (table, problems)
}

/// A warning for each geo level (country, region or city) that the table's rules test but `geo` has
/// no data for.
pub fn unanswerable_rules(table: &FileTable, geo: Option<&Geo>) -> impl Iterator<Item = Problem> {
    GeoLevel::ALL.into_iter().filter_map(move |level| {
        let (line, why) = table.first_line_testing(level).zip(Geo::why_unavailable(geo, level))?;
        Some(Problem::at(
            line,
            Severity::Warning,
            format!("{} rules never hold: {why}", level.name()),
        ))
    })
}
