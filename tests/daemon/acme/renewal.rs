use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::json;
use tempfile::TempDir;

use super::{Pebble, backdate, comes_to_list, listed, parking, record, seconds_until};
use crate::support::eventually;

const DAY: u32 = 86_400;

#[test]
fn no_handshake_fails_during_a_renewal() {
    let (pebble, state) = (Pebble::lasting(25), TempDir::new().unwrap());
    let daemon = pebble.validating(parking(&["a.example"]).workers(4), state.path()).start();
    let (first, is_renewed) = (pebble.comes_to_serve(&daemon, "a.example"), AtomicBool::new(false));
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                eventually("the certificate is renewed", || {
                    let is_new = pebble.handshake(&daemon, "a.example").unwrap() != first;
                    is_renewed.fetch_or(is_new, Relaxed)
                })
            });
        }
    });
    assert_eq!((pebble.orders(), pebble.logged("is a replacement of")), (2, 1));
}

#[test]
fn the_authority_can_bring_the_renewal_of_a_six_day_certificate_forward() {
    let (pebble, state) = (Pebble::lasting(6 * DAY), TempDir::new().unwrap());
    let start = |hosts| pebble.validating(parking(hosts), state.path()).start();
    let daemon = start(&["a.example", "removed.example"]);
    let first = pebble.comes_to_serve(&daemon, "a.example");
    pebble.comes_to_serve(&daemon, "removed.example");
    let issued = || record(state.path(), "a.example")["issued"].clone();
    eventually("the window is known", || issued()["window"].is_array());
    let days = seconds_until(&issued()["renew_at"]) as f64 / f64::from(DAY);
    assert!((2.99..4.8).contains(&days), "{days}");
    assert!((seconds_until(&issued()["check_at"]) - 6 * 3600).abs() < 60);
    drop(daemon);

    let window = json!({"suggestedWindow": {"start": "2020-01-01T00:00:00Z", "end": "2020-01-02T00:00:00Z"}});
    let advice = json!({"Certificate": issued()["chain"], "ARIResponse": window.to_string()});
    assert_eq!(pebble.manage("/set-renewal-info/", &["-d", &advice.to_string()]), b"");
    backdate(state.path(), "a.example", &["/issued/check_at", "/issued/obtained_at"]);
    backdate(state.path(), "removed.example", &["/issued/renew_at"]);
    let daemon = start(&["a.example"]);
    eventually("it is renewed", || pebble.handshake(&daemon, "a.example").unwrap() != first);
    assert_eq!((pebble.orders(), pebble.logged("is a replacement of")), (3, 1));
    assert_eq!(listed(&daemon, "removed.example")["status"], "unused");
}

#[test]
fn a_renewal_outlasts_an_authority_that_is_down_and_then_forgets_the_account() {
    let (mut pebble, state) = (Pebble::new(), TempDir::new().unwrap());
    let daemon = pebble.validating(parking(&["a.example"]), state.path()).start();
    let first = pebble.comes_to_serve(&daemon, "a.example");
    eventually("the window is known", || {
        record(state.path(), "a.example")["issued"]["window"].is_array()
    });
    drop(daemon);
    pebble.kill();
    backdate(state.path(), "a.example", &["/issued/renew_at"]);

    let daemon = pebble.validating(parking(&["a.example"]), state.path()).start();
    assert_eq!(
        comes_to_list(&daemon, "a.example", "error", "cannot reach localhost")["status"],
        "active"
    );
    assert_eq!(pebble.handshake(&daemon, "a.example").unwrap(), first);
    pebble.start();
    pebble.comes_to_serve(&daemon, "a.example");
    eventually("the error is gone", || daemon.metric("acme_failing") == 0.0);
}
