//! `hopd check` and `hopd explain`.

use serde_json::{Value, json};

use crate::support::{Hopd, Postgres, shared_data};

fn findings(stdout: &str) -> Vec<(u64, String)> {
    let report: Value = serde_json::from_str(stdout).unwrap();
    report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| (it["line"].as_u64().unwrap(), it["kind"].as_str().unwrap().into()))
        .collect()
}

#[test]
fn each_kind_of_fault_is_found_on_its_line() {
    let rules = "/self /self#top\n/a /b\n/b /a\n/c /d\n/d https://n.example/\n/d/ /other\n/x/* /y\n/x/one /z\n/x/deep/* /z\n\
        /p /q 200\n/grow/* /grow/more/:splat\n/x/same /y\n/w/one /1\n/w/* /2\n/fr /f Language=fr\n/fr /e";
    let output = Hopd::call(["check", "_redirects", "--json"]).file("_redirects", rules).run();
    let expected = [
        (1, "loop"),
        (2, "loop"),
        (3, "loop"),
        (11, "loop"),
        (10, "skipped"),
        (6, "duplicate"),
        (8, "hidden"),
        (9, "hidden"),
        (4, "chain"),
    ];
    assert_eq!(
        (output.code, findings(&output.stdout)),
        (1, expected.map(|(line, kind)| (line, kind.to_owned())).into())
    );

    let files = Hopd::call(["check", "1.csv", "2.csv"])
        .file("1.csv", "a,/b\nb,https://n.example/")
        .file("2.csv", "A,/other");
    let expected = "2.csv:1: warning: /A is hidden by 1.csv:1, which answers 302 /b, not 302 /other\n\
        1.csv:1: warning: a chain of 2 redirects: /a -> /b -> https://n.example/\nentries: 3, errors: 0, warnings: 2\n";
    assert_eq!(files.run().ok(), expected);
    let broken = Hopd::call(["check", "l.csv"]).file("l.csv", "a,/1\na,/2").run();
    assert!(broken.code == 1 && broken.stdout.starts_with("l.csv:2: error: "), "{broken:?}");
}

#[test]
fn loops_through_subdomains_and_fallbacks_are_found_and_live_rules_pass() {
    let nginx = "--format nginx --default-status 301 --map-key";
    for (rules, flags, kinds) in [
        (
            "a.example/,https://www.a.example/new/,301,,TRUE,TRUE,TRUE",
            "--format cloudflare-bulk",
            "loop",
        ),
        (
            "a.example/a https://A.example/b; a.example/b https://A.example/a;",
            &format!("{nginx} host_uri"),
            "loop loop",
        ),
        ("/a,/missing", "--format csv --not-found-target /a", "loop"),
        ("~^/a$ /1;\n~^/a/?$ /2;", &format!("{nginx} uri"), ""),
        ("/a?b=1 /1;", &format!("{nginx} uri"), "skipped"),
        ("map $request_uri $to { /a /1; }", &format!("{nginx} uri"), "invalid"),
        ("a.example/x,target.example/y", "--format cloudflare-bulk", "invalid"),
        ("keyword,url\na,/b", "--format csv", "invalid"),
    ] {
        let output =
            Hopd::call(["check", "f", "--json"]).args(flags.split(' ')).file("f", rules).run();
        let mut found = Vec::from_iter(findings(&output.stdout).into_iter().map(|(_, kind)| kind));
        found.dedup_by(|a, b| a == b && a == "invalid");
        assert_eq!(found.join(" "), kinds, "{rules}");
    }
}

#[test]
fn expectations_and_an_older_version_guard_a_deploy() {
    let check = |flags: &[&str]| {
        let hopd =
            Hopd::call(["check", "l.csv"]).args(flags).file("l.csv", "same,/1\nmoved,/2\nadded,/1");
        hopd.file("old", "same,/1\nmoved,/1\ndropped,/1")
            .file("e", "# note\n/same 302 /1\n/none 200\n/moved 302 /1")
            .run()
    };
    let tested = check(&["--expect", "e"]);
    assert!(
        tested.code == 1
            && tested
                .stdout
                .starts_with("e:4: error: /moved answers 302 /2 (l.csv:2), not 302 /1\nentries"),
        "{tested:?}"
    );
    let changes = check(&["--against", "old", "--json"]).json()["changes"].take();
    let changes: Value = changes
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["source"], it["before"], it["after"]]))
        .collect();
    assert_eq!(
        changes,
        json!([
            ["/moved", "302 /1", "302 /2"],
            ["/dropped", "302 /1", "404"],
            ["/added", "404", "302 /1"]
        ])
    );
}

#[test]
#[ignore = "needs ../shared"]
fn real_files_are_judged() {
    let [nova, wallarm] = ["apache/nova.htaccess", "netlify/wallarm.redirects"].map(shared_data);
    let expect = Hopd::call(["check", "--json", "--expect"])
        .args([nova.with_file_name("nova-expected.txt"), nova])
        .run();
    assert!(
        findings(&expect.stdout).iter().all(|(_, kind)| kind != "unexpected" && kind != "invalid"),
        "{expect:?}"
    );
    let found = findings(
        &Hopd::call(["check", "--json", "--format", "netlify"]).args([wallarm]).run().stdout,
    );
    let count = |wanted: &str| found.iter().filter(|(_, kind)| kind == wanted).count();
    println!("{:?}", ["loop", "duplicate", "hidden", "chain"].map(|kind| (kind, count(kind))));
    assert!(count("loop") >= 3 && count("duplicate") >= 5 && count("hidden") >= 100);
}

#[test]
fn explain_names_the_entry_and_each_rule_that_failed() {
    let link = json!({"source": "app", "target": "/own", "expires_at": "2999-01-01", "rules": [
        {"when": {"os": ["iOS"]}, "target": "/ios"}, {"when": {"language": ["de"]}, "target": "/de"}]});
    let explain = |args: &[&str]| {
        Hopd::call(["explain"])
            .args(args)
            .links("l.jsonl", format!("\n{link}"))
            .links("_redirects", "/n /1 Language=fr\n/n /2")
            .run()
    };
    let text = explain(&["https://go.example/App?u=1", "-H", "Accept-Language: de"]).ok();
    let expected = "l.jsonl:2: /app\n  rule 1 fails: its os condition does not hold\n  served by rule 2\n\nHTTP/1.1 302 Found\nLocation: /de?u=1\n";
    assert!(text.starts_with(expected), "{text}");
    assert_eq!(explain(&["/app", "--at", "3000-01-01", "--json"]).json()["status"], 410);
    let pattern = explain(&["n", "--json"]).json();
    assert_eq!(
        json!([pattern["line"], pattern["steps"][0]]),
        json!([2, "line 1 fails: its language condition does not hold"])
    );
    assert!(explain(&["/none"]).ok().contains("nothing matches"));
}

#[test]
fn explain_spends_nothing() {
    let postgres = Postgres::migrated();
    postgres.hopd(&["link", "add", "once", "/secret", "--one-time"]).ok();
    let explain = || postgres.hopd(&["explain", "/once.", "--json"]).json();
    assert!(
        [explain(), explain()]
            .iter()
            .all(|it| it["tier"] == "postgres" && it["location"] == "/secret")
    );
    postgres.hopd(&["link", "set", "once", "--consumed", "1"]).ok();
    assert_eq!(explain()["status"], 410);
}

#[test]
fn an_unknown_key_in_a_rule_of_vercel_or_firebase_is_a_warning() {
    let vercel = r#"[{"source": "/a", "destination": "/1", "statusCode": 301},
        {"source": "/b", "destination": "/2", "permanet": false},
        {"source": "/c", "destination": "/3", "has": [{"type": "query", "key": "k", "vaule": "1"}]}]"#;
    let firebase = r#"{"hosting": {"redirects": [{"glob": "/d", "destination": "/4", "type": 302},
        {"source": "/e", "destination": "/5", "status": 302}]}}"#;
    let check = Hopd::call(["check", "vercel.json", "firebase.json"]).file("vercel.json", vercel);
    let report = check.file("firebase.json", firebase).run().ok();
    let warnings =
        [("vercel.json:2", "permanet"), ("vercel.json:3", "vaule"), ("firebase.json:2", "status")];
    for (place, key) in warnings {
        assert!(
            report.contains(&format!("{place}: warning: \"{key}\" is not a field")),
            "{report}"
        );
    }
    assert!(report.ends_with("warnings: 3\n"), "{report}");
}
