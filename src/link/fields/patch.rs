//! A change to some of a link's fields. Flags, the API's bodies, the console's forms, imported rows and
//! restored versions all become one of these.

use serde_json::{Map, Value};

use super::{Field, FieldSet, HIDDEN_PASSWORD, Remark, warnings};
use crate::link::{Host, Record, text::trim};

#[derive(Debug, Clone, Default)]
pub struct Patch {
    /// The fields that are not named have their defaults.
    pub values: Record,
    pub named: FieldSet,
    /// The counters that may go down.
    pub resets: FieldSet,
    /// It has the placeholder that stands for a stored password's hash.
    pub keeps_password: bool,
    /// About the source as it was typed.
    pub source_warning: Option<Remark>,
}

impl Patch {
    /// Reads fields by any of their names.
    pub fn from_object(object: &Map<String, Value>) -> Result<Self, Vec<Remark>> {
        let mut patch = Self::default();
        let errors =
            Vec::from_iter(object.iter().filter_map(|(name, value)| match Field::named(name) {
                Ok(Some(field)) if patch.named.contains(field) => {
                    Some(Remark::at(field, "is given twice"))
                }
                Ok(field) => patch.set(field?, value).err(),
                Err(why) => Some(why.into()),
            }));
        if errors.is_empty() { Ok(patch) } else { Err(errors) }
    }

    /// Sets each of these fields, and collects the errors.
    pub fn set_all<'a>(
        &mut self,
        values: impl IntoIterator<Item = (Field, &'a Value)>,
    ) -> Result<(), Vec<Remark>> {
        let errors =
            Vec::from_iter(values.into_iter().filter_map(|(field, it)| self.set(field, it).err()));
        if errors.is_empty() { Ok(()) } else { Err(errors) }
    }

    /// Null or blank text sets the field back to its default.
    pub fn set(&mut self, field: Field, value: &Value) -> Result<(), Remark> {
        if field == Field::PasswordHash {
            self.keeps_password = value == HIDDEN_PASSWORD;
            if self.keeps_password {
                return Ok(());
            }
        }
        if self.named.contains(field) {
            field.member().reset(&mut self.values);
        }
        self.named.insert(field);
        field.read(&mut self.values, value)?;
        if let (Field::Source, Some(text)) = (field, value.as_str()) {
            self.source_warning = warnings::about_source(trim(text), &self.values.source);
        }
        Ok(())
    }

    pub fn remove(&mut self, field: Field) {
        self.named.remove(field);
        field.member().reset(&mut self.values);
    }

    pub fn has_source(&self) -> bool {
        !self.values.source.path.is_empty()
    }

    /// Gives a host to a source that is only a path.
    pub fn put_on(&mut self, host: Option<&Host>) {
        self.values.source.host = self.values.source.host.take().or(host.cloned());
    }
}
