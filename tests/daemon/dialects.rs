//! Foreign dialects keep their own status, precedence, case, slash and query rules.

use proptest::{collection::vec, prelude::*, sample::select};

use crate::support::{Daemon, Hopd, seeded, shared_data};

fn serve(format: &str, text: &str) -> Daemon {
    Hopd::new().links("rules", text).args(["--format", format]).start()
}

#[test]
fn cloudflare_pages() {
    let rules = "/a /1\n/dir/ /2?own 301\n/blog/* /news/:splat\n/blog/late /3\n/p/:id/v:n /:n/:id#top\n/x /y 200\nhttps://h.example/a /4";
    let daemon = serve("cloudflare-pages", rules);
    daemon.answers(&[
        ("/a?u=1", "302 /1?u=1"),
        ("/a/", "404"),
        ("/A", "404"),
        ("/dir/?u=1", "301 /2?own"),
        ("/dir", "404"),
        ("/blog/late", "302 /news/late"),
        ("/blog", "404"),
        ("/p/7/v2?u", "302 /2/7?u#top"),
        ("/x", "404"),
    ]);
    assert_eq!(daemon.log().matches("rule skipped").count(), 1);
    assert_eq!(daemon.log().matches("requests get 404").count(), 1);
}

#[test]
fn cloudflare_bulk_goes_by_specificity() {
    let list = "old.example,https://n.example/any,,,TRUE,TRUE\nold.example/blog/,https://n.example/news/,,TRUE,FALSE,TRUE,TRUE\n\
        a.old.example/,https://n.example/a,302,,,TRUE\nold.example/team,https://n.example/about#us,308\n\
        http://old.example/team,https://n.example/plain\n\"old.example/a,b\",https://n.example,,,,true,true";
    serve("cloudflare-bulk", list).answers(&[
        ("old.example/blog/x/y?u=1", "301 https://n.example/news/x/y?u=1"),
        ("old.example/team?u=1", "301 https://n.example/plain"),
        ("old.example/team/", "301 https://n.example/any"),
        ("a.old.example/x", "302 https://n.example/a"),
        ("b.a.old.example/blog/x", "301 https://n.example/any"),
        ("old.example/a,b/c", "301 https://n.example/c"),
        ("old.example/a,bc", "301 https://n.example/any"),
        ("bold.example/", "404"),
    ]);
}

#[test]
fn pairs_are_literal_and_exact() {
    let pairs = "# moved\n/A b\t/1 2\n/a   /2\n/what?\t/3\n/x/*  /4 # note\n";
    let daemon = Hopd::new().file("c.toml", "[[links]]\npath = 'p.txt'\nformat = 'pairs'\ndefault_status = 308\n[[links]]\npath = 'l.csv'");
    daemon
        .file("p.txt", pairs)
        .file("l.csv", "own,/5")
        .args(["--config", "c.toml"])
        .start()
        .answers(&[
            ("/A%20b", "308 /1%202"),
            ("/a?u=1", "308 /2?u=1"),
            ("/A", "404"),
            ("/a/", "404"),
            ("/a.", "404"),
            ("/what%3F", "308 /3"),
            ("/x/*", "308 /4"),
            ("/x/y", "404"),
            ("/OWN/", "302 /5"),
        ]);
}

#[test]
fn a_map_needs_its_key_and_status_and_what_cannot_be_honoured_is_named() {
    let map = "~^/a[z-a] /1;\n/b $cookie_x;\n~^/(x+)+$ /2;\n~^/(.*)$ https://$1.example/;";
    let hopd = || Hopd::new().links("m", map).args(["--format", "nginx"]);
    assert_eq!(hopd().run().code, 2);
    let daemon = hopd().args(["--map-key", "uri", "--default-status", "301"]).start();
    daemon.answers(&[
        ("/ab", "404"),
        ("/b", "404"),
        (&format!("/{}y", "x".repeat(10_000)), "404"),
        ("/xx", "301 /2"),
    ]);
    assert!(
        ["is not an expression that hopd can run", "does not have", "choose the host"]
            .iter()
            .all(|cause| daemon.log().contains(cause))
    );
    let apache = serve(
        "apache",
        "RewriteRule ^/r /1\n<If \"x\">\nRedirect /c /1\n</If>\n<IfModule alias>\nRedirect /d /1\n</IfModule>",
    );
    apache.answers(&[("/r", "404"), ("/c", "404"), ("/d", "302 /1")]);
}

#[test]
fn the_index_of_expressions_agrees_with_trying_each_in_turn() {
    let pieces =
        ["/", "/", "a", "A", "b", ".", "[^/]+", "(a|b/)", "a?", ".*", "[aA]", "(?i)", r"\w+"];
    let expression = (
        select(&["^/", "^/", "^/", "^", ""][..]),
        vec(select(pieces.to_vec()), 0..5),
        select(&["", "$"][..]),
    );
    let expression =
        expression.prop_map(|(start, middle, end)| format!("{start}{}{end}", middle.concat()));
    let paths = vec(
        vec(select(&["/", "a", "A", "b"][..]), 0..6).prop_map(|it| format!("/{}", it.concat())),
        200,
    );
    let outcome = seeded(150).run(&(vec(expression, 3), paths), |(expressions, paths)| {
        let map: String =
            expressions.iter().enumerate().map(|(n, it)| format!("\"~{it}\" /to/{n};")).collect();
        let flags = ["--format", "nginx", "--map-key", "request_uri", "--default-status", "301"];
        let daemon = Hopd::new().links("m", map).args(flags).start();
        let (mut client, compiled) =
            (daemon.connect(), regex::RegexSet::new(&expressions).unwrap());
        for path in paths {
            let expected = compiled
                .matches(&path)
                .iter()
                .next()
                .map_or("404".into(), |n| format!("301 /to/{n}"));
            prop_assert_eq!(client.get(&path).summary(), expected, "{}", path);
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
#[ignore = "needs ../shared"]
fn every_real_list_loads() {
    for (name, flags, entries) in [
        ("netlify/kuma.redirects", "netlify", 36),
        ("cloudflare/rabbitmq.csv", "cloudflare-bulk", 422),
        ("nginx/gwern-move.map", "nginx --map-key request_uri --default-status 301", 12_559),
        ("apache/nova.htaccess", "apache", 87),
    ] {
        let path = shared_data(name);
        let daemon = Hopd::new()
            .args(["--links"])
            .args([path])
            .args(["--format"])
            .args(flags.split(' '))
            .start();
        assert_eq!(daemon.metric("file_entries"), f64::from(entries), "{name}");
    }
}

#[test]
fn cloudflare_pages_skips_the_rules_that_cloudflare_skips() {
    let daemon = serve(
        "cloudflare-pages",
        "/c /d 301!\nold /new 301\n/e /f 302 Country=de\n/alone\n/q?a=1 /r",
    );
    daemon.answers(&[("/c", "404"), ("/old", "301 /new"), ("/e", "404"), ("/q", "302 /r")]);
    assert_eq!(daemon.log().matches("rule skipped").count(), 3);
}

#[test]
fn a_cloudflare_file_is_not_taken_for_netlifys() {
    for rule in ["/docs/:name.html /d/:name", "/v:version/* /:version/:splat", "old /new 301"] {
        Hopd::new().links("_redirects", rule).run().fails_saying("--format cloudflare-pages");
    }
    serve("cloudflare-pages", "/docs/:name.html /d/:name").answers(&[("/docs/a.html", "302 /d/a")]);
    serve("netlify", "/docs/:name.html /d/:name\n/a /1").answers(&[("/docs/a.html", "404")]);

    let daemon = Hopd::new().links("_redirects", "/wiki/Help:Contents /w/Help:Contents").start();
    daemon.answers(&[("/wiki/Help:Contents", "301 /w/Help:Contents")]);
    assert!(
        daemon.log().contains("read as Netlify's")
            && daemon.log().contains(r#""format":"netlify""#)
    );
}

#[test]
fn an_apache_rule_that_cannot_match_gets_a_warning() {
    let rules = "Redirect 301 /index.php?id=5 /5\nRedirectMatch ^/a\\?b /1\nRedirect /a%20b /1\nRedirect /old/* /1\nRedirectMatch ^/c/?$ /1";
    let log = serve("apache", rules).log();
    assert_eq!(
        [1, 2, 3, 4, 5].map(|line| log.contains(&format!("rules:{line}: "))),
        [true, true, true, true, false]
    );
}

#[test]
fn a_group_next_to_the_host_never_changes_it() {
    serve("apache", r#"RedirectMatch "^/x(.*)\.gif$" "https://d.example$1.jpg""#).answers(&[
        ("/x/a.gif", "302 https://d.example/a.jpg"),
        ("/x.evil.example/a.gif", "404"),
        ("/x@evil.example/a.gif", "404"),
        ("/x.gif", "404"),
    ]);
}

#[test]
fn a_group_that_takes_no_part_is_empty_whatever_was_matched_before() {
    let rules = r"RedirectMatch ^/(.+)/index(?:\.html)?/?$ /1
        RedirectMatch ^/(.*)\.html/?$ /2
        RedirectMatch ^/(.*)/$ /3
        RedirectMatch ^/b(?:/(x))?$ /short$1
        RedirectMatch ^/docs(?:/((?:[^/]+?)(?:/(?:[^/]+?))*))?$ /manual/$1";
    serve("apache", rules).answers(&[
        ("/xy/index.html", "302 /1"),
        ("/b", "302 /short"),
        ("/b/index.html", "302 /1"),
        ("/docs", "302 /manual/"),
    ]);
}
