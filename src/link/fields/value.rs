//! How each type of field is read from text or JSON, shown, described in the API, and stored.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Remark;
use crate::link::{
    HeaderSet, Invalid, LinkBots, Moment, PasswordHash, Source, State, Status, Target,
    record::ExportedId,
    routing::{MAX_RULES, Rule, Split},
    text::whole_number,
};

/// A type that a field can have. The methods mirror those of [`Member`](super::field::Member), and
/// are documented there.
pub(super) trait FieldValue: Clone + Serialize + 'static {
    const PLACEHOLDER: &'static str;
    const JSON_TYPE: &'static str = "string";

    fn from_text(text: &str) -> Result<Self, Invalid>;

    fn from_nested(_value: &Value) -> Result<Self, Remark> {
        Err("must be a single value".into())
    }

    fn to_json(&self) -> Value {
        json!(self)
    }

    /// Null is always allowed, and sets the field back to its default.
    fn json_schema() -> Value {
        json!({ "type": [Self::JSON_TYPE, "null"] })
    }

    fn read_column(stored: Value) -> Result<Value, Invalid> {
        Ok(stored)
    }

    fn to_column(value: &Value) -> Cow<'_, Value> {
        Cow::Borrowed(value)
    }
}

impl<T: FieldValue> FieldValue for Option<T> {
    const PLACEHOLDER: &'static str = T::PLACEHOLDER;

    fn from_text(text: &str) -> Result<Self, Invalid> {
        T::from_text(text).map(Some)
    }

    fn from_nested(value: &Value) -> Result<Self, Remark> {
        T::from_nested(value).map(Some)
    }

    fn json_schema() -> Value {
        T::json_schema()
    }

    fn read_column(stored: Value) -> Result<Value, Invalid> {
        if stored.is_null() { Ok(stored) } else { T::read_column(stored) }
    }
}

impl FieldValue for String {
    const PLACEHOLDER: &'static str = "TEXT";

    fn from_text(text: &str) -> Result<Self, Invalid> {
        Ok(text.to_owned())
    }
}

impl FieldValue for bool {
    const PLACEHOLDER: &'static str = "BOOL";
    const JSON_TYPE: &'static str = "boolean";

    fn from_text(text: &str) -> Result<Self, Invalid> {
        boolean(text)
    }

    /// A NULL is an error, since reading it as the default could switch a gate off.
    fn read_column(stored: Value) -> Result<Value, Invalid> {
        if stored.is_boolean() { Ok(stored) } else { Err(Invalid("is not true or false".into())) }
    }
}

/// A count, which is never negative.
impl FieldValue for i64 {
    const PLACEHOLDER: &'static str = "COUNT";
    const JSON_TYPE: &'static str = "integer";

    fn from_text(text: &str) -> Result<Self, Invalid> {
        whole_number(text)
            .filter(|count| *count >= 0)
            .ok_or_else(|| Invalid::new(text, "is not a whole number"))
    }

    fn read_column(stored: Value) -> Result<Value, Invalid> {
        Ok(stored.as_i64().unwrap_or(0).max(0).into())
    }
}

impl FieldValue for Moment {
    const PLACEHOLDER: &'static str = "TIME";

    fn from_text(text: &str) -> Result<Self, Invalid> {
        Self::parse(text)
    }

    /// Postgres gives a time in the session's zone, and hopd shows it in UTC.
    fn read_column(stored: Value) -> Result<Value, Invalid> {
        Timestamp::deserialize(stored)
            .map(|time| json!(time))
            .map_err(|error| Invalid(error.to_string()))
    }
}

/// Tags.
impl FieldValue for Vec<String> {
    const PLACEHOLDER: &'static str = "LIST";

    fn from_text(text: &str) -> Result<Self, Invalid> {
        if let Ok(list @ Value::Array(_)) = serde_json::from_str(text) {
            return Self::from_nested(&list).map_err(in_words);
        }
        Ok(text
            .split([',', '|'])
            .map(str::trim)
            .filter(|tag| !tag.is_empty())
            .map(str::to_owned)
            .collect())
    }

    fn from_nested(value: &Value) -> Result<Self, Remark> {
        let tags = Self::deserialize(value).ok().filter(|tags| !tags.concat().contains('\0'));
        tags.ok_or_else(|| "must be a list of text".into())
    }

    fn json_schema() -> Value {
        json!({ "type": ["array", "null"], "items": { "type": "string" } })
    }

    /// Skips the NULLs that a Postgres array may hold.
    fn read_column(stored: Value) -> Result<Value, Invalid> {
        let tags = stored.as_array().into_iter().flatten().filter(|tag| !tag.is_null());
        let tags =
            tags.map(|tag| tag.as_str().ok_or_else(|| Invalid("must be a list of text".into())));
        tags.collect()
    }
}

impl FieldValue for Source {
    const PLACEHOLDER: &'static str = "PATH";

    fn from_text(text: &str) -> Result<Self, Invalid> {
        Self::parse(text)
    }

    /// Null is not allowed, since a source has no default to go back to.
    fn json_schema() -> Value {
        json!({ "type": "string" })
    }
}

impl FieldValue for Target {
    const PLACEHOLDER: &'static str = "URL";

    fn from_text(text: &str) -> Result<Self, Invalid> {
        Self::parse(text)
    }
}

impl FieldValue for Status {
    const PLACEHOLDER: &'static str = "STATUS";

    fn from_text(text: &str) -> Result<Self, Invalid> {
        Self::parse(text)
    }

    fn json_schema() -> Value {
        json!({ "type": ["integer", "null"], "enum": [301, 302, 303, 307, 308, 410, null] })
    }
}

impl FieldValue for State {
    const PLACEHOLDER: &'static str = "STATE";

    fn from_text(text: &str) -> Result<Self, Invalid> {
        [Self::Active, Self::Disabled, Self::Archived]
            .into_iter()
            .find(|state| state.name().eq_ignore_ascii_case(text))
            .ok_or_else(|| Invalid::new(text, "is not active, disabled or archived"))
    }

    fn json_schema() -> Value {
        json!({ "type": ["string", "null"], "enum": ["active", "disabled", "archived", null] })
    }
}

/// Pairs of the field's value and the column's. They differ because the column says whether bot
/// blocking is on or off.
const BOT_BLOCKING: [(&str, &str); 2] = [("allow", "off"), ("block", "on")];

impl FieldValue for LinkBots {
    const PLACEHOLDER: &'static str = "POLICY";

    fn from_text(text: &str) -> Result<Self, Invalid> {
        let found = Self::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(text));
        found.ok_or_else(|| Invalid::new(text, "is not inherit, allow or block"))
    }

    fn json_schema() -> Value {
        json!({ "type": ["string", "null"], "enum": ["inherit", "allow", "block", null] })
    }

    fn read_column(stored: Value) -> Result<Value, Invalid> {
        Ok(BOT_BLOCKING
            .iter()
            .find(|(_, column)| stored == *column)
            .map_or("inherit", |(name, _)| name)
            .into())
    }

    fn to_column(value: &Value) -> Cow<'_, Value> {
        let found = BOT_BLOCKING.iter().find(|(name, _)| value == name);
        found.map_or(Cow::Borrowed(value), |(_, column)| Cow::Owned(json!(column)))
    }
}

impl FieldValue for PasswordHash {
    const PLACEHOLDER: &'static str = "HASH";

    fn from_text(text: &str) -> Result<Self, Invalid> {
        Self::parse(text)
    }

    fn read_column(stored: Value) -> Result<Value, Invalid> {
        Ok(if stored == "" { Value::Null } else { stored })
    }
}

impl FieldValue for Vec<Rule> {
    const PLACEHOLDER: &'static str = "JSON";

    fn from_text(text: &str) -> Result<Self, Invalid> {
        Self::from_nested(&parse_json(text)?).map_err(in_words)
    }

    fn from_nested(value: &Value) -> Result<Self, Remark> {
        let rules = value.as_array().filter(|rules| rules.len() <= MAX_RULES);
        let rules =
            rules.ok_or_else(|| format!("must be a list, in [ ], of at most {MAX_RULES}"))?;
        let read = |(number, rule)| {
            Rule::read(rule).map_err(|why| Remark { item: Some(number), ..why.into() })
        };
        (1..).zip(rules).map(read).collect()
    }

    fn to_json(&self) -> Value {
        if self.is_empty() { Value::Null } else { json!(self) }
    }

    fn json_schema() -> Value {
        json!({ "type": ["array", "null"], "items": { "type": "object" } })
    }
}

impl FieldValue for Split {
    const PLACEHOLDER: &'static str = "JSON";
    const JSON_TYPE: &'static str = "object";

    fn from_text(text: &str) -> Result<Self, Invalid> {
        Self::read(&parse_json(text)?)
    }

    fn from_nested(value: &Value) -> Result<Self, Remark> {
        Ok(Self::read(value)?)
    }
}

impl FieldValue for HeaderSet {
    const PLACEHOLDER: &'static str = "HEADERS";
    const JSON_TYPE: &'static str = "object";

    fn from_text(text: &str) -> Result<Self, Invalid> {
        Self::parse(text)
    }

    fn from_nested(value: &Value) -> Result<Self, Remark> {
        Ok(Self::try_from(value.clone())?)
    }

    fn to_json(&self) -> Value {
        if self.is_empty() { Value::Null } else { json!(self) }
    }
}

impl FieldValue for ExportedId {
    const PLACEHOLDER: &'static str = "ID";

    /// A spreadsheet may have a column of this name with ids of its own, so other text is ignored.
    fn from_text(text: &str) -> Result<Self, Invalid> {
        Ok(Self(text.parse().ok()))
    }
}

fn in_words(why: Remark) -> Invalid {
    Invalid(why.to_string())
}

fn parse_json(text: &str) -> Result<Value, Invalid> {
    serde_json::from_str(text).map_err(|error| Invalid(format!("is not JSON: {error}")))
}

/// Spreadsheets write TRUE and FALSE in their own language.
const TRUE_ELSEWHERE: &str = "wahr vrai verdadero verdadeiro vero waar sant sann sand tosi prawda pravda igaz doğru истина ja oui sí sì sim";
const FALSE_ELSEWHERE: &str = "falsch faux falso onwaar falskt usann falsk epätosi fałsz nepravda hamis yanliş yanlış ложь nein nee nej non não";

pub fn boolean(text: &str) -> Result<bool, Invalid> {
    let is_in = |words: &str, word: &str| words.split(' ').any(|it| it == word);
    match text.to_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "on" | "1" => Ok(true),
        "false" | "f" | "no" | "n" | "off" | "0" => Ok(false),
        word if is_in(TRUE_ELSEWHERE, word) => Ok(true),
        word if is_in(FALSE_ELSEWHERE, word) => Ok(false),
        // A spreadsheet may write 1 as `1.0`.
        word if let Some(number @ (0 | 1)) = whole_number(word) => Ok(number == 1),
        _ => Err(Invalid::new(text, "is not true or false")),
    }
}
