//! The main jobs, in a real browser.

use std::{fs, process::Command};

use serde_json::{Value, json};

use super::{encoded, new_key, tab::Tab, two_customers};
use crate::{
    database::api::{TOKEN, call, with_api},
    support::{BROWSER, Daemon, Hopd, Postgres, eventually},
};

fn stores_clicks(replica: &Daemon, count: usize) {
    eventually("the clicks are stored", || replica.metric("clicks_stored_total") == count as f64);
}

#[test]
fn an_admin_goes_from_an_empty_database_to_a_report() {
    let postgres = Postgres::migrated();
    let replica = with_api(&postgres, &["--dns-server", "127.0.0.1:9"]);
    let tab = Tab::new("http", replica.admin);
    tab.open("/domains")
        .shows("hopd key add")
        .fill("#key", "hopd_wrong")
        .press("main button")
        .shows("That key is wrong")
        .is_accessible();
    tab.fill("#key", &new_key(&postgres, "ada --role admin")).press("main button");

    tab.fill("#name", "not a host").press("#add button");
    assert_eq!(tab.property("[aria-invalid]", "value"), "not a host");
    tab.fill("#name", "Go.Example")
        .press("#add button")
        .shows("_hopd-challenge.go.example")
        .is_accessible();
    tab.press("#verify .primary")
        .shows("it needs the TXT record")
        .press("[name=force]")
        .shows("The domain is verified");
    tab.fill("#root_target", "nowhere").press("#settings button");
    assert_eq!(tab.property("[aria-invalid]", "id"), "root_target");
    tab.fill("#root_target", "/home").fill("#headers", "X-A: 1\nX-B: 2").press("#settings button");
    assert_eq!(replica.get("go.example/").header("x-b"), Some("2"));

    tab.open("/links")
        .shows("No links yet")
        .fill("#target", "https://example.com/sale")
        .press("#shorten button");
    let short = tab.text("h1");
    replica.answers(&[(&short, "302 https://example.com/sale")]);
    assert_eq!(tab.run("return document.querySelector('.qr').naturalWidth > 0"), true);
    tab.devtools(
        "Browser.grantPermissions",
        json!({"permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"]}),
    );
    tab.click("[data-copy]");
    eventually("it is copied", || {
        tab.run("return navigator.clipboard.readText()") == format!("https://{short}")
    });

    tab.fill("#path", "sale")
        .fill("#tags", "mail, spring")
        .click("#rules summary")
        .press("#add-rule");
    tab.set("#condition-0-0", "language")
        .fill("[name=condition_value]", "de, f r")
        .fill("#rule-0", "/de");
    tab.click("#split summary")
        .press("#add-arm")
        .fill("#arm-0", "/x")
        .fill("#arm-0-weight", "75")
        .fill("#arm-1", "/y")
        .fill("#arm-1-weight", "0");
    tab.set("#expires_at", "2999-01-01T09:00")
        .press("#save")
        .shows("Nothing was saved")
        .is_accessible();
    assert!(
        tab.text(".rule .error").contains("is not a language")
            && tab.property("#tags", "value") == "mail, spring"
    );
    tab.fill("[name=condition_value]", "de, fr").press("#save").shows("Saved.");
    let stored = call(&replica, "GET", "/links/sale?host=go.example", Value::Null).1;
    assert_eq!(
        ["tags", "expires_at", "rules", "split"].map(|name| &stored[name]),
        [
            &json!(["mail", "spring"]),
            &json!("2999-01-01T00:00:00Z"),
            &json!([{"when": {"language": ["de", "fr"]}, "target": "/de"}]),
            &json!({"kind": "weighted", "arms": [{"target": "/x", "weight": 75}, {"target": "/y", "weight": 0}]}),
        ]
    );

    (0..3).for_each(|_| _ = replica.visit("go.example/sale?utm_source=mail", &[BROWSER]));
    stores_clicks(&replica, 4);
    tab.press(".tabs a[href*=reports]")
        .set("#by", "utm_source")
        .press("#view .primary")
        .shows("mail")
        .is_accessible();
    assert_eq!(tab.text("#clicks"), "3");
    assert_eq!(
        tab.text("#arms tbody tr").split_whitespace().collect::<String>(),
        "/x3100.0%100.0%"
    );
    let address = tab.run("return location.search").to_string();
    assert!(address.contains("tz=Asia%2FTokyo") && address.contains("by=utm_source"), "{address}");

    tab.open("/link?link=https://go.example/sale")
        .click("#gates summary")
        .fill("#password", "open sesame")
        .press("#save");
    assert_eq!(replica.visit("go.example/sale", &[BROWSER]).status, 200);
    tab.press(".tabs a[href*=history]").shows("by key ada").is_accessible().press("#undo");
    assert_eq!(replica.visit("go.example/sale", &[BROWSER]).summary(), "302 /x");
    tab.press_and_confirm("[form=delete]");
    replica.answers(&[("go.example/sale", "404")]);
    tab.press("#undo");

    replica.answers(&[("go.example/lost", "404")]);
    eventually("the path is listed", || {
        tab.open("/health").text("#unknown").contains("go.example/lost")
    });
    tab.is_accessible()
        .press("#unknown .button[href*=lost]")
        .fill("#target", "/found")
        .press("#save");
    replica.answers(&[("go.example/lost", "302 /found")]);

    tab.open("/keys")
        .fill("#name", "bob")
        .click("[value='go.example']")
        .press("#add .primary")
        .is_accessible();
    let bob = super::Session::sign_in(&replica, &tab.text("#secret"));
    tab.press_and_confirm("[aria-label='Revoke bob']").shows("The key bob is revoked");
    assert!(!bob.is_signed_in());
    tab.press(".account button").shows("No key yet?");
}

#[test]
fn a_key_for_one_domain_uploads_changes_many_and_sees_only_its_own() {
    let postgres = two_customers();
    let replica = with_api(&postgres, &[]);
    let tab = Tab::new("http", replica.admin);
    // By keyboard alone: past the eight links before it, the form for a long URL is the first stop.
    tab.open("/").type_and_enter(&new_key(&postgres, "eve --role editor --domain own.example"));
    tab.type_and_enter("\t\t\t\t\t\t\t\t\t/page\ttyped").shows("Your link is ready");
    replica.answers(&[("own.example/typed", "302 /page")]);

    let rows = String::from_iter((0..60).map(|n| format!("n{n:02},/to/{n},bulk\n")));
    fs::write(replica.path("bad.csv"), "source,target\nhttps://rival.example/b,/x\n").unwrap();
    fs::write(
        replica.path("good.csv"),
        format!("\u{feff}source,target,tags\na,/new,sale\ntyped,/page,\n,/unnamed,\n{rows}"),
    )
    .unwrap();
    let upload = |name| {
        tab.open("/upload").browser.act("#file", "value", json!({"text": replica.path(name)}));
        tab.press("#upload button")
    };
    upload("bad.csv").shows("is not a domain of this key").is_accessible();
    upload("good.csv").shows("/ours → /new").is_accessible();
    assert_eq!(Vec::from_iter(tab.text(".tiles").lines().skip(1).step_by(2)), ["61", "1", "1"]);
    replica.answers(&[("own.example/a", "302 /ours"), ("own.example/n07", "404")]);
    tab.press("#confirm button").shows("Imported");
    replica.answers(&[("own.example/a", "302 /new"), ("own.example/n07", "302 /to/7")]);

    tab.open("/links")
        .fill("#tag", "bulk")
        .press("#filter button")
        .is_accessible()
        .press("[rel=next]")
        .shows("own.example/n59");
    tab.click("[data-tick-all]")
        .set("#action", "retarget")
        .fill("#value", "nowhere")
        .press(".many button");
    assert_eq!(tab.run("return document.querySelectorAll('[name=link]:checked').length"), 10);
    tab.fill("#value", "/moved").press(".many button").shows("Changed 10 links");
    replica.answers(&[("own.example/n49", "302 /to/49"), ("own.example/n50", "302 /moved")]);
    tab.click("[name=all]").fill("#value", "sale").press(".many button").shows("Changed 60 links");
    tab.open("/links?tag=sale")
        .click("[name=all]")
        .set("#action", "expire")
        .press(".many button")
        .shows("Changed 61 links");
    replica.answers(&[("own.example/n00", "410"), ("rival.example/a", "302 /classified")]);
    tab.open("/links").fill("#search", "UNNAMED").press("#filter button").shows("/unnamed");

    for url in ["own.example/typed", "rival.example/a"] {
        replica.visit(url, &[BROWSER]);
    }
    stores_clicks(&replica, replica.metric("answers_total{outcome=\"redirect\"") as usize + 1);
    assert_eq!(tab.open("/reports").text("#clicks"), "1");
    assert_eq!(tab.text("nav"), "Links\nReports\nDomains");
}

#[test]
fn a_link_that_someone_else_has_changed_is_not_overwritten() {
    let postgres = two_customers();
    let rules = r#"[{"when": {"city": "Washington, D.C."}, "target": "/r"}]"#;
    postgres
        .hopd(&[
            "link",
            "add",
            "odd",
            "/1",
            "--expires-at",
            "2999-01-01T00:00:59Z",
            "--tags",
            r#"["a,b"]"#,
            "--rules",
            rules,
            "--max-clicks",
            "9",
        ])
        .ok();
    let replica = with_api(&postgres, &[]);
    let (tab, stored) = (Tab::signed_in(replica.admin, TOKEN), || {
        call(&replica, "GET", "/links/odd", Value::Null).1
    });

    // A visit is not an edit, and what the form cannot show exactly is left as it is.
    tab.open("/link?link=/odd");
    replica.visit("/odd", &[BROWSER]);
    let mut expected = stored();
    expected["target"] = "/2".into();
    tab.fill("#target", "/2").press("#save").shows("Saved.");
    assert_eq!(stored(), expected);

    postgres.sql("UPDATE links SET title = 'theirs' WHERE alias = 'odd'");
    for _ in 0..2 {
        tab.fill("#target", "/mine").press("#save").shows("Someone else has changed this link");
        assert_eq!(tab.property("#target", "value"), "/mine");
    }
    assert_eq!([&stored()["target"], &stored()["title"]], ["/2", "theirs"]);
    tab.open("/link/history?link=/odd");
    postgres.sql("UPDATE links SET title = 'again' WHERE alias = 'odd'");
    tab.press("#undo").shows("nothing was restored");
}

#[test]
fn markup_stays_text_on_every_page() {
    const MARKUP: &str = "\"'></title></textarea></option><i class=injected>";
    let postgres = Postgres::migrated();
    let (target, path) =
        (format!("/t{}", MARKUP.replace(' ', "/")), format!("/p{}", MARKUP.replace(' ', "/")));
    let rules = json!([{"when": {"city": [MARKUP]}, "target": target}]).to_string();
    let split = json!({"arms": [{"target": target}]}).to_string();
    let headers = format!("X-A: {MARKUP}");
    postgres.hopd(&["link", "add", &path, "/first"]).ok();
    postgres
        .hopd(&[
            "link",
            "set",
            &path,
            "--target",
            &target,
            "--title",
            MARKUP,
            "--tags",
            MARKUP,
            "--rules",
            &rules,
            "--split",
            &split,
            "--headers",
            &headers,
        ])
        .ok();
    postgres.hopd(&["domain", "set", "default", "--headers", &headers]).ok();
    let file = format!("source,target\nf{0},/g{0}\ng{0},/h\n", "<i/class=injected>");
    let replica = postgres
        .replica()
        .links("<i class=injected>.csv", file)
        .args(["--public-url", "https://go.example"])
        .start();
    crate::database::comes_to_hear(&replica);
    let utm = encoded(&[("utm_source", MARKUP)]);
    replica.visit(&format!("{path}?{utm}"), &[BROWSER, "Referer: https://<i class=injected>/"]);
    replica.get("/unknown<i/class=injected>");
    stores_clicks(&replica, 1);

    let key = postgres.hopd(&["key", "add", MARKUP, "--role", "admin"]).ok();
    let tab = Tab::signed_in(replica.admin, key.trim());
    let is_text = |what: &str| {
        let found = tab.run("return [document.querySelector('.injected'), /class(=|%3D)injected/.test(document.querySelector('main').innerHTML)]");
        assert_eq!(found, json!([null, true]), "{what}: {}", tab.text("body"));
    };
    eventually("the path is listed", || tab.open("/health").text("#unknown").contains("/unknown"));
    for (page, name, value) in [
        ("/links", "", ""),
        ("/links", "search", MARKUP),
        ("/links", "tag", MARKUP),
        ("/links", "host", MARKUP),
        ("/link", "link", &path),
        ("/link/history", "link", &path),
        ("/links/new", "path", MARKUP),
        ("/reports", "by", "utm_source"),
        ("/reports", "source", &path),
        ("/reports", "tag", MARKUP),
        ("/reports", "tz", MARKUP),
        ("/domain", "name", "default"),
        ("/keys", "", ""),
        ("/health", "", ""),
        ("/explain", "url", &path),
        ("/check", "", ""),
    ] {
        tab.open(&format!("{page}?{}", encoded(&[(name, value)])));
        is_text(page);
    }
    fs::write(
        replica.path("u.csv"),
        "source,target,title\nu<i/class=injected>,/t,<i class=injected>\n",
    )
    .unwrap();
    tab.open("/upload").browser.act("#file", "value", json!({"text": replica.path("u.csv")}));
    tab.press("#upload button");
    is_text("the upload");
    tab.open("/links").fill("#target", MARKUP).press("#shorten button");
    is_text("an error");
}

#[test]
fn with_only_files_it_explains_and_checks_over_https() {
    let hopd = Hopd::new()
        .links("l.csv", "a,/b\nb,/c\n")
        .env("HOPD_ADMIN_TOKEN", TOKEN)
        .file("tls/readme", "");
    let mut openssl = Command::new("openssl");
    openssl.args("req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=x -addext subjectAltName=DNS:admin.localhost".split(' '));
    assert!(
        openssl
            .args(["-out", "a.crt", "-keyout", "a.key"])
            .current_dir(hopd.path("tls"))
            .output()
            .unwrap()
            .status
            .success()
    );
    let daemon = hopd.args(["--tls-dir", "tls", "--admin-tls-listen", "127.0.0.1:0"]).start();
    let address: std::net::SocketAddr =
        daemon.serving["admin_tls"].as_str().unwrap().parse().unwrap();
    let tab = Tab::new("https", format!("admin.localhost:{}", address.port()));
    tab.open("/")
        .shows("HOPD_ADMIN_TOKEN")
        .fill("#key", TOKEN)
        .press("main button")
        .shows("Entries in files");
    let cookie = tab.browser.call("GET", "/cookie/hopd_session", Value::Null);
    assert_eq!([&cookie["secure"], &cookie["httpOnly"]], [true, true]);
    assert_eq!(tab.text("nav"), "Health\nExplain\nCheck");
    tab.open("/explain")
        .fill("#url", "/a?x=1")
        .press("#explain button")
        .shows("302 → /b?x=1")
        .shows("l.csv, line 1")
        .is_accessible();
    tab.open("/check").shows("/a -> /b -> /c").is_accessible();
    tab.open("/links")
        .shows("Not allowed")
        .open("/metrics")
        .shows("There is no such page")
        .is_accessible();
    tab.open("/api/v1/certificates").shows("bearer token");
}
