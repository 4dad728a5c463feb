//! What a row of the [table](super::table) gives.

use std::{borrow::Cow, sync::LazyLock};

use serde_json::Value;

use super::{Field, value::FieldValue};
use crate::link::{Invalid, Record};

/// What a field is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It names the link. The database keeps it as a domain and an alias.
    Key,
    /// It decides what visitors get.
    Answer,
    /// The same, but few links use it, so it is not shown while it has its default.
    Control,
    /// It is for the owner's own use, and changes no answer.
    Label,
    /// Visitors change it. It is stored in `link_click_budget`, not in `links`.
    Counter,
    /// Only an export has it.
    ExportOnly,
}

pub(super) struct Row {
    pub name: &'static str,
    pub help: &'static [&'static str],
    pub role: Role,
    pub column: &'static [&'static str],
    pub member: &'static dyn Member,
}

/// One member of a [`Record`], whatever its type.
pub trait Member: Sync {
    /// Sets it from text, as in a flag or a cell.
    fn parse(&self, record: &mut Record, text: &str) -> Result<(), Invalid>;
    /// Sets it from a JSON list or object.
    fn read_nested(&self, record: &mut Record, value: &Value) -> Result<(), Invalid>;
    fn to_json(&self, record: &Record) -> Value;
    fn json_schema(&self) -> Value;
    /// Stands for the value in `--help`.
    fn placeholder(&self) -> &'static str;
    /// Converts what the column holds to the field's JSON form, without checking that it can be served.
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

    fn read_nested(&self, record: &mut Record, value: &Value) -> Result<(), Invalid> {
        T::from_nested(value).map(|value| (self.set)(record, value))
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

    /// In the order that a link is shown in, which has the labels last.
    pub fn all_as_shown() -> impl Iterator<Item = Self> {
        let is_label = |field: &Self| field.role() == Role::Label;
        let shown = Self::all().filter(|field| field.role() != Role::ExportOnly);
        shown.clone().filter(move |field| !is_label(field)).chain(shown.filter(is_label))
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

    /// Its column in the table `links`, if it has one.
    pub fn column(self) -> Option<&'static str> {
        self.row().column.first().copied()
    }

    pub fn member(self) -> &'static dyn Member {
        self.row().member
    }

    /// The value of a link that does not set this field.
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

/// A set of fields.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct FieldSet(u64);

const _: () = assert!(Field::ALL.len() <= u64::BITS as usize);

impl FieldSet {
    pub fn insert(&mut self, field: Field) {
        self.0 |= 1 << field as u32;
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
