//! A rule as the link's form shows it: a target, and conditions that are each one line of text.

use serde::Serialize;
use serde_json::{Map, Value, json};
use url::form_urlencoded;

use super::form::text;
use crate::{admin::console::form::Form, link::routing::MAX_RULES};

/// More than a rule has kinds of condition.
const MAX_CONDITIONS: usize = 32;

#[derive(Debug, Default, PartialEq, Serialize)]
pub(super) struct RuleForm {
    conditions: Vec<Condition>,
    target: String,
}

/// The kinds are those of a rule's `when`, except that `time` is three: `days`, `hours` and `tz`.
#[derive(Debug, Default, PartialEq, Serialize)]
struct Condition {
    kind: String,
    value: String,
}

impl Condition {
    fn is_blank(&self) -> bool {
        self.value.chars().all(|it| it.is_whitespace() || ",&?".contains(it))
    }
}

impl RuleForm {
    pub fn blank() -> Self {
        Self { conditions: vec![Condition::default()], target: String::new() }
    }

    pub fn of(rule: &Value) -> Self {
        let mut conditions = Vec::new();
        let mut add = |kind: &str, value: String| {
            conditions.extend((!value.is_empty()).then(|| Condition { kind: kind.into(), value }))
        };
        for (kind, value) in rule["when"].as_object().into_iter().flatten() {
            match kind.as_str() {
                "query" | "utm" => add(kind, to_query(value)),
                "returning" => {
                    add(kind, value.as_bool().map_or("", |it| if it { "yes" } else { "no" }).into())
                }
                "time" => {
                    let hours = [&value["from"], &value["to"]].map(text);
                    add("days", text(&value["days"]));
                    add(
                        "hours",
                        if hours.concat().is_empty() { String::new() } else { hours.join("-") },
                    );
                    add("tz", text(&value["tz"]));
                }
                _ => add(kind, text(value)),
            }
        }
        Self { conditions, target: text(&rule["target"]) }
    }

    /// On the page, a rule's conditions come before its target.
    pub fn read_all(form: &Form) -> Vec<Self> {
        let (mut rules, mut rule) = (Vec::new(), Self::default());
        for (name, value) in &form.0 {
            match name.as_str() {
                "condition_kind" if rule.conditions.len() < MAX_CONDITIONS => {
                    rule.conditions.push(Condition { kind: value.clone(), value: String::new() })
                }
                "condition_value" => {
                    if let Some(condition) = rule.conditions.last_mut() {
                        condition.value.clone_from(value);
                    }
                }
                "rule_target" if rules.len() <= MAX_RULES => {
                    rules.push(Self { target: value.clone(), ..std::mem::take(&mut rule) })
                }
                _ => {}
            }
        }
        rules
    }

    /// Returns the new condition's index.
    pub fn add_condition(&mut self) -> usize {
        self.conditions.push(Condition::default());
        self.conditions.len() - 1
    }

    /// Drops the conditions that have no value, but not the last of them, or the rule would take every
    /// visitor. Returns false if nothing was filled in.
    pub fn tidy(&mut self) -> bool {
        if self.lacks_condition() {
            return !self.target.trim().is_empty();
        }
        self.conditions.retain(|it| !it.is_blank());
        true
    }

    /// A rule that was stored with no condition has no input for one, and so lacks none.
    pub fn lacks_condition(&self) -> bool {
        !self.conditions.is_empty() && self.conditions.iter().all(Condition::is_blank)
    }

    /// Conditions of one kind are joined, so that any of their values matches.
    pub fn to_json(&self) -> Value {
        let mut when = Value::Object(Map::new());
        for Condition { kind, value } in &self.conditions {
            let value = value.trim();
            let list = || value.split(',').map(str::trim).filter(|it| !it.is_empty());
            match kind.as_str() {
                "query" | "utm" => {
                    for (name, value) in
                        form_urlencoded::parse(value.trim_start_matches('?').as_bytes())
                    {
                        append(
                            &mut when[kind][name.trim()],
                            Some(&*value).filter(|it| !it.is_empty()),
                        );
                    }
                }
                "returning" => {
                    when[kind] =
                        crate::link::fields::boolean(value).map_or(json!(value), Value::Bool)
                }
                "days" => append(&mut when["time"]["days"], list()),
                "hours" => {
                    let (from, to) = value.split_once(['-', '–']).unwrap_or((value, ""));
                    for (end, time) in
                        [("from", from), ("to", to)].into_iter().filter(|(_, it)| !it.is_empty())
                    {
                        when["time"][end] = time.trim().into();
                    }
                }
                "tz" => when["time"]["tz"] = value.into(),
                "time" => {}
                _ => append(&mut when[kind], list()),
            }
        }
        json!({ "when": when, "target": self.target.trim() })
    }
}

fn append<'a>(list: &mut Value, values: impl IntoIterator<Item = &'a str>) {
    let mut all = list.as_array().cloned().unwrap_or_default();
    all.extend(values.into_iter().map(Value::from));
    *list = all.into();
}

/// `{"ref": ["a", "b"], "debug": []}` is `ref=a&ref=b&debug`.
fn to_query(parameters: &Value) -> String {
    let mut query = form_urlencoded::Serializer::new(String::new());
    for (name, values) in parameters.as_object().into_iter().flatten() {
        let values = values.as_array().map_or(std::slice::from_ref(values), Vec::as_slice);
        match Vec::from_iter(values.iter().filter_map(Value::as_str))[..] {
            [] => query.append_key_only(name),
            ref texts => query.extend_pairs(texts.iter().map(|text| (name, text))),
        };
    }
    query.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_condition_survives_the_form() {
        let when = json!({
            "country": ["GB", "IE"], "city": ["New York"], "query": {"ref": ["a,b", "c&d"], "debug": []}, "utm": {"source": ["news"]},
            "returning": false, "time": {"days": ["mon", "tue"], "from": "22:00", "to": "06:00", "tz": "Europe/London"},
        });
        for when in [when, json!({"time": {"to": "06:00"}}), json!({})] {
            let rule = json!({"when": when, "target": "/t"});
            assert_eq!(RuleForm::of(&rule).to_json(), rule);
        }
    }
}
