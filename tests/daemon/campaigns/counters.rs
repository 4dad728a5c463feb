//! No edit reopens a spent link, and a reset is in its history.

use serde_json::json;

use super::{get, json_of, run};
use crate::{
    database::{
        api::{call, with_api},
        gates::browse,
    },
    support::{Daemon, Postgres, eventually},
};

/// A link with one of its three clicks spent.
fn partly_spent() -> (Postgres, Daemon) {
    let postgres = Postgres::migrated();
    run(&postgres, "link add a /1 --max-clicks 3 --tag t");
    let replica = with_api(&postgres, &[]);
    assert_eq!(browse(&replica, "/a"), "302 /1");
    (postgres, replica)
}

#[track_caller]
fn use_up(replica: &Daemon, clicks: usize) {
    (0..clicks).for_each(|_| assert_eq!(browse(replica, "/a"), "302 /1"));
    assert_eq!(browse(replica, "/a"), "410");
}

#[test]
fn an_edit_never_lowers_a_counter() {
    let (postgres, replica) = partly_spent();
    let (mut fetched, export) = (get(&replica, "/links/a"), run(&postgres, "export"));
    use_up(&replica, 2);
    fetched["title"] = "new".into();
    for (path, body) in [
        ("/links/a", fetched.clone()),
        ("/links/a", json!({"title": "newer", "consumed": 0})),
        ("/links/a", json!({"consumed": 1})),
        ("/links/a", json!({"consumed": null})),
        ("/bulk/links?tag=t", json!({"title": "all", "consumed": 1})),
    ] {
        assert_eq!(call(&replica, "PATCH", path, body.clone()).0, 200);
        assert_eq!(browse(&replica, "/a"), "410", "{body}");
    }
    postgres.call(&["link", "set", "a", "--file", "-"]).input(&fetched.to_string()).run().ok();
    let import = || {
        postgres.call(&["import", "--replace", "all.jsonl"]).file("all.jsonl", &export).run().ok()
    };
    import();
    assert_eq!(json_of(&postgres, "link get a")["consumed"], 3);
    run(&postgres, "link rm a");
    import();
    assert_eq!(json_of(&postgres, "link get a")["consumed"], 3);
}

#[test]
fn an_export_from_before_the_limit_does_not_reopen_a_spent_link() {
    let (postgres, replica) = partly_spent();
    let export = run(&postgres, "export");
    run(&postgres, "link set a --max-clicks 2");
    use_up(&replica, 1);
    for deletion in ["SELECT 1", "DELETE FROM links"] {
        postgres.sql(deletion);
        postgres.call(&["import", "--replace", "all.jsonl"]).file("all.jsonl", &export).run().ok();
        assert_eq!(json_of(&postgres, "link get a")["max_clicks"], 2);
        eventually("it is still spent", || browse(&replica, "/a") == "410");
    }
}

#[test]
fn an_import_that_raises_a_counter_is_in_the_history() {
    let postgres = Postgres::migrated();
    run(&postgres, "link add a /1 --one-time");
    let file = "source,target,consumed\na,/1,1";
    postgres.call(&["import", "--replace", "l.csv"]).file("l.csv", file).run().ok();
    let history = json_of(&postgres, "link history a");
    assert_eq!(history[1]["changes"], json!({"consumed": {"from": 0, "to": 1}}));
}

#[test]
fn a_change_of_a_counter_is_in_the_history_and_no_edit_cancels_it() {
    let (postgres, replica) = partly_spent();
    use_up(&replica, 2);
    let resets: [&dyn Fn(); 4] = [
        &|| _ = run(&postgres, "link set a --consumed 0"),
        &|| assert_eq!(call(&replica, "PATCH", "/links/a", json!({"consumed": 0})).0, 200),
        &|| _ = run(&postgres, "link set --where-tag t --consumed 0"),
        &|| _ = postgres.sql("UPDATE link_click_budget SET consumed = 0"),
    ];
    for (index, reset) in resets.into_iter().enumerate() {
        reset();
        let history = json_of(&postgres, "link history a");
        assert_eq!(history.as_array().unwrap().len(), index + 2);
        assert_eq!(history[index + 1]["changes"], json!({"consumed": {"from": 3, "to": 0}}));
        use_up(&replica, 3);
    }
    let mut fetched = get(&replica, "/links/a");
    run(&postgres, "link set a --consumed 0");
    postgres.hopd(&["link", "restore", "a"]).fails_saying("a counter changed");
    fetched["title"] = "new".into();
    assert!(call(&replica, "PATCH", "/links/a", fetched).1.get("consumed").is_none());
    call(&replica, "PATCH", "/links/a", json!({"consumed": 3}));
    assert_eq!(browse(&replica, "/a"), "410");
    let history = json_of(&postgres, "link history a");
    assert_eq!(history[6]["changes"], json!({"title": {"from": null, "to": "new"}}));
    assert_eq!(history[7]["changes"], json!({"consumed": {"from": 0, "to": 3}}));
    let (_, kept) = call(&replica, "PATCH", "/links/a", json!({"consumed": 0, "title": "t"}));
    assert!(kept["consumed"] == 3 && kept["warnings"].to_string().contains("reset"), "{kept}");
}
