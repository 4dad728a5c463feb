//! Calls about many links. Each changes all of its links, or none.

use serde_json::{Value, json};

use super::{
    filter, items,
    links::{expect_shown, list_as, with_source},
};
use crate::model::{
    run::Run,
    state::{Fields, Filter, Model, Place, Refusal, Role},
};

pub fn add(run: &mut Run) {
    let first = run.any_place();
    let (key, second) = (run.key_for(first.host), Place { host: first.host, ..run.any_place() });
    let places = [first, second];
    let links = places.map(|place| with_source(run.new_link(), place.source()));
    let free = places.iter().try_for_each(|&place| run.model.may_take(key, place, None));
    let free = free.and(Refusal::Conflict.unless(first != second));
    let body = json!({ "links": links });
    if let Some(((), added)) = run.call((key, Role::Editor), "POST /bulk/links", body, free) {
        run.expect("the links that were added", items(&added["items"]).len(), places.len());
        for (at, place) in places.into_iter().enumerate() {
            let id = run.model.add(place, Fields::of(&links[at]));
            run.memory.last_post_shows(id);
            expect_shown(run, &added["items"][at], id);
        }
    }
    list_as(run, Model::TOKEN, Filter::default());
}

/// A call with neither a host nor a tag is refused.
fn narrowed(filter: Filter) -> Result<(), Refusal> {
    Refusal::Invalid.unless(filter.host.is_some() || filter.tag.is_some())
}

pub fn patch(run: &mut Run) {
    let (key, filter, body) = (run.key(), filter(run), run.patch());
    let line = format!("PATCH /bulk/links?{}", filter.query());
    let selected = narrowed(filter).and(run.model.select(key, filter));
    if let Some((ids, _)) = run.call((key, Role::Editor), &line, body.clone().into(), selected) {
        for id in ids {
            run.model.edit(id, None, &body);
        }
    }
    list_as(run, Model::TOKEN, Filter::default());
}

pub fn delete(run: &mut Run) {
    let (key, filter) = (run.key(), filter(run));
    let line = format!("DELETE /bulk/links?{}", filter.query());
    let selected = narrowed(filter).and(run.model.select(key, filter));
    if let Some((ids, report)) = run.call((key, Role::Editor), &line, Value::Null, selected) {
        run.expect("the number of links removed", &report["removed"], &json!(ids.len()));
        for id in ids {
            run.model.delete(id);
        }
    }
    list_as(run, Model::TOKEN, Filter::default());
}
