//! The `_redirects` dialect. Expected answers were checked against netlify-redirector 0.5.0.

use proptest::{collection::vec, prelude::*, sample::select};

use crate::support::{Daemon, Hopd, on_both_drivers, seeded, shared_data};

fn serve(rules: &str) -> Daemon {
    Hopd::new().links("_redirects", rules).start()
}

#[test]
fn splats_and_placeholders() {
    let rules = "/n/* /t/:splat\n/pre* /t/:splat\n/m/*/end /t/:splat\n/k_*/ /t#:splat\n\
        /a/:x/:xy /t/:xy/:x.html/:z 302!\n/co:lon /literal\n/thé /utf8\n/gone /page 410";
    serve(rules).answers(&[
        ("/n", "301 /t/"),
        ("/n/a/b%20c/", "301 /t/a/b%20c/"),
        ("/nx", "404"),
        ("/N/a", "404"),
        ("/prefix/y", "301 /t/fix/y"),
        ("/pre/y", "301 /t/y"),
        ("/m/end", "301 /t/"),
        ("/m/a/end/b/end/", "301 /t/a/end/b"),
        ("/m/a/endx", "404"),
        ("/k_get", "301 /t#get"),
        ("/a/1/2/", "302 /t/2/1.html/:z"),
        ("/a//2", "404"),
        ("/a/1/2/3", "404"),
        ("/co:lon", "301 /literal"),
        ("/cox", "404"),
        ("/th%C3%A9", "301 /utf8"),
        ("/th%c3%a9", "404"),
        ("/gone", "410"),
    ]);
}

#[test]
fn queries_are_forwarded_unless_the_rule_has_its_own() {
    let rules = "/a /b#top\n/own /b?x=1\n/i id=:id v=2 /v2/:id # note\n/i id=:id /p/:id\n/i /all";
    serve(rules).answers(&[
        ("/a/?u=1", "301 /b?u=1#top"),
        ("/own?u=1", "301 /b?x=1"),
        ("/i?v=2&id=7", "301 /v2/7"),
        ("/i?id=6&id=a/b&z=1", "301 /p/a%2Fb"),
        ("/i?id=", "301 /p/"),
        ("/i?id", "301 /all?id"),
    ]);
}

#[test]
fn the_first_rule_in_the_file_wins_whatever_its_kind() {
    let rules = "/x/* /splat\n/x/a /exact\nhttp://h.example/x/* /late\nhttp://h.example/y /host\n/y /any\n\
        https://h.example/z /tls";
    serve(rules).answers(&[
        ("/x/a", "301 /splat"),
        ("h.example/x/a", "301 /splat"),
        ("h.example/y", "301 /host"),
        ("/y", "301 /any"),
        ("h.example/z", "404"),
    ]);
}

#[test]
fn there_is_no_silent_limit_and_no_redirect_to_itself() {
    on_both_drivers(|hopd| {
        let exact: String = (1..=900).map(|n| format!("/e/{n} /to/{n}\n")).collect();
        let rules = format!("/x/* /y/:splat\n{exact}/kb/:s /kb/:s/ 301");
        let expected = [("/e/900", "301 /to/900"), ("/kb/x", "301 /kb/x/"), ("/kb/x/", "404")];
        hopd.links("_redirects", rules).start().answers(&expected);
    });
}

#[test]
fn a_rule_that_cannot_be_honoured_is_reported_and_never_applied() {
    let (refused, skipped) = ("the rule's requests get 404", "rule skipped");
    let unserved = [
        ("/a /b 200", refused, "status 200"),
        ("/a /b 404", refused, "status 404"),
        ("/a /b 302 Role=admin", refused, "Role=admin"),
        ("/a#top /b", skipped, "never matches"),
        ("/a*.md /b", skipped, "never matches"),
        ("/:sub https://:sub.example/", refused, "choose the host"),
        ("/:sub https://u:sub@d.example/", refused, "choose the host"),
        ("/a/* 200", refused, "status 200"),
    ];
    let rules: String = unserved.iter().map(|(rule, ..)| format!("{rule}\n")).collect();
    let daemon = serve(&format!("{rules}/ok/1 /b"));
    daemon.answers(&[("/a", "404"), ("/ok/1", "301 /b")]);
    let log = daemon.log();
    for (line, (_, outcome, cause)) in (1..).zip(unserved) {
        let at = format!("_redirects:{line}: {outcome}");
        assert!(log.lines().any(|it| it.contains(&at) && it.contains(cause)), "{cause} in {log}");
    }
}

#[test]
fn a_cookie_condition_holds_if_the_visitor_has_any_of_them() {
    let daemon = serve("/a /beta 302 Cookie=beta,is_staff\n/a /plain 302");
    let answers = ["x=1; Beta=0", "is_staff=", "x=beta=1; no_beta=1"]
        .map(|it| daemon.visit("/a", &[&format!("Cookie: {it}")]).summary());
    assert_eq!(answers, ["302 /beta", "302 /beta", "302 /plain"]);
}

#[test]
fn netlify_toml_has_the_same_rules() {
    let settings = r#"[build]
        publish = "dist"

        [[redirects]]
        from = "/docs/*"
        to = "https://d.example/:splat"
        force = true

        [[redirects]]
        from = "/item"
        to = "/p/:id"
        status = 302
        query = {id = ":id"}

        [[redirects]]
        from = "/"
        to = "/de/"
        status = "302!"
        [redirects.conditions]
        Language = ["de", "gsw"]

        [[redirects]]
        origin = "http://h.example/old"
        destination = "/new"

        [[headers]]
        for = "/*""#;
    let daemon = Hopd::new().links("netlify.toml", settings).start();
    daemon.answers(&[
        ("/docs/a?b", "301 https://d.example/a?b"),
        ("/item?id=7", "302 /p/7"),
        ("/", "404"),
        ("h.example/old", "301 /new"),
        ("/old", "404"),
    ]);
    assert_eq!(daemon.visit("/", &["Accept-Language: de-AT"]).summary(), "302 /de/");
    daemon.comes_to_log("netlify.toml:26: skipped");

    let config = "[[links]]\npath = 'n.toml'\nformat = 'netlify.toml'";
    let hopd = Hopd::new().file("c.toml", config).args(["--config", "c.toml"]);
    let output = hopd.file("n.toml", "\n[[redirects]]\nfrom = '/a'").run();
    output.fails_saying("n.toml:2: this is not a redirect: missing field `to`");
}

#[test]
fn a_line_that_is_no_rule_refuses_the_file() {
    let output = Hopd::new().links("_redirects", "<html>\n/ok /b\n/a /b 3O1\n/c").run();
    assert_eq!(output.code, 1);
    for message in
        [":1: \"<html>\" does not start", ":3: \"3O1\" is not", ":4: \"/c\" has no target"]
    {
        assert!(output.stderr.contains(message), "{output:?}");
    }
}

/// The reference is a daemon with each rule in a file of its own. Files are tried in order, so its
/// answers do not depend on the index.
#[test]
fn the_index_agrees_with_trying_each_rule_in_turn() {
    let source = vec(select(&["/a", "/b", "/ab", "/:p", "/*", "/a*"][..]), 1..4);
    let rule = (source, select(&["", "", "k=1", "k=:k", "j=:j k=1"][..]))
        .prop_map(|(source, query)| (source.concat(), query))
        .prop_filter("one splat, in its place", |(source, _)| {
            source.matches('*').count() < 2 && !source.contains("a*/")
        });
    let path = (
        vec(select(&["/a", "/b", "/ab", "/c", "/"][..]), 1..5),
        select(&["", "?k=1", "?k=1&j=&k=2", "?k=%31&j=3"][..]),
    );
    let outcome = seeded(12).run(&(vec(rule, 20), vec(path, 300)), |(rules, paths)| {
        let lines = rules
            .iter()
            .enumerate()
            .map(|(n, (source, query))| format!("{source} {query} /to/{n}/:p/:splat\n"));
        let indexed = serve(&lines.clone().collect::<String>());
        let separate = lines
            .enumerate()
            .fold(Hopd::new(), |hopd, (n, line)| hopd.links(&format!("{n}/_redirects"), line));
        let separate = separate.start();
        let mut clients = [indexed.connect(), separate.connect()];
        for url in paths.iter().map(|(path, query)| path.concat() + query) {
            let [indexed, in_turn] = clients.each_mut().map(|client| client.get(&url).summary());
            prop_assert_eq!(indexed, in_turn, "{}", url);
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
#[ignore = "needs ../shared"]
fn real_sites_files_are_served() {
    let serve = |name| {
        Hopd::new().args(["--format", "netlify", "--links"]).args([shared_data(name)]).start()
    };
    let kubernetes = serve("netlify/kubernetes.redirects");
    assert_eq!(kubernetes.metric("file_entries"), 494.0);
    kubernetes.answers(&[("/docs", "301 /docs/home/"), ("/pt/docs/x", "302 /pt-br/docs/x")]);
    let wallarm = serve("netlify/wallarm.redirects");
    assert_eq!(wallarm.metric("file_entries"), 808.0);
    wallarm.answers(&[("/2.14/api/x", "301 /api/x"), ("/2.14/admin-en/x", "301 /2.16")]);
}

#[test]
fn an_answer_behind_another_files_condition_is_not_cacheable() {
    let hopd = Hopd::new()
        .links("_redirects", "/a /de 302 Language=de\nhttps://s.example/b /de 302 Language=de\n");
    let daemon =
        hopd.links("links.csv", "source,target,status\na,/en,301\nb,/en,301\nc,/en,301\n").start();
    let caching =
        ["/a", "/b", "/c"].map(|url| daemon.get(url).header("cache-control").unwrap().to_owned());
    assert_eq!(caching, ["private, no-store", "private, no-store", "max-age=3600"]);
}

#[test]
fn an_unknown_key_in_netlify_toml_is_a_warning() {
    let rule = "[[redirects]]\nfrom = '/a'\nto = '/b'\nforce = true\nparams = {}\ncondition = {Role = ['admin']}";
    let said = Hopd::call(["check", "netlify.toml"]).file("netlify.toml", rule).run().ok();
    assert!(
        said.contains("\"condition\" is not a field") && said.contains("warnings: 1"),
        "{said}"
    );
}

#[test]
fn a_request_that_makes_an_unsafe_target_is_not_found_like_any_other() {
    let hopd = || {
        let hopd = Hopd::new().links("_redirects", "/out/* https://n.example/docs/:splat");
        hopd.links("other/_redirects", "/out/* https://n.example/later")
    };
    let daemon = hopd().args(["--pages", "pages"]).file("pages/404.html", "ours").start();
    let response = daemon.get("/out/%2e%2e/x");
    assert_eq!((response.summary().as_str(), response.body.as_str()), ("404", "ours"));
    let daemon = hopd().args(["--not-found-target", "https://n.example/lost"]).start();
    daemon.answers(&[("/out/%2e%2e/x", "302 https://n.example/lost")]);
}
