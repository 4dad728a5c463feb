//! The tables, keys, indexes, functions and triggers that each version of the schema has.
//!
//! `migrations/list-parts` makes the list from the migrations, and a test fails when it is stale.

use std::{ops::Range, sync::LazyLock};

use serde::Deserialize;

pub(super) static PARTS: LazyLock<Vec<Part>> = LazyLock::new(|| {
    let list = include_str!("../../../migrations/parts.tsv").as_bytes();
    let mut reader = csv::ReaderBuilder::new().delimiter(b'\t').quoting(false).from_reader(list);
    reader.deserialize().collect::<Result<_, _>>().expect("a test reads the same list")
});

#[derive(Debug, Deserialize)]
pub(super) struct Part {
    since: i32,
    #[serde(deserialize_with = "csv::invalid_option")]
    until: Option<i32>,
    pub kind: Kind,
    /// The table that a key, an index or a trigger is on.
    pub table: String,
    pub name: String,
    /// How to make a key, an index or a trigger.
    pub definition: String,
}

/// In the order in which parts can be made.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    Table,
    Sequence,
    Function,
    /// A primary key or a unique constraint.
    Key,
    Index,
    #[serde(rename = "foreign key")]
    ForeignKey,
    Trigger,
    /// A trigger that `session_replication_role` does not switch off.
    #[serde(rename = "always trigger")]
    AlwaysTrigger,
}

impl Part {
    pub fn versions(&self) -> Range<i32> {
        self.since..self.until.unwrap_or(i32::MAX)
    }
}

pub(super) fn of_version(version: i32) -> impl Iterator<Item = &'static Part> {
    PARTS.iter().filter(move |part| part.versions().contains(&version))
}

/// A query for those of `parts` that the database lacks. Its columns are `n`, the part's place among
/// them from 1 on, and `name`.
pub(super) fn missing_sql<'a>(parts: impl IntoIterator<Item = &'a Part>) -> String {
    let (kinds, tables, names): (Vec<_>, Vec<_>, Vec<_>) = parts
        .into_iter()
        .map(|part| {
            let kind = match part.kind {
                Kind::Table | Kind::Sequence => "r",
                Kind::Function => "f",
                Kind::Key | Kind::Index => "i",
                Kind::ForeignKey => "c",
                Kind::Trigger | Kind::AlwaysTrigger => "t",
            };
            (kind, part.table.as_str(), part.name.as_str())
        })
        .collect();
    let [kinds, tables, names] =
        [kinds, tables, names].map(|it| format!("string_to_array('{}', '|')", it.join("|")));
    // An index of a partitioned table is valid only once every partition has its own.
    format!(
        "SELECT n, name FROM unnest({kinds}, {tables}, {names}) WITH ORDINALITY part(kind, on_table, name, n)
         WHERE CASE kind WHEN 'r' THEN to_regclass(name) IS NULL WHEN 'f' THEN to_regprocedure(name) IS NULL
             WHEN 'i' THEN (SELECT indisvalid FROM pg_index WHERE indexrelid = to_regclass(part.name)) IS NOT TRUE
             WHEN 'c' THEN NOT EXISTS (SELECT FROM pg_constraint WHERE conrelid = to_regclass(on_table) AND conname = part.name::name OFFSET 0)
             ELSE NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = to_regclass(on_table) AND tgname = part.name::name OFFSET 0) END"
    )
}
