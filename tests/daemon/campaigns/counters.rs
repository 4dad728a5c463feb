//! No edit reopens a spent link, and a reset is in its history.

use serde_json::json;

use super::{get, json_of, run};
use crate::{
    database::{
        api::{call, with_api},
        gates::browse,
    },
    support::{Daemon, Postgres},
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
        replica.comes_to_answer("/a", "410");
    }
}

#[test]
fn a_reset_is_in_the_history_and_can_be_undone() {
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
    run(&postgres, "link set a --consumed 0");
    assert_eq!(json_of(&postgres, "link restore a")["consumed"], 3);
    assert_eq!(browse(&replica, "/a"), "410");
    run(&postgres, "link set a --title t");
    assert_eq!(
        json_of(&postgres, "link history a")[6]["changes"],
        json!({"title": {"from": null, "to": "t"}})
    );
}
