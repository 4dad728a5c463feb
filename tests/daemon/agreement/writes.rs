//! A write says whether its link will answer as meant.

use std::thread;

use serde_json::{Value, json};

use crate::{
    campaigns::{json_of, run, run_all, send, two_customers},
    console::{Session, hidden, new_key},
    database::api::{TOKEN, call, with_api},
    support::{Daemon, Postgres},
};

const FILE: &str = "source,target\n/taken,https://file.example/\n/back,/a";

fn with_file(postgres: &Postgres) -> Daemon {
    let hopd = postgres.replica().env("HOPD_ADMIN_TOKEN", TOKEN).links("links.csv", FILE);
    hopd.file("s/default/page", "")
        .args(["--static", "s", "--public-url", "https://sho.example"])
        .start()
}

#[track_caller]
fn added(replica: &Daemon, link: Value, status: u16, words: &str) {
    let (got, body) = call(replica, "POST", "/links", link);
    assert!(got == status && body.to_string().contains(words), "{words} in {got} {body}");
}

#[test]
fn a_link_that_something_else_answers_for_gets_a_warning() {
    let postgres = Postgres::migrated();
    let replica = with_file(&postgres);
    let link = |source: &str| json!({"source": source, "target": "https://n.example/"});
    added(
        &replica,
        link("taken"),
        201,
        "answers /taken before this link does, with 302 https://file.example/",
    );
    added(&replica, link("page"), 201, "a static file answers /page");
    assert!(call(&replica, "POST", "/links", link("free")).1.get("warnings").is_none());

    let configured =
        |args: &[&str]| postgres.call(args).file("links.csv", FILE).env("HOPD_LINKS", "links.csv");
    let import = configured(&["import", "new.csv"])
        .file("new.csv", "source,target\n/back,https://n.example/");
    assert!(import.run().stderr.contains("new.csv:2: an entry of a link file answers /back"));
    assert!(
        configured(&["link", "set", "taken", "--status", "301"])
            .run()
            .stderr
            .contains("link file answers")
    );
}

#[test]
fn a_write_that_closes_a_loop_is_refused() {
    let postgres = Postgres::migrated();
    run_all(
        &postgres,
        &[
            "link add a /b",
            "link add c https://n.example/",
            "link add off /a --state disabled",
            "domain add new.example",
        ],
    );
    for (words, urls) in [
        ("link add b /a", "/b -> /a -> /b"),
        ("link add self /self", "/self -> /self"),
        ("link add B /A?x=1", "loop"),
        ("link set off --source b --state active", "/b -> /a -> /b"),
        ("link add https://new.example/x https://new.example/x", "loop"),
    ] {
        postgres.hopd(&Vec::from_iter(words.split(' '))).fails_saying(urls);
    }
    let replica = with_file(&postgres);
    added(&replica, json!({"source": "b", "target": "/back"}), 422, "loop");
    added(&replica, json!({"source": "b", "target": "https://sho.example/a"}), 422, "loop");
    let pair = json!({"links": [{"source": "x", "target": "/y"}, {"source": "y", "target": "/x"}]});
    assert_eq!(call(&replica, "POST", "/bulk/links", pair).0, 422);
    let rules = json!([{"when": {"os": ["iOS"]}, "target": "/r"}, {"when": {"os": ["Linux"]}, "target": "/l1"}]);
    postgres.sql("INSERT INTO links (alias, primary_url) VALUES ('l1', '/l2'), ('l2', '/l1')");
    added(
        &replica,
        json!({"source": "r", "target": "/c", "rules": rules}),
        201,
        "some visitors would be sent in a loop",
    );
    assert!(
        postgres
            .hopd(&["link", "set", "l1", "--title", "t"])
            .stderr
            .contains("warning: this would send")
    );
    replica.answers(&[("/b", "404"), ("/x", "404")]);
}

#[test]
fn an_export_with_a_loop_is_restored_and_a_typed_file_is_not() {
    let (postgres, other) = (Postgres::migrated(), Postgres::migrated());
    postgres.sql("INSERT INTO links (alias, primary_url) VALUES ('a', '/b'), ('b', '/a')");
    other
        .call(&["import", "l.csv"])
        .file("l.csv", "source,target\na,/b\nb,/a")
        .run()
        .fails_saying("loop");
    let restored = other.call(&["import", "-"]).input(&run(&postgres, "export")).run();
    assert!(restored.code == 0 && restored.stderr.contains("loop"), "{restored:?}");
    assert_eq!(json_of(&other, "link get b")["target"], "/a");
}

#[test]
fn of_two_writes_that_close_a_loop_at_once_one_is_refused() {
    let postgres = Postgres::migrated();
    run_all(&postgres, &["domain add a.example", "domain add b.example"]);
    let replicas = [(); 2].map(|()| with_api(&postgres, &[]));
    for round in 0..24 {
        let hosts = ["a.example", if round % 2 == 0 { "a.example" } else { "b.example" }];
        let url = |at: usize| format!("https://{}/{round}-{at}", hosts[at]);
        let add = |at: usize| {
            let link = json!({"source": url(at), "target": url(1 - at)});
            if round % 4 < 2 {
                call(&replicas[at], "POST", "/links", link).0
            } else {
                call(&replicas[at], "POST", "/bulk/links", json!({"links": [link]})).0
            }
        };
        let mut statuses = thread::scope(|scope| {
            [0, 1].map(|at| scope.spawn(move || add(at))).map(|it| it.join().unwrap())
        });
        statuses.sort_unstable();
        assert_eq!(statuses, [201, 422], "round {round}");
    }
}

#[test]
fn an_import_is_judged_by_where_it_ends() {
    let postgres = Postgres::migrated();
    postgres.sql(
        "INSERT INTO links (alias, primary_url) VALUES ('zz', '/aa'), ('l1', '/l2'), ('l2', '/l1')",
    );
    let between = String::from_iter((0..21_000).map(|n| format!("m{n},https://n.example/\n")));
    let file = format!("source,target\naa,/zz\nl1,/l2\n{between}zz,https://n.example/");
    postgres.call(&["import", "l.csv", "--replace"]).file("l.csv", file).run().ok();
    assert_eq!(json_of(&postgres, "link get aa")["target"], "/zz");
}

#[test]
fn a_loop_that_some_visitors_leave_is_a_warning_in_either_order() {
    let postgres = Postgres::migrated();
    let rules = r#"[{"when":{"language":["de"]},"target":"https://n.example/"}]"#;
    postgres.hopd(&["link", "add", "lang", "/pick", "--rules", rules]).ok();
    let added = postgres.hopd(&["link", "add", "pick", "/lang"]);
    assert!(added.code == 0 && added.stderr.contains("some visitors would be"), "{added:?}");

    let link = format!(r#"{{"source": "/filed", "target": "/stored", "rules": {rules}}}"#);
    let add = postgres.call(&["link", "add", "stored", "/filed"]).file("l.jsonl", link);
    let added = add.env("HOPD_LINKS", "l.jsonl").run();
    assert!(added.code == 0 && added.stderr.contains("some visitors would be"), "{added:?}");
    let added = postgres.hopd(&["link", "add", "own", "/own", "--rules", rules]);
    assert!(added.code == 0 && added.stderr.contains("/own itself"), "{added:?}");
}

#[test]
fn a_ring_longer_than_a_browser_follows_is_refused() {
    let ring = String::from_iter((0..30).map(|n| format!("r{n},/r{}\n", (n + 1) % 30)));
    let postgres = Postgres::migrated();
    let import =
        postgres.call(&["import", "l.csv"]).file("l.csv", format!("source,target\n{ring}"));
    import.run().fails_saying("loop");
}

#[test]
fn rules_for_other_clients_mislead_neither_a_write_nor_a_check() {
    let postgres = Postgres::migrated();
    let file = "RewriteEngine On\nRewriteCond %{HTTP_USER_AGENT} ^$\nRewriteRule ^ - [F]
        RewriteCond %{HTTP_USER_AGENT} iPhone\nRewriteRule ^get$ https://n.example/ios [R,L]";
    let hopd = |args: &[&str]| {
        let hopd = postgres.call(args).file(".htaccess", file).file("log", "/contact");
        hopd.env("HOPD_LINKS", ".htaccess").run()
    };
    assert_eq!(hopd(&["link", "add", "get", "/b"]).stderr, "");
    hopd(&["link", "add", "b", "/get"]).fails_saying("loop");
    let checked = hopd(&["check", "--replay", "log"]);
    assert!(checked.code == 1 && checked.stdout.contains("/contact"), "{checked:?}");
    assert!(!checked.stdout.contains("hidden"), "{checked:?}");
}

#[test]
fn a_root_target_cannot_close_a_loop() {
    let postgres = Postgres::migrated();
    run_all(
        &postgres,
        &["domain add a.example", "link add https://a.example/home https://a.example/"],
    );
    let set = |target| postgres.hopd(&["domain", "set", "a.example", "--root-target", target]);
    set("https://a.example/home").fails_saying("https://a.example/ -> https://a.example/home");
    set("https://a.example/other").ok();
    run(&postgres, "link add https://a.example/www https://www.a.example");
    set("https://a.example/www").fails_saying("loop");
    set("https://b.example/").ok();
    let add = ["domain", "add", "b.example", "--root-target", "https://a.example/"];
    postgres.hopd(&add).fails_saying("loop");
}

#[test]
fn a_loop_tells_nothing_of_another_tenants_links() {
    let postgres = two_customers();
    run_all(
        &postgres,
        &[
            "link add https://rival.example/later /secret --starts-at 2099-01-01",
            "link add https://rival.example/now /secret",
            "link add https://rival.example/secret https://own.example/a",
        ],
    );
    let key = new_key(&postgres, "own --role editor --domain own.example");
    let replica = with_api(&postgres, &[]);
    let add = |target: &str, starts_at: Option<&str>| {
        let link =
            json!({"source": "https://own.example/a", "target": target, "starts_at": starts_at});
        let response = send(&replica, &key, "POST /links", &[], &link.to_string());
        (response.status, serde_json::from_str::<Value>(&response.body).unwrap())
    };
    let (status, body) = add("https://rival.example/now", None);
    assert!(
        status == 422 && body.to_string().ends_with("https://rival.example/now -> …\"}"),
        "{body}"
    );
    let (status, body) = add("https://rival.example/later", Some("2099-02-01T00:00:00Z"));
    assert!(status == 201 && body.get("warnings").is_none(), "{body}");
}

#[test]
fn what_cannot_work_as_meant_gets_a_warning() {
    let postgres = Postgres::migrated();
    let replica = with_api(&postgres, &[]);
    let rule = |when| json!({"target": "/1", "rules": [{"when": when, "target": "/2"}]});
    for (link, words) in [
        (json!({"target": "/1", "max_clicks": 0}), "leaves no clicks"),
        (json!({"target": "https://https://n.example/"}), "has its scheme twice"),
        (json!({"target": "https://n.example/*/x", "forward_path": true}), "nothing filled in"),
        (json!({"target": "https://n.example/?q=%s", "forward_path": true}), "nothing filled in"),
        (json!({"target": "https://n.example/{*}", "forward_path": true}), "nothing filled in"),
        (json!({"source": "Up", "target": "/up"}), "/up, which is not found"),
        (rule(json!({"country": ["DE"]})), "no --geoip"),
        (rule(json!({"returning": true})), "no --redis-url"),
        (rule(json!({"language": ["German"]})), "is not the code of a language"),
    ] {
        added(&replica, link, 201, words);
    }
}

#[test]
fn only_links_that_change_are_counted() {
    let postgres = Postgres::migrated();
    run_all(&postgres, &["link add a /1 --tags all", "link add b /1 --tags all --status 301"]);
    assert_eq!(json_of(&postgres, "link set --where-tag all --status 301")["changed"], 1);
    let replica = with_api(&postgres, &[]);
    let session = Session::sign_in(&replica, TOKEN);
    let untag = [("link", "/a"), ("link", "/b"), ("action", "untag"), ("value", "other")];
    let notice = session.post("/links", &untag).header("set-cookie").map(String::from);
    assert!(notice.as_ref().is_some_and(|it| !it.is_empty()));
    let cookie = format!("Cookie: {}", notice.unwrap().split(';').next().unwrap());
    assert!(session.send("GET", "/links", &[&cookie], "").body.contains("No link was changed"));
}

#[test]
fn the_console_names_no_flag_command_or_column() {
    let postgres = Postgres::migrated();
    run_all(
        &postgres,
        &["link add a /1", "domain add new.example", "link add https://new.example/a /1"],
    );
    run_all(&postgres, &["domain set default --matching exact", "link add A /1"]);
    let replica = with_api(&postgres, &[]);
    let session = Session::sign_in(&replica, TOKEN);
    let new = |fields: &[(&str, &str)]| {
        session.post("/links/new", &[fields, &[("domain", "default"), ("target", "/1")]].concat())
    };
    let domain = session.get("/domain?name=default");
    let matching = [
        ("name", "default"),
        ("matching", "forgiving"),
        ("was_matching", hidden(&domain, "was_matching")),
    ];
    let tags = regex::Regex::new("<[^>]*>").unwrap();
    for (page, words) in [
        (new(&[("path", "a")]), "Another link has this address"),
        (new(&[("path", "b/*")]), "only a file can serve"),
        (new(&[("path", "b#c")]), "could never be reached"),
        (new(&[("domain", "none.example"), ("path", "b")]), "on the Domains page"),
        (
            new(&[("starts_at", "2031-01-01T00:00"), ("expires_at", "2030-01-01T00:00")]),
            "is not before the expiry",
        ),
        (session.get("/link?link=https://new.example/a"), "it is verified on its page"),
        (session.get("/link/qr?link=/a"), "the operator has not set"),
        (session.post("/domain", &matching), "would share a path"),
    ] {
        let text = tags.replace_all(&page.body, " ");
        assert!(text.contains(words), "{words} in {text}");
        for jargon in [
            "hopd domain",
            "--links",
            "--public-url",
            "expires_at",
            "default/",
            "default&#x2f;",
            "lookup_key",
        ] {
            assert!(!text.contains(jargon), "{jargon} in {text}");
        }
    }
}
