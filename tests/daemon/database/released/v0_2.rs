//! What hopd 0.2 stored. It has the links of hopd 0.1's fixtures, and some more.

use std::{
    fs,
    path::{Path, PathBuf},
};

use hopd::protocol::tls::TicketKey;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{exports_the_same, restored_from, serves_everything, serves_the_open_links, stats};
use crate::{
    database::{comes_to_hear, gates::browse},
    support::{BROWSER, Certificates, Client, Daemon, Hopd, Postgres, eventually, free_port},
    tls::{second_address, with_tls},
};

fn fixture(name: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/4d89997").join(name)
}

fn json_file(name: &str) -> Value {
    serde_json::from_slice(&fs::read(fixture(name)).unwrap()).unwrap()
}

pub fn secret(name: &str) -> String {
    json_file("secrets.json")[name].as_str().unwrap().to_owned()
}

/// It has not been migrated. Its history, session and answer are as fresh as when it was dumped.
pub fn database() -> Postgres {
    let postgres = restored_from(&fixture("database.sql"));
    postgres.sql(
        "UPDATE console_sessions SET expires_at = now() + interval '1 hour';
         UPDATE hopd_answers SET created_at = now(); UPDATE link_history SET replaced_at = now()",
    );
    postgres
}

fn migrated() -> Postgres {
    let postgres = database();
    postgres.hopd(&["migrate"]).ok();
    postgres
}

fn copy_folder(name: &str, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for file in fs::read_dir(fixture(name)).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), to.join(file.file_name())).unwrap();
    }
}

/// A state directory with four clicks.
pub fn state_with_spool() -> TempDir {
    let state = TempDir::new().unwrap();
    copy_folder("clicks", &state.path().join("clicks"));
    state
}

fn with_state(hopd: Hopd, state: &TempDir) -> Hopd {
    hopd.env("HOPD_STATE_DIR", state.path().to_str().unwrap())
}

#[track_caller]
fn serves_the_newer_links(replica: &Daemon) {
    let sale = replica.visit("/sale", &[BROWSER]);
    assert_eq!(sale.summary(), "302 https://d.example/sale");
    assert_eq!(sale.header("x-campaign"), Some("spring"));
    let french = replica.visit("/choice", &[BROWSER, "Accept-Language: fr"]);
    assert_eq!(french.summary(), "302 https://d.example/fr");
    assert_eq!(browse(replica, "go.example/sale"), "302 https://d.example/go-sale");
}

/// The names and people's clicks in one list of a report, sorted.
fn counts(list: &Value) -> Vec<String> {
    let row = |it: &Value| format!("{} {}", it["name"].as_str().unwrap(), it["clicks"]);
    let mut rows = Vec::from_iter(list.as_array().unwrap().iter().map(row));
    rows.sort();
    rows
}

fn report(postgres: &Postgres, args: &[&str]) -> Value {
    postgres.call(&["stats", "--since", "2020-01-01", "--json"]).args(args).run().json()
}

#[test]
fn the_database_is_served_before_and_after_migrating() {
    for postgres in [database(), migrated()] {
        let replica = serves_everything(&postgres);
        serves_the_newer_links(&replica);
        assert_eq!(browse(&replica, "/arms"), "302 https://d.example/b");
        assert_eq!(browse(&replica, "/sticky"), "302 https://d.example/only");
        assert_eq!(browse(&replica, "/abcd2345"), "404");
    }
}

#[test]
fn the_database_keeps_its_links_keys_history_session_and_answer() {
    let postgres = migrated();
    exports_the_same(&postgres, &fixture("export.jsonl"));
    let replica = postgres.replica().start();
    comes_to_hear(&replica);
    let send = |method, path, headers: &[&str], body| {
        Client::connect(replica.admin).request(method, path, headers, body)
    };
    let [admin, tenant] =
        ["admin", "tenant"].map(|it| format!("Authorization: Bearer {}", secret(it)));
    assert!(send("GET", "/api/v1/keys", &[&admin], "").body.contains("tenant"));
    assert_eq!(send("GET", "/api/v1/keys", &[&tenant], "").status, 403);
    let headers = [&tenant, "Content-Type: application/json", "Idempotency-Key: first"];
    let again = send("POST", "/api/v1/links", &headers, r#"{"target": "https://d.example/made"}"#);
    assert!(again.status == 201 && again.body.contains(&secret("made")), "{again:?}");
    let page = send("GET", "/links", &[&format!("Cookie: {}", secret("cookie"))], "");
    assert!(page.status == 200 && page.body.contains("Été"), "{page:?}");

    postgres.hopd(&["link", "restore", "sale", "--version", "1"]).ok();
    replica.comes_to_answer("/sale", "302 https://d.example/draft");
    postgres.hopd(&["link", "restore", "abcd2345"]).ok();
    eventually("the deleted link is back, and still spent", || {
        browse(&replica, "/abcd2345") == "410"
    });
}

#[test]
fn the_database_keeps_its_counts() {
    let postgres = migrated();
    let _replica = postgres.replica().start();
    eventually("the upkeep is done", || {
        let left = "SELECT FROM hopd_pending_links UNION ALL SELECT FROM click_events WHERE position IS NULL";
        postgres.sql(&format!("SELECT count(*) FROM ({left}) jobs")) == ["0"]
    });
    let all = report(&postgres, &["--by", "link"]);
    assert_eq!(
        [&all["clicks"], &all["bots"], &all["visitors"]],
        [&json!(16), &json!(1), &json!(1)]
    );
    let links = ["/abcd2345 1", "/arms 3", "/choice 6", "/sale 5", "go.example/sale 1"];
    assert_eq!(counts(&all["groups"]), links);
    assert_eq!(counts(&all["referrers"]), ["news.example 1", "qr 1"]);
    assert_eq!(counts(&stats(&postgres, "choice")["served_by"]), ["rule 1 3", "rule 2 2"]);
    assert_eq!(counts(&stats(&postgres, "arms")["served_by"]), ["arm 1 2", "arm 2 1"]);
    assert_eq!(
        counts(&report(&postgres, &["--by", "utm_medium"])["groups"]),
        ["(none) 14", "email 2"]
    );
    assert_eq!(report(&postgres, &["--tag", "news"])["clicks"], 5);
}

#[test]
fn the_export_is_imported() {
    let postgres = Postgres::migrated();
    postgres.call(&["import"]).args([fixture("export.jsonl")]).run().ok();
    exports_the_same(&postgres, &fixture("export.jsonl"));
    serves_the_newer_links(&serves_everything(&postgres));
}

#[test]
fn the_dumps_serve_while_postgres_is_down() {
    let start = |kinds: &[&str]| {
        let (port, state) = (free_port(), TempDir::new().unwrap());
        let address = crc32fast::hash(format!("127.0.0.1:{port}/postgres").as_bytes());
        for kind in kinds {
            let name = format!("{kind}-{address:08x}.dump");
            fs::copy(fixture(&format!("{kind}.dump")), state.path().join(name)).unwrap();
        }
        let hopd = Hopd::new().env("HOPD_DATABASE_URL", &Postgres::url_at(port));
        (with_state(hopd, &state).args(["--outage-limit", "99years"]).start(), state)
    };
    let (cached, _state) = start(&["cache"]);
    serves_the_newer_links(&cached);
    assert_eq!(browse(&cached, "/plain"), "503");

    let (shared, _state) = start(&["cache", "shared"]);
    assert_eq!(shared.metric("shared_links"), 23.0);
    assert_eq!(browse(&shared, "/PLAIN?a=1"), "302 https://d.example/plain?a=1");
    assert_eq!(browse(&shared, "/sticky"), "302 https://d.example/only");
    serves_the_open_links(&shared);
}

#[test]
fn the_spool_is_stored() {
    let (postgres, state) = (migrated(), state_with_spool());
    let _replica = with_state(postgres.replica(), &state).start();
    eventually("it is stored", || {
        postgres.sql("SELECT count(position) FROM click_events") == ["21"]
    });
    let newest =
        "SELECT concat_ws(' ', c.status, is_bot, device, browser, os, language, referrer_host,
            lower(utm_source), utm_medium, lower(utm_campaign))
        FROM click_events c ORDER BY occurred_at OFFSET 17 LIMIT 1";
    assert_eq!(
        postgres.sql(newest),
        ["302 f desktop Firefox Linux de news.example poster print spring"]
    );
    assert_eq!(counts(&stats(&postgres, "choice")["served_by"]), ["rule 1 3", "rule 2 3"]);
    assert_eq!(counts(&stats(&postgres, "arms")["served_by"]), ["arm 1 2", "arm 2 2"]);
    assert_eq!(stats(&postgres, "https://go.example/sale")["clicks"], 2);
}

#[test]
fn the_certificate_is_served_from_the_database_and_from_the_state_directory() {
    // Nothing listens there, so no certificate can be ordered.
    let port = free_port();
    let authority = format!("https://localhost:{port}/dir");
    let (postgres, state) = (migrated(), TempDir::new().unwrap());
    postgres.sql(&format!("UPDATE hopd_acme SET authority = '{authority}'"));
    copy_folder("acme", &state.path().join(format!("acme/localhost_{port}_dir")));
    let from_files = with_state(Hopd::new(), &state).args(["--acme-host", "go.example"]);
    let record = json_file("acme/go.example.json");
    let line_of_chain = record["issued"]["chain"].as_str().unwrap().lines().nth(1).unwrap();
    for hopd in [postgres.replica(), from_files] {
        let hopd =
            hopd.env("HOPD_ACME_DIRECTORY", &authority).env("HOPD_TLS_LISTEN", "127.0.0.1:0");
        let hopd = hopd.args(["--no-acme-www"]);
        let daemon =
            hopd.env("HOPD_ACME_EMAIL", "ops@hopd.example").links("_redirects", "/a /b").start();
        eventually("the certificate is served", || {
            let mut openssl = std::process::Command::new("openssl");
            openssl.args([
                "s_client",
                "-servername",
                "go.example",
                "-connect",
                second_address(&daemon),
            ]);
            String::from_utf8_lossy(&openssl.output().unwrap().stdout).contains(line_of_chain)
        });
    }
}

#[test]
fn the_ticket_keys_are_used() {
    // Keys expire within a day, so each one's period, which is a varint of three bytes, is moved.
    let mut file = fs::read(fixture("ticket-keys")).unwrap();
    let first = TicketKey::oldest_period(hopd::link::Moment::now()) + 1;
    let mut secrets = Vec::new();
    for (key, period) in file[1..].chunks_mut(35).zip(first..) {
        let varint = [period | 0x80, (period >> 7) | 0x80, period >> 14];
        key[..3].copy_from_slice(&varint.map(|it| it as u8));
        secrets.push(String::from_iter(key[3..].iter().map(|byte| format!("{byte:02x}"))));
    }
    let (postgres, state) = (Postgres::migrated(), TempDir::new().unwrap());
    fs::write(state.path().join("ticket-keys"), file).unwrap();
    let hopd = with_state(postgres.replica(), &state);
    let _replica = with_tls(hopd, "--tls-listen", &Certificates::new()).start();
    eventually("they are shared", || {
        postgres.sql("SELECT encode(secret, 'hex') FROM hopd_ticket_keys ORDER BY period LIMIT 2")
            == secrets
    });
}
