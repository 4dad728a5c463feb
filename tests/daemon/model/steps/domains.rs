//! Erasing a domain, and giving its name to the next owner.

use serde_json::{Value, json};

use super::{keys, repeats, reports, visits};
use crate::model::{
    run::Run,
    state::{Filter, HOSTS, Host, Model, Place, Refusal, Role},
};

pub fn add(run: &mut Run, host: Host) {
    let operator = (Model::TOKEN, Role::Admin);
    run.call(operator, "POST /domains", json!({ "domain": host }), Ok(()));
    run.call(operator, &format!("POST /domains/{host}/verify?force=true"), Value::Null, Ok(()));
}

pub fn erase(run: &mut Run) {
    let host = run.pick(&HOSTS[1..]);
    let key = run.key_for(host);
    // A click that is erased on its way is never counted as stored, so it could not be waited for.
    reports::wait_for_clicks(run);
    let found = Refusal::NotFound.unless(run.model.keys[key].sees(host));
    let line = format!("DELETE /domains/{host}?erase=true");
    if run.call((key, Role::Admin), &line, Value::Null, found).is_none() {
        return;
    }
    run.model.erase(host);
    run.memory.note_erasure(host, &run.model);
    visits::visit_at(run, Place { host, ..run.focus });
    repeats::repeat_erased(run);
    add(run, host);
    repeats::repeat_erased(run);
    keys::list_as(run, Model::TOKEN);
    reports::of_many_links(run, Model::TOKEN, Filter::default());
}
