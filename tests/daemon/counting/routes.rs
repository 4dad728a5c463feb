//! Clicks stay with their rule or arm.

use std::iter::repeat_n;

use hopd::database::Click;
use serde_json::{Value, json};

use super::{Spool, click_on, comes_to_give, link_id, listed};
use crate::{
    campaigns::{click, column, get, json_of},
    database::api::{TOKEN, with_api},
    support::{BROWSER, Postgres, eventually},
};

/// One rule for each name, which matches when the query has it.
fn rules(names: &[&str]) -> Value {
    names
        .iter()
        .map(|it| json!({"when": {"query": {*it: []}}, "target": format!("/{it}")}))
        .collect()
}

fn set_rules(postgres: &Postgres, names: &[&str]) {
    postgres.sql(&format!("UPDATE links SET rules = '{}'", rules(names)));
}

#[test]
fn a_moved_rule_keeps_its_clicks_even_those_in_the_spool() {
    let postgres = Postgres::migrated();
    postgres
        .hopd(&["link", "add", "a", "/own", "--rules", &rules(&["x", "y", "z"]).to_string()])
        .ok();
    let replica = with_api(&postgres, &["--click-log", "log"]);
    click(&replica, &["/a?x", "/a?y", "/a?y", "/a?z", "/a?z", "/a?z"]);
    let lock = postgres.begin("LOCK click_events");
    replica.visit("/a?z", &[BROWSER]);
    set_rules(&postgres, &["z", "y"]);
    drop(lock);
    comes_to_give(&postgres, "SELECT count(*) FROM click_events", "7");
    for since in ["2d", "5m"] {
        let report = get(&replica, &format!("/stats?source=a&since={since}"));
        assert_eq!(listed(&report["served_by"]), "rule 1 4, rule 2 2, a former rule 1");
    }
    let as_clicked = "rule 1 rule 2 rule 2 rule 3 rule 3 rule 3 rule 3";
    assert_eq!(column(&get(&replica, "/clicks")["items"], "served_by"), as_clicked);
    eventually("the log has them", || {
        let log = std::fs::read_to_string(replica.path("log")).unwrap();
        log.matches(r#""served_by":"rule 3""#).count() == 4
    });
}

#[test]
fn a_rule_keeps_its_clicks_when_its_target_is_corrected() {
    let postgres = Postgres::migrated();
    postgres.hopd(&["link", "add", "a", "/own", "--rules", &rules(&["x"]).to_string()]).ok();
    click(&with_api(&postgres, &[]), &["/a?x"; 5]);
    let mut corrected = rules(&["x", "x"]);
    corrected[0]["target"] = "/corrected".into();
    postgres.sql(&format!("UPDATE links SET rules = '{corrected}'"));
    assert_eq!(listed(&json_of(&postgres, "stats a")["served_by"]), "rule 1 5");
}

#[test]
fn the_arms_after_a_removed_one_keep_their_clicks() {
    let postgres = Postgres::migrated();
    let split = |targets: &[&str]| {
        let arms = Vec::from_iter(targets.iter().map(|it| json!({"target": it})));
        json!({"kind": "sequential", "arms": arms}).to_string()
    };
    postgres.hopd(&["link", "add", "a", "--split", &split(&["/x", "/y", "/y", "/z"])]).ok();
    click(&with_api(&postgres, &[]), &["/a"; 6]);
    postgres.hopd(&["link", "set", "a", "--split", &split(&["/y", "/y", "/z"])]).ok();
    let report = json_of(&postgres, "stats a");
    assert_eq!(listed(&report["served_by"]), "a former arm 2, arm 1 2, arm 2 1, arm 3 1");
}

#[test]
fn a_rule_in_a_file_keeps_its_clicks() {
    let postgres = Postgres::migrated();
    let serve = |names: &[&str], urls: &[&str]| {
        let link = json!({"source": "/a", "target": "/own", "rules": rules(names)}).to_string();
        let replica =
            postgres.replica().env("HOPD_ADMIN_TOKEN", TOKEN).links("l.jsonl", link).start();
        click(&replica, urls);
    };
    serve(&["x", "y"], &["/a?x", "/a?y", "/a?y"]);
    serve(&["y"], &["/a?y"]);
    assert_eq!(listed(&json_of(&postgres, "stats a")["served_by"]), "rule 1 3, a former rule 1");
}

#[test]
fn clicks_that_have_only_a_number_are_credited_by_the_links_history() {
    let (postgres, spool) = (Postgres::migrated(), Spool::new());
    postgres.sql("INSERT INTO links (alias, primary_url) VALUES ('a', '/own')");
    let add = |served_by, count| {
        let click = Click { served_by: Some(served_by), ..click_on(link_id(&postgres, "a"), "/a") };
        spool.add(repeat_n(click, count));
    };
    set_rules(&postgres, &["x", "y", "z"]);
    add("rule 1", 1);
    add("rule 2", 2);
    postgres.sql("UPDATE links SET title = 'the same rules'");
    add("rule 3", 4);
    set_rules(&postgres, &["z", "y"]);
    add("rule 1", 8);
    set_rules(&postgres, &["y", "z"]);
    add("rule 1", 16);
    let report = get(&spool.store(&postgres), "/stats?source=a");
    assert_eq!(listed(&report["served_by"]), "rule 1 18, rule 2 12, a former rule 1");
}
