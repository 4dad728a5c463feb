//! `hopd export` and `hopd import`.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::links::{expect_shown, list_as};
use crate::model::{
    run::Run,
    state::{Counters, Fields, Filter, LinkId, Model, Place},
};

/// One line of an export.
#[derive(Clone)]
pub struct Exported {
    link: LinkId,
    line: Value,
}

pub fn export(run: &mut Run) {
    let lines = run.command(&["export"], "").unwrap();
    let lines = lines.lines().map(|it| serde_json::from_str::<Value>(it).unwrap());
    run.memory.exported.clear();
    for line in lines.filter(|it| it["source"].is_string()) {
        let link = run.model.at(Place::of(line["source"].as_str().unwrap()));
        let link = link.unwrap_or_else(|| panic!("the export has {line}, which is no link"));
        expect_shown(run, &line, link);
        run.memory.exported.push(Exported { link, line });
    }
    run.expect("the number of links exported", run.memory.exported.len(), run.model.live().count());
}

/// Imports a file with links at these places. Returns false if that must fail, as it then has.
fn import(run: &mut Run, format: &str, file: &str, places: &[Place]) -> bool {
    let (replaces, mut args) = (!run.one_in(4), vec!["import", "-", "--format", format]);
    args.extend(replaces.then_some("--replace"));
    let succeeds = replaces || places.iter().all(|&place| run.model.at(place).is_none());
    let done = run.command(&args, file);
    run.expect(&format!("the import's success, with {done:?}"), done.is_ok(), succeeds);
    succeeds
}

/// Imports some lines of the last export. Each replaces the whole link at its place. At a free
/// place, it is the exported link again, with its clicks, unless that one lives on elsewhere.
pub fn import_an_export(run: &mut Run) {
    if run.memory.exported.is_empty() {
        return;
    }
    let chosen = run.some_of(&run.memory.exported.clone());
    let file = String::from_iter(chosen.iter().map(|it| format!("{}\n", it.line)));
    let places = chosen.iter().map(|it| Place::of(it.line["source"].as_str().unwrap()));
    let places = Vec::from_iter(places);
    if import(run, "jsonl", &file, &places) {
        for (Exported { link, line }, place) in chosen.into_iter().zip(places) {
            let (model, line) = (&mut run.model, line.as_object().unwrap());
            let was_live = model.at(place).is_some();
            let same = model.at(place).or(model.links[link].live().is_none().then_some(link));
            let id = same.unwrap_or_else(|| model.add(place, Fields::of(line)));
            let link = &mut model.links[id];
            link.put_back(model.step, place, Fields::of(line));
            let before = link.counters;
            link.counters.raise_to(Counters::of(line));
            if was_live && link.counters != before {
                link.note_counters(model.step);
            }
        }
    }
    list_as(run, Model::TOKEN, Filter::default());
}

/// A spreadsheet changes only the fields for which it has a column, and lowers no counter.
pub fn import_a_spreadsheet(run: &mut Run) {
    let places = Vec::from_iter(BTreeSet::from([run.place(), run.any_place()]));
    let rows = Vec::from_iter(places.iter().map(|&it| (it, run.target(), run.title())));
    let mut file = "source,target,title,consumed,rotation\n".to_owned();
    for (place, target, title) in &rows {
        file += &format!("{},{target},{title},0,0\n", place.source());
    }
    if import(run, "csv", &file, &places) {
        for (place, target, title) in rows {
            let old = run.model.at(place).map(|id| (id, run.model.links[id].live().unwrap()));
            // Unlike an edit, a new target in a file leaves a link that is gone as it is.
            let status = old.map(|(_, version)| version.fields.status());
            let row = json!({ "target": target, "title": title, "status": status });
            match old {
                Some((id, _)) => run.model.edit(id, None, row.as_object().unwrap()),
                None => _ = run.model.add(place, Fields::of(row.as_object().unwrap())),
            }
        }
    }
    list_as(run, Model::TOKEN, Filter::default());
}
