use std::fs;

use super::{answers_with, headers};
use crate::support::{Client, Daemon, Hopd, eventually};

fn with_tree(hopd: Hopd, files: &[(&str, &str)]) -> Hopd {
    let add = |hopd: Hopd, (directory, text): &(&str, &str)| {
        hopd.file(&format!("tree{directory}/.htaccess"), text)
    };
    files.iter().fold(hopd.args(["--links", "tree"]), add)
}

fn serve(rules: &str) -> Daemon {
    Hopd::new().links(".htaccess", format!("RewriteEngine on\n{rules}")).start()
}

#[test]
pub fn an_answer_names_the_headers_that_it_depended_on_and_suits_any_method() {
    let daemon = serve(
        r#"Options -MultiViews
        AddType text/turtle .ttl
        Header set X-Only-On-Files 1
        Header always set Access-Control-Allow-Origin *
        Header always set X-Kind "%{KIND}e" env=KIND
        RewriteRule ^plain$ https://n.example/ [R=301,L]
        RewriteCond %{HTTP_ACCEPT} text/html [OR]
        RewriteCond %{HTTP_USER_AGENT} ^mozilla/ [NC]
        RewriteRule ^term/(.+) https://n.example/doc#$1 [R=303,NE,L]
        RewriteCond %{HTTP:Accept} text/(turtle|n3)
        RewriteRule ^term/ https://n.example/o.%1 [R=303,L,E=KIND:%1]
        RewriteRule ^term/ - [R=406,L]"#,
    );
    answers_with(
        &daemon,
        &[
            ("/term/a", "User-Agent: Mozilla/5.0", "303 https://n.example/doc#a"),
            ("/term/a", "Accept: text/n3", "303 https://n.example/o.n3"),
            ("/term/a", "Accept: */*", "406"),
        ],
    );
    let names = ["vary", "access-control-allow-origin", "x-kind", "x-only-on-files"];
    assert_eq!(
        headers(&daemon.visit("/term/a", &["Accept: text/n3"]), &names),
        ["Accept, User-Agent", "*", "n3", ""]
    );
    assert_eq!(headers(&daemon.get("/term/a"), &names), ["Accept, User-Agent", "*", "", ""]);
    assert_eq!(headers(&daemon.get("/plain"), &names), ["", "*", "", ""]);
    assert_eq!(
        daemon.connect().request("POST", "/plain", &[], "a").summary(),
        "301 https://n.example/"
    );
    assert!(!daemon.log().contains("WARN"), "{}", daemon.log());
}

#[test]
pub fn a_visitor_cannot_choose_the_domain() {
    let daemon = serve(
        r"RewriteCond %{HTTP_HOST} ^www\.(.+)$
        RewriteRule (.*) https://%1/$1 [R=301,L]
        RewriteRule ^user/(.*) https://$1.n.example/ [R,L]
        RewriteRule ^near(.*) https://n.example$1 [R,L]
        RewriteRule ^any/(.*) https://$1 [R,L]
        RewriteCond %{QUERY_STRING} ^to=(.*)
        RewriteRule ^out$ %1? [R,L]
        RewriteRule ^empty(.?)/(.*) /$1/$2 [R,L]
        RewriteRule ^raw/(.*) /$1 [R,NE,L]
        RewriteRule ^(de|fr)/(.*) https://n.$1/$2 [R,L]
        RewriteRule ^self$ /self [R,L]",
    );
    daemon.answers(&[
        ("www.a.example/x", "301 https://a.example/x"),
        ("/user/ann", "302 https://ann.n.example/"),
        ("/user/evil.example/", "404"),
        ("/user/evil.example%23", "404"),
        ("/near/x", "302 https://n.example/x"),
        ("/near.evil.example", "404"),
        ("/near@evil.example", "404"),
        ("/any/evil.example", "404"),
        ("/out?to=/here", "302 /here"),
        ("/out?to=https://evil.example", "404"),
        ("/out?to=/a/../../b", "404"),
        ("/empty/evil.example", "302 http://s.example//evil.example"),
        ("/raw/%5Cevil.example%0DX:%20y", "302 /%5Cevil.example%0DX:%20y"),
        ("/raw/a%3Fadmin=1", "403"),
        ("/de/a", "302 https://n.de/a"),
        ("/self", "404"),
    ]);
    daemon.comes_to_log(".htaccess:6: the rule's requests get 404");
}

#[test]
fn the_requests_of_a_rule_that_cannot_be_honoured_reach_no_catch_all() {
    let daemon = serve(
        r"RewriteRule ^api/(.*) http://backend/$1 [P]
        RewriteRule ^mapped/(.*) ${old:$1} [R,L]
        RewriteRule ^twice/(\w+)/\1$ /once [R,L]
        RewriteCond %{REMOTE_PORT} ^10
        RewriteRule ^staff /inside [R,L]
        RewriteCond %{REMOTE_PORT} ^10
        RewriteRule ^.$ /r/closed-for-lunch [L]
        RewriteRule ^docs/(?!(old|older)/)(.*) /manual/$2 [R,L]
        RewriteRule ^again(.*) again$1 [N]
        RewriteRule ^r/ - [L]
        RewriteRule ^ https://n.example/ [R,L]
        RedirectMatch ^/r/a(?=b) /ahead
        Redirect 204 /r/empty
        Redirect 403 /r/closed
        Redirect /r https://n.example/r",
    );
    let refused = ["/api/a", "/mapped/a", "/staff", "/x", "/r/empty"];
    daemon.answers(&refused.map(|it| (it, "404")));
    daemon.answers(&[
        ("/twice/a/a", "302 /once"),
        ("/r/ab", "302 /ahead"),
        ("/r/closed", "403"),
        ("/docs/new", "302 /manual/new"),
        ("/docs/old/a", "302 https://n.example/"),
        ("/r/z", "302 https://n.example/r/z"),
        ("/again", "414"),
    ]);
    for line in [2, 3, 5, 14] {
        daemon.comes_to_log(&format!(".htaccess:{line}: the rule's requests get 404"));
    }
    daemon.comes_to_log(".htaccess:7: rule skipped");
}

const TREE: &[(&str, &str)] = &[
    (
        "",
        "RewriteEngine on\nSetEnvIf Request_URI . SITE=https://n.example\nRewriteRule ^UP(.*) /a$1\nRewriteRule ^ /fallen [R,L]",
    ),
    (
        "/a",
        "RewriteEngine on\nRewriteRule ^x$ %{ENV:SITE}/ax [R=301,L]\nRedirect /a/y /ay\nRedirect /b/y /never",
    ),
    ("/b", "RewriteEngine on\nRewriteRule ^x$ /bx [R,L]\nRewriteRule ^y$ /by [R, L]"),
    ("/a/c", "RewriteRule ^x$ relative [R,L]"),
    ("/b/d", "Redirect /b/d/x /own"),
    ("/closed", "Require valid-user\nRewriteRule ^ /secret [R,L]"),
    ("/errors", "RewriteEngine off\nErrorDocument 404 https://n.example/lost"),
    ("/.git", "RewriteRule ^ /hidden [R,L]"),
];

#[test]
fn in_a_tree_the_deepest_file_decides_and_a_broken_one_costs_only_what_is_below_it() {
    let daemon = with_tree(Hopd::new(), TREE).start();
    daemon.answers(&[
        ("/a?q", "301 /a/?q"),
        ("/a/x", "301 https://n.example/ax"),
        ("/a/y", "302 /ay"),
        ("/a/z", "404"),
        ("/b", "404"),
        ("/b/x", "404"),
        ("/b/y", "404"),
        ("/b/d/x", "404"),
        ("/a/c/x", "302 /a/c/relative"),
        ("/closed/a", "403"),
        ("/errors/a", "302 https://n.example/lost"),
        ("/.git/a", "302 /fallen"),
    ]);
    daemon.comes_to_log("tree/b/.htaccess:3: ");

    let report = with_tree(Hopd::call(["check"]), TREE).run();
    assert!(
        report.code == 1 && report.stdout.starts_with("tree/b/.htaccess:3: error: "),
        "{report:?}"
    );
    let explained = with_tree(Hopd::call(["explain", "/a/x"]), TREE).run().ok();
    for expected in [
        "tree/a/.htaccess:2: a/.htaccess: ^x$",
        "SetEnvIf Request_URI .: applies",
        "the target is now https://n.example/ax",
    ] {
        assert!(explained.contains(expected), "{expected} in {explained}");
    }
}

#[test]
fn a_tree_is_reloaded_when_any_of_it_changes() {
    let daemon = with_tree(Hopd::new(), &TREE[1..2]).start();
    let comes_to =
        |url: &str, answer: &str| eventually(answer, || daemon.get(url).summary() == answer);
    fs::write(daemon.path("tree/a/.htaccess"), "Redirect /a/x /edited").unwrap();
    comes_to("/a/x", "302 /edited");
    fs::write(daemon.path("tree/a/.htaccess"), "Redirect").unwrap();
    daemon.comes_to_log("last good version");
    fs::create_dir_all(daemon.path("tree/new/deep")).unwrap();
    fs::write(daemon.path("tree/new/deep/.htaccess"), "Redirect /new/deep/x /added").unwrap();
    comes_to("/new/deep/x", "302 /added");
    daemon.answers(&[("/a/x", "302 /edited")]);
    fs::remove_file(daemon.path("tree/a/.htaccess")).unwrap();
    comes_to("/a/x", "404");
}

#[test]
fn a_single_file_lives_where_its_base_says_and_may_have_any_comments() {
    let text = b"# M\xfcller\r\nRewriteEngine On\r\nRewriteBase /blog/\r\nRewriteRule ^old$ new [R=301,L]\r\n";
    Hopd::new()
        .links(".htaccess", text)
        .start()
        .answers(&[("/blog/old", "301 /blog/new"), ("/old", "404")]);
}

#[test]
fn check_follows_rules_into_loops_and_chains() {
    let rules = "RewriteEngine on\nRewriteRule ^a$ /b [R,L]\nRewriteRule ^b$ /a [R,L]\nRewriteRule ^(c.*) /$1 [R,L]\nRewriteRule ^/d /e [R,L]";
    let report = Hopd::call(["check", ".htaccess"]).file(".htaccess", rules).run().stdout;
    for expected in [
        ":2: error: a loop: /a -> /b -> /a",
        ":4: error: /c redirects to itself",
        ":5: warning: \"^/d\" is unlikely",
    ] {
        assert!(report.contains(expected), "{expected} in {report}");
    }
}

/// Trying these in turn would exceed the work limit.
#[test]
fn rules_are_found_by_their_path_host_or_query() {
    let rule = |n| {
        format!(
            "RewriteRule ^p{n}$ /path/{n} [R,L]\nRewriteCond %{{HTTP_HOST}} =h{n}.example [OR]\nRewriteCond %{{HTTP_HOST}} =www.h{n}.example\nRewriteRule ^ /host/{n} [R,L]\nRewriteCond %{{QUERY_STRING}} ^id={n}$\nRewriteRule ^ /query/{n}? [R,L]\n"
        )
    };
    serve(&String::from_iter((0..10_000).map(rule))).answers(&[
        ("/p9999", "302 /path/9999"),
        ("www.h9998.example/", "302 /host/9998"),
        ("/?id=9997", "302 /query/9997"),
        ("/p10000", "404"),
    ]);
}

#[test]
fn rules_in_a_section_that_cannot_be_tested_reach_no_catch_all() {
    let daemon = serve(
        "<If \"%{REMOTE_PORT} < 9\">\nRedirect /shop /a\nRewriteRule ^cart /b [R,L]\n</If>\nRedirect / https://n.example/",
    );
    daemon.answers(&[("/shop", "404"), ("/cart", "404"), ("/else", "302 https://n.example/else")]);
}

#[test]
fn access_and_addresses_are_decided_as_apache_does() {
    let texts = [
        "Require ip 10.0.0.0/8",
        "Require ip 10.1 127",
        "Require all denied\nRequire local",
        "<RequireAll>\nRequire all granted\nRequire ip 10.0.0.0/8\n</RequireAll>",
        "<RequireAll>\nRequire all granted\nRequire not ip 10.0.0.1\n</RequireAll>",
        "<RequireAll>\nRequire all granted\nRequire not ip 127.0.0.1\n</RequireAll>",
        "<Limit GET POST>\nOrder deny,allow\nDeny from all\n</Limit>",
        "<LimitExcept GET>\nDeny from all\n</LimitExcept>",
        "Order allow,deny\nDeny from all\nAllow from all",
        "Order deny,allow\nAllow from all\nDeny from all",
        "Order allow,deny\nAllow from 10.0.0.1",
        "Deny from 127.0.",
        "RewriteEngine on\nRewriteCond %{REMOTE_ADDR} ^127\\.\nRewriteRule ^ - [F]",
    ];
    let files = Vec::from_iter(texts.iter().enumerate().map(|(at, text)| {
        (format!("tree/{at}/.htaccess"), format!("{text}\nRedirect 301 /{at} https://n.example"))
    }));
    let files = Vec::from_iter(files.iter().map(|(name, text)| (name.as_str(), text.as_str())));
    let (apache, daemon) = super::both_on_tree(&files);
    for (at, text) in texts.iter().enumerate() {
        let url = format!("/{at}/x");
        assert_eq!(
            daemon.get(&url).summary(),
            Client::connect(apache.address).get(&url).summary(),
            "{text}"
        );
    }
    assert_eq!(daemon.get("/1/x").header("cache-control"), Some("private, no-store"));
}

#[test]
fn a_lookahead_may_follow_any_fixed_text() {
    serve("RewriteRule é(?!x)(.) /$1 [R,L]").answers(&[("/%C3%A9x%C3%A9y", "302 /y")]);
}

#[test]
fn a_redirect_for_all_paths_that_cannot_be_tested_keeps_all_from_a_later_one() {
    for untestable in [
        "RewriteCond %{REMOTE_PORT} 1\nRewriteRule ^ https://a.example/ [R,L]",
        "<If \"%{REMOTE_PORT} == 1\">\nRedirect / https://a.example/\n</If>",
        "<If \"%{REMOTE_PORT} == 1\">\nRedirect https://a.example/\n</If>",
        "RedirectMatch [z-a] https://a.example/",
    ] {
        let later = "ErrorDocument 403 https://e.example/\nRedirect / https://n.example/";
        serve(&format!("{untestable}\n{later}")).answers(&[("/a", "404")]);
    }
}

#[test]
fn files_as_people_write_them_are_read_as_apache_reads_them() {
    let texts = [
        "<IfModule LiteSpeed>\nRewriteRule .* - [E=a:1, E=b:1]\n</IfModule>\nRedirect /N /a",
        "<IfModule !LiteSpeed>\nRedirect /N /a\n</IfModule>",
        "<IfModule mod_access.c>\nOrder allow,deny\n</IfModule>\nRedirect /N /a",
        "<IfVersion < 2.3>\nDeny from all\n</IfVersion>\n<IfDefine !A>\nRedirect /N /a\n</IfDefine>",
        "Redirect /N https://n.exam\\\nple/a",
        "Redirect /N \\\n  \"https://n.example/a",
        "<RequireAll>\nRequire all granted\n<RequireAny>\nRequire ip 10.0.0.1\nRequire local\n</RequireAny>\n</RequireAll>\nRedirect /N /a",
        "Redirect /N/index.html /a",
        "DirectoryIndex a.php b.htm\nRedirect /N/b.htm /a\nRedirect /N/index.html /b",
        "RewriteCond expr \"%{QUERY_STRING} =~ /k=(\\d)/ && ! -z %{HTTP_HOST}\"\nRewriteRule ^ /a/%1 [R,L]",
        "RewriteCond %{TIME} >20200101000000\nRewriteCond %{TIME_YEAR} -lt3000\nRewriteRule ^ /a [R,L]",
        "RewriteRule ^([a-zäöü]+)$ /a/$1 [R,L]",
        "RewriteRule ^((?!keep).*)$ /a/$1 [R,L]",
        "<If \"%{HTTP_HOST} == 'o.example'\">\nRedirect /N /a\n</If>\n<ElseIf \"-n %{QUERY_STRING}\">\nRedirect 301 https://n.example%{REQUEST_URI}\n</ElseIf>\n<Else>\nRewriteRule ^ /c [R,L]\n</Else>",
        "<Files keep>\nRedirect /N /a\n</Files>\nRedirect /N /b",
        "Require expr %{QUERY_STRING} != 'k=1'\nRedirect /N /a",
    ];
    let file = |(at, text): (usize, &&str)| {
        (
            format!("tree/{at}/.htaccess"),
            format!("RewriteEngine on\n{}", text.replace("/N", &format!("/{at}"))),
        )
    };
    let files = Vec::from_iter(texts.iter().enumerate().map(file));
    let files = Vec::from_iter(files.iter().map(|(name, text)| (name.as_str(), text.as_str())));
    let (apache, daemon) = super::both_on_tree(&files);
    for (at, text) in texts.iter().enumerate() {
        let both = ["", "keep", "b%C3%A4r?k=1"].map(|path| {
            let url = format!("/{at}/{path}");
            let theirs =
                Client::connect(apache.address).get(&url).summary().replace("http://s.example", "");
            assert_eq!(daemon.get(&url).summary(), theirs, "{url} with {text}");
            theirs
        });
        assert!(both.iter().any(|it| it.starts_with('3')), "{text}");
    }
}
