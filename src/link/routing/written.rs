//! Routing as its owner writes it, and its compilation.

use std::collections::BTreeMap;

use jiff::{civil::Time, tz::TimeZone};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    Choice,
    conditions::{ConditionKind, MINUTES_A_DAY},
    program::{Program, StepKind},
};
use crate::link::{
    Agent, Invalid, Target,
    packing::{put, put_with},
};

/// The most rules in a link, and also the most arms in a split.
pub const MAX_RULES: usize = 100;
const MAX_VALUES: usize = 300;
const MAX_VALUE_BYTES: usize = 256;
const MAX_WEIGHT: u32 = 1_000_000;
const DAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a rule, with `when` and `target`")]
pub struct Rule {
    pub when: Conditions,
    pub target: Target,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a split, with `kind` and `arms`")]
pub struct Split {
    #[serde(default)]
    pub kind: SplitKind,
    pub arms: Vec<Arm>,
    /// A visitor stays on the arm that they first got.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sticky: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SplitKind {
    #[default]
    Weighted,
    Sequential,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an arm, with `target` and `weight`")]
pub struct Arm {
    pub target: Target,
    #[serde(skip_serializing_if = "Option::is_none")]
    weight: Option<u32>,
}

impl Arm {
    pub fn weight(&self) -> u32 {
        self.weight.unwrap_or(100)
    }
}

impl Split {
    pub fn read(value: &Value) -> Result<Self, Invalid> {
        let split = Self::deserialize(value).map_err(unreadable)?;
        if !(1..=MAX_RULES).contains(&split.arms.len()) {
            return Err(Invalid(format!("takes 1 to {MAX_RULES} arms")));
        }
        if split.arms.iter().any(|arm| arm.weight() > MAX_WEIGHT) {
            return Err(Invalid(format!("takes weights up to {MAX_WEIGHT}")));
        }
        if split.sticky && split.is_sequential() {
            return Err(Invalid("can be sticky only if it is weighted".into()));
        }
        Ok(split)
    }

    pub fn is_sequential(&self) -> bool {
        self.kind == SplitKind::Sequential
    }
}

impl Rule {
    pub fn read(value: &Value) -> Result<Self, Invalid> {
        Self::deserialize(value).map_err(unreadable)
    }
}

fn unreadable(error: serde_json::Error) -> Invalid {
    Invalid(format!("cannot be read: {}", error.to_string().replace(char::is_control, "?")))
}

/// Compiles routing to a program. Each rule comes with its position as written, so that clicks name
/// the right rule even if an earlier one is left out.
pub fn compile<'a>(
    rules: impl IntoIterator<Item = (usize, &'a Rule)>,
    split: Option<&Split>,
    fallback: Option<&Target>,
) -> Vec<u8> {
    let mut program = Vec::new();
    let mut step = |kind: StepKind, index: usize, body: &[u8], target: &Target| {
        program.extend([kind as u8, index as u8]);
        put(body, &mut program);
        put(target.as_bytes(), &mut program);
    };
    for (index, rule) in rules {
        step(StepKind::Rule, index, &rule.when.compiled, &rule.target);
    }
    if let Some(split) = split {
        let kind = match (split.kind, split.sticky) {
            (SplitKind::Sequential, _) => StepKind::Sequential,
            (SplitKind::Weighted, false) => StepKind::Weighted,
            (SplitKind::Weighted, true) => StepKind::Sticky,
        };
        for (index, arm) in split.arms.iter().enumerate() {
            step(kind, index, &arm.weight().to_le_bytes(), &arm.target);
        }
    }
    if let Some(fallback) = fallback {
        step(StepKind::Fallback, 0, &[], fallback);
    }
    program
}

/// The rules and arms that a visitor can get from these two fields of a stored link.
pub fn routes(rules: &Value, split: &Value) -> Vec<Choice> {
    let written = rules.as_array().map_or(std::slice::from_ref(rules), Vec::as_slice);
    let rules = Vec::from_iter(written.iter().take(MAX_RULES).map(|it| Rule::read(it).ok()));
    let readable = rules.iter().enumerate().filter_map(|(index, it)| Some((index, it.as_ref()?)));
    Program(&compile(readable, Split::read(split).ok().as_ref(), None)).routes().collect()
}

/// A rule's `when`: as written, and compiled.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Map<String, Value>", into = "Map<String, Value>")]
pub struct Conditions {
    written: Map<String, Value>,
    pub compiled: Vec<u8>,
}

impl From<Conditions> for Map<String, Value> {
    fn from(conditions: Conditions) -> Self {
        conditions.written
    }
}

impl TryFrom<Map<String, Value>> for Conditions {
    type Error = Invalid;

    fn try_from(written: Map<String, Value>) -> Result<Self, Invalid> {
        if let Some(unknown) =
            written.keys().find(|key| ConditionKind::ALL.iter().all(|(_, name)| name != key))
        {
            let names = ConditionKind::ALL.map(|(_, name)| name).join(", ");
            return Err(Invalid::new(unknown, format_args!("is not a condition ({names})")));
        }
        let mut compiled = Vec::new();
        for (kind, name) in ConditionKind::ALL {
            let Some(value) = written.get(name).filter(|value| !value.is_null()) else { continue };
            let body =
                compile_condition(kind, value).map_err(|why| Invalid(format!("{name} {why}")))?;
            // An empty list or object is no condition.
            if !body.is_empty() {
                compiled.push(kind as u8);
                put(&body, &mut compiled);
            }
        }
        Ok(Self { written, compiled })
    }
}

fn compile_condition(kind: ConditionKind, value: &Value) -> Result<Vec<u8>, Invalid> {
    let mut body = Vec::new();
    match kind {
        ConditionKind::Returning => body
            .push(value.as_bool().ok_or_else(|| Invalid("must be true or false".into()))?.into()),
        ConditionKind::Time => compile_window(value, &mut body)?,
        ConditionKind::Query | ConditionKind::Utm => {
            let names = BTreeMap::<String, Value>::deserialize(value)
                .map_err(|_| Invalid("must be an object of names and their values".into()))?;
            for (name, values) in names {
                let prefix = if kind == ConditionKind::Utm && !name.starts_with("utm_") {
                    "utm_"
                } else {
                    ""
                };
                put([prefix, &name].concat().as_bytes(), &mut body);
                let values = list(&values)?;
                put_with(&mut body, |body| {
                    for value in values {
                        put(value.to_lowercase().as_bytes(), body);
                    }
                });
            }
        }
        _ => {
            for value in list(value)? {
                put(normalised_value(kind, value.trim())?.as_bytes(), &mut body);
            }
        }
    }
    Ok(body)
}

/// Reads a list of strings. A single string counts as a list of one.
fn list(value: &Value) -> Result<Vec<&str>, Invalid> {
    let values = match value {
        Value::Null => Some(Vec::new()),
        Value::Array(items) => items.iter().map(Value::as_str).collect(),
        lone => lone.as_str().map(|text| vec![text]),
    };
    let is_short = |value: &&str| value.len() <= MAX_VALUE_BYTES && !value.contains('\0');
    let values = values.ok_or_else(|| Invalid("must be a list of text".into()))?;
    if values.len() > MAX_VALUES || !values.iter().all(is_short) {
        return Err(Invalid(format!(
            "takes at most {MAX_VALUES} values of {MAX_VALUE_BYTES} bytes"
        )));
    }
    Ok(values)
}

/// Returns a condition's value in lower case, or an error if no visitor could ever match it.
fn normalised_value(kind: ConditionKind, value: &str) -> Result<String, Invalid> {
    let one_of = |known: &[&str]| {
        (
            known.iter().any(|it| it.eq_ignore_ascii_case(value)),
            format!("one of {}", known.join(", ")),
        )
    };
    let is_code = |lens: std::ops::RangeInclusive<usize>, code: &str| {
        lens.contains(&code.len()) && code.bytes().all(|it| it.is_ascii_alphanumeric())
    };
    let (is_possible, expected) = match kind {
        ConditionKind::Device => one_of(Agent::DEVICES),
        ConditionKind::Browser => one_of(Agent::BROWSERS),
        ConditionKind::Os => one_of(Agent::SYSTEMS),
        ConditionKind::Country => (
            is_code(2..=2, value) && !value.eq_ignore_ascii_case("uk"),
            "an ISO code such as GB".into(),
        ),
        ConditionKind::Region => {
            (is_code(1..=3, value), "an ISO code without its country, such as ENG".into())
        }
        ConditionKind::Language => (
            value.split('-').all(|part| is_code(1..=8, part)),
            "a language such as pt or pt-BR".into(),
        ),
        ConditionKind::Referrer => (
            !value.is_empty() && value.is_ascii() && !value.contains(['/', '*', ':', ' ']),
            "a host such as news.example".into(),
        ),
        ConditionKind::Accept => (
            value.split('/').map(str::is_empty).eq([false, false])
                && !value.contains(['*', ';', ',', ' ']),
            "a media type such as text/turtle".into(),
        ),
        _ => (!value.is_empty(), "a name".into()),
    };
    if is_possible {
        Ok(value.to_lowercase())
    } else {
        Err(Invalid::new(value, format_args!("is not {expected}")))
    }
}

fn compile_window(value: &Value, body: &mut Vec<u8>) -> Result<(), Invalid> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields, expecting = "an object of days, from, to and tz")]
    struct Window {
        #[serde(default)]
        days: Value,
        from: Option<String>,
        to: Option<String>,
        tz: Option<String>,
    }

    let Window { days, from, to, tz } = Window::deserialize(value).map_err(unreadable)?;
    let mut mask = 0;
    for day in list(&days)? {
        let name = day.trim().to_ascii_lowercase();
        let bit = DAYS.iter().position(|known| name == *known || name == known[..3]);
        mask |= 1 << bit.ok_or_else(|| Invalid::new(day, "is not a day such as mon"))?;
    }
    let minute = |text: Option<String>, default: u16| match text.as_deref().map(str::trim) {
        None | Some("") => Ok(default),
        Some("24:00") => Ok(MINUTES_A_DAY),
        Some(text) => {
            match Time::strptime("%H:%M", text).or_else(|_| Time::strptime("%H:%M:00", text)) {
                Ok(time) => Ok(time.hour() as u16 * 60 + time.minute() as u16),
                Err(_) => Err(Invalid::new(text, "is not a time of day such as 18:30")),
            }
        }
    };
    let zone = tz.as_deref().map(str::trim).filter(|name| !name.is_empty()).unwrap_or("UTC");
    TimeZone::get(zone)
        .map_err(|_| Invalid::new(zone, "is not a time zone such as Europe/London"))?;
    let window = [minute(from, 0)?, minute(to, MINUTES_A_DAY)?];
    if window[0] == window[1] {
        return Err(Invalid("ends when it begins; for whole days, leave out from and to".into()));
    }
    body.push(if mask == 0 { u8::MAX } else { mask });
    body.extend(window.iter().flat_map(|it| it.to_le_bytes()));
    body.extend(zone.bytes());
    Ok(())
}
