//! Which file answers for which host.

use crate::{database::seeded_database, support::Hopd};

const PARKING: &str = "server { listen 80 default_server; server_name p.example; return 302 https://n.example/parked; }";

#[test]
fn a_default_server_gets_only_the_hosts_that_no_file_names() {
    // Above four files, they are found by an index.
    for others in [0, 8] {
        let hopd = Hopd::new()
            .links("a/nginx.conf", PARKING)
            .links("b/nginx.conf", r"server { server_name b.example ~^r\d\.example$; location /a { return 302 /b; } }")
            .links("httpd.conf", "<VirtualHost *>\nServerAlias c.example *.d.example\nRedirect /a /c\n</VirtualHost>")
            .links("links.csv", "https://e.example/a,/e\nhttps://*.f.example/a,/f\n");
        let add =
            |hopd: Hopd, n| hopd.links(&format!("{n}.csv"), format!("https://h{n}.example/a,/{n}"));
        let daemon = (0..others).fold(hopd, add).start();
        for (host, target) in [
            ("b", "b"),
            ("r1", "b"),
            ("c", "c"),
            ("x.d", "c"),
            ("e", "e"),
            ("www.e", "e"),
            ("x.f", "f"),
        ] {
            let [known, other] = ["a", "other"].map(|it| format!("{host}.example/{it}"));
            daemon.answers(&[(&known, &format!("302 /{target}")), (&other, "404")]);
        }
        daemon.answers(
            &["p.example/a", "www.b.example/a", "/a"]
                .map(|it| (it, "302 https://n.example/parked")),
        );
    }
}

#[test]
fn a_row_for_the_www_name_leaves_it_the_other_rows() {
    let rows = "https://old.example/a,/1\nhttps://old.example/b,/2\nhttps://www.old.example/b,/3\n";
    let daemon = Hopd::new().links("links.csv", rows).start();
    daemon.answers(&[
        ("www.old.example/a", "302 /1"),
        ("www.old.example/b", "302 /3"),
        ("old.example/b", "302 /2"),
    ]);
}

#[test]
fn a_file_with_hosts_answers_only_those() {
    let config = r#"links = [
        "nginx.conf",
        { path = ".htaccess", hosts = ["a.example"] },
        { path = "links.csv", hosts = ["B.example", "*.c.example"] },
    ]"#;
    let daemon = Hopd::new()
        .args(["--config", "hopd.toml"])
        .file("hopd.toml", config)
        .file("nginx.conf", PARKING)
        .file(".htaccess", "Redirect /a /1")
        .file("links.csv", "/a,/2\nhttps://x.c.example/a,/3\nhttps://other.example/a,/4")
        .start();
    daemon.answers(&[
        ("a.example/a", "302 /1"),
        ("a.example/b", "404"),
        ("b.example/a", "302 /2"),
        ("b.example/a.", "302 /2"),
        ("www.b.example/a", "302 /2"),
        ("y.c.example/a", "302 /2"),
        ("x.c.example/a", "302 /3"),
        ("c.example/a", "302 https://n.example/parked"),
        ("other.example/a", "302 https://n.example/parked"),
    ]);
}

#[test]
fn a_files_own_entry_takes_it_out_of_a_glob() {
    let own = |path| format!("{{ path = '{path}', hosts = ['a.example'] }}");
    for links in [
        format!("'s/*.csv', {}", own("s/a.csv")),
        format!("{}, 's/*.csv'", own("./s/a.csv")),
        format!("{}, 's/*.csv'", own("s/../s/a.csv")),
    ] {
        let hopd = Hopd::new().args(["--config", "hopd.toml"]);
        let hopd = hopd.file("hopd.toml", format!("links = [{links}]"));
        let daemon = hopd.file("s/a.csv", "/a,/1").file("s/b.csv", "/b,/2").start();
        daemon.answers(&[("a.example/a", "302 /1"), ("/a", "404"), ("/b", "302 /2")]);
    }
}

#[test]
fn check_gives_a_file_the_settings_that_it_is_served_with() {
    let config = "links = [{ path = 's/*', format = 'json' }, 's/own.csv']";
    for (path, is_csv) in [("s/a.csv", false), ("s/own.csv", true), ("s/below/a.csv", true)] {
        let check = Hopd::call(["check", "--config", "hopd.toml", path]);
        let report = check.file("hopd.toml", config).file(path, "/a,https://n.example/").run();
        assert_eq!(report.code == 0, is_csv, "{path}: {report:?}");
    }
}

#[test]
fn the_www_name_of_a_files_host_gets_that_hosts_server() {
    let servers = [
        ("int.example", "/", "/internal"),
        ("a.example", "/a", "/1"),
        ("b.example", "/a", "/2"),
        ("www.b.example", "/a", "/3"),
        ("c.example", "/a", "http://www.c.example/a"),
    ];
    let apache = servers.map(|(name, from, to)| {
        format!("<VirtualHost *>\nServerName {name}\nRedirect {from} {to}\n</VirtualHost>\n")
    });
    let nginx = servers.map(|(name, from, to)| {
        format!("server {{ server_name {name}; location {from} {{ return 302 {to}; }} }}\n")
    });
    for (name, text) in [("httpd.conf", apache), ("nginx.conf", nginx)] {
        let hosts = "['a.example', 'b.example', 'c.example']";
        let daemon = Hopd::new()
            .args(["--config", "hopd.toml"])
            .file("hopd.toml", format!("links = [{{ path = '{name}', hosts = {hosts} }}]"))
            .file(name, text.concat())
            .start();
        daemon.answers(&[
            ("www.a.example/a", "302 /1"),
            ("www.a.example/other", "404"),
            ("www.b.example/a", "302 /3"),
            ("www.c.example/a", "404"),
        ]);
    }
}

#[test]
fn the_databases_links_win_over_a_file_that_comes_after_it() {
    let postgres = seeded_database();
    let config = "[[links]]\npath = '_redirects'\nafter_database = true";
    let hopd = postgres.replica().args(["--config", "hopd.toml"]).file("hopd.toml", config);
    let daemon = hopd.file("_redirects", "/* https://n.example/:splat 302").start();
    daemon.answers(&[("/a", "302 /1"), ("/new", "302 https://n.example/new")]);
    postgres.sql("INSERT INTO links (alias, primary_url) VALUES ('new', '/2')");
    daemon.comes_to_answer("/new", "302 /2");
}

#[test]
fn check_reports_a_file_that_takes_the_hosts_of_another() {
    let report = Hopd::call(["check", "nginx.conf", "httpd.conf"])
        .file("nginx.conf", PARKING)
        .file("httpd.conf", "<VirtualHost *>\nServerName p.example\nRedirect /a /1\n</VirtualHost>")
        .run();
    assert!(
        report.stdout.starts_with("nginx.conf:1: warning: it takes p.example from httpd.conf"),
        "{report:?}"
    );
}

#[test]
fn a_server_sees_the_www_name_that_was_asked_for() {
    let servers = r"server { server_name a.example; return 302 https://n.example/$host; }
        server { server_name ~^(?<name>b)\.example$; return 302 https://n.example/$name/$host; }
        server { server_name c.example; return 302 https://www.$host/; }";
    let hosts = "['a.example', 'b.example', 'c.example']";
    let daemon = Hopd::new()
        .args(["--config", "hopd.toml"])
        .file("hopd.toml", format!("links = [{{ path = 'nginx.conf', hosts = {hosts} }}]"))
        .file("nginx.conf", servers)
        .start();
    daemon.answers(&[
        ("www.a.example/", "302 https://n.example/www.a.example"),
        ("www.b.example/", "302 https://n.example/b/www.b.example"),
        ("c.example/", "302 https://www.c.example/"),
        ("www.c.example/", "404"),
    ]);
}

#[test]
fn a_redirect_that_would_double_www_leaves_nothing_on_a_later_answer() {
    let server = "server { server_name c.example; add_header X-Old 1 always; return 302 https://www.$host/; }";
    let daemon = Hopd::new()
        .args(["--config", "hopd.toml"])
        .file("hopd.toml", "links = [{ path = 'nginx.conf', hosts = ['c.example'] }, 'a.csv']")
        .file("nginx.conf", server)
        .file("a.csv", "source,target\n/a,/1")
        .start();
    assert_eq!(daemon.get("c.example/a").header("x-old"), Some("1"));
    for (url, answer) in [("www.c.example/a", "302 /1"), ("www.c.example/b", "404")] {
        let response = daemon.get(url);
        assert_eq!((&*response.summary(), response.header("x-old")), (answer, None));
    }
}
