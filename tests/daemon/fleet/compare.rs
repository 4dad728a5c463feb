//! `hopd check --compare`, and the other checks that send the same requests.

use std::fs;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Hopd, Output, Peer, free_port};

const NGINX: &str = r#"map $arg_id $by_id { 7 /seven; }
    map $host$uri $moved { b.example/m /mapped; ~^a\.example/r(\d+)$ /r/$1; }
    server { listen 127.0.0.1:PORT; server_name a.example b.example;
      if ($moved) { return 301 $moved; }
      location /item { if ($by_id) { return 302 $by_id; } }
      location ~ ^/docs/(de|fr)/ { if ($http_accept_language ~ ^de) { return 302 /de; } rewrite ^/docs/(.*) /manual/$1 permanent; }
      location = /closed { return 444; }
    }"#;
const APACHE: &str = "DocumentRoot DIR/empty\n<VirtualHost *:*>\nServerName a.example\nServerAlias *.b.example\nRewriteEngine on\n\
    RewriteMap ids txt:DIR/ids.txt\nRewriteCond ${ids:$1} .\nRewriteRule ^/id/(\\d+)/show$ ${ids:$1} [R,L]\n\
    RewriteCond %{HTTP_HOST} =x.b.example [OR]\nRewriteCond %{HTTP_HOST} ^y\\.b\\.\nRewriteCond %{QUERY_STRING} ^p=(\\d)\nRewriteRule ^/page$ /p/%1? [R,L]\n\
    <If \"%{HTTP_COOKIE} == 'beta=1'\">\nRedirect /app /beta\n</If>\nRedirect /old https://n.example/new\n</VirtualHost>\n";

pub fn check(name: &str, config: &str, peer: &Peer, more: &[&str]) -> Hopd {
    let address = format!("http://{}", peer.address);
    Hopd::call(["check", name, "--compare", &address, "--rate", "0"]).args(more).file(name, config)
}

pub fn findings(report: &Output) -> Vec<Value> {
    serde_json::from_str::<Value>(&report.stdout).unwrap()["findings"].as_array().unwrap().clone()
}

#[test]
fn every_rule_and_key_is_reached_and_what_is_recorded_is_met() {
    let nginx = Peer::nginx(&format!("root DIR/absent; {NGINX}"), &[]);
    let apache =
        Peer::apache(APACHE, &[("ids.txt", "12 /twelve\n34 /thirty-four"), ("empty/file", "")]);
    let apache_config = fs::read_to_string(apache.path("config")).unwrap();
    let cases: [(_, _, _, &[_]); 2] = [
        (
            "nginx.conf",
            NGINX,
            &nginx,
            &[
                "301 /mapped",
                "301 /r/",
                "302 /seven",
                "302 /de -H Accept-Language:de",
                "301 /manual/",
            ],
        ),
        (
            "httpd.conf",
            &apache_config,
            &apache,
            &[
                "302 /twelve",
                "302 /thirty-four",
                "x.b.example/page?p=0 302 /p/0",
                "302 /beta -H Cookie:beta=1",
                "302 https://n.example/new/any-7?any=a%20b",
            ],
        ),
    ];
    for (name, config, peer, expected) in cases {
        let directory = TempDir::new().unwrap();
        let record = directory.path().join("record").display().to_string();
        let summary = check(name, config, peer, &["--record", &record]).run().ok();
        assert!(summary.ends_with("different: 0\n"), "{summary}");
        let recorded = fs::read_to_string(&record).unwrap();
        assert!(expected.iter().all(|it| recorded.contains(it)), "{recorded}");
        let expect = |config: &str| {
            Hopd::call(["check", name, "--expect", &record]).file(name, config).run().code
        };
        assert_eq!(
            [expect(config), expect(&config.replace("/de;", "/en;").replace("/beta", "/b"))],
            [0, 1]
        );
    }
}

#[test]
fn differences_are_grouped_by_rule_and_a_baseline_leaves_out_the_known_ones() {
    let nginx = Peer::nginx(&format!("root DIR/absent; {NGINX}"), &[]);
    let edited = NGINX.replace("permanent", "redirect");
    let report = check("nginx.conf", &edited, &nginx, &["--json"]).run();
    let found = findings(&report);
    assert!(report.code == 1 && found.len() > 1, "{report:?}");
    assert!(found.iter().all(|it| it["kind"] == "different" && it["line"] == 6), "{found:?}");

    let again = |config: &str| {
        check("nginx.conf", config, &nginx, &["--json", "--baseline", "known"])
            .file("known", &report.stdout)
            .run()
    };
    assert_eq!(again(&format!("\n\n{edited}")).code, 0);
    let worse = again(&edited.replace("/seven", "/eight"));
    assert!(worse.code == 1 && findings(&worse).iter().all(|it| it["line"] == 5), "{worse:?}");
}

#[test]
fn a_log_gives_the_requests_and_the_statuses_to_compare() {
    let nginx = Peer::nginx(&format!("root DIR/absent; {NGINX}"), &[]);
    let line = |path, status| {
        format!(
            "b.example ::1 - - [01/Jan/2030:00:00:00 +0000] \"GET {path} HTTP/1.1\" {status} 0\n"
        )
    };
    let log =
        [line("/m", 301), line("/m", 301), line("/item?id=7", 308), line("/absent", 404)].concat();
    let summary =
        check("nginx.conf", NGINX, &nginx, &["--replay", "log"]).file("log", &log).run().ok();
    assert!(summary.ends_with("replayed: 4, compared: 3, different: 0\n"), "{summary}");

    let alone = |flag| {
        Hopd::call(["check", "nginx.conf", "--no-follow", flag, "log"])
            .file("nginx.conf", NGINX)
            .file("log", &log)
            .run()
            .stdout
    };
    assert!(alone("--replay").contains("/item?id=7 answers 302, but 308 in the log (requests: 1)"));
    let unused = Hopd::call(["check", "nginx.conf", "--unused", "log"])
        .file("nginx.conf", NGINX)
        .file("log", line("/m", 301))
        .run()
        .stdout;
    assert!(
        unused.contains("nginx.conf:1: warning: 7 was not used") && !unused.contains("b.example/m"),
        "{unused}"
    );
}

#[test]
fn an_old_server_that_is_not_there_is_an_error() {
    let address = format!("http://127.0.0.1:{}", free_port());
    let check =
        Hopd::call(["check", "links.csv", "--compare", &address]).file("links.csv", "/a,/b");
    check.run().fails_saying("cannot connect to 127.0.0.1");
}

#[test]
fn against_takes_a_config_file_and_limits_what_is_removed() {
    let check = |most: &str| {
        Hopd::call([
            "check",
            "--config",
            "new.toml",
            "--against",
            "old.toml",
            "--max-removed",
            most,
        ])
        .file("old.toml", "[[links]]\npath = '*.csv'\nhosts = ['a.example']")
        .file("new.toml", "[[links]]\npath = 'a.csv'\nhosts = ['a.example']")
        .file("a.csv", "/a,https://n.example/\n/b,https://n.example/\n/c,https://n.example/")
        .file("b.csv", "/d,https://n.example/")
        .run()
    };
    assert!(
        check("25%")
            .ok()
            .contains("changed: https://a.example/d was 302 https://n.example/, and is 404")
    );
    let refused = check("0");
    assert!(
        refused.code == 1 && refused.stdout.contains("it removes 1 of 4 entries"),
        "{refused:?}"
    );
}

#[test]
fn a_baseline_takes_a_moved_line_for_the_same_but_not_another_port() {
    for name in ["links.csv", "my links"] {
        let check = |start: &str, port: u16| {
            Hopd::call(["check", name, "--format", "csv", "--expect", "expected", "--json"])
                .file(name, format!("{start}/a,https://d.example:{port}/"))
                .file("expected", "/a 302 /b")
        };
        let known = check("", 8080).run().stdout;
        let again = |start, port| {
            check(start, port).args(["--baseline", "known"]).file("known", &known).run().code
        };
        assert_eq!([again("/x,/y\n", 8080), again("", 9999)], [0, 1], "{known}");
    }
}

#[test]
fn servers_that_fall_to_the_default_count_as_removed() {
    let server = |name: &str| {
        format!("server {{ server_name {name}.example; return 301 https://n.example/{name}; }}")
    };
    let report = Hopd::call(["check", "nginx.conf", "--against", "old.conf", "--max-removed", "1"])
        .file("old.conf", ["a", "b", "c"].map(server).concat())
        .file("nginx.conf", server("a"))
        .run();
    assert!(report.code == 1 && report.stdout.contains("it removes 2 of 3 entries"), "{report:?}");
}

#[test]
fn rules_about_the_visitors_address_or_an_absent_header_are_compared() {
    let config = r#"geo $is_local { default 0; 127.0.0.1 1; }
        server { listen 127.0.0.1:PORT; server_name a.example;
          if ($http_x_forwarded_proto != https) { return 301 https://n.example/$is_local; }
          return 302 /secure; }"#;
    let (nginx, state) = (Peer::nginx(config, &[]), TempDir::new().unwrap());
    let record = state.path().join("record");
    assert_eq!(check("nginx.conf", config, &nginx, &[]).run().code, 1);
    let flags = ["--client-ip", "127.0.0.1", "--record", record.to_str().unwrap()];
    check("nginx.conf", config, &nginx, &flags).run().ok();
    assert!(fs::read_to_string(record).unwrap().contains("302 /secure"));
}

#[test]
fn a_baseline_of_a_comparison_covers_the_same_differences_from_its_record() {
    let (nginx, state) =
        (Peer::nginx(&format!("root DIR/absent; {NGINX}"), &[]), TempDir::new().unwrap());
    let record = state.path().join("record").display().to_string();
    let edited = NGINX.replace("permanent", "redirect").replace("return 444", "return 410");
    let known = check("nginx.conf", &edited, &nginx, &["--json", "--record", &record]).run().stdout;
    let expect = |config: &str, baselines: &[&str]| {
        let check = Hopd::call(["check", "nginx.conf", "--expect", &record]).args(baselines);
        let check = check.file("known", &known).file("none", r#"{"findings": []}"#);
        check.file("nginx.conf", config).run().code
    };
    let both = ["--baseline", "known", "--baseline", "none"];
    assert_eq!([expect(&edited, &[]), expect(&edited, &both)], [1, 0]);
    assert_eq!(expect(&edited.replace("/manual/", "/guide/"), &both), 1);
}

#[test]
fn the_record_of_a_part_of_the_files_holds_for_all_of_them() {
    let server = |name: &str| {
        format!(
            "server {{ listen 127.0.0.1:PORT; server_name {name}.example; return 302 https://n.example/{name}; }}"
        )
    };
    let (nginx, state) = (Peer::nginx(&server("b"), &[]), TempDir::new().unwrap());
    let record = state.path().join("record").display().to_string();
    let in_fleet = |hopd: Hopd| {
        let hopd = hopd.args(["--config", "hopd.toml"]).file("a/nginx.conf", server("a"));
        let hopd = hopd.file("hopd.toml", "links = ['a/nginx.conf', 'b/nginx.conf']");
        hopd.file("b/nginx.conf", server("b")).run().ok()
    };
    let compare = || check("b/nginx.conf", &server("b"), &nginx, &["--record", &record]);
    compare().run().ok();
    assert!(!fs::read_to_string(&record).unwrap().contains('#'));
    in_fleet(compare());
    assert!(fs::read_to_string(&record).unwrap().contains("\nhttp://b.example/ 302"));
    in_fleet(Hopd::call(["check", "--expect", &record]));
}
