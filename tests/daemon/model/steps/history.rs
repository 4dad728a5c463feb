//! Reading the history, and going back in it.

use serde_json::Value;

use super::{items, links::expect_shown, sorted};
use crate::model::{
    run::Run,
    state::{Event, Fields, KeyId, Place, Refusal, Role},
};

fn restore(run: &mut Run, key: KeyId, line: &str, wanted: Result<Event, Refusal>) {
    let allowed = wanted.and_then(|event| run.model.may_restore(key, event));
    if let Some((event, shown)) = run.call((key, Role::Editor), line, Value::Null, allowed) {
        let Event { link, version } = event;
        run.focus = version.place;
        run.memory.last_post_shows(link);
        run.model.links[link].put_back(run.model.step, version.place, version.fields);
        expect_shown(run, &shown, link);
    }
}

pub fn undo(run: &mut Run) {
    let place = run.place();
    let key = run.key_for(place.host);
    // If one call edited two links, either of them may count as the last.
    if let Ok([.., one, other]) = run.model.history(key, place).as_deref()
        && one.version.step == other.version.step
        && run.model.at(place).is_none()
    {
        return;
    }
    let wanted = run.model.before_last_edit(key, place);
    restore(run, key, &format!("POST {}", place.resource("/restore")), wanted);
}

/// An event of the model, in a form that can be compared with what hopd shows.
fn modelled(Event { version, .. }: &Event) -> String {
    format!("{:?}", (!version.is_deletion).then_some((version.place, &version.fields)))
}

fn shown(event: &Value) -> String {
    let read = |link| (Place::of(event["link"]["source"].as_str().unwrap()), Fields::of(link));
    format!("{:?}", event["link"].as_object().map(read))
}

pub fn restore_a_version(run: &mut Run) {
    let place = run.place();
    let key = run.key_for(place.host);
    let line = format!("GET {}&limit=1000", place.resource("/history"));
    let history = run.model.history(key, place);
    let Some((events, page)) = run.call((key, Role::Viewer), &line, Value::Null, history) else {
        return;
    };
    let mut rest = items(&page["items"]);
    // The events of one call may be in any order.
    for together in events.chunk_by(|a, b| a.version.step == b.version.step) {
        let listed = rest.split_off(..together.len()).unwrap_or_default();
        let what = format!("the history's events from step {}", together[0].version.step);
        run.expect(&what, sorted(listed.iter().map(shown)), sorted(together.iter().map(modelled)));
    }
    run.expect("the history's further events", rest, &[]);

    let chosen = run.pick(items(&page["items"]));
    let alike = Vec::from_iter(events.into_iter().filter(|it| modelled(it) == shown(&chosen)));
    // An import can give two links the same state, and the history does not say whose it is.
    if alike.iter().all(|it| it.link == alike[0].link) {
        let line = format!("POST {}&version={}", place.resource("/restore"), chosen["version"]);
        restore(run, key, &line, Ok(alike[0].clone()));
    }
}
