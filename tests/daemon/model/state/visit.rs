//! What a visitor gets, and what the visit counts as.

use serde_json::Value;

use super::{Link, Model, PAST, Place};

/// The languages that rules test for.
pub const LANGUAGES: [&str; 3] = ["de", "fr", "es"];

#[derive(Debug, Clone)]
pub struct Visitor {
    pub is_bot: bool,
    pub language: &'static str,
    pub referrer: String,
    pub utm_source: &'static str,
}

pub struct Click {
    pub visitor: Visitor,
    pub outcome: Outcome,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    Redirected {
        status: u64,
        target: String,
    },
    /// A refusal that counts as a click.
    Refused(u64),
    /// An answer that is no click.
    Uncounted(u64),
}

impl Model {
    pub fn visit(&mut self, place: Place, visitor: &Visitor) -> Outcome {
        let Some(id) = self.at(place) else { return Outcome::Uncounted(404) };
        let link = &mut self.links[id];
        let outcome = link.answer(visitor);
        if !matches!(outcome, Outcome::Uncounted(_)) {
            link.clicks.push(Click { visitor: visitor.clone(), outcome: outcome.clone() });
            self.clicks_ever += 1;
        }
        outcome
    }
}

impl Link {
    /// Follows "The order of decisions" in docs/routing.md.
    fn answer(&mut self, visitor: &Visitor) -> Outcome {
        let (fields, counters) = (&self.versions.last().unwrap().fields, &mut self.counters);
        let redirect = |status, target: &Value| Outcome::Redirected {
            status,
            target: target.as_str().unwrap().into(),
        };
        if fields.text("state").is_some() {
            return Outcome::Refused(404);
        }
        if visitor.is_bot && fields.get("bots") == "block" {
            return Outcome::Refused(403);
        }
        if fields.status() == 410 {
            return Outcome::Refused(410);
        }
        if fields.get("expires_at") == PAST {
            return match fields.get("expired_target") {
                Value::Null => Outcome::Refused(410),
                target => redirect(302, target),
            };
        }
        if !fields.get("max_clicks").is_null() {
            if visitor.is_bot {
                return Outcome::Uncounted(200);
            }
            if fields.is_spent_by(counters.consumed) {
                return Outcome::Uncounted(410);
            }
            counters.consumed += 1;
        }
        let (rules, arms) = (fields.list("rules"), fields.list("split"));
        let target = match rules.iter().find(|it| it["when"]["language"][0] == visitor.language) {
            Some(rule) => &rule["target"],
            None if arms.is_empty() => fields.get("target"),
            None => {
                counters.rotation += 1;
                &arms[(counters.rotation - 1) as usize % arms.len()]["target"]
            }
        };
        redirect(fields.status(), target)
    }
}
