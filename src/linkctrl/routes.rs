//! Translates LinkCtrl's routing rules into hopd's rules, split and fallback, so that each matches
//! the same visitors.

use std::collections::BTreeMap;

use jiff::{civil::Time, tz::TimeZone};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tracing::warn;
use uuid::Uuid;

use crate::{
    database::LinkRow,
    link::{
        Target,
        fields::Field,
        routing::{self, Choice, Conditions, MAX_RULES},
    },
};

const LISTS: [&str; 8] =
    ["country", "region", "city", "language", "browser", "os", "device", "referrer"];
const DAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];

/// A row of `routing_rules`, with its destination.
#[derive(Debug, Deserialize)]
pub(super) struct Route {
    kind: String,
    conditions: Value,
    destination: Uuid,
    url: String,
    weight: i64,
}

/// Puts `routes`, which are in the order of evaluation, in `link`.
pub(super) fn apply(routes: &[Route], link: &mut LinkRow) {
    let (mut rules, mut arms, mut split_kind) = (Vec::new(), Vec::new(), None);

    for Route { kind, conditions, destination, url, weight } in routes.iter().take(MAX_RULES) {
        let skipped =
            |why: &dyn std::fmt::Display| warn!(link = ?link.alias, "a rule is skipped: {why}");
        if Target::parse(url.trim()).inspect_err(|why| skipped(why)).is_err() {
            continue;
        }
        let choice = match kind.as_str() {
            "match" => {
                let Ok(Some(when)) = translate(conditions).inspect_err(|why| skipped(why)) else {
                    continue;
                };
                rules.push(json!({ "when": when, "target": url.trim() }));
                Choice::Rule(routing::Route::at(rules.len() - 1))
            }
            "weighted" | "sequential" if *split_kind.get_or_insert(kind) == kind => {
                arms.push(json!({ "target": url.trim(), "weight": weight.max(&0) }));
                Choice::Arm(routing::Route::at(arms.len() - 1))
            }
            "fallback" if link.columns.get(Field::Fallback).is_null() => {
                link.columns.set(Field::Fallback, json!(url));
                Choice::Fallback
            }
            _ => continue,
        };
        link.target_ids.push((choice, *destination));
    }
    link.columns.set(Field::Rules, (!rules.is_empty()).then_some(rules).into());
    link.columns
        .set(Field::Split, split_kind.map(|kind| json!({ "kind": kind, "arms": arms })).into());
}

/// Translates a rule's conditions, or returns `None` if no visitor can match them. Unknown keys and
/// values that no visitor has are dropped, since LinkCtrl ignores them but hopd's parser would
/// refuse them.
fn translate(conditions: &Value) -> serde_json::Result<Option<Map<String, Value>>> {
    let mut when = Map::new();
    for (name, value) in Option::<Map<_, _>>::deserialize(conditions)?.unwrap_or_default() {
        let name = name.to_ascii_lowercase();
        let translated = match name.as_str() {
            _ if value.is_null() => continue,
            "returning" => Some(bool::deserialize(value)?.into()),
            "time" => Window::deserialize(value)?.translate(),
            "query" | "utm" => {
                let prefix = if name == "utm" { "utm_" } else { "" };
                let names = BTreeMap::<String, Option<Vec<String>>>::deserialize(value)?;
                Some(
                    names
                        .into_iter()
                        .map(|(name, values)| ([prefix, &name].concat(), json!(values)))
                        .collect(),
                )
            }
            list if LISTS.contains(&list) => keep(Vec::deserialize(value)?, |value| {
                value == value.trim() && Conditions::deserialize(json!({ list: value })).is_ok()
            }),
            _ => continue,
        };
        let Some(translated) = translated else { return Ok(None) };
        when.insert(name, translated);
    }
    Ok(Some(when))
}

/// Keeps the values that a visitor can have. Returns `None` if that empties the list, since an
/// empty list would match everyone.
fn keep(mut values: Vec<String>, is_possible: impl Fn(&str) -> bool) -> Option<Value> {
    let was_empty = values.is_empty();
    values.retain(|value| is_possible(value));
    (values.is_empty() == was_empty).then(|| values.into())
}

#[derive(Deserialize)]
struct Window {
    days: Option<Vec<String>>,
    from: Option<String>,
    to: Option<String>,
    tz: Option<String>,
}

impl Window {
    fn translate(self) -> Option<Value> {
        let time = |text: Option<String>| {
            let (hour, minute) = text.as_deref()?.trim().split_once(':')?;
            let time = Time::new(hour.parse().ok()?, minute.parse().ok()?, 0, 0).ok()?;
            Some(time.strftime("%H:%M").to_string())
        };
        let from = time(self.from).unwrap_or("00:00".into());
        let to = time(self.to).unwrap_or("24:00".into());
        let is_day = |day: &str| DAYS.iter().any(|it| it.eq_ignore_ascii_case(day.trim()));
        let days = keep(self.days.unwrap_or_default(), is_day)?;
        let zone = self.tz.filter(|name| TimeZone::get(name).is_ok()).unwrap_or("UTC".into());
        (from != to).then(|| json!({ "days": days, "from": from, "to": to, "tz": zone }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conditions_keep_their_meaning() {
        let all_day =
            json!({ "time": { "days": ["Mon "], "from": "00:00", "to": "24:00", "tz": "UTC" } });
        for (theirs, ours) in [
            (json!({ "country": ["UK", "ie"], "moon": 1 }), json!({ "country": ["ie"] })),
            (json!({ "browser": ["Netscape"] }), Value::Null),
            (json!({ "os": [], "city": null }), json!({ "os": [] })),
            (json!({ "utm": { "utm_x": null } }), json!({ "utm": { "utm_utm_x": null } })),
            (
                json!({ "time": { "days": ["Mon ", "monday"], "to": "24:00", "tz": "Mars/Olympus" } }),
                all_day,
            ),
            (json!({ "time": { "from": "9:00", "to": "09:00" } }), Value::Null),
        ] {
            let translated = translate(&theirs).unwrap();
            assert_eq!(json!(translated), ours, "{theirs}");
            if let Some(it) = translated {
                Conditions::try_from(it).unwrap();
            }
        }
        assert!(translate(&json!({ "country": "GB" })).is_err());
    }
}
