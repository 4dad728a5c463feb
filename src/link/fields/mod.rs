//! The fields of a link, read the same way from a column, a key or a flag.

pub mod names;
mod warnings;

use serde::Deserialize;
use serde_json::{Map, Value};
use uuid::Uuid;

use super::{
    Controls, Invalid, LinkBots, Moment, PasswordHash, Record, Source, State, Status, Target,
    routing::{MAX_RULES, Rule, Split},
    text::{trim, whole_number},
};

pub use names::{Field, FieldSet};

/// Stands for a password's hash wherever a link is shown without its secrets.
pub const HIDDEN_PASSWORD: &str = "(set)";

/// What a file says of a link besides its record. An import needs it to change no more than was named.
#[derive(Debug, Clone, Copy, Default)]
pub struct Supplied {
    /// Those that the file has a column or a key for, even an empty one.
    pub fields: FieldSet,
    pub kind: Producer,
    /// The id that its clicks are stored under.
    pub link_id: Option<Uuid>,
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
#[derive(Debug)]
pub struct Draft {
    record: Record,
    /// The fields that were given a value, readable or not.
    filled: FieldSet,
    faults: Vec<Invalid>,
    pub given: Supplied,
    /// What is taken, but is unlikely to do what its author meant.
    pub doubts: Vec<Invalid>,
    /// Keys that are no fields, and were passed over.
    pub ignored: Vec<String>,
    /// The source with the invisible characters that were trimmed from it.
    pub untrimmed: Option<Source>,
}

impl Default for Draft {
    fn default() -> Self {
        let unset = Source { host: None, path: String::new() };
        Self {
            record: Record::new(unset, Status::FOUND),
            filled: FieldSet::default(),
            faults: Vec::new(),
            given: Supplied::default(),
            doubts: Vec::new(),
            ignored: Vec::new(),
            untrimmed: None,
        }
    }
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
            (Ok(Some(field)), Value::Null) => self.given.fields.insert(field),
            (Ok(Some(field)), Value::String(text)) => self.set(field, text),
            (Ok(Some(field)), Value::Bool(_) | Value::Number(_)) => {
                self.set(field, &value.to_string())
            }
            (Ok(Some(field)), _) => {
                let outcome = self.assign_nested(field, value);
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
            (self.untrimmed, self.given.is_trimmed) = (Source::parse_any(text).ok(), true);
        }
        let text = trim(text);
        self.given.fields.insert(field);
        if !text.is_empty() {
            let outcome = self.assign(field, text);
            self.note(field, outcome);
        }
    }

    pub fn lacks_source(&self) -> bool {
        !self.has(Field::Source)
    }

    /// Whether it has all that every exported link has.
    pub fn looks_exported(&self) -> bool {
        use Field::*;
        [Status, State, ForwardQuery, ForwardPath, CreatedAt].into_iter().all(|it| self.has(it))
    }

    pub fn fault(&mut self, why: Invalid) {
        self.faults.push(why);
    }

    pub fn default_status(&mut self, status: Option<Status>) {
        if let Some(status) = status.filter(|_| !self.has(Field::Status)) {
            self.record.status = status;
            self.given.fields.insert(Field::Status);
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
        self.given.fields.insert(field);
    }

    fn assign(&mut self, field: Field, text: &str) -> Result<(), Invalid> {
        let record = &mut self.record;
        if text.contains('\0') {
            return Err(Invalid("holds a NUL".into()));
        }
        self.doubts.extend(
            warnings::about(field, text)
                .map(|why| Invalid(format!("{} {}", field.name(), Invalid::new(text, why)))),
        );
        match field {
            Field::Source => record.source = Source::parse(text)?,
            Field::Target => record.target = Some(Target::parse(text)?),
            Field::Status => record.status = Status::parse(text)?,
            Field::State => record.state = State::parse(text)?,
            Field::StartsAt => record.starts_at = Some(Moment::parse(text)?),
            Field::ExpiresAt => record.expires_at = Some(Moment::parse(text)?),
            Field::ExpiredTarget => record.expired_target = Some(Target::parse(text)?),
            Field::ForwardQuery => record.forward_query = boolean(text)?,
            Field::ForwardPath => record.forward_path = boolean(text)?,
            Field::Title => record.title = Some(text.to_owned()),
            Field::Tags if let Ok(list @ Value::Array(_)) = serde_json::from_str(text) => {
                self.assign_nested(field, &list)?
            }
            Field::Tags => {
                let tags = text.split([',', '|']).map(str::trim).filter(|tag| !tag.is_empty());
                record.tags = tags.map(str::to_owned).collect();
            }
            Field::CreatedAt => record.created_at = Some(Moment::parse(text)?),
            Field::Rules | Field::Split => {
                let value = serde_json::from_str(text)
                    .map_err(|error| Invalid(format!("is not JSON: {error}")))?;
                self.assign_nested(field, &value)?;
            }
            Field::Fallback => self.controls().fallback = Some(Target::parse(text)?),
            Field::Bots => self.controls().bots = LinkBots::parse(text)?,
            Field::PasswordHash => self.controls().password_hash = Some(PasswordHash::parse(text)?),
            Field::RequireSignature => self.controls().require_signature = boolean(text)?,
            Field::MaxClicks => self.controls().max_clicks = Some(count(text)?),
            Field::OneTime => self.controls().one_time = boolean(text)?,
            Field::Confirm => self.controls().confirm = boolean(text)?,
            Field::Consumed => self.controls().consumed = Some(count(text)?),
            Field::Rotation => self.controls().rotation = Some(count(text)?),
            // A spreadsheet may have a column of this name with ids of its own.
            Field::LinkId => self.given.link_id = text.parse().ok(),
        }
        Ok(())
    }

    fn controls(&mut self) -> &mut Controls {
        self.record.controls.get_or_insert_default()
    }

    fn assign_nested(&mut self, field: Field, value: &Value) -> Result<(), Invalid> {
        match field {
            Field::Tags => {
                let tags = Vec::<String>::deserialize(value)
                    .ok()
                    .filter(|tags| !tags.concat().contains('\0'));
                self.record.tags = tags.ok_or_else(|| Invalid("must be a list of text".into()))?;
                Ok(())
            }
            Field::Rules => {
                let rules = value.as_array().filter(|rules| rules.len() <= MAX_RULES);
                let rules = rules.ok_or_else(|| {
                    Invalid(format!("must be a list, in [ ], of at most {MAX_RULES}"))
                })?;
                let read = |(number, rule)| {
                    Rule::read(rule).map_err(|why| Invalid(format!("#{number} {why}")))
                };
                self.controls().rules = (1..).zip(rules).map(read).collect::<Result<_, _>>()?;
                Ok(())
            }
            Field::Split => Split::read(value).map(|split| self.controls().split = Some(split)),
            _ => Err(Invalid("must be a single value".into())),
        }
    }
}

fn count(text: &str) -> Result<i64, Invalid> {
    let count = whole_number(text).filter(|count| *count >= 0);
    count.ok_or_else(|| Invalid::new(text, "is not a whole number"))
}

pub fn boolean(text: &str) -> Result<bool, Invalid> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "on" | "1" => Ok(true),
        "false" | "f" | "no" | "n" | "off" | "0" => Ok(false),
        _ => Err(Invalid::new(text, "is not true or false")),
    }
}
