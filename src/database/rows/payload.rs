//! From a row to the payload that the caches keep.
//!
//! A row may have been written by SQL, and hold anything. A rule, split, fallback or header that
//! cannot be read is logged and left out. Any other fault makes the link answer as a disabled one does.

use serde_json::Value;
use tracing::warn;

use super::LinkRow;
use crate::link::{
    Invalid, PasswordHash, Record, Snapshot, Status, StoredLink,
    fields::{Field, Remark, Role},
    routing::{MAX_RULES, Rule},
};

impl LinkRow {
    pub fn payload(&self, key: &str, extension: Option<&[u8]>) -> Vec<u8> {
        let record = self.to_record(key).inspect_err(|why| warn!(link = ?key, "not served: {why}"));
        // An invalid link still covers the paths below it, so that they do not fall through to
        // another link.
        let disabled = Snapshot {
            forward_path: self.columns.get(Field::ForwardPath) == true,
            ..Snapshot::DISABLED
        };
        let snapshot = record.as_ref().map_or(disabled, Record::snapshot);
        StoredLink { id: self.id, covers_subtree: self.covers_subtree, extension, snapshot }.pack()
    }

    /// Builds a record from only the fields that affect the answer.
    fn to_record(&self, key: &str) -> Result<Record, Remark> {
        let skipped = |what: &str, why: Remark| warn!(link = ?key, "{what} is skipped: {why}");
        let (mut record, mut rules) = (Record::default(), Vec::new());
        for (field, value) in self.columns.iter() {
            match field {
                _ if field.role() == Role::Label => {}
                Field::PasswordHash => {}
                // A link with status 410 may still store a target, but does not use it.
                Field::Target if self.columns.get(Field::Status) == 410 => {}
                Field::Rules => rules = readable_rules(value, skipped),
                Field::Split => field
                    .member()
                    .read_nested(&mut record, value)
                    .unwrap_or_else(|why| skipped("the split", why)),
                Field::Headers => read(field, value, &mut record)
                    .unwrap_or_else(|why| skipped("its set of headers", why)),
                Field::Fallback => read(field, value, &mut record)
                    .unwrap_or_else(|why| skipped("the fallback", why)),
                _ => read(field, value, &mut record)?,
            }
        }
        let controls = record.controls.get_or_insert_default();
        controls.password_hash = self.has_password.then(PasswordHash::withheld);
        controls.compile_with_rules(&rules);
        if record.status != Status::Gone
            && record.target.is_none()
            && !record.snapshot().program.serves_everyone()
        {
            return Err("its status and its target disagree".into());
        }
        Ok(record)
    }
}

fn read(field: Field, value: &Value, record: &mut Record) -> Result<(), Remark> {
    match value {
        // Only a URL is unset by a blank. A blank state must not count as the default, "active".
        Value::String(text)
            if matches!(field, Field::Target | Field::Fallback) && text.trim().is_empty() =>
        {
            Ok(())
        }
        Value::String(text) => Ok(field.member().parse(record, text)?),
        Value::Array(_) | Value::Object(_) => field.member().read_nested(record, value),
        other => Ok(field.member().parse(record, &other.to_string())?),
    }
}

/// Each rule that can be read, with its position among all of them.
fn readable_rules(value: &Value, skipped: impl Fn(&str, Remark)) -> Vec<(usize, Rule)> {
    let written = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    let read = |(position, rule)| {
        let rule = if position < MAX_RULES {
            Rule::read(rule)
        } else {
            Err(Invalid("is one too many".into()))
        };
        Some((
            position,
            rule.map_err(|why| skipped(&format!("rule #{}", position + 1), why.into())).ok()?,
        ))
    };
    written.iter().enumerate().take(MAX_RULES + 1).filter_map(read).collect()
}
