//! Reports and the feed. A link's clicks follow it, and still count once it is deleted.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{filter, items};
use crate::{
    model::{
        run::Run,
        state::{Click, Filter, KeyId, Link, Outcome, Place, Role},
    },
    support::eventually,
};

/// By name, the clicks of people and of bots.
type Counts = BTreeMap<String, [u64; 2]>;

pub fn wait_for_clicks(run: &Run) {
    let (right, stored) =
        (run.model.clicks_ever as f64, || run.replica.metric("clicks_stored_total"));
    eventually(&format!("{right} clicks are stored"), || stored() >= right);
    run.expect("the number of clicks stored", stored(), right);
}

/// Several at once, since the wait for the clicks takes longer than a report does.
pub fn some_reports(run: &mut Run) {
    for _ in 0..3 {
        let (key, filter) = (run.key(), filter(run));
        of_many_links(run, key, filter);
        let place = run.place();
        let key = run.key_for(place.host);
        of_one_link(run, key, place);
    }
    let key = run.key();
    feed(run, key);
}

fn clicks_of(run: &Run, key: KeyId, filter: Filter) -> Vec<&Click> {
    let key = &run.model.keys[key];
    let is_selected = |link: &&Link| link.versions.last().is_some_and(|it| filter.selects(key, it));
    run.model.links.iter().filter(is_selected).flat_map(|link| &link.clicks).collect()
}

pub fn of_many_links(run: &mut Run, key: KeyId, filter: Filter) {
    wait_for_clicks(run);
    let by = run.pick(&["referrer", "utm_source"]);
    let line = format!("GET /stats?by={by}&limit=100000&{}", filter.query());
    let allowed = filter.allowed(&run.model.keys[key]);
    if let Some(((), report)) = run.call((key, Role::Viewer), &line, Value::Null, allowed) {
        expect_counts(run, &report, by, &clicks_of(run, key, filter));
    }
}

pub fn of_one_link(run: &mut Run, key: KeyId, place: Place) {
    if run.model.at(place).is_none() {
        return;
    }
    wait_for_clicks(run);
    let line = format!("GET /stats?by=referrer&limit=100000&source={}", place.source());
    let found = run.model.find(key, place);
    if let Some((id, report)) = run.call((key, Role::Viewer), &line, Value::Null, found) {
        let link = &run.model.links[id];
        expect_counts(run, &report, "referrer", &Vec::from_iter(&link.clicks));
        expect_rules_and_arms(run, &report, link);
    }
}

fn count<'a>(clicks: &[&'a Click], name: impl Fn(&'a Click) -> &'a str) -> Counts {
    let mut counts = Counts::new();
    for click in clicks {
        counts.entry(name(click).to_lowercase()).or_default()[usize::from(click.visitor.is_bot)] +=
            1;
    }
    counts
}

/// Names only the first count that differs, since there can be thousands.
#[track_caller]
fn expect_same(run: &Run, what: &str, got: &Counts, right: &Counts) {
    for name in got.keys().chain(right.keys()) {
        run.expect(&format!("people and bots with {what} {name}"), got.get(name), right.get(name));
    }
}

fn expect_counts(run: &Run, report: &Value, by: &str, clicks: &[&Click]) {
    let (bots, people): (Vec<&Click>, Vec<_>) = clicks.iter().partition(|it| it.visitor.is_bot);
    let refused = people.iter().filter(|it| matches!(it.outcome, Outcome::Refused(_)));
    run.expect(
        "the report's clicks, bots and refused",
        ["clicks", "bots", "refused"].map(|name| report[name].as_u64().unwrap() as usize),
        [people.len(), bots.len(), refused.count()],
    );
    let group = |it: &Value| {
        let name = it["name"].as_str().unwrap().to_lowercase();
        (name, ["clicks", "bots"].map(|name| it[name].as_u64().unwrap()))
    };
    let right = count(clicks, |Click { visitor, .. }| match by {
        "referrer" => &visitor.referrer,
        _ => visitor.utm_source,
    });
    expect_same(run, by, &items(&report["groups"]).iter().map(group).collect(), &right);
}

/// A rule is known by its language, whatever its target was, and an arm by its target.
fn expect_rules_and_arms(run: &Run, report: &Value, link: &Link) {
    for (field, word) in [("rules", "rule"), ("split", "arm")] {
        for (number, choice) in (1..).zip(link.live().unwrap().fields.list(field)) {
            let name = format!("{word} {number}");
            let served = link.clicks.iter().filter(|it| {
                let Outcome::Redirected { target, .. } = &it.outcome else { return false };
                if field == "split" {
                    return choice["target"] == **target;
                }
                target.starts_with("https://rule.example/")
                    && choice["when"]["language"][0] == it.visitor.language
            });
            let row = items(&report["served_by"]).iter().find(|it| it["name"] == name);
            run.expect(
                &format!("the clicks of {name}, which is {choice}"),
                row.map_or(0, |it| it["clicks"].as_u64().unwrap() as usize),
                served.filter(|it| !it.visitor.is_bot).count(),
            );
        }
    }
}

fn feed(run: &mut Run, key: KeyId) {
    wait_for_clicks(run);
    let (mut got, mut line) = (Counts::new(), "GET /clicks?limit=1000".to_owned());
    loop {
        let Some(((), page)) = run.call((key, Role::Viewer), &line, Value::Null, Ok(())) else {
            return;
        };
        for click in items(&page["items"]) {
            let referrer = click["referrer_host"].as_str().unwrap().into();
            got.entry(referrer).or_default()[usize::from(click["is_bot"] == true)] += 1;
        }
        if page["has_more"] == false {
            break;
        }
        line = format!("GET /clicks?limit=1000&cursor={}", page["next_cursor"].as_str().unwrap());
    }
    let right = count(&clicks_of(run, key, Filter::default()), |it| &it.visitor.referrer);
    expect_same(run, "the feed's referrer", &got, &right);
}
