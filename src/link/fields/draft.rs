//! Builds a link from fields that arrive one by one, whether from columns, keys or flags.

use serde_json::{Map, Value};

use super::{Field, FieldSet, names, warnings};
use crate::link::{Invalid, Record, Source, Status, text::trim};

/// Stands for a password's hash wherever a link is shown without its secrets.
pub const HIDDEN_PASSWORD: &str = "(set)";

/// What a file says of a link besides its record. An import needs it to change no more than was named.
#[derive(Debug, Clone, Copy, Default)]
pub struct Supplied {
    /// Those that the file has a column or a key for, even an empty one.
    pub fields: FieldSet,
    pub producer: Producer,

    /// It has a password, which the file leaves out.
    pub hides_password: bool,
    /// Its source had invisible characters around it.
    pub is_trimmed: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Producer {
    #[default]
    Written,
    /// From our own JSON Lines export, where a field that is left out is unset.
    Exported,
    /// From another shortener, on a domain of its own there.
    Foreign,
    /// The same, on that shortener's main host, for which our default domain can stand.
    ForeignOnMainHost,
}

/// A link being read, which collects every fault instead of stopping at the first.
#[derive(Debug, Default)]
pub struct Draft {
    record: Record,
    /// The fields that were given a value, readable or not.
    filled: FieldSet,
    faults: Vec<Invalid>,
    pub supplied: Supplied,
    /// What is taken, but is unlikely to do what its author meant.
    pub warnings: Vec<Invalid>,
    /// Keys that are no fields, and were passed over.
    pub ignored: Vec<String>,
    /// The source with the invisible characters that were trimmed from it.
    pub untrimmed: Option<Source>,
}

impl Draft {
    pub fn from_object(object: &Map<String, Value>) -> Self {
        let mut draft = Self::default();
        for (name, value) in object {
            draft.set_named(name, value);
        }
        draft
    }

    pub fn set_named(&mut self, name: &str, value: &Value) {
        match (Field::named(name), value) {
            (Err(why), Value::Array(_) | Value::Object(_)) => self.fault(why),
            (Err(why), _) if !names::is_harmless(name) => self.fault(why),
            (Err(_), _) => self.set_unknown(name, value.to_string().trim_matches('"')),
            (Ok(None), _) => {}
            (Ok(Some(field)), Value::Null) => self.supplied.fields.insert(field),
            (Ok(Some(field)), Value::String(text)) => self.set(field, text),
            (Ok(Some(field)), Value::Bool(_) | Value::Number(_)) => {
                self.set(field, &value.to_string())
            }
            (Ok(Some(field)), _) => {
                let outcome = field.member().read_nested(&mut self.record, value);
                self.note(field, outcome);
            }
        }
    }

    /// For a column or key that is no field, and is harmless.
    pub fn set_unknown(&mut self, name: &str, text: &str) {
        match names::may_be_status(name) && Status::parse(text).is_ok() {
            true => self.set(Field::Status, text),
            false if names::says_closed(text) => self.fault(Invalid::new(name, format_args!("is not a field, and says {text:?}: use the field state, or put _ before the name to ignore it"))),
false => self.ignored.push(name.to_owned()),
        }
    }

    /// Blank text leaves the field at its default.
    pub fn set(&mut self, field: Field, text: &str) {
        if field == Field::Source && trim(text) != text.trim() {
            (self.untrimmed, self.supplied.is_trimmed) = (Source::parse_any(text).ok(), true);
        }
        let text = trim(text);
        self.supplied.fields.insert(field);
        if !text.is_empty() {
            let outcome = self.assign(field, text);
            self.note(field, outcome);
        }
    }

    pub fn has_exported_id(&self) -> bool {
        self.record.exported_id.0.is_some()
    }

    pub fn lacks_source(&self) -> bool {
        !self.has(Field::Source)
    }

    /// Whether it has all that every exported link has.
    pub fn looks_exported(&self) -> bool {
        [Field::Status, Field::State, Field::ForwardQuery, Field::ForwardPath, Field::CreatedAt]
            .into_iter()
            .all(|it| self.has(it))
    }

    pub fn fault(&mut self, why: Invalid) {
        self.faults.push(why);
    }

    pub fn default_status(&mut self, status: Option<Status>) {
        if let Some(status) = status.filter(|_| !self.has(Field::Status)) {
            self.record.status = status;
            self.supplied.fields.insert(Field::Status);
        }
    }

    pub fn finish(mut self) -> Result<Record, Vec<Invalid>> {
        if self.faults.is_empty() {
            self.faults.extend(self.record.complete().err());
        }
        if !self.has(Field::Source) {
            self.fault(Invalid("the source is missing".into()));
        }
        if self.faults.is_empty() { Ok(self.record) } else { Err(self.faults) }
    }

    fn has(&self, field: Field) -> bool {
        self.filled.contains(field)
    }

    fn note(&mut self, field: Field, outcome: Result<(), Invalid>) {
        let why =
            if self.has(field) { Some(Invalid("is given twice".into())) } else { outcome.err() };
        self.faults.extend(why.map(|why| Invalid(format!("{} {why}", field.name()))));
        self.filled.insert(field);
        self.supplied.fields.insert(field);
    }

    fn assign(&mut self, field: Field, text: &str) -> Result<(), Invalid> {
        if text.contains('\0') {
            return Err(Invalid("holds a NUL".into()));
        }
        self.warnings.extend(
            warnings::about(field, text)
                .map(|why| Invalid(format!("{} {}", field.name(), Invalid::new(text, why)))),
        );
        field.member().parse(&mut self.record, text)
    }
}
