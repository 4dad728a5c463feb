//! A link as its form shows it, and the changes that a submitted form makes.
//!
//! A form cannot hold every value exactly: it cuts a time to the minute, for one. So only the inputs
//! that differ from how the stored link is shown are written.

use std::collections::BTreeMap;

use jiff::tz::TimeZone;
use serde::Serialize;
use serde_json::{Value, json};

use super::rules::RuleForm;
use crate::{
    admin::console::form::Form,
    link::{
        DomainRecord, HeaderSet, Host, Moment, Scheme,
        fields::{Field, Patch, Remark},
        routing::MAX_RULES,
    },
    manage::links::Fields,
};

const TEXTS: [Field; 10] = [
    Field::Target,
    Field::Status,
    Field::State,
    Field::ExpiredTarget,
    Field::Title,
    Field::Tags,
    Field::Fallback,
    Field::Bots,
    Field::MaxClicks,
    Field::Headers,
];
const TIMES: [Field; 3] = [Field::StartsAt, Field::ExpiresAt, Field::CreatedAt];
const BOXES: [Field; 5] = [
    Field::ForwardQuery,
    Field::ForwardPath,
    Field::RequireSignature,
    Field::OneTime,
    Field::Confirm,
];
/// Inputs that are not one field each.
const OTHERS: [&str; 5] = ["domain", "path", "split_kind", "remove_password", "reset_clicks"];

#[derive(Debug, Default, Serialize)]
pub(super) struct LinkForm {
    #[serde(flatten)]
    inputs: BTreeMap<&'static str, String>,
    rules: Vec<RuleForm>,
    arms: Vec<ArmForm>,
}

#[derive(Debug, Default, PartialEq, Serialize)]
struct ArmForm {
    target: String,
    weight: String,
}

/// A value as a single line of a form has it.
pub(super) fn text(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.replace(['\r', '\n'], ""),
        Value::Array(items) => Vec::from_iter(items.iter().map(text)).join(", "),
        other => other.to_string(),
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

impl LinkForm {
    /// The fields that have a place for an error beside them.
    pub fn error_places() -> Vec<Field> {
        let others = [Field::Source, Field::Rules, Field::Split];
        TEXTS.into_iter().chain(TIMES).chain(others).collect()
    }

    /// A field that `link` lacks has its default.
    pub fn of(link: &Fields, zone: &TimeZone) -> Self {
        let value = |field: Field| link.get(field.name()).unwrap_or(field.default_value());
        let time = |field| {
            let at = Moment::parse(value(field).as_str()?).ok()?;
            Some(zone.to_datetime(at.timestamp()).strftime("%FT%H:%M").to_string())
        };
        let mut inputs = BTreeMap::from(OTHERS.map(|name| (name, String::new())));
        inputs.extend(TEXTS.map(|it| (it.name(), text(value(it)))));
        inputs.extend(TIMES.map(|it| (it.name(), time(it).unwrap_or_default())));
        inputs
            .extend(BOXES.map(|it| (it.name(), if value(it) == true { "on" } else { "" }.into())));
        let (source, split) =
            (link.get("source").map(text).unwrap_or_default(), value(Field::Split));
        let (domain, path) = Scheme::split_url(&source)
            .map_or((DomainRecord::DEFAULT, &*source), |(_, host, path)| (host, path));
        let kind = if split["sticky"] == true {
            "sticky"
        } else {
            split["kind"].as_str().unwrap_or("weighted")
        };
        // An empty path asks for a random one, so the root keeps its slash.
        let bare_path = path.strip_prefix('/').filter(|it| !it.is_empty() && !it.starts_with('/'));
        let headers = HeaderSet::try_from(value(Field::Headers).clone()).unwrap_or_default();
        inputs.extend([
            ("path", bare_path.unwrap_or(path).into()),
            ("domain", domain.into()),
            ("split_kind", kind.into()),
            ("headers", headers.to_text()),
        ]);
        let arm =
            |arm: &Value| ArmForm { target: text(&arm["target"]), weight: text(&arm["weight"]) };
        Self {
            inputs,
            rules: items(value(Field::Rules)).iter().map(RuleForm::of).collect(),
            arms: items(&split["arms"]).iter().map(arm).collect(),
        }
    }

    /// The short form on the list has only some inputs, and the others keep their defaults.
    pub fn read(form: &Form) -> Self {
        let mut read = Self::of(&Fields::new(), &TimeZone::UTC);
        let is_whole = form.filled("zone").is_some();
        for (name, input) in
            read.inputs.iter_mut().filter(|(name, _)| is_whole || form.filled(name).is_some())
        {
            *input = form.get(name).replace("\r\n", "\n");
        }
        read.rules = RuleForm::read_all(form);
        let arms = form.all("arm_target").zip(form.all("arm_weight")).take(MAX_RULES + 1);
        read.arms = arms
            .map(|(target, weight)| ArmForm { target: target.into(), weight: weight.into() })
            .collect();
        read
    }

    pub fn get(&self, name: &str) -> &str {
        self.inputs.get(name).map_or("", |it| it.trim())
    }

    /// Does what a button such as "Add a rule" asks, which needs no script. Returns the id of the
    /// element to focus.
    pub fn rearrange(&mut self, button: &str) -> String {
        let (action, number) = button.split_once(' ').unwrap_or((button, "0"));
        let at = number.parse().unwrap_or(0_usize);
        match action {
            "add_rule" => {
                self.rules.push(RuleForm::blank());
                return format!("condition-{}-0", self.rules.len() - 1);
            }
            "add_condition" if at < self.rules.len() => {
                return format!("condition-{at}-{}", self.rules[at].add_condition());
            }
            "raise_rule" if (1..self.rules.len()).contains(&at) => self.rules.swap(at - 1, at),
            "remove_rule" if at < self.rules.len() => _ = self.rules.remove(at),
            "add_arm" => {
                let first_new = self.arms.len();
                self.arms.resize_with(2.max(first_new + 1), ArmForm::default);
                return format!("arm-{first_new}");
            }
            "remove_arm" if at < self.arms.len() => _ = self.arms.remove(at),
            _ => {}
        }
        if action.ends_with("arm") { "add-arm" } else { "add-rule" }.into()
    }

    /// Drops the rules and arms that were added and left empty.
    pub fn tidy(&mut self) {
        self.rules.retain_mut(RuleForm::tidy);
        self.arms.retain(|it| *it != ArmForm::default());
    }

    /// The change to `stored`, which is empty for a new link.
    pub fn changes(
        &self,
        stored: &Fields,
        zone: &TimeZone,
        password_hash: Option<&Value>,
    ) -> Result<Patch, Vec<Remark>> {
        if let Some(at) = self.rules.iter().position(RuleForm::lacks_condition) {
            let why = "rule needs a condition, or it would take every visitor";
            return Err(vec![Remark { item: Some(at + 1), ..Remark::at(Field::Rules, why) }]);
        }
        let (shown, mut changes) = (Self::of(stored, zone), Vec::new());
        let differs = |name: &str| self.get(name) != shown.get(name);
        let time =
            |text| Moment::parse_in(text, zone).map_or(json!(text), |it| json!(it.timestamp()));
        let values = (TEXTS.map(|it| (it, json!(self.get(it.name())))).into_iter())
            .chain(TIMES.map(|it| (it, time(self.get(it.name())))))
            .chain(BOXES.map(|it| (it, json!(!self.get(it.name()).is_empty()))));
        changes.extend(values.filter(|(it, _)| differs(it.name())));

        let mut set = |field: Field, value| changes.push((field, value));
        if let (true, path) = (differs("path") || differs("domain"), self.get("path")) {
            // Without a host before them, two slashes would start one.
            let host = if path.starts_with("//") {
                format!("https://{}", self.get("domain"))
            } else {
                String::new()
            };
            let source = format!("{host}/{}", path.strip_prefix('/').unwrap_or(path));
            set(Field::Source, json!((!path.is_empty()).then_some(source)));
        }
        // SQL can store what is not a list of rules or arms at all. That has no effect, and is dropped.
        let is_junk = |field: Field, shown: usize| stored.contains_key(field.name()) && shown == 0;
        if self.rules != shown.rules || is_junk(Field::Rules, shown.rules.len()) {
            let stored = items(stored.get("rules").unwrap_or_default());
            let unchanged =
                |rule| shown.rules.iter().position(|it| it == rule).map(|at| stored[at].clone());
            set(
                Field::Rules,
                self.rules.iter().map(|it| unchanged(it).unwrap_or_else(|| it.to_json())).collect(),
            );
        }
        if self.arms != shown.arms
            || differs("split_kind")
            || is_junk(Field::Split, shown.arms.len())
        {
            set(Field::Split, self.split());
        }
        if differs("remove_password") {
            set(Field::PasswordHash, Value::Null);
        }
        if differs("reset_clicks") {
            set(Field::Consumed, 0.into());
        }
        // The form has a counter only if the box that resets it is ticked.
        let mut patch = Patch { resets: Field::counters().collect(), ..Patch::default() };
        patch.set_all(changes.iter().map(|(field, value)| (*field, value)))?;
        if patch.has_source() {
            patch.put_on(Some(&Host::parse(self.get("domain")).map_err(|why| vec![why.into()])?));
        }
        patch.set_all(password_hash.map(|hash| (Field::PasswordHash, hash)))?;
        Ok(patch)
    }

    fn split(&self) -> Value {
        let arm = |ArmForm { target, weight }: &ArmForm| match weight.trim() {
            "" => json!({ "target": target.trim() }),
            weight => {
                json!({ "target": target.trim(), "weight": weight.parse().map_or(json!(weight), |it: u32| json!(it)) })
            }
        };
        let arms = Vec::from_iter(self.arms.iter().map(arm));
        match self.get("split_kind") {
            _ if arms.is_empty() => Value::Null,
            "sticky" => json!({ "kind": "weighted", "arms": arms, "sticky": true }),
            kind => json!({ "kind": kind, "arms": arms }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_has_an_input() {
        let elsewhere = [Field::PasswordHash, Field::Consumed, Field::Rotation, Field::LinkId];
        for field in Field::all().filter(|it| !elsewhere.contains(it) && !BOXES.contains(it)) {
            assert!(LinkForm::error_places().contains(&field), "{field:?}");
        }
    }
}
