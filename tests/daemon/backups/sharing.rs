//! No link or certificate holds up the others, and no tenant takes the API's connections.

use serde_json::Value;
use tempfile::TempDir;

use super::count;
use crate::{
    acme::Pebble,
    database::{api::with_api, seeded_database},
    support::{Client, Daemon, eventually},
};

#[test]
fn a_link_whose_upkeep_fails_is_kept_and_holds_up_no_other() {
    let postgres = seeded_database();
    postgres.sql(
        "ALTER TABLE link_search ADD CONSTRAINT refuses_one CHECK (text NOT LIKE '%poison%');
         INSERT INTO links (alias, primary_url) SELECT n, CASE n WHEN 20 THEN '/poison' ELSE '/x' END FROM generate_series(1, 50) n;
         INSERT INTO click_events (id, link_id, occurred_at) SELECT id, id, now() FROM links WHERE alias = 'a'",
    );
    let replica = with_api(&postgres, &[]);
    eventually("the others are indexed", || count(&postgres, "link_search") == 51);
    replica.comes_to_log("this link's upkeep fails");
    assert_eq!(count(&postgres, "click_events WHERE position IS NULL"), 0);
    assert!(postgres.hopd(&["link", "list", "--search", "poison"]).ok().contains("/20"));

    postgres.sql("ALTER TABLE link_search DROP CONSTRAINT refuses_one; UPDATE hopd_pending_links SET retry_at = now()");
    eventually("it is indexed too", || count(&postgres, "link_search") == 52);
}

#[test]
fn a_certificate_that_cannot_be_stored_or_deleted_holds_up_no_other() {
    let (pebble, postgres, state) = (Pebble::new(), seeded_database(), TempDir::new().unwrap());
    postgres.sql(&format!(
        "ALTER TABLE hopd_acme ADD CONSTRAINT refuses_one CHECK (name <> 'a.example');
         INSERT INTO hopd_acme VALUES ('https://localhost:{}/dir', 'obsolete.example', 1, '{{}}');
         CREATE TABLE keeps_it (authority text, name text, FOREIGN KEY (authority, name) REFERENCES hopd_acme);
         INSERT INTO keeps_it SELECT authority, name FROM hopd_acme;
         INSERT INTO domains (hostname, verified_at) VALUES ('a.example', now()), ('b.example', now())",
        pebble.port
    ));
    let replica = pebble.validating(postgres.replica(), state.path()).start();
    pebble.comes_to_serve(&replica, "b.example");
    replica.comes_to_log("an obsolete certificate cannot be deleted");

    postgres.sql("ALTER TABLE hopd_acme DROP CONSTRAINT refuses_one; DROP TABLE keeps_it");
    pebble.comes_to_serve(&replica, "a.example");
    eventually("it is deleted", || {
        count(&postgres, "hopd_acme WHERE name = 'obsolete.example'") == 0
    });
}

fn start_call(replica: &Daemon, secret: &str, path: &str) -> Client {
    let mut client = Client::connect(replica.admin);
    client.send(format!(
        "GET /api/v1{path} HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer {secret}\r\n\r\n"
    ));
    client
}

#[test]
fn a_tenants_slow_calls_leave_connections_for_another() {
    let postgres = seeded_database();
    postgres.sql(
        "INSERT INTO domains (hostname, verified_at) VALUES ('own.example', now()), ('rival.example', now());
         INSERT INTO links (domain_id, alias, primary_url) SELECT id, 'c', '/1' FROM domains WHERE NOT is_default",
    );
    let key = |domain| {
        let made: Value = postgres
            .hopd(&[
                "key",
                "add",
                &uuid::Uuid::new_v4().to_string(),
                "--role",
                "viewer",
                "--domain",
                domain,
                "--json",
            ])
            .json();
        made["secret"].as_str().unwrap().to_owned()
    };
    let (own, rivals) = (key("own.example"), [(); 4].map(|()| key("rival.example")));
    let replica = with_api(&postgres, &[]);
    let waiting = || {
        count(
            &postgres,
            "pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE '%link_history%'",
        )
    };
    eventually("the upkeep is done", || count(&postgres, "hopd_pending_links") == 0);

    let open = postgres.begin("LOCK link_history");
    let slow = Vec::from_iter(
        rivals.iter().cycle().take(60).map(|it| start_call(&replica, it, "/links/c/history")),
    );
    eventually("the rival's calls wait", || waiting() >= 3);
    for _ in 0..5 {
        assert_eq!(start_call(&replica, &own, "/domains").response().status, 200);
        assert!(waiting() <= 4);
    }
    drop((open, slow));
}
