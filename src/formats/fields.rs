//! The fields of a link, read the same way from a column, a key or a flag.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::link::{
    Controls, Invalid, LinkBots, Moment, PasswordHash, Record, Source, State, Status, Target,
    routing::{MAX_RULES, Rule, Split},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Field {
    Source,
    Target,
    Status,
    State,
    StartsAt,
    ExpiresAt,
    ExpiredTarget,
    ForwardQuery,
    ForwardPath,
    Title,
    Tags,
    CreatedAt,
    Rules,
    Split,
    Fallback,
    Bots,
    PasswordHash,
    RequireSignature,
    MaxClicks,
    OneTime,
    Confirm,
    Consumed,
    Rotation,
}

/// Each field's own name comes before its other names.
const NAMES: &[(&str, Field)] = &[
    ("source", Field::Source),
    ("target", Field::Target),
    ("status", Field::Status),
    ("state", Field::State),
    ("starts_at", Field::StartsAt),
    ("expires_at", Field::ExpiresAt),
    ("expired_target", Field::ExpiredTarget),
    ("forward_query", Field::ForwardQuery),
    ("forward_path", Field::ForwardPath),
    ("title", Field::Title),
    ("tags", Field::Tags),
    ("created_at", Field::CreatedAt),
    ("rules", Field::Rules),
    ("split", Field::Split),
    ("fallback", Field::Fallback),
    ("bots", Field::Bots),
    ("password_hash", Field::PasswordHash),
    ("require_signature", Field::RequireSignature),
    ("max_clicks", Field::MaxClicks),
    ("one_time", Field::OneTime),
    ("confirm", Field::Confirm),
    ("consumed", Field::Consumed),
    ("rotation", Field::Rotation),
    ("alias", Field::Source),
    ("slug", Field::Source),
    ("url", Field::Target),
    ("destination", Field::Target),
];
const REMARKS: [&str; 4] = ["note", "notes", "comment", "comments"];

impl Field {
    /// The field that a column or key names, or `None` for the owner's own remarks.
    ///
    /// Any other name is refused: ignoring a mistyped `expires_at` would keep a link open.
    pub fn named(name: &str) -> Result<Option<Self>, Invalid> {
        let name = name.trim();
        if let Some(&(_, field)) = NAMES.iter().find(|(known, _)| same_name(name, known)) {
            return Ok(Some(field));
        }
        if name.starts_with(['#', '_']) || REMARKS.iter().any(|known| same_name(name, known)) {
            return Ok(None);
        }
        if same_name(name, "password") {
            return Err(Invalid::new(
                name,
                "is never stored: give password_hash, or use --password-stdin",
            ));
        }
        let known: Vec<_> =
            NAMES.iter().filter(|(name, field)| field.name() == *name).map(|it| it.0).collect();
        let help = format!("is not a field ({}); put _ before it to ignore it", known.join(", "));
        Err(Invalid::new(name, help))
    }

    pub fn name(self) -> &'static str {
        NAMES.iter().find(|(_, field)| *field == self).map_or("", |(name, _)| name)
    }
}

/// `Expires At`, `expires-at` and `expiresAt` all name `expires_at`.
fn same_name(typed: &str, known: &str) -> bool {
    let [typed, known] =
        [typed, known].map(|name| name.chars().filter(|c| !"_- \u{a0}".contains(*c)));
    typed.map(|c| c.to_ascii_lowercase()).eq(known)
}

/// A link being read, which collects every fault instead of stopping at the first.
#[derive(Debug)]
pub struct Draft {
    record: Record,
    /// A bit for each field that was given a value, readable or not.
    given: u32,
    faults: Vec<Invalid>,
}

impl Default for Draft {
    fn default() -> Self {
        let unset = Source { host: None, path: String::new() };
        Self { record: Record::new(unset, Status::FOUND), given: 0, faults: Vec::new() }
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
            (Err(why), _) => self.fault(why),
            (Ok(None), _) | (_, Value::Null) => {}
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

    /// Blank text leaves the field at its default.
    pub fn set(&mut self, field: Field, text: &str) {
        let text = text.trim();
        if !text.is_empty() {
            let outcome = self.assign(field, text);
            self.note(field, outcome);
        }
    }

    pub fn lacks_source(&self) -> bool {
        !self.has(Field::Source)
    }

    pub fn fault(&mut self, why: Invalid) {
        self.faults.push(why);
    }

    pub fn default_status(&mut self, status: Option<Status>) {
        if let Some(status) = status.filter(|_| !self.has(Field::Status)) {
            self.record.status = status;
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
        self.given & 1 << field as u32 != 0
    }

    fn note(&mut self, field: Field, outcome: Result<(), Invalid>) {
        let why =
            if self.has(field) { Some(Invalid("is given twice".into())) } else { outcome.err() };
        self.faults.extend(why.map(|why| Invalid(format!("{} {why}", field.name()))));
        self.given |= 1 << field as u32;
    }

    fn assign(&mut self, field: Field, text: &str) -> Result<(), Invalid> {
        let record = &mut self.record;
        if text.contains('\0') {
            return Err(Invalid("holds a NUL".into()));
        }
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
    let count = text.strip_suffix(".0").unwrap_or(text).parse().ok().filter(|count| *count >= 0);
    count.ok_or_else(|| Invalid::new(text, "is not a whole number"))
}

pub(super) fn boolean(text: &str) -> Result<bool, Invalid> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "on" | "1" => Ok(true),
        "false" | "f" | "no" | "n" | "off" | "0" => Ok(false),
        _ => Err(Invalid::new(text, "is not true or false")),
    }
}
