//! What the [table](super::table) says about each field: its name, help, role, limit, column and accessor.

use std::{borrow::Cow, sync::LazyLock};

use serde_json::Value;

use super::{Field, Limit, Remark, value::FieldValue};
use crate::link::{Invalid, Record, text::trim};

/// What a field is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Identifies the link. The database stores it as a domain and an alias.
    Key,
    /// Decides what visitors get.
    Answer,
    /// Like `Answer`, but few links use it, so it is not shown while it has its default.
    Control,
    /// For the owner's own use. It changes no answer.
    Label,
    /// Changed by visits. It is stored in `link_click_budget`, not in `links`.
    Counter,
    /// Appears only in exports.
    ExportOnly,
}

/// One row of the table. `help` and `column` are optional, and so hold at most one item.
pub(super) struct Row {
    pub name: &'static str,
    pub help: &'static [&'static str],
    pub role: Role,
    pub limit: Limit,
    pub column: &'static [&'static str],
    pub member: &'static dyn Member,
}

/// One member of a [`Record`], whatever its type.
pub trait Member: Sync {
    /// Sets the member from text, such as a flag's value or a CSV cell.
    fn parse(&self, record: &mut Record, text: &str) -> Result<(), Invalid>;
    /// Sets the member from a JSON list or object.
    fn read_nested(&self, record: &mut Record, value: &Value) -> Result<(), Remark>;
    fn reset(&self, record: &mut Record);
    fn to_json(&self, record: &Record) -> Value;
    fn json_schema(&self) -> Value;
    /// The name of the value in `--help`, such as `URL`.
    fn placeholder(&self) -> &'static str;
    /// Converts what the column holds to the field's JSON form, without checking that it can be
    /// served.
    fn read_column(&self, stored: Value) -> Result<Value, Invalid>;
    fn to_column<'a>(&self, value: &'a Value) -> Cow<'a, Value>;
}

pub(super) struct Accessor<T> {
    pub get: fn(&Record) -> &T,
    pub set: fn(&mut Record, T),
}

impl<T: FieldValue> Member for Accessor<T> {
    fn parse(&self, record: &mut Record, text: &str) -> Result<(), Invalid> {
        T::from_text(text).map(|value| (self.set)(record, value))
    }

    fn read_nested(&self, record: &mut Record, value: &Value) -> Result<(), Remark> {
        T::from_nested(value).map(|value| (self.set)(record, value))
    }

    fn reset(&self, record: &mut Record) {
        (self.set)(record, (self.get)(&Record::default()).clone());
    }

    fn to_json(&self, record: &Record) -> Value {
        (self.get)(record).to_json()
    }

    fn json_schema(&self) -> Value {
        T::json_schema()
    }

    fn placeholder(&self) -> &'static str {
        T::PLACEHOLDER
    }

    fn read_column(&self, stored: Value) -> Result<Value, Invalid> {
        T::read_column(stored)
    }

    fn to_column<'a>(&self, value: &'a Value) -> Cow<'a, Value> {
        T::to_column(value)
    }
}

impl Field {
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        Self::ALL.iter().copied()
    }

    /// The fields that are displayed, in display order: labels come last.
    pub fn all_as_shown() -> impl Iterator<Item = Self> {
        let is_label = |field: &Self| field.role() == Role::Label;
        let shown = Self::all().filter(|field| field.role() != Role::ExportOnly);
        shown.clone().filter(move |field| !is_label(field)).chain(shown.filter(is_label))
    }

    pub fn counters() -> impl Iterator<Item = Self> {
        Self::all().filter(|field| field.role() == Role::Counter)
    }

    pub fn name(self) -> &'static str {
        self.row().name
    }

    /// `None` for a field that has no flag.
    pub fn help(self) -> Option<&'static str> {
        self.row().help.first().map(|help| help.trim_start())
    }

    pub fn role(self) -> Role {
        self.row().role
    }

    pub fn is_time(self) -> bool {
        matches!(self, Self::StartsAt | Self::ExpiresAt | Self::CreatedAt)
    }

    pub fn limit(self) -> Limit {
        self.row().limit
    }

    /// Its column in the table `links`, if it has one.
    pub fn column(self) -> Option<&'static str> {
        self.row().column.first().copied()
    }

    pub fn member(self) -> &'static dyn Member {
        self.row().member
    }

    /// Sets the field from text. Blank text leaves it as it is.
    pub fn parse(self, record: &mut Record, text: &str) -> Result<(), Remark> {
        match trim(text) {
            "" => Ok(()),
            text if text.contains('\0') => Err(Remark::at(self, "holds a NUL")),
            text => self.member().parse(record, text).map_err(|why| Remark::at(self, why)),
        }
    }

    /// Like [`parse`](Self::parse), from JSON.
    pub fn read(self, record: &mut Record, value: &Value) -> Result<(), Remark> {
        match value {
            Value::Null => Ok(()),
            Value::String(text) => self.parse(record, text),
            Value::Bool(_) | Value::Number(_) => self.parse(record, &value.to_string()),
            _ => self.member().read_nested(record, value).map_err(|why| Remark::at(self, why)),
        }
    }

    /// The field's value in a link that does not set it.
    pub fn default_value(self) -> &'static Value {
        static DEFAULTS: LazyLock<Vec<Value>> = LazyLock::new(|| {
            let record = Record::default();
            Field::all().map(|field| field.member().to_json(&record)).collect()
        });
        &DEFAULTS[self as usize]
    }

    fn row(self) -> &'static Row {
        &Self::ROWS[self as usize]
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct FieldSet(u64);

const _: () = assert!(Field::ALL.len() <= u64::BITS as usize);

impl FieldSet {
    pub fn insert(&mut self, field: Field) {
        self.0 |= 1 << field as u32;
    }

    pub fn remove(&mut self, field: Field) {
        self.0 &= !(1 << field as u32);
    }

    pub fn contains(self, field: Field) -> bool {
        self.0 & 1 << field as u32 != 0
    }
}

impl FromIterator<Field> for FieldSet {
    fn from_iter<I: IntoIterator<Item = Field>>(fields: I) -> Self {
        let mut set = Self::default();
        fields.into_iter().for_each(|field| set.insert(field));
        set
    }
}
