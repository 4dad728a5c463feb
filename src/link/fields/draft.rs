//! Builds a link from fields that arrive one by one, whether from columns, keys or flags.

use serde_json::{Map, Value};

use super::{Cause, Field, FieldSet, Remark, names, warnings};
use crate::link::{Host, Invalid, Record, Source, Status, text::trim};

/// Shown in place of a password's hash wherever a link is displayed without its secrets.
pub const HIDDEN_PASSWORD: &str = "(set)";

/// What a file says about a link, besides the record itself. An import uses this to change only the
/// fields that the file names.
#[derive(Debug, Clone, Copy, Default)]
pub struct Supplied {
    /// The fields that the file has a column or a key for, even an empty one.
    pub fields: FieldSet,
    pub producer: Producer,
    /// The link has a password, but the file gives [`HIDDEN_PASSWORD`] instead of its hash.
    pub hides_password: bool,
    /// Invisible characters were trimmed from the ends of the link's source.
    pub is_trimmed: bool,
    /// The link has no source yet, and an import is to give it a random one.
    pub needs_alias: bool,
}

/// Who or what wrote the file that a link was read from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Producer {
    /// A person, or a program of which nothing is known.
    #[default]
    Written,
    /// From hopd's own JSON Lines export, where a field that is left out is unset.
    Exported,
    /// From another shortener's export, for a link on a custom domain.
    Foreign,
    /// From another shortener's export, for a link on that shortener's main host. Such a link may
    /// be imported to hopd's default domain.
    ForeignOnMainHost,
}

/// A link that is being read. It collects every error instead of stopping at the first.
#[derive(Debug, Default)]
pub struct Draft {
    record: Record,
    /// The fields that were given a value, whether or not it was valid.
    filled: FieldSet,
    errors: Vec<Remark>,
    pub supplied: Supplied,
    /// Warnings, to which the caller may add.
    pub notes: Vec<Remark>,
    /// Keys that name no field and were ignored.
    pub ignored: Vec<String>,
    /// The first ignored column or key that has a value.
    pub possible_source: Option<String>,
    /// The source as it was before invisible characters were trimmed from it, if any were.
    pub untrimmed: Option<Source>,
    /// Set if the source is the path of a health check. It is an error unless the caller takes it.
    pub reserved_source: Option<Invalid>,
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
            (Err(why), Value::Array(_) | Value::Object(_)) => self.add_error(why),
            (Err(why), _) if !names::is_harmless(name) => self.add_error(why),
            (Err(_), _) => self.set_unknown(name, value.to_string().trim_matches('"')),
            (Ok(None), _) => {}
            (Ok(Some(field)), Value::Null) => self.supplied.fields.insert(field),
            (Ok(Some(field)), Value::String(text)) => self.set(field, text),
            (Ok(Some(field)), _) => {
                let outcome = field.read(&mut self.record, value);
                self.note(field, outcome);
            }
        }
    }

    /// Handles a column or key that names no field and passed [`names::is_harmless`]. It is
    /// ignored, unless its value turns out to be a status or says that the link is closed.
    pub fn set_unknown(&mut self, name: &str, text: &str) {
        if names::may_be_status(name) && Status::parse(text).is_ok() {
            self.set(Field::Status, text);
        } else if names::says_closed(text) {
            let why = format!(
                "is not a field, and says {text:?}: use the field state, or put _ before the name to ignore it"
            );
            self.add_error(Invalid::new(name, why));
        } else {
            self.ignored.push(name.to_owned());
            self.note_ignored(name);
        }
    }

    pub fn note_ignored(&mut self, name: &str) {
        self.possible_source.get_or_insert_with(|| name.to_owned());
    }

    /// Blank text leaves the field at its default.
    pub fn set(&mut self, field: Field, text: &str) {
        if field == Field::Source && trim(text) != text.trim() {
            (self.untrimmed, self.supplied.is_trimmed) = (Source::parse_any(text).ok(), true);
        }
        let text = trim(text);
        self.supplied.fields.insert(field);
        if !text.is_empty() {
            let outcome = field.parse(&mut self.record, text);
            if field == Field::Source && outcome.is_ok() {
                self.notes.extend(warnings::about_source(text, &self.record.source));
                self.reserved_source =
                    self.record.source.is_health_check().then(|| Source::reserved(text));
            }
            self.note(field, outcome);
        }
    }

    /// Gives the source a host. It is an error if the source names another.
    pub fn put_on(&mut self, host: Result<Host, Invalid>) {
        match host {
            Ok(host) if self.record.source.host.as_ref().is_some_and(|own| *own != host) => {
                self.add_error("the source and the domain name different hosts")
            }
            Ok(host) => {
                if let Some(untrimmed) = &mut self.untrimmed {
                    untrimmed.host = Some(host.clone());
                }
                self.record.source.host = Some(host);
            }
            Err(why) => self.add_error(why),
        }
    }

    pub fn has_exported_id(&self) -> bool {
        self.record.exported_id.0.is_some()
    }

    pub fn lacks_source(&self) -> bool {
        !self.has(Field::Source)
    }

    pub fn leads_somewhere(&self) -> bool {
        self.record.status != Status::Gone
            && [Field::Target, Field::Split, Field::Fallback].into_iter().any(|it| self.has(it))
    }

    /// Whether the draft has all the fields that hopd's export writes for every link.
    pub fn looks_exported(&self) -> bool {
        [Field::Status, Field::State, Field::ForwardQuery, Field::ForwardPath, Field::CreatedAt]
            .into_iter()
            .all(|it| self.has(it))
    }

    pub fn add_error(&mut self, why: impl Into<Remark>) {
        self.errors.push(why.into());
    }

    pub fn default_status(&mut self, status: Option<Status>) {
        if let Some(status) = status.filter(|_| !self.has(Field::Status)) {
            self.record.status = status;
            self.supplied.fields.insert(Field::Status);
        }
    }

    /// About values that were accepted, but are unlikely to do what their author meant.
    pub fn warnings(&self) -> Vec<Remark> {
        self.notes.iter().cloned().chain(warnings::about(&self.record)).collect()
    }

    pub fn finish(mut self) -> Result<Record, Vec<Remark>> {
        self.errors.extend(self.reserved_source.take().map(|why| Remark::at(Field::Source, why)));
        if self.errors.is_empty() {
            self.errors.extend(self.record.complete().err());
        }
        if self.lacks_source() && !self.supplied.needs_alias {
            self.add_error(Remark::at(Field::Source, Cause::Missing));
        }
        if self.errors.is_empty() { Ok(self.record) } else { Err(self.errors) }
    }

    fn has(&self, field: Field) -> bool {
        self.filled.contains(field)
    }

    fn note(&mut self, field: Field, outcome: Result<(), Remark>) {
        let why =
            if self.has(field) { Some(Remark::at(field, "is given twice")) } else { outcome.err() };
        self.errors.extend(why);
        self.filled.insert(field);
        self.supplied.fields.insert(field);
    }
}
