//! Making, revoking and listing keys.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{items, sorted};
use crate::model::{
    run::Run,
    state::{HOSTS, Key, KeyId, Model, Refusal, Role},
};

/// A key with no `domains` gets those of its maker.
pub fn make(run: &mut Run) {
    let (maker, name) = (run.key(), format!("key-{}", run.model.unique()));
    let role = run.pick(&[Role::Viewer, Role::Editor, Role::Admin, Role::Admin]);
    let asked = (!run.one_in(3)).then(|| BTreeSet::from_iter(run.some_of(&HOSTS)));
    let mut body = json!({ "name": name, "role": format!("{role:?}").to_lowercase() });
    if let Some(hosts) = &asked {
        body["domains"] = json!(hosts);
    }
    let own = &run.model.keys[maker];
    let allowed = Refusal::Invalid.unless(asked.iter().flatten().all(|host| own.sees(host)));
    let hosts = asked.or(own.hosts.clone());
    if let Some(((), made)) = run.call((maker, Role::Admin), "POST /keys", body, allowed) {
        let (secret, maker) = (made["secret"].as_str().unwrap().into(), Some(maker));
        run.model.keys.push(Key { name, secret, role, hosts, maker, is_revoked: false });
    }
}

pub fn revoke(run: &mut Run) {
    let (key, other, keeps_made) = (run.key(), run.key(), run.one_in(3));
    let maker = run.model.keys[other].maker.filter(|&it| it != Model::TOKEN);
    let victim = maker.filter(|_| !run.one_in(4)).unwrap_or(other);
    let (keys, query) = (&run.model.keys, if keeps_made { "?keep_made=true" } else { "" });
    let line = format!("DELETE /keys/{}{query}", keys[victim].name);
    let found = Refusal::NotFound.unless(keys[key].sees_key(&keys[victim]));
    let allowed = found.and(if keeps_made { run.model.may_keep_made(key, victim) } else { Ok(()) });
    if run.call((key, Role::Admin), &line, Value::Null, allowed).is_some() {
        run.model.revoke(victim, keeps_made);
        list_as(run, Model::TOKEN);
    }
}

pub fn list(run: &mut Run) {
    let key = run.key();
    list_as(run, key);
}

pub fn list_as(run: &mut Run, key: KeyId) {
    let Some(((), list)) =
        run.call((key, Role::Admin), "GET /keys?limit=1000", Value::Null, Ok(()))
    else {
        return;
    };
    let listed = items(&list["items"]).iter().map(|it| format!("{} {}", it["name"], it["domains"]));
    let seen = run.model.keys.iter().filter(|it| run.model.keys[key].sees_key(it));
    let seen = seen.map(|it| format!("{} {}", json!(it.name), json!(it.hosts)));
    run.expect("the keys that are listed", sorted(listed), sorted(seen));
}
