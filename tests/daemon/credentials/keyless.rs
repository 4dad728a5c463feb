//! What the admin listener tells without a key.

use crate::{
    console::two_customers,
    database::api::with_api,
    support::{Client, Hopd, eventually},
};

#[test]
fn on_loopback_only_the_command_gets_names_without_a_key() {
    let postgres = two_customers();
    let replica = with_api(&postgres, &[]);
    replica
        .answers(&[("rival.example/secret-path", "404"), ("rival.example/a", "302 /classified")]);
    let status = || Hopd::call(["status", "--admin-listen", &replica.admin.to_string()]).run();
    eventually("the command shows the path", || status().ok().contains("/secret-path"));
    assert_eq!(status().stderr, "");

    // A proxy may pass a request on as it came, so no request is any proof of where it is from.
    for headers in [
        "",
        "Host: localhost\r\nSec-Fetch-Site: none\r\n",
        "Host: rebound.example\r\n",
        "Host: 127.0.0.1\r\nX-Forwarded-For: 192.0.2.1\r\n",
    ] {
        for path in [
            "/status",
            "/metrics",
            "/healthz",
            "/readyz",
            "/tls-check",
            "/",
            "/health",
            "/api/v1/domains",
        ] {
            let request = format!("GET {path} HTTP/1.1\r\n{headers}\r\n");
            let answer = format!("{:?}", Client::connect(replica.admin).send(request).response());
            for name in ["rival", "secret-path", "classified"] {
                assert!(!answer.contains(name), "{path} {headers}: {answer}");
            }
        }
    }
}
