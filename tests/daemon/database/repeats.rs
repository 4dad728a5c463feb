//! A gate's form that is sent twice.

use super::{
    Cluster, comes_to_hear,
    gates::{HASH, ROTATION, post},
    released,
};
use crate::{
    console::hidden,
    support::{BROWSER, Daemon, eventually},
};

const VISITOR: &str = "192.0.2.1";

fn cluster() -> Cluster {
    Cluster::with(|hopd| hopd.args(["--trusted-proxy", "127.0.0.1"]))
}

/// Fetches the link's form, and returns the body that a browser would post.
fn form(replica: &Daemon, url: &str) -> String {
    eventually("the link has a form", || replica.visit(url, &[BROWSER]).status == 200);
    let page = replica.visit(url, &[BROWSER]);
    format!("hopd_form={}&password=open-sesame-123", hidden(&page, "hopd_form"))
}

#[test]
fn a_second_press_gets_the_target_and_nobody_else_does() {
    let cluster = cluster();
    let (postgres, [first, second]) = (&cluster.postgres, &cluster.replicas);
    cluster.add(&["button", "/secret", "--one-time", "--confirm"]);
    cluster.add(&["locked", "/secret", "--one-time", "--password-hash", HASH]);
    let bodies = ["/button", "/locked"].map(|url| {
        let (own, other) = (form(first, url), form(second, url));
        for replica in [first, first, second] {
            assert_eq!(post(replica, url, VISITOR, &own).summary(), "303 /secret", "{url}");
        }
        assert_eq!(post(first, url, VISITOR, &other).status, 410);
        assert_eq!(post(first, url, "192.0.2.2", &own).status, 410);
        own
    });
    let wrong = bodies[1].replace("sesame", "barley");
    assert!(post(first, "/locked", VISITOR, &wrong).body.contains("is wrong"));
    assert_eq!(post(first, "/locked", VISITOR, &bodies[0]).status, 410);
    assert_eq!(postgres.sql("SELECT consumed FROM link_click_budget"), ["1", "1"]);

    postgres.sql("UPDATE hopd_answers SET created_at = created_at - interval '31 seconds'");
    assert_eq!(post(first, "/button", VISITOR, &bodies[0]).status, 410);
    // A replica stores its clicks before it stops.
    for replica in cluster.replicas {
        replica.stop();
    }
    assert_eq!(postgres.sql("SELECT count(*) FROM click_events"), ["2"]);
}

#[test]
fn presses_that_arrive_at_once_spend_one_click_and_a_script_spends_one_each_time() {
    let cluster = cluster();
    cluster.add(&["next", "--confirm", "--max-clicks", "12", "--split", ROTATION]);
    form(&cluster.replicas[1], "/next");
    for turn in 0..10 {
        let body = &form(&cluster.replicas[0], "/next");
        std::thread::scope(|threads| {
            for replica in cluster.replicas.iter().cycle().take(8) {
                threads.spawn(move || {
                    assert_eq!(
                        post(replica, "/next", VISITOR, body).summary(),
                        format!("303 /{}", turn % 3)
                    )
                });
            }
        });
    }
    let script = [(); 3].map(|()| post(&cluster.replicas[0], "/next", VISITOR, "").summary());
    assert_eq!(script, ["303 /1", "303 /2", "410"]);
}

#[test]
fn a_second_press_gets_the_same_arm_and_is_not_a_returning_visitor() {
    let cluster = cluster();
    let split = r#"{"arms": [{"target": "/0", "weight": 1}, {"target": "/1", "weight": 1}]}"#;
    let rules = r#"[{"when": {"returning": true}, "target": "/again"}]"#;
    cluster.add(&["ab", "--confirm", "--max-clicks", "9", "--split", split, "--rules", rules]);
    let replica = &cluster.replicas[0];
    let body = form(replica, "/ab");
    let first = post(replica, "/ab", VISITOR, &body).summary();
    eventually("the visitor is remembered", || !cluster.redis.keys("*seen:*").is_empty());
    for _ in 0..20 {
        assert_eq!(post(replica, "/ab", VISITOR, &body).summary(), first);
    }
    assert_eq!(post(replica, "/ab", VISITOR, &form(replica, "/ab")).summary(), "303 /again");
}

/// The schema of hopd 0.1 has nowhere to keep a form, so there each press counts.
#[test]
fn forms_work_before_the_database_is_migrated() {
    for (postgres, second) in
        [(released::v0_2::database(), 303), (released::restored_database(), 410)]
    {
        postgres.sql(&format!(
            "INSERT INTO links (alias, primary_url, one_time, password_hash) VALUES ('new', '/secret', true, '{HASH}')"
        ));
        let replica = postgres.replica().start();
        comes_to_hear(&replica);
        let body = form(&replica, "/new");
        assert_eq!([(); 2].map(|()| post(&replica, "/new", VISITOR, &body).status), [303, second]);
    }
}
