//! The columns of `links` that hold fields, as the table of fields names them.

use std::borrow::Cow;

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{Error, IgnoredAny, MapAccess, Visitor},
};
use serde_json::Value;

use crate::link::{Record, fields::Field};

/// The columns that saving a link writes, as a list for SQL. `created_at` is left out: each
/// statement handles it separately, since a missing value means the time of the insert.
pub fn written_columns() -> String {
    let of_fields = written_fields().filter_map(Field::column);
    Vec::from_iter(["domain_id", "alias", "matching"].into_iter().chain(of_fields)).join(", ")
}

/// The fields that those columns end with.
pub fn written_fields() -> impl Iterator<Item = Field> {
    stored_fields().map(|(field, _)| field).filter(|&field| field != Field::CreatedAt)
}

/// The fields of a row, in their JSON form. They are not validated, and anyone may have written
/// them by SQL.
///
/// Only fields that differ from their default are kept, since an import may hold a million rows at
/// once.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Columns(Vec<(Field, Value)>);

impl Columns {
    pub fn of(record: &Record) -> Self {
        let mut columns = Self::default();
        stored_fields().for_each(|(field, _)| columns.set(field, field.member().to_json(record)));
        columns.0.shrink_to_fit();
        columns
    }

    pub fn get(&self, field: Field) -> &Value {
        self.iter()
            .find(|(other, _)| *other == field)
            .map_or(field.default_value(), |(_, value)| value)
    }

    pub fn set(&mut self, field: Field, value: Value) {
        self.0.retain(|(other, _)| *other != field);
        if value != *field.default_value() {
            self.0.insert(self.0.partition_point(|(other, _)| *other < field), (field, value));
        }
    }

    /// The fields that do not have their default, in the order of the table.
    pub fn iter(&self) -> impl Iterator<Item = (Field, &Value)> {
        self.0.iter().map(|(field, value)| (*field, value))
    }
}

fn stored_fields() -> impl Iterator<Item = (Field, &'static str)> {
    Field::all().filter_map(|field| Some((field, field.column()?)))
}

/// Writes an object for `jsonb_populate_record`, which treats a missing key as NULL.
impl Serialize for Columns {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let values = stored_fields()
            .map(|(field, column)| (column, field.member().to_column(self.get(field))));
        serializer.collect_map(values.filter(|(_, value)| !value.is_null()))
    }
}

/// Reads an object such as `row_to_json` returns. Columns that hold no field are ignored.
impl<'de> Deserialize<'de> for Columns {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Columns {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a row of links")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut row: A) -> Result<Self, A::Error> {
        while let Some(name) = row.next_key::<Cow<str>>()? {
            match stored_fields().find(|(_, column)| *column == name) {
                Some((field, _)) => self.set(
                    field,
                    field.member().read_column(row.next_value()?).map_err(A::Error::custom)?,
                ),
                None => _ = row.next_value::<IgnoredAny>()?,
            }
        }
        Ok(self)
    }
}
