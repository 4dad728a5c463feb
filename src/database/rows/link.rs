//! A row of `links`, and its translations. Anyone may have typed it, so its text is unchecked.

use jiff::Timestamp;
use percent_encoding::percent_encode_byte;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokio_postgres::types::{ToSql, Type};
use uuid::Uuid;

use crate::link::{
    DomainRecord, LinkBots, Matching, Moment, Record, fields::HIDDEN_PASSWORD, routing::Choice,
    text,
};

/// The column's words for each of [`LinkBots::ALL`].
const BOT_BLOCKING: [&str; 3] = ["inherit", "off", "on"];

/// The columns that an owner sets.
pub const OWN_COLUMNS: &str = "domain_id, alias, primary_url, redirect_status, status, starts_at, \
    expires_at, expired_url, forward_query, forward_path, title, tags, matching, \
    rules, split, fallback_url, bot_blocking, password_hash, require_signature, max_clicks, one_time, confirm";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LinkRow {
    pub id: Uuid,
    pub domain_id: Uuid,
    /// From `domains`; `None` on the default one.
    #[serde(skip_serializing)]
    pub host: Option<String>,
    pub alias: String,
    pub(super) primary_url: Option<String>,
    pub(super) redirect_status: u16,
    pub(super) status: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) starts_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) expires_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) expired_url: Option<String>,
    pub(super) forward_query: bool,
    pub(super) forward_path: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    title: Option<String>,
    tags: Vec<Option<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    created_at: Option<Timestamp>,
    matching: Matching,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rules: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub split: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fallback_url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) password_hash: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) max_clicks: Option<i64>,
    pub(super) bot_blocking: String,
    pub(super) require_signature: bool,
    pub(super) one_time: bool,
    pub(super) confirm: bool,
    /// From `link_click_budget`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consumed: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rotation: Option<i64>,
    /// What a lookup reads in place of the hash.
    #[serde(skip_serializing)]
    pub(super) has_password: bool,
    #[serde(skip_serializing)]
    pub lookup_key: String,
    #[serde(skip_serializing)]
    pub(super) covers_subtree: bool,
    /// In a database whose clicks name their target by an id, that id for each target.
    #[serde(skip)]
    pub target_ids: Vec<(Choice, Uuid)>,
}

impl LinkRow {
    pub fn new(record: Record, lookup_key: String, domain_id: Uuid, matching: Matching) -> Self {
        let (source, controls) = (record.source, record.controls.map(|it| *it).unwrap_or_default());
        // An alias is stored without its slash, unless another follows it.
        let alias = source.path.strip_prefix('/').filter(|rest| !rest.starts_with('/'));
        Self {
            id: Moment::now().new_id(),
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
            rules: Some(json!(controls.rules)).filter(|_| !controls.rules.is_empty()),
            split: controls.split.map(|split| json!(split)),
            fallback_url: controls.fallback.map(String::from),
            bot_blocking: BOT_BLOCKING[controls.bots as usize].to_owned(),
            has_password: controls.password_hash.is_some(),
            password_hash: controls.password_hash.map(String::from),
            require_signature: controls.require_signature,
            max_clicks: controls.max_clicks,
            one_time: controls.one_time,
            confirm: controls.confirm,
            consumed: controls.consumed,
            rotation: controls.rotation,
            covers_subtree: false,
            target_ids: Vec::new(),
        }
    }

    /// What no two rows share.
    pub fn path(&self) -> (Uuid, &str) {
        (self.domain_id, &self.lookup_key)
    }

    pub fn answers_like(&self, other: &Self) -> bool {
        let serving = |row: &Self| Self {
            id: Uuid::nil(),
            alias: String::new(),
            title: None,
            tags: Vec::new(),
            created_at: None,
            ..row.clone()
        };
        serving(self) == serving(other)
    }

    /// With its leading slash, as it was typed.
    pub fn typed_path(&self) -> String {
        ["/", self.alias.strip_prefix('/').unwrap_or(&self.alias)].concat()
    }

    /// Spelled so that it reads back as the same key.
    pub fn source(&self) -> String {
        let path = self.alias.strip_prefix('/').unwrap_or(&self.alias);
        // Alone, a path that starts with two slashes would read as a host.
        let host = self.host.as_deref().or(path.starts_with('/').then_some(DomainRecord::DEFAULT));
        let mut source = host.map_or("/".into(), |host| format!("https://{host}/"));
        for (at, c) in path.char_indices() {
            let is_trimmed = at + c.len_utf8() == path.len() && text::is_blank(c);
            let starts_pattern = matches!(c, '*' | ':') && source.ends_with('/');
            match starts_pattern || is_trimmed || matches!(c, '?' | '#' | ' ') || c.is_control() {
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
            ("rules", json!(self.rules)),
            ("split", json!(self.split)),
            ("fallback", json!(self.fallback_url)),
            (
                "bots",
                json!(
                    Some(self.bots()).filter(|&bots| bots != LinkBots::Inherit).map(LinkBots::name)
                ),
            ),
            ("password_hash", json!(self.password_hash.as_ref().filter(|hash| !hash.is_empty()))),
            ("require_signature", json!(self.require_signature.then_some(true))),
            ("max_clicks", json!(self.max_clicks.map(|limit| limit.max(0)))),
            ("one_time", json!(self.one_time.then_some(true))),
            ("confirm", json!(self.confirm.then_some(true))),
            ("consumed", json!(self.consumed.filter(|&count| count > 0))),
            ("rotation", json!(self.rotation.filter(|&count| count > 0))),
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

    /// Only an export holds the hash. Read back, this asks for one, so no password is lost unseen.
    pub fn to_public_object(&self) -> Map<String, Value> {
        let mut object = self.to_object();
        object.entry("password_hash").and_modify(|hash| *hash = HIDDEN_PASSWORD.into());
        object
    }

    pub(super) fn bots(&self) -> LinkBots {
        BOT_BLOCKING
            .iter()
            .position(|word| *word == self.bot_blocking)
            .map_or(LinkBots::Inherit, |at| LinkBots::ALL[at])
    }
}

/// Which links to list, in the order of the index.
#[derive(Debug, Clone, Default)]
pub struct LinkPage {
    pub domain: Option<Uuid>,
    pub tag: Option<String>,
    /// The domain and key of the last link of the page before.
    pub after: (Uuid, String),
    pub limit: i64,
}

impl LinkPage {
    /// The condition on a link `l` and its `tags`, in terms of [`parameters`](Self::parameters).
    pub const FILTER: &str = "($3 IS NULL OR l.domain_id = $3) AND ($4 IS NULL OR $4 = ANY (tags))";

    /// `$1` and `$2` are where the page starts, and `$5` is its limit.
    pub fn parameters(&self) -> [(&(dyn ToSql + Sync), Type); 5] {
        [
            (&self.after.0, Type::UUID),
            (&self.after.1, Type::TEXT),
            (&self.domain, Type::UUID),
            (&self.tag, Type::TEXT),
            (&self.limit, Type::INT8),
        ]
    }
}
