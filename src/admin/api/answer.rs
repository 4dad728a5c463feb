//! The body that answers a write, with what it tells of, so that an erasure can find a kept copy.

use serde::Serialize;
use serde_json::Value;

use super::link_fields::shown;
use crate::{database::native::answers::Subjects, manage::links::LinkView};

#[derive(Default)]
pub(super) struct Answer {
    pub json: Vec<u8>,
    pub subjects: Subjects,
}

impl Answer {
    pub fn push_link(&mut self, link: LinkView) {
        self.subjects.domains.extend(link.row.host.clone());
        self.subjects.links.push(link.row.id);
        serde_json::to_writer(&mut self.json, &shown(link)).expect("its keys are text");
    }
}

impl From<LinkView> for Answer {
    fn from(link: LinkView) -> Self {
        let mut answer = Self::default();
        answer.push_link(link);
        answer
    }
}

/// A domain has its name in `domain`, and a key has those that it may use in `domains`.
impl<T: Serialize> From<T> for Answer {
    fn from(body: T) -> Self {
        let body = serde_json::to_value(body).expect("its keys are text");
        let names = body["domains"].as_array().into_iter().flatten().chain([&body["domain"]]);
        let domains = names.filter_map(Value::as_str).map(String::from).collect();
        Self { json: body.to_string().into(), subjects: Subjects { domains, links: Vec::new() } }
    }
}
