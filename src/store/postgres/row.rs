//! A row of `links`, and its translations. Anyone may have typed it, so its text is unchecked.

use jiff::Timestamp;
use percent_encoding::percent_encode_byte;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use crate::formats::DomainRecord;
use crate::link::{Invalid, Matching, Moment, Record, Snapshot, State, Status, StoredLink, Target};

/// The columns that an owner sets.
pub(super) const OWN_COLUMNS: &str = "domain_id, alias, primary_url, redirect_status, status, starts_at, \
    expires_at, expired_url, forward_query, forward_path, title, tags, matching";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LinkRow {
    pub id: Uuid,
    pub domain_id: Uuid,
    /// From `domains`; `None` on the default one.
    #[serde(skip_serializing)]
    pub host: Option<String>,
    pub alias: String,
    primary_url: Option<String>,
    redirect_status: u16,
    status: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    starts_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expired_url: Option<String>,
    forward_query: bool,
    forward_path: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    title: Option<String>,
    tags: Vec<Option<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    created_at: Option<Timestamp>,
    matching: Matching,
    #[serde(skip_serializing)]
    pub lookup_key: String,
    #[serde(skip_serializing)]
    covers_subtree: bool,
}

impl LinkRow {
    pub fn new(record: Record, lookup_key: String, domain_id: Uuid, matching: Matching) -> Self {
        let Record { source, .. } = record;
        // An alias is stored without its slash, unless another follows it.
        let alias = source.path.strip_prefix('/').filter(|rest| !rest.starts_with('/'));
        Self {
            id: Uuid::now_v7(),
            domain_id,
            host: source.host.map(|host| host.as_str().to_owned()),
            alias: alias.unwrap_or(&source.path).to_owned(),
            primary_url: record.target.map(String::from),
            redirect_status: record.status.code(),
            status: record.state.name().to_owned(),
            starts_at: record.starts_at.map(Moment::timestamp),
            expires_at: record.expires_at.map(Moment::timestamp),
            expired_url: record.expired_target.map(String::from),
            forward_query: record.forward_query,
            forward_path: record.forward_path,
            title: record.title,
            tags: record.tags.into_iter().map(Some).collect(),
            created_at: record.created_at.map(Moment::timestamp),
            matching,
            lookup_key,
            covers_subtree: false,
        }
    }

    /// What no two rows share.
    pub fn path(&self) -> (Uuid, &str) {
        (self.domain_id, &self.lookup_key)
    }

    pub fn answers_like(&self, other: &Self) -> bool {
        Self { id: other.id, ..self.clone() }.payload() == other.payload()
    }

    /// Spelled so that it reads back as the same key.
    pub fn source(&self) -> String {
        let path = self.alias.strip_prefix('/').unwrap_or(&self.alias);
        // Alone, a path that starts with two slashes would read as a host.
        let host = self.host.as_deref().or(path.starts_with('/').then_some(DomainRecord::DEFAULT));
        let mut source = host.map_or("/".into(), |host| format!("https://{host}/"));
        for c in path.chars() {
            let starts_pattern = matches!(c, '*' | ':') && source.ends_with('/');
            match starts_pattern || matches!(c, '?' | '#' | ' ') || c.is_control() {
                true => source.extend(c.to_string().bytes().map(percent_encode_byte)),
                false => source.push(c),
            }
        }
        source
    }

    /// The record as files, `--json` and exports have it. Unset fields are left out.
    pub fn to_object(&self) -> Map<String, Value> {
        let fields = [
            ("source", json!(self.source())),
            ("target", json!(self.primary_url)),
            ("status", json!(self.redirect_status)),
            ("state", json!(self.status)),
            ("starts_at", json!(self.starts_at)),
            ("expires_at", json!(self.expires_at)),
            ("expired_target", json!(self.expired_url)),
            ("forward_query", json!(self.forward_query)),
            ("forward_path", json!(self.forward_path)),
            ("title", json!(self.title)),
            ("tags", self.tags.iter().flatten().map(String::as_str).collect()),
            ("created_at", json!(self.created_at)),
        ];
        let is_set = |value: &Value| {
            !value.is_null() && value.as_array().is_none_or(|list| !list.is_empty())
        };
        fields
            .into_iter()
            .filter(|(_, value)| is_set(value))
            .map(|(name, value)| (name.to_owned(), value))
            .collect()
    }

    /// A row that cannot be served answers as a disabled link does, and hides no less.
    pub(super) fn unservable_payload(&self) -> Vec<u8> {
        let snapshot = Snapshot { forward_path: self.forward_path, ..Snapshot::DISABLED };
        StoredLink { id: self.id, covers_subtree: self.covers_subtree, snapshot }.pack()
    }

    pub(super) fn payload(&self) -> Result<Vec<u8>, Invalid> {
        let parse =
            |url: &Option<String>| url.as_deref().map(|url| Target::parse(url.trim())).transpose();
        let (target, expired_target) = (parse(&self.primary_url)?, parse(&self.expired_url)?);
        let status = Status::from_code(self.redirect_status)
            .filter(|&it| (it == Status::Gone) == target.is_none());
        let snapshot = Snapshot {
            target: target.as_ref().map_or(&[], Target::as_bytes),
            status: status.ok_or_else(|| Invalid("its status and its target disagree".into()))?,
            active: State::parse(&self.status)? == State::Active,
            starts_at: self.starts_at.map(Moment::from),
            expires_at: self.expires_at.map(Moment::from),
            expired_target: expired_target.as_ref().map(Target::as_bytes),
            forward_query: self.forward_query,
            forward_path: self.forward_path,
        };
        Ok(StoredLink { id: self.id, covers_subtree: self.covers_subtree, snapshot }.pack())
    }
}
