//! The steps that a run is made of.

mod bulk;
mod domains;
mod history;
mod keys;
mod links;
mod repeats;
mod reports;
mod transfer;
mod visits;

use serde_json::Value;

use super::{
    run::Run,
    state::{Filter, HOSTS, Model},
};

type Step = fn(&mut Run);

/// Each step, after its weight.
pub const ALL: &[(usize, Step)] = &[
    (160, visits::visit),
    (1, visits::crowd),
    (30, links::add),
    (30, links::patch),
    (20, links::fetch),
    (20, links::patch_fetched_body_back),
    (8, links::reorder_rules_or_arms),
    (6, links::rename),
    (8, links::move_to_another_domain),
    (6, links::reset),
    (10, links::delete),
    (8, links::list),
    (4, bulk::add),
    (8, bulk::patch),
    (2, bulk::delete),
    (10, history::undo),
    (14, history::restore_a_version),
    (3, transfer::export),
    (4, transfer::import_an_export),
    (3, transfer::import_a_spreadsheet),
    (18, keys::make),
    (6, keys::revoke),
    (4, keys::list),
    (2, domains::erase),
    (10, repeats::repeat),
    (6, reports::some_reports),
];

/// What the callers have kept from earlier calls, to send again when it may be out of date.
#[derive(Default)]
pub struct Memory {
    fetched: Vec<Value>,
    exported: Vec<transfer::Exported>,
    posts: Vec<repeats::Post>,
}

pub fn prepare(run: &mut Run) {
    for host in &HOSTS[1..] {
        domains::add(run, host);
    }
}

/// Checks everything once more, so that the last steps' effects are seen too.
pub fn conclude(run: &mut Run) {
    keys::list_as(run, Model::TOKEN);
    for key in 0..run.model.keys.len() {
        if !run.model.keys[key].is_revoked {
            links::list_as(run, key, Filter::default());
            reports::of_many_links(run, key, Filter::default());
        }
    }
    for place in Vec::from_iter(run.model.live().map(|(_, version)| version.place)) {
        reports::of_one_link(run, Model::TOKEN, place);
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap_or_else(|| panic!("{list} is no list"))
}

fn sorted<T: Ord>(all: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut all = Vec::from_iter(all);
    all.sort();
    all
}

/// Draws a host, a tag, both or neither.
fn filter(run: &mut Run) -> Filter {
    Filter { host: run.one_in(3).then(|| run.host()), tag: (!run.one_in(3)).then(|| run.tag()) }
}
