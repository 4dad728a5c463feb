//! Apache's server configuration. `generated.rs` compares its rules with Apache's.

use std::{fs, os::unix::fs::symlink};

use super::{answers_with, both_answer, both_on_config};
use crate::support::Hopd;

fn host(head: &str, body: &str) -> String {
    format!("<VirtualHost {head}>\n{body}\n</VirtualHost>\n")
}

#[test]
fn the_first_virtual_host_that_matches_the_name_and_the_scheme_answers() {
    let config = [
        host("127.0.0.1:80", "ServerName status.example\nRedirect / /local/"),
        host("*:80", "ServerName a.example\nRedirect / https://n.example/default/"),
        host(
            "*:80",
            "ServerName http://B.example:80\nServerAlias *.b.example c?.example\nRedirect /docs https://b.example/docs/new",
        ),
        host("*:80", "ServerName x.b.example\nRedirect / https://n.example/never/"),
        host("_default_:443", "ServerName b.example\nUseCanonicalName On\nRedirect /old /new"),
        host("*:8080", "ServerName d.example\nRedirect / https://n.example/never/"),
    ];
    let daemon = Hopd::new()
        .links("sites.conf", config.concat())
        .args(["--format", "apache", "--trusted-proxy", "127.0.0.1"])
        .start();
    let (http, https) = ("X-Forwarded-Proto: http", "X-Forwarded-Proto: https");
    answers_with(
        &daemon,
        &[
            ("status.example/a", http, "302 https://n.example/default/a"),
            ("d.example/a", http, "302 https://n.example/default/a"),
            ("b.example/docs/new", http, "302 https://b.example/docs/new/new"),
            ("x.b.example/docs", http, "302 https://b.example/docs/new"),
            ("c1.example/docs", http, "302 https://b.example/docs/new"),
            ("c1.example/other", http, "404"),
            ("a.example/old", https, "302 https://b.example/new"),
        ],
    );
    daemon.comes_to_log("goes to an earlier virtual host");
}

#[test]
fn rules_that_can_match_only_in_a_server_are_a_servers() {
    let text = "RewriteEngine on\nRewriteRule ^/old/((?!keep).*)$ /new/$1 [R,L]";
    let daemon = Hopd::new().links("rules.conf", text).args(["--format", "apache"]).start();
    daemon.answers(&[("/old/a", "302 /new/a"), ("/old/keep", "404")]);
    let report = Hopd::call(["check", ".htaccess"]).file(".htaccess", text).run();
    assert!(
        report.code == 1 && report.stdout.contains("none of its rules can answer"),
        "{report:?}"
    );
}

#[test]
fn what_is_proxied_or_needs_another_kind_of_map_reaches_no_later_redirect() {
    let body = "ProxyPass /api/moved !\nProxyPass /api http://backend/\n<Location /app>\nProxyPass http://backend/\n</Location>\n\
        RewriteEngine on\nRewriteMap ids dbm:ids.map\nRewriteRule ^/id/(.*) ${ids:$1} [R,L]\nRedirect / https://n.example/";
    let daemon = Hopd::new().links("httpd.conf", host("*", body)).start();
    daemon.answers(&["/api/a", "/app", "/id/1"].map(|it| (it, "404")));
    daemon.answers(&[
        ("/api/moved", "302 https://n.example/api/moved"),
        ("/apix", "302 https://n.example/apix"),
    ]);
}

#[test]
fn includes_maps_and_document_roots_are_reloaded() {
    let site = "RewriteEngine on\nRewriteMap m txt:maps/m.txt\nRewriteCond ${m:$1} .\nRewriteRule ^/(.+) ${m:$1} [R,L]\nDocumentRoot www";
    let daemon = Hopd::new()
        .links("httpd.conf", "IncludeOptional later.conf\nInclude sites\n<Directory www>\nAllowOverride All\n</Directory>")
        .file("sites/a.conf", host("*:80", site))
        .file("maps/m.txt", "a /1")
        .file("www/.htaccess", "Redirect /b /2")
        .start();
    daemon.answers(&[("/a", "302 /1"), ("/b", "302 /2")]);
    for (name, text, url, answer) in [
        ("maps/m.txt", "a /3", "/a", "302 /3"),
        ("www/d/.htaccess", "Redirect /d/x /4", "/d/x", "302 /4"),
        (
            "sites/deep/b.conf",
            &host("*:80", "ServerName b.example\nRedirect /a /5"),
            "b.example/a",
            "302 /5",
        ),
        ("later.conf", "Redirect /c /6", "/c", "302 /6"),
    ] {
        fs::create_dir_all(daemon.path(name).parent().unwrap()).unwrap();
        fs::write(daemon.path(name), text).unwrap();
        daemon.comes_to_answer(url, answer);
    }
    fs::write(daemon.path("later.conf"), "Include absent.conf").unwrap();
    daemon.comes_to_log("is not there to be included");
    daemon.answers(&[("/c", "302 /6")]);
}

#[test]
fn an_included_directory_that_links_to_itself_is_read_once() {
    let hopd = Hopd::call(["check", "httpd.conf"])
        .file("httpd.conf", "Include c")
        .file("c/r.conf", "Redirect /a /1");
    for name in ["c/a", "c/b"] {
        symlink(".", hopd.path(name)).unwrap();
    }
    assert_eq!(hopd.run().ok(), "entries: 1, errors: 0, warnings: 0\n");
}

#[test]
fn includes_macros_and_definitions_that_grow_without_end_are_refused() {
    let doubling =
        String::from_iter((1..60).map(|n| format!("Define V{n} ${{V{0}}}${{V{0}}}\n", n - 1)));
    for (text, why) in [
        ("Include httpd.conf".to_owned(), "nested too deeply"),
        ("<Macro A>\nUse A\nUse A\n</Macro>\nUse A".into(), "nested too deeply"),
        (format!("Define V0 aaaaaaaa\n{doubling}"), "limit of 4 MiB"),
        (format!("<If true>\n</If>\n{}", "<ElseIf true>\n</ElseIf>\n".repeat(101)), "at most 100"),
        (
            "AccessFileName .htaccess .acl\n<Directory />\nAllowOverride All\n</Directory>".into(),
            "name these files",
        ),
        (format!("<IfFile !/absent>\n{}</IfFile>", host("*", "")), "around this virtual host"),
    ] {
        let report = Hopd::call(["check", "httpd.conf"]).file("httpd.conf", text).run();
        assert!(report.code == 1 && report.stdout.contains(why), "{report:?}");
    }
}

const CATCH_ALL: &str = "DocumentRoot /absent/www\n<Directory /absent/www>\nRewriteEngine on\n\
    RewriteRule ^(.*)$ https://n.example/$1 [R]\n</Directory>\n";

#[test]
fn no_way_of_writing_a_restriction_lets_a_catch_all_answer() {
    let denied = |section: &str| {
        format!("<{section}>\nRequire all denied\n</{}>\n", section.split(' ').next().unwrap())
    };
    let body = [
        CATCH_ALL,
        &denied("Directory /absent/www/*/private"),
        &denied("Directory /absent/www//p"),
        &denied("Directory /absent/www/p/../r"),
        &denied("Files secret.txt"),
        &format!("<Location /z>\n{}</Location>\n", denied("If true")),
        "<If \"%{REQUEST_URI} == '/z'\">\nRequire all granted\n</If>\n",
        "RequestHeader unset X-Ok: early\n<Location /ok>\nRequire expr \"-n req('X-Ok')\"\n</Location>\n",
        "RewriteEngine on\nRewriteRule ^/disk/(.*) /absent/www/$1 [L]\n",
        "RewriteCond %{QUERY_STRING} to=(.*)\nRewriteRule ^/go /%1 [PT]",
    ];
    let daemon = Hopd::new().links("httpd.conf", host("*", &body.concat())).start();
    let closed = ["/u/private", "/u/private/x", "/p/x", "/r/x", "/u/secret.txt", "/z", "/disk/p/x"];
    daemon.answers(&closed.map(|it| (it, "403")));
    daemon.answers(&["/go?to=/p/x", "/go?to=u/../p/x"].map(|it| (it, "403")));
    answers_with(&daemon, &[("/ok", "X-Ok: 1", "403")]);
    daemon.answers(&["/u/x", "/disk/u/x"].map(|it| (it, "302 https://n.example/u/x")));
}

#[test]
fn a_guess_at_the_directories_grants_nothing_and_denies_no_known_one() {
    let sections = "<Directory /absent/www/*>\nRequire all denied\n</Directory>\n\
        <Directory /absent/www/open>\nRequire all granted\n</Directory>\n\
        <Directory /absent/www/closed>\n</Directory>\n<Files open.txt>\nRequire all granted\n</Files>";
    let daemon =
        Hopd::new().links("httpd.conf", host("*", &[CATCH_ALL, sections].concat())).start();
    daemon.answers(&["/other/x", "/closed/u/open.txt"].map(|it| (it, "403")));
    for path in ["/", "/old.html", "/open/x", "/closed/open.txt"] {
        daemon.answers(&[(path, &format!("302 https://n.example{path}"))]);
    }
}

#[test]
fn an_htaccess_above_the_document_root_counts() {
    let config = "DocumentRoot top/www\n<Directory top>\nAllowOverride None\nAllowOverrideList Redirect\n</Directory>";
    let daemon = Hopd::new()
        .links("httpd.conf", config)
        .file("top/.htaccess", "Redirect /a /1")
        .file("top/www/.htaccess", "Redirect /b /2")
        .start();
    daemon.answers(&[("/a", "302 /1"), ("/b", "302 /2")]);
}

#[test]
fn an_alias_gets_a_slash_only_if_it_is_known_to_be_a_directory() {
    let aliases = "Alias /robots.txt /x/robots.txt\nAlias /d/ /x/d/\nAlias /e /x/e\nAlias /g /x/g/\n\
        <Directory /x/e>\n</Directory>\n<Location /f>\nAlias /x/f\n</Location>";
    let daemon = Hopd::new().links("httpd.conf", host("*", &[CATCH_ALL, aliases].concat())).start();
    daemon.answers(&["/robots.txt", "/d/x", "/f"].map(|it| (it, "404")));
    daemon.answers(&[("/d", "302 https://n.example/d"), ("/e", "301 /e/"), ("/g", "301 /g/")]);
}

#[test]
fn a_target_is_not_made_from_a_guess_but_may_be_from_the_request() {
    let body = "RewriteEngine on\nRewriteMap region prg:/bin/region\n\
        RewriteRule ^ - [E=REGION:${region:%{REMOTE_ADDR}}]\n\
        RewriteRule ^/a https://files-%{ENV:REGION}.example/ [R,L]\n\
        RewriteRule ^/c /d/%{ENV:REGION}\nRewriteRule ^/d/(.*) https://n.example/$1 [R,L]\n\
        RewriteRule ^/e /f/%{ENV:REGION} [PT]\nRedirect /f https://n.example\n\
        ErrorDocument 404 https://n.example%{REQUEST_URI}?%{QUERY_STRING}";
    let daemon = Hopd::new().links("httpd.conf", host("*", body)).start();
    daemon.answers(&[
        ("/a", "404"),
        ("/c", "404"),
        ("/e", "404"),
        ("/b?c", "302 https://n.example/b?c"),
    ]);
}

#[test]
fn each_host_goes_to_its_own_site() {
    let site = |names: &str, to: &str| host("*:80", &format!("{names}\nRedirect /a /{to}"));
    let config = [
        "ServerName main.example\n",
        &site("ServerName first.example", "first"),
        &site("", "nameless"),
        &site("ServerName any.example\nServerAlias *", "any"),
        &site("ServerName late.example", "late"),
    ];
    let daemon = Hopd::new()
        .links("httpd.conf", config.concat())
        .links("sheet.csv", "source,target\nhttps://sheet.example/a,/sheet")
        .start();
    daemon.answers(&[
        ("main.example/a", "302 /nameless"),
        ("other.example/a", "302 /any"),
        ("late.example/a", "302 /any"),
        ("sheet.example/a", "302 /sheet"),
    ]);
}

#[test]
fn an_underscore_in_a_headers_name_is_no_hyphen() {
    let config = "RequestHeader set X-A early early\nRewriteEngine on\n\
        RewriteRule ^ https://n.example/%{HTTP:X_A}/%{HTTP:X_B}/%{HTTP_USER_AGENT} [R]";
    let both = both_on_config(config, &[]);
    both_answer(&both, "/", &["X-B: b", "User-Agent: u"], ["302 https://n.example///u"; 2]);
    both_answer(&both, "/", &["X_A: a", "X_B: b"], ["302 https://n.example/a/b/"; 2]);
}

#[test]
fn errors_that_need_no_file_have_apaches_status() {
    let config = "LoadModule authz_core_module /usr/lib/apache2/modules/mod_authz_core.so\n\
        RewriteEngine on\nRewriteRule ^/proxied http://127.0.0.1:1/ [P]\n\
        Redirect 403 /closed\nRedirectMatch 503 ^/down\nRedirect 451 /legal\n\
        ErrorDocument 451 https://e.example/\nRedirect / https://n.example/";
    let both = both_on_config(config, &[]);
    for (url, answer) in [
        ("/proxied", "403"),
        ("/closed/a", "403"),
        ("/down", "503"),
        ("/legal", "302 https://e.example/"),
    ] {
        both_answer(&both, url, &[], [answer; 2]);
    }
}
