//! Which visitors count as people, and how their addresses are read behind a load balancer.

use serde_json::json;

use crate::{
    database::{
        comes_to_hear,
        gates::{HASH, browse, post},
    },
    support::{BROWSER, Client, Hopd, Postgres, eventually},
};

const NO_PERSON: [&[&str]; 8] = [
    &["User-Agent: Dalvik/2.1.0 (Linux; U; Android 14; Pixel 8)"],
    &["User-Agent: Snapchat/13.10.0.40 (iPhone15,2; iOS 17.5; gzip)"],
    &["User-Agent: Mozilla/5.0"],
    &["User-Agent: Microsoft Office/16.0 (Windows NT 10.0; Microsoft Outlook 16.0)"],
    &[
        "User-Agent: Mozilla/5.0 (Macintosh; Intel Mac OS X 10_15_7) AppleWebKit/605.1.15 (KHTML, like Gecko)",
    ],
    &[BROWSER, "Sec-Purpose: prefetch"],
    &[BROWSER, "X-Purpose: preview"],
    &[BROWSER, "Sec-Fetch-Mode: no-cors"],
];
const PEOPLE: [&[&str]; 3] = [
    &[BROWSER, "Sec-Fetch-Mode: navigate"],
    &[
        "User-Agent: Mozilla/5.0 (iPhone; CPU iPhone OS 17_5 like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko) Mobile/15E148 Instagram 334.0",
    ],
    &[
        "User-Agent: Mozilla/5.0 (Linux; Android 14; Pixel 8; wv) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/126.0 Mobile Safari/537.36 [FB_IAB/FB4A;FBAV/470.0;]",
    ],
];

#[test]
fn click_limits_and_reports_agree_on_who_is_a_person() {
    let postgres = Postgres::migrated();
    postgres.hopd(&["link", "add", "limited", "/secret", "--max-clicks", "4"]).ok();
    postgres.hopd(&["link", "add", "plain", "/1"]).ok();
    let replica = postgres.replica().start();
    comes_to_hear(&replica);
    for (visitors, expected) in [(&NO_PERSON[..], "200"), (&PEOPLE, "302 /secret")] {
        for headers in visitors {
            assert_eq!(replica.visit("/limited", headers).summary(), expected, "{headers:?}");
            assert_eq!(replica.visit("/plain", headers).status, 302);
        }
    }
    // Whoever presses the button is a person, whatever their app is called.
    assert_eq!(replica.connect().request("POST", "/limited", NO_PERSON[0], "").status, 303);
    assert_eq!(browse(&replica, "/limited"), "410");
    for (source, expected) in [("plain", [3, 8]), ("limited", [4, 0])] {
        eventually(&format!("{source} has {expected:?}"), || {
            let stats = postgres.hopd(&["stats", source, "--json"]).json();
            json!([stats["clicks"], stats["bots"]]) == json!(expected)
        });
    }
}

#[test]
fn visitors_behind_a_balancer_that_adds_ports_are_told_apart() {
    let postgres = Postgres::migrated();
    postgres.hopd(&["link", "add", "locked", "/1", "--password-hash", HASH]).ok();
    let replica = postgres.replica().args(["--trusted-proxy", "127.0.0.1"]).start();
    comes_to_hear(&replica);
    for n in 1..=3 {
        for from in [format!("203.0.113.{n}:51234"), format!("[2001:db8:{n}::1]:443")] {
            assert_eq!(post(&replica, "/locked", &from, "password=wrong").status, 200, "{from}");
        }
    }
    assert_eq!(post(&replica, "/locked", "203.0.113.7:1", "password=open-sesame-123").status, 303);
}

#[test]
fn a_health_check_may_use_options() {
    let daemon = Hopd::new().links("l.csv", "a,/1").start();
    for address in [daemon.address, daemon.admin] {
        for path in ["/healthz", "/readyz"] {
            let mut client = Client::connect(address);
            client.send(format!("OPTIONS {path} HTTP/1.1\r\nHost: h\r\n\r\n"));
            assert_eq!(client.response().status, 200);
        }
    }
    assert_eq!(daemon.connect().send("OPTIONS /healthz HTTP/1.0\r\n\r\n").response().status, 200);
}
