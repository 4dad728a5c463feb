//! Calls about one link, and the list of links.

use serde_json::{Value, json};

use super::{filter, items, reports, sorted, visits};
use crate::model::{
    run::Run,
    state::{Counters, Fields, Filter, KeyId, LinkId, Model, Patch, Place, Role, Version},
};

/// Checks a link as hopd shows it.
#[track_caller]
pub fn expect_shown(run: &Run, shown: &Value, id: LinkId) {
    let (shown, link) = (shown.as_object().unwrap(), &run.model.links[id]);
    let version = link.live().unwrap();
    let of_link = |what| format!("the {what} of {}", version.place.source());
    run.expect(&of_link("place"), Place::of(shown["source"].as_str().unwrap()), version.place);
    run.expect(&of_link("fields"), &Fields::of(shown), &version.fields);
    run.expect(&of_link("counters"), Counters::of(shown), link.counters);
}

pub fn with_source(mut fields: Patch, source: String) -> Patch {
    fields.insert("source".into(), source.into());
    fields
}

pub fn add(run: &mut Run) {
    run.focus = run.any_place();
    let (place, key) = (run.focus, run.key_for(run.focus.host));
    let body = with_source(run.new_link(), place.source());
    let (fields, free) = (Fields::of(&body), run.model.may_take(key, place, None));
    if let Some(((), shown)) = run.call((key, Role::Editor), "POST /links", body.into(), free) {
        let id = run.model.add(place, fields);
        run.memory.last_post_shows(id);
        expect_shown(run, &shown, id);
    }
}

/// Sends `body` to the link at `from`, which must end up at `to`.
fn edit(run: &mut Run, from: Place, to: Place, body: Patch) {
    let key = run.key_for(from.host);
    let found = run.model.find(key, from);
    let allowed = found.and_then(|id| run.model.may_take(key, to, Some(id)).and(found));
    let line = format!("PATCH {}", from.resource(""));
    if let Some((id, shown)) = run.call((key, Role::Editor), &line, body.clone().into(), allowed) {
        run.model.edit(id, Some(to), &body);
        run.focus = to;
        expect_shown(run, &shown, id);
    }
}

pub fn patch(run: &mut Run) {
    let (place, body) = (run.place(), run.patch());
    edit(run, place, place, body);
}

pub fn fetch(run: &mut Run) {
    let place = run.place();
    let key = run.key_for(place.host);
    let (line, found) = (format!("GET {}", place.resource("")), run.model.find(key, place));
    if let Some((id, shown)) = run.call((key, Role::Viewer), &line, Value::Null, found) {
        expect_shown(run, &shown, id);
        run.memory.fetched.push(shown);
    }
}

/// The link may have been visited, edited or replaced by another since it was fetched.
pub fn patch_fetched_body_back(run: &mut Run) {
    let Some(at) = run.pick_recent(run.memory.fetched.len()) else { return };
    let mut body = run.memory.fetched[at].as_object().unwrap().clone();
    body.insert("title".into(), run.title().into());
    let place = Place::of(body["source"].as_str().unwrap());
    edit(run, place, place, body);
}

/// Shuffles them, and may leave some out.
pub fn reorder_rules_or_arms(run: &mut Run) {
    let name = run.pick(&["rules", "split"]);
    let fitting = run.model.live().filter(|(_, it)| it.fields.list(name).len() > 1);
    let fitting = Vec::from_iter(fitting.map(|(_, it)| it.clone()));
    let Some(Version { place, fields, .. }) = run.pick_any(&fitting) else { return };
    for _ in 0..4 {
        visits::visit_at(run, place);
    }
    let list = run.some_of(fields.list(name));
    let value =
        if name == "split" { json!({ "kind": "sequential", "arms": list }) } else { list.into() };
    edit(run, place, place, Patch::from_iter([(name.into(), value)]));
    reports::of_one_link(run, Model::TOKEN, place);
}

/// A source that is only a path keeps the link on its host.
pub fn rename(run: &mut Run) {
    let from = run.place();
    let to = Place { host: from.host, ..run.any_place() };
    edit(run, from, to, with_source(Patch::new(), to.path()));
}

pub fn move_to_another_domain(run: &mut Run) {
    let (from, to) = (run.place(), run.any_place());
    edit(run, from, to, with_source(Patch::new(), to.source()));
}

/// A body with nothing but a counter at zero is the one edit that lowers it.
pub fn reset(run: &mut Run) {
    let used = run.model.live().filter(|&(id, _)| run.model.links[id].counters.consumed > 0);
    let used = Vec::from_iter(used.map(|(id, version)| (id, version.place)));
    let Some((id, place)) = run.pick_any(&used) else { return };
    run.focus = place;
    if run.one_in(4) {
        let done = run.command(&["link", "set", &place.source(), "--consumed", "0"], "");
        run.expect("the error of a reset", done.err(), None);
        return run.model.links[id].reset(run.model.step);
    }
    let key = run.key_for(place.host);
    let (line, found) = (format!("PATCH {}", place.resource("")), run.model.find(key, place));
    if let Some((id, shown)) = run.call((key, Role::Editor), &line, json!({"consumed": 0}), found) {
        run.model.links[id].reset(run.model.step);
        expect_shown(run, &shown, id);
    }
}

pub fn delete(run: &mut Run) {
    let place = run.place();
    let key = run.key_for(place.host);
    let (line, found) = (format!("DELETE {}", place.resource("")), run.model.find(key, place));
    if let Some((id, _)) = run.call((key, Role::Editor), &line, Value::Null, found) {
        run.model.delete(id);
    }
}

pub fn list(run: &mut Run) {
    let (key, filter) = (run.key(), filter(run));
    list_as(run, key, filter);
}

pub fn list_as(run: &mut Run, key: KeyId, filter: Filter) {
    let (line, selected) =
        (format!("GET /links?{}", filter.query()), run.model.select(key, filter));
    let Some((ids, list)) = run.call((key, Role::Viewer), &line, Value::Null, selected) else {
        return;
    };
    let (items, place_of) =
        (items(&list["items"]), |it: &Value| Place::of(it["source"].as_str().unwrap()));
    let places = ids.iter().map(|&id| run.model.links[id].live().unwrap().place);
    run.expect("the links that are listed", sorted(items.iter().map(place_of)), sorted(places));
    for item in items {
        expect_shown(run, item, run.model.at(place_of(item)).unwrap());
    }
}
