//! Authorities that behave otherwise than Pebble: Caddy's, and one whose answers are scripted.

use std::{fs, path::Path, process::Command};

use serde_json::json;
use tempfile::TempDir;

use super::{backdate, comes_to_list, parking, seconds_until};
use crate::support::{Certificates, Hopd, Peer, Process, eventually, in_own_network};

fn client_of(hopd: Hopd, directory: &str, root: &Path) -> Hopd {
    hopd.args(["--acme-email", "ops@hopd.example", "--acme-directory", directory, "--no-acme-www"])
        .env("SSL_CERT_FILE", root.to_str().unwrap())
}

/// Caddy validates on ports 80 and 443 only, and during the POST of the challenge.
#[test]
#[ignore = "needs namespaces"]
fn caddys_authority_is_tried_with_tls_alpn_01_if_port_80_is_closed() {
    in_own_network(|| {
        let home = TempDir::new().unwrap();
        let config = "{\n admin off\n skip_install_trust\n auto_https disable_redirects\n}\n\
            https://localhost:9443 {\n bind 127.0.0.1\n tls internal\n acme_server\n}\n";
        fs::write(home.path().join("Caddyfile"), config).unwrap();
        let mut caddy = Command::new("/usr/bin/caddy");
        caddy.arg("run").env_clear().env("HOME", home.path()).current_dir(home.path());
        let _caddy = Process::listening(&mut caddy, 9443);
        let root = home.path().join(".local/share/caddy/pki/authorities/local/root.crt");
        eventually("Caddy has its root", || root.exists());

        let hopd = parking(&["localhost"]).args(["--tls-listen", "127.0.0.1:443"]);
        let daemon = client_of(hopd, "https://localhost:9443/acme/local/directory", &root).start();
        let row = comes_to_list(&daemon, "localhost", "status", "active");
        assert!(daemon.log().contains("validation failed (HTTP-01"));
        assert_eq!((seconds_until(&row["expires_at"]) + 600) / 3600, 12);
        assert_eq!(["acme_orders_total", "tls_lapsing"].map(|it| daemon.metric(it)), [2.0, 0.0]);
    });
}

/// An authority whose one order stays pending. It offers HTTP-01 and TLS-ALPN-01, each with its name
/// as its token.
struct Scripted(Peer);

impl Scripted {
    /// `locations` are further ones for nginx.
    fn new(http_status: &str, retry_after: u32, locations: &str) -> Self {
        let url = |path: &str| format!("https://$http_host/{path}");
        let directory = json!({"newNonce": url("nonce"), "newAccount": url("account"), "newOrder": url("order")});
        let order = json!({"status": "pending", "authorizations": [url("authz")], "finalize": url("finalize")});
        let [http, tls] = [("http-01", http_status), ("tls-alpn-01", "pending")].map(
            |(kind, status)| json!({"type": kind, "url": url(kind), "token": kind, "status": status}),
        );
        let identifier = json!({"type": "dns", "value": "a.example"});
        let authorization =
            json!({"identifier": identifier, "status": "pending", "challenges": [tls, http]});
        let server = format!(
            "server {{ listen 127.0.0.1:PORT ssl; ssl_certificate DIR/own.crt; ssl_certificate_key DIR/own.key;
               access_log DIR/requests; add_header Replay-Nonce n always; add_header Location https://$http_host$uri;
               add_header Retry-After {retry_after};
               location /dir {{ return 200 '{directory}'; }} location /order {{ return 200 '{order}'; }}
               location /authz {{ return 200 '{authorization}'; }} location / {{ return 200 '{http}'; }} {locations} }}"
        );
        let own = Certificates::new();
        let files =
            [("own.crt", &*own.certificate), ("own.key", &own.key), ("root.pem", &own.authority)];
        Self(Peer::nginx(&server, &files))
    }

    fn client(&self) -> Hopd {
        let directory = format!("https://localhost:{}/dir", self.0.address.port());
        let hopd = parking(&["a.example"]).args(["--tls-listen", "127.0.0.1:0"]);
        client_of(hopd, &directory, &self.0.path("root.pem"))
    }

    fn posts_to(&self, path: &str) -> usize {
        fs::read_to_string(self.0.path("requests"))
            .unwrap()
            .matches(&format!("POST {path} "))
            .count()
    }
}

#[test]
fn a_challenge_that_is_already_processing_is_answered() {
    let authority = Scripted::new("processing", 1, "");
    let daemon = authority.client().start();
    let path = "a.example/.well-known/acme-challenge/http-01";
    eventually("it is answered", || daemon.get(path).body.starts_with("http-01."));
    eventually("the order is polled", || authority.posts_to("/order") > 1);
    assert_eq!(["/http-01", "/tls-alpn-01"].map(|it| authority.posts_to(it)), [0, 0]);
}

#[test]
fn an_order_that_must_wait_for_a_day_is_an_error() {
    let authority = Scripted::new("pending", 86_400, "");
    let daemon = authority.client().start();
    let row = comes_to_list(&daemon, "a.example", "error", "says to wait 1day");
    assert_eq!((&row["status"], daemon.metric("acme_failing")), (&json!("error"), 1.0));
    assert!(seconds_until(&row["next_order_at"]) > 86_000);
}

#[test]
fn a_challenge_whose_post_times_out_is_followed_by_the_other_kind() {
    let authority = Scripted::new("pending", 1, "location /http-01 { return 504; }");
    let state = TempDir::new().unwrap();
    let start = || authority.client().env("HOPD_STATE_DIR", state.path().to_str().unwrap()).start();
    comes_to_list(&start(), "a.example", "error", "504");
    assert_eq!(authority.posts_to("/tls-alpn-01"), 0);
    backdate(state.path(), "a.example", &["/attempts/last_at", "/attempts/next_at"]);
    let _daemon = start();
    eventually("the other is tried", || authority.posts_to("/tls-alpn-01") > 0);
}
