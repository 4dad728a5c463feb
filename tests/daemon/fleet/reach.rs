//! Which rules the requests of `hopd check --compare` reach.

use std::fs;

use tempfile::TempDir;

use super::compare::{check, findings};
use crate::support::{Hopd, Peer};

/// Returns the lines of the rules that were not reached, and the record. There must be no difference.
fn compare(name: &str, config: &str, peer: &Peer, more: &[&str]) -> (Vec<u64>, String) {
    let directory = TempDir::new().unwrap();
    let record = directory.path().join("record").display().to_string();
    let report = check(name, config, peer, &["--json", "--record", &record]).args(more).run();
    assert_eq!(report.code, 0, "{report:?}");
    Hopd::call(["check", name, "--expect", &record]).file(name, config).run().ok();
    let unreached = findings(&report).into_iter().filter(|it| it["kind"] == "unreached");
    (
        unreached.map(|it| it["line"].as_u64().unwrap()).collect(),
        fs::read_to_string(record).unwrap(),
    )
}

#[test]
fn rules_for_other_methods_are_reached_but_unsafe_ones_are_sent_only_on_request() {
    let config = "server { listen 127.0.0.1:PORT; server_name a.example; access_log DIR/requests; root DIR/absent;
        location /post { if ($request_method = POST) { return 307 /posted; } }
        location /write { if ($request_method !~ ^(GET|HEAD|OPTIONS|POST)$) { return 308 /written; }
            return 302 /read; }
        location /head { if ($request_method = HEAD) { return 302 /headed; } }
        location /get { if ($request_method = GET) { return 302 /got; }
            return 307 /other; }
        location /only { if ($request_method = GET) { return 302 /got; } }
    }";
    let nginx = Peer::nginx(config, &[]);
    let (unreached, record) = compare("nginx.conf", config, &nginx, &[]);
    assert_eq!(unreached, [2, 3]);
    assert!(
        record.contains("302 /headed -X HEAD") && record.contains("307 /other -X OPTIONS"),
        "{record}"
    );
    let summary = check("nginx.conf", config, &nginx, &[]).run().ok();
    assert!(summary.contains("only --unsafe-methods sends"), "{summary}");
    let received = fs::read_to_string(nginx.path("requests")).unwrap();
    let is_safe =
        |line: &str| ["\"GET ", "\"HEAD ", "\"OPTIONS "].iter().any(|it| line.contains(it));
    assert!(!received.is_empty() && received.lines().all(is_safe), "{received}");

    let (unreached, record) = compare("nginx.conf", config, &nginx, &["--unsafe-methods"]);
    assert!(
        unreached.is_empty() && record.contains("308 /written -X PUT"),
        "{unreached:?} {record}"
    );

    let against =
        Hopd::call(["check", "nginx.conf", "--against", "old.conf"]).file("old.conf", config);
    let changes = against.file("nginx.conf", config.replace("/posted", "/sent")).run().ok();
    assert!(changes.contains("/post -X POST was 307 /posted, and is 307 /sent"), "{changes}");
}

#[test]
fn rules_about_directories_and_the_names_of_files_are_reached() {
    let config = "DocumentRoot DIR/www\n<Directory DIR/www>\nAllowOverride All\n</Directory>\nRewriteEngine on\n\
        RewriteCond %{DOCUMENT_ROOT}/manuals/$1 -d\nRewriteRule ^/doc/([^/]+)$ https://n.example/manual/$1 [R,L]\n\
        <Location /form>\n<LimitExcept GET>\nRequire all denied\n</LimitExcept>\n</Location>\n";
    let top = "RewriteEngine on\n\
        RewriteCond %{REQUEST_FILENAME} -d\nRewriteRule ^albums/(.+)/$ https://n.example/album/$1 [R,L]\n\
        RewriteCond %{REQUEST_FILENAME} \\.php$\nRewriteRule ^old-(.*) https://n.example/script [R,L]\n\
        RewriteCond %{REQUEST_URI} \\.pdf$\nRewriteRule ^files/ https://n.example/paper [R,L]\n\
        RewriteCond %{THE_REQUEST} ^OPTIONS\\ /ask\nRewriteRule ^ https://n.example/asked [R,L]\n\
        RewriteRule ^twice$ https://n.example/1 [R,L]\nRewriteRule ^twice$ https://n.example/2 [R,L]\n";
    let below = "RewriteEngine on\nRewriteCond %{REQUEST_FILENAME} \\.asp$\nRewriteRule .* https://n.example/page [R,L]\n";
    let apache = Peer::apache(
        config,
        &[
            ("www/.htaccess", top),
            ("www/shop/.htaccess", below),
            ("www/albums/2030/a", ""),
            ("www/manuals/faq/a", ""),
        ],
    );
    let (unreached, record) =
        compare("httpd.conf", &fs::read_to_string(apache.path("config")).unwrap(), &apache, &[]);
    for target in ["manual/faq", "album/2030", "script", "paper", "asked -X OPTIONS", "page"] {
        assert!(
            record.contains(&format!("302 https://n.example/{target}\n")),
            "{target}: {record}"
        );
    }
    assert!(record.contains("403 -X OPTIONS"), "{record}");
    assert_eq!(unreached, [11]);
}

#[test]
fn what_a_log_does_not_reach_is_listed() {
    let config = "map $uri $to {\n/a /1;\n/b /2; }\nserver { listen 127.0.0.1:PORT; if ($to) { return 302 $to; } }";
    let nginx = Peer::nginx(config, &[]);
    let report =
        check("nginx.conf", config, &nginx, &["--replay", "log"]).file("log", "/a").run().ok();
    assert!(
        report.starts_with("nginx.conf:3: warning: /b was not compared")
            && report.contains("warnings: 1,"),
        "{report}"
    );
}
