//! The `has` and `missing` of a redirect.

use std::ops::Bound::{Excluded, Included, Unbounded};

use serde::Deserialize;
use serde_json::Value;

use crate::link::{
    GeoLevel, Host, Invalid,
    pattern::{Comparison, Expression, RequestPart, Requirement},
};

#[derive(Deserialize)]
#[serde(expecting = "a condition, with a type and a key or a value")]
pub(super) struct Condition {
    #[serde(rename = "type")]
    kind: String,
    #[serde(default)]
    key: String,
    /// A regular expression, or an object of comparisons such as `{"pre": "Bearer "}`.
    #[serde(default)]
    value: Value,
}

impl Condition {
    /// The host, if the condition does no more than name one.
    pub fn plain_host(&self) -> Option<Host> {
        let name = self.value.as_str().filter(|_| self.kind == "host")?.replace(r"\.", ".");
        Host::parse(&name).ok().filter(|_| !name.contains(|c| r"\^$|?*+()[]{}".contains(c)))
    }

    pub fn requirement(&self) -> Result<Requirement, Invalid> {
        let mut requirement = Requirement::of(self.part()?);
        let expression = |text| Expression::new(&format!("^(?:{text})$"), self.kind == "host");
        match &self.value {
            Value::Null => {}
            Value::String(text) if text.is_empty() => {}
            Value::String(text) => requirement.expression = Some(expression(text)?),
            Value::Object(operations) => {
                for (name, operand) in operations {
                    match (name.as_str(), operand) {
                        ("re", Value::String(text)) => {
                            requirement.expression = Some(expression(text)?)
                        }
                        _ => requirement
                            .comparisons
                            .push(comparison(name, operand).ok_or_else(|| untestable(name))?),
                    }
                }
            }
            other => return Err(untestable(&other.to_string())),
        }
        Ok(requirement)
    }

    /// The names that a target may use, each with its group of the requirement.
    pub fn names(&self, requirement: &Requirement) -> Vec<(String, usize)> {
        let groups = requirement.expression.iter().flat_map(Expression::group_names).enumerate();
        let named = groups.filter_map(|(group, name)| Some((name?.to_owned(), group)));
        let whole = match requirement.part {
            RequestPart::Host => Some("host".into()),
            _ => requirement.expression.is_none().then(|| self.key.replace('-', "")),
        };
        named.chain(whole.map(|name| (name, 0))).collect()
    }

    fn part(&self) -> Result<RequestPart, Invalid> {
        let key = self.key.clone();
        Ok(match (self.kind.as_str(), key.to_ascii_lowercase().as_str()) {
            ("host", _) => RequestPart::Host,
            ("query", _) => RequestPart::Parameter(key),
            ("cookie", _) => RequestPart::Cookie(key),
            // Vercel adds these headers itself, so no visitor sends them.
            ("header", "x-vercel-ip-country") => RequestPart::Location(GeoLevel::Country),
            ("header", "x-vercel-ip-country-region") => RequestPart::Location(GeoLevel::Region),
            ("header", "x-forwarded-proto") => RequestPart::Scheme,
            ("header", "host" | "x-forwarded-host") => RequestPart::Host,
            ("header", name) if name.starts_with("x-vercel-") => return Err(untestable(name)),
            ("header", _) => RequestPart::Header(key),
            (kind, _) => return Err(untestable(kind)),
        })
    }
}

fn comparison(name: &str, operand: &Value) -> Option<Comparison> {
    let text = || operand.as_str().map(str::to_owned);
    let (texts, number) = (|| Vec::deserialize(operand).ok(), operand.as_f64());
    Some(match (name, number) {
        ("eq", Some(it)) => Comparison::Between(Included(it), Included(it)),
        ("gt", Some(it)) => Comparison::Between(Excluded(it), Unbounded),
        ("gte", Some(it)) => Comparison::Between(Included(it), Unbounded),
        ("lt", Some(it)) => Comparison::Between(Unbounded, Excluded(it)),
        ("lte", Some(it)) => Comparison::Between(Unbounded, Included(it)),
        ("eq", _) => Comparison::Among(vec![text()?]),
        ("neq", _) => Comparison::NotAmong(vec![text()?]),
        ("inc", _) => Comparison::Among(texts()?),
        ("ninc", _) => Comparison::NotAmong(texts()?),
        ("pre", _) => Comparison::StartsWith(text()?),
        ("suf", _) => Comparison::EndsWith(text()?),
        _ => return None,
    })
}

fn untestable(name: &str) -> Invalid {
    Invalid::new(name, "is a condition that hopd cannot test")
}
