use std::fs;

use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;

use super::{Pebble, comes_to_list, listed, parked, parking, record, record_path, seconds_until};
use crate::support::{Daemon, Peer, eventually};

#[test]
fn a_dead_or_refused_name_holds_up_no_other_and_backs_off_across_restarts() {
    let pebble = Pebble::with(json!({"domainBlocklist": ["blocked.example"]}));
    let state = TempDir::new().unwrap();
    pebble.set_dead("dead.example", true);
    let start = |new| {
        pebble.validating(parking(&["blocked.example", "dead.example", new]), state.path()).start()
    };
    let daemon = start("live.example");
    pebble.comes_to_serve(&daemon, "live.example");
    assert_eq!(
        comes_to_list(&daemon, "blocked.example", "error", "rejectedIdentifier")["status"],
        "error"
    );
    eventually("both challenges have failed", || {
        let dead = record(state.path(), "dead.example");
        dead["order"].is_null()
            && dead["attempts"]["failures"] == 2
            && seconds_until(&dead["attempts"]["next_at"]) > 500
            && dead["attempts"]["prefers_tls"] == false
    });
    comes_to_list(&daemon, "dead.example", "error", "validation failed (TLS-ALPN-01");
    assert_eq!((pebble.orders(), daemon.metric("acme_failing")), (3, 2.0));
    drop(daemon);

    let daemon = start("z.example");
    pebble.comes_to_serve(&daemon, "z.example");
    assert_eq!(pebble.orders(), 4);
    pebble.set_dead("dead.example", false);
    daemon.signal(Signal::HUP);
    pebble.comes_to_serve(&daemon, "dead.example");
}

/// Starts a daemon whose requests below `path` all get this answer, from an nginx in front of Pebble.
fn refused_with(
    pebble: &Pebble,
    path: &str,
    status: u16,
    detail: &str,
    state: &TempDir,
) -> (Peer, impl Fn() -> Daemon) {
    let problem = json!({"type": "urn:ietf:params:acme:error:rateLimited", "detail": detail});
    let server = format!(
        "server {{ listen 127.0.0.1:PORT ssl; ssl_certificate DIR/own.crt; ssl_certificate_key DIR/own.key;
           location {path} {{ access_log DIR/orders; add_header Retry-After 7200 always; return {status} '{problem}'; }}
           location / {{ proxy_pass https://127.0.0.1:{}; proxy_set_header Host $http_host; }} }}",
        pebble.port
    );
    let own = &pebble.certificates;
    let front = Peer::nginx(&server, &[("own.crt", &own.certificate), ("own.key", &own.key)]);
    let directory = format!("https://localhost:{}/dir", front.address.port());
    let start = move || {
        pebble
            .validating(parking(&["a.example"]), state.path())
            .env("HOPD_ACME_DIRECTORY", &directory)
            .start()
    };
    (front, start)
}

#[test]
fn retry_after_is_obeyed_by_one_name_or_by_all() {
    let pebble = Pebble::new();
    for (status, detail, orders) in [
        (429, "too many certificates already issued", 2),
        (429, "too many new orders from this account", 1),
        (503, "down for maintenance", 1),
    ] {
        let state = TempDir::new().unwrap();
        let (front, start) = refused_with(&pebble, "/order-plz", status, detail, &state);
        comes_to_list(&start(), "a.example", "error", detail);
        let daemon = start();
        daemon.signal(Signal::HUP);
        fs::write(daemon.path("_redirects"), parked(&["a.example", "b.example"])).unwrap();
        comes_to_list(&daemon, "b.example", "error", detail);
        for name in ["a.example", "b.example"] {
            assert!(
                (7100..=7200).contains(&seconds_until(&listed(&daemon, name)["next_order_at"]))
            );
        }
        assert_eq!(fs::read_to_string(front.path("orders")).unwrap().lines().count(), orders);
    }
}

#[test]
fn an_order_that_the_authority_fails_on_is_kept_and_holds_up_no_other() {
    for status in [500, 503] {
        let (pebble, state) = (Pebble::new(), TempDir::new().unwrap());
        let (_front, start) = refused_with(&pebble, "/finalize-order/", status, "broken", &state);
        let daemon = start();
        let row = comes_to_list(&daemon, "a.example", "error", "broken");
        assert!(
            seconds_until(&row["next_order_at"]) > 7100
                && record(state.path(), "a.example")["order"].is_object()
        );
        fs::write(daemon.path("_redirects"), parked(&["a.example", "b.example"])).unwrap();
        eventually("the other name is ordered", || pebble.orders() == 2);
    }
}

#[test]
fn a_damaged_record_is_replaced_and_not_quoted() {
    let (pebble, state) = (Pebble::new(), TempDir::new().unwrap());
    let start = || pebble.validating(parking(&["a.example"]), state.path()).start();
    let first = pebble.comes_to_serve(&start(), "a.example");
    let key = record(state.path(), "a.example")["issued"]["key"].clone();
    for name in ["a.example", "@account"] {
        fs::write(record_path(state.path(), name), json!({ "version": key }).to_string()).unwrap();
    }
    let daemon = start();
    assert_ne!(pebble.comes_to_serve(&daemon, "a.example"), first);
    assert!(daemon.log().contains("damaged") && !daemon.log().contains("PRIVATE KEY"));
}

#[test]
fn nothing_is_ordered_while_it_could_not_be_stored() {
    use std::os::unix::fs::PermissionsExt;
    let (pebble, state) = (Pebble::new(), TempDir::new().unwrap());
    let set_mode =
        |mode| fs::set_permissions(state.path(), fs::Permissions::from_mode(mode)).unwrap();
    set_mode(0o500);
    let daemon =
        pebble.validating(parking(&["a.example"]), state.path()).bound_by_permissions().start();
    comes_to_list(&daemon, "a.example", "error", "cannot write to");
    assert_eq!(pebble.logged("/sign-me-up"), 0);
    set_mode(0o700);
    pebble.comes_to_serve(&daemon, "a.example");
}
