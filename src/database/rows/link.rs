//! A link as the database holds it.

use percent_encoding::percent_encode_byte;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::{batch, columns::Columns};
use crate::link::{
    DomainRecord, Matching, Moment, Record,
    fields::{Field, HIDDEN_PASSWORD, Patch, Remark, Role},
    routing::Choice,
    text,
};

/// A row of `links`, with what is joined to it. It is read and written as JSON, by the columns'
/// names.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LinkRow {
    pub id: Uuid,
    pub domain_id: Uuid,
    /// From `domains`. `None` on the default domain.
    #[serde(skip_serializing)]
    pub host: Option<String>,
    pub alias: String,
    pub matching: Matching,
    /// The database generates it from `alias` and `matching`.
    #[serde(skip_serializing)]
    pub lookup_key: String,
    #[serde(flatten)]
    pub columns: Columns,
    /// This and `rotation` come from `link_click_budget`.
    #[serde(skip_serializing)]
    pub consumed: Option<i64>,
    #[serde(skip_serializing)]
    pub rotation: Option<i64>,
    /// A lookup reads only this flag, and not the password's hash.
    #[serde(skip_serializing)]
    pub(super) has_password: bool,
    /// See [`StoredLink::covers_subtree`](crate::link::StoredLink::covers_subtree).
    #[serde(skip_serializing)]
    pub(super) covers_subtree: bool,
    /// In a database whose clicks name their target by an id, that id for each target.
    #[serde(skip)]
    pub target_ids: Vec<(Choice, Uuid)>,
}

impl LinkRow {
    pub fn new(record: Record, lookup_key: String, domain_id: Uuid, matching: Matching) -> Self {
        let (source, controls) = (&record.source, record.controls_or_default());
        // An alias is stored without its slash, unless another slash follows it.
        let alias = source.path.strip_prefix('/').filter(|rest| !rest.starts_with('/'));
        Self {
            id: Moment::now().new_id(),
            domain_id,
            host: source.host.as_ref().map(|host| host.as_str().to_owned()),
            alias: alias.unwrap_or(&source.path).to_owned(),
            matching,
            lookup_key,
            columns: Columns::of(&record),
            consumed: controls.consumed,
            rotation: controls.rotation,
            has_password: controls.password_hash.is_some(),
            covers_subtree: false,
            target_ids: Vec::new(),
        }
    }

    /// The domain and the lookup key, which no two rows share.
    pub fn path(&self) -> (Uuid, &str) {
        (self.domain_id, &self.lookup_key)
    }

    /// Whether both links would give visitors the same answers.
    pub fn answers_like(&self, other: &Self) -> bool {
        let is_same = |field: Field| {
            field.role() == Role::Label || self.columns.get(field) == other.columns.get(field)
        };
        (self.consumed, self.rotation) == (other.consumed, other.rotation)
            && Field::all().all(is_same)
    }

    /// Checks the limits of the fields that differ from those of the link that it replaces.
    pub fn check_limits(&self, old: Option<&Self>) -> Result<(), Vec<Remark>> {
        let alias = Value::from(&*self.alias);
        let is_new = |&(field, value): &(Field, &Value)| match (old, field) {
            (None, _) => true,
            (Some(old), Field::Source) => old.alias != self.alias,
            (Some(old), _) => old.columns.get(field) != value,
        };
        let written =
            [(Field::Source, &alias)].into_iter().chain(self.columns.iter()).filter(is_new);
        let excesses = Vec::from_iter(written.filter_map(|(field, value)| {
            Some(Remark::at(field, field.limit().check(value).err()?))
        }));
        if excesses.is_empty() { Ok(()) } else { Err(excesses) }
    }

    /// Sets in `patch` those of the link's fields that are `wanted`, apart from its counters. Values that
    /// were written by SQL may be invalid.
    pub fn copy_to(
        &self,
        patch: &mut Patch,
        wanted: impl Fn(Field) -> bool,
    ) -> Result<(), Vec<Remark>> {
        let source = Value::from(self.source());
        let stored =
            Field::all().filter(|it| it.column().is_some()).map(|it| (it, self.columns.get(it)));
        patch
            .set_all([(Field::Source, &source)].into_iter().chain(stored).filter(|it| wanted(it.0)))
    }

    /// About how much memory it takes, to make batches of.
    pub fn weight(&self) -> usize {
        self.alias.len() + self.columns.iter().map(|(_, value)| batch::weight(value)).sum::<usize>()
    }

    /// The path as it was typed, with its leading slash.
    pub fn typed_path(&self) -> String {
        ["/", self.alias.strip_prefix('/').unwrap_or(&self.alias)].concat()
    }

    /// The link's source, escaped so that parsing it gives the same key again.
    pub fn source(&self) -> String {
        let path = self.alias.strip_prefix('/').unwrap_or(&self.alias);
        // Without a host before it, a path that starts with two slashes would be parsed as a host.
        let host = self.host.as_deref().or(path.starts_with('/').then_some(DomainRecord::DEFAULT));
        let mut source = host.map_or("/".into(), |host| format!("https://{host}/"));
        for (at, c) in path.char_indices() {
            let is_trimmed = at + c.len_utf8() == path.len() && text::is_blank(c);
            let starts_pattern = matches!(c, '*' | ':') && source.ends_with('/');
            if starts_pattern || is_trimmed || matches!(c, '?' | '#' | ' ') || c.is_control() {
                source.extend(c.to_string().bytes().map(percent_encode_byte))
            } else {
                source.push(c)
            }
        }
        source
    }

    /// The link's fields as files, `--json` and exports have them. Unset fields are left out.
    pub fn to_object(&self) -> Map<String, Value> {
        let value = |field: Field| match (field, self.columns.get(field)) {
            (Field::Source, _) => self.source().into(),
            (Field::Consumed, _) => json!(self.consumed.filter(|&count| count > 0)),
            (Field::Rotation, _) => json!(self.rotation.filter(|&count| count > 0)),
            (_, value) if field.role() == Role::Control && value == field.default_value() => {
                Value::Null
            }
            (_, value) => value.clone(),
        };
        let is_set = |value: &Value| {
            !value.is_null() && value.as_array().is_none_or(|list| !list.is_empty())
        };
        let fields = Field::all_as_shown().map(|field| (field, value(field)));
        fields
            .filter(|(_, value)| is_set(value))
            .map(|(field, value)| (field.name().to_owned(), value))
            .collect()
    }

    /// Like [`to_object`](Self::to_object), with a placeholder for the password's hash, which only
    /// an export shows. The placeholder is not a valid hash, so reading the object back cannot
    /// silently drop the password.
    pub fn to_public_object(&self) -> Map<String, Value> {
        let mut object = self.to_object();
        object.entry("password_hash").and_modify(|hash| *hash = HIDDEN_PASSWORD.into());
        object
    }
}
