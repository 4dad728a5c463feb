//! Matching and forwarding, including cases that other redirect services got wrong.

use crate::support::{Hopd, on_both_drivers};

#[test]
pub fn targets_keep_their_bytes_and_queries_are_forwarded_as_sent() {
    on_both_drivers(|hopd| {
        let links = "v,https://d.example/v\ndraft,https://d.example/?draft#top\n\
            plus,https://d.example/?x+y\np,https://d.example/\nfaq,https://d.example/p#faq\nold,/new\n\
            png,https://d.example/c%2B%2B.png\ntext,https://d.example/?text=a%0Ab\n\
            idn,https://bücher.example/\napp,market://details?id=org.example\nspace,/a b/é";
        hopd.links("l.csv", links).start().answers(&[
            ("/v?Sales%20Area=N&a.b=1", "302 https://d.example/v?Sales%20Area=N&a.b=1"),
            ("/draft", "302 https://d.example/?draft#top"),
            ("/plus?k=1", "302 https://d.example/?x+y&k=1"),
            ("/p?c=x&c=y", "302 https://d.example/?c=x&c=y"),
            ("/faq?u=1", "302 https://d.example/p?u=1#faq"),
            ("/old?utm_source=x", "302 /new?utm_source=x"),
            ("/png", "302 https://d.example/c%2B%2B.png"),
            ("/text", "302 https://d.example/?text=a%0Ab"),
            ("/text?text=mine&b=1", "302 https://d.example/?text=a%0Ab&b=1"),
            ("/idn", "302 https://xn--bcher-kva.example/"),
            ("/app", "302 market://details?id=org.example"),
            ("/space?é", "302 /a%20b/%C3%A9?%C3%A9"),
        ]);
    });
}

#[test]
pub fn forgiving_matching() {
    on_both_drivers(|hopd| {
        let links =
            "/shop,/1\n/shop/tea,/2\n/plan,/3\n/f(x),/4\n/survey,/5\n/thé,/6\n/f(x,/7\n/a%2Fb,/8";
        hopd.links("l.csv", links).start().answers(&[
            ("/shop/", "302 /1"),
            ("/shop/tea/", "302 /2"),
            ("/shop%2Ftea", "404"),
            ("/shop/coffee", "404"),
            ("/plan.", "302 /3"),
            ("/plan).?a=1", "302 /3?a=1"),
            ("/f(x)", "302 /4"),
            ("/Survey", "302 /5"),
            ("/th%C3%A9", "302 /6"),
            ("/th%c3%a9", "302 /6"),
            ("/the%CC%81", "302 /6"),
            ("/a%2fb", "302 /8"),
            ("/a/b", "404"),
        ]);
    });
}

#[test]
fn sources_that_differ_in_case_clash_unless_matching_is_exact() {
    let links = "/aB,/1\n/Ab,/2\n/dir/,/3";
    let refused = Hopd::new().links("l.csv", links).run();
    assert_eq!(refused.code, 1);
    let message = "l.csv:2: source \"/Ab\" already has another answer on line 1";
    assert!(
        refused.stderr.contains(message) && refused.stderr.contains("--matching exact"),
        "{refused:?}"
    );
    Hopd::new().links("l.csv", links).args(["--matching", "exact"]).start().answers(&[
        ("/aB", "302 /1"),
        ("/Ab", "302 /2"),
        ("/%41b", "302 /2"),
        ("/ab", "404"),
        ("/aB/", "404"),
        ("/aB.", "404"),
        ("/dir/", "302 /3"),
        ("/dir", "404"),
    ]);
}

#[test]
pub fn the_longest_forwarding_source_wins() {
    on_both_drivers(|hopd| {
        let links = "source,target,forward_path,forward_query\n/docs,https://d.example/v2/?l=en#top,yes\n\
            /docs/api/,https://api.example,yes,no\n/docs/api/faq,/faq\nhttps://old.example/,https://new.example,yes";
        hopd.links("l.csv", links).start().answers(&[
            ("/docs", "302 https://d.example/v2/?l=en#top"),
            ("/DOCS/A%2fb/C/?x=1", "302 https://d.example/v2/A%2fb/C/?l=en&x=1#top"),
            ("/docs/api/v1?x=1", "302 https://api.example/v1"),
            ("/docs/api/@evil.example", "302 https://api.example/@evil.example"),
            ("/docs/api/faq", "302 /faq"),
            ("/docs/api/faq/more", "302 https://api.example/faq/more"),
            ("/docs/../secret", "404"),
            ("/docs/a/%2e%2E/b", "404"),
            ("/docsx", "404"),
            ("old.example/docs/x", "302 https://new.example/docs/x"),
            ("old.example/", "302 https://new.example"),
        ]);
    });
}

#[test]
pub fn entries_that_name_the_host_come_first_then_files_in_order() {
    let first = "a,/first\nhttps://bücher.example/b,/idn";
    let second = "a,/second\nc,/only\nhttps://Go.Example/a,/named";
    Hopd::new().links("1.csv", first).links("2.csv", second).start().answers(&[
        ("/a", "302 /first"),
        ("GO.example.:8080/a", "302 /named"),
        ("go.example/c", "302 /only"),
        ("xn--bcher-kva.example/b", "302 /idn"),
        ("/b", "404"),
    ]);
}

const STATES: &str = "source,target,status,state,starts_at,expires_at,expired_target\n\
    on,/1\noff,/1,,disabled\nshelved,/1,,archived\nsoon,/1,,,2999-01-01\n\
    over,/1,,,,2020-01-01\nreplaced,/1,301,,,2020-01-01,/2\ngone,,410\nmoved,/1,301\nkeep,/1,308";

#[test]
pub fn states_and_schedules() {
    on_both_drivers(|hopd| {
        let daemon = hopd.links("l.csv", STATES).start();
        daemon.answers(&[
            ("/over", "410"),
            ("/gone", "410"),
            ("/replaced", "302 /2"),
            ("/x", "404"),
        ]);
        for path in ["/off", "/shelved", "/soon"] {
            assert_eq!(daemon.get(path).undated(), daemon.get("/unknown").undated(), "{path}");
        }
    });
}

#[test]
pub fn only_permanent_redirects_may_be_cached_and_never_past_their_expiry() {
    let soon = jiff::Timestamp::now() + std::time::Duration::from_secs(600);
    let daemon = Hopd::new().links("l.csv", format!("{STATES}\nbrief,/1,301,,,{soon}")).start();
    let caching = |path| daemon.get(path).header("cache-control").unwrap().to_owned();
    assert_eq!(caching("/on"), "private, no-store");
    assert_eq!(caching("/replaced"), "private, no-store");
    assert_eq!(caching("/moved"), "max-age=3600");
    assert_eq!(caching("/unknown"), "no-store");
    let seconds: u32 = caching("/brief").strip_prefix("max-age=").unwrap().parse().unwrap();
    assert!((500..600).contains(&seconds), "{seconds}");
}

#[test]
pub fn head_gets_the_head_of_get_and_other_methods_need_307_or_308() {
    on_both_drivers(|hopd| {
        let daemon = hopd.links("l.csv", STATES).start();
        let mut client = daemon.connect();
        for path in ["/on", "/unknown", "/gone", "/healthz"] {
            let head = client.request("HEAD", path, &[], "").undated();
            assert_eq!(head.headers, client.get(path).undated().headers);
            let refused = client.request("POST", path, &[], "a=b");
            assert_eq!((refused.status, refused.header("allow")), (405, Some("GET, HEAD")));
        }
        assert_eq!(client.request("DELETE", "/keep", &[], "").summary(), "308 /1");
    });
}

#[test]
pub fn root_and_not_found_targets() {
    let policy = ["--root-target", "https://d.example/", "--not-found-target", "/lost"];
    Hopd::new().links("l.csv", STATES).args(policy).start().answers(&[
        ("/?utm=1", "302 https://d.example/?utm=1"),
        ("/unknown?secret", "302 /lost"),
        ("/off", "302 /lost"),
        ("/over", "410"),
        ("/lost", "404"),
    ]);
}

#[test]
pub fn no_entry_sends_a_request_to_itself() {
    let links =
        "/Docs,/docs\n/top,/top#here\n/abs,http://s.example/abs\n/tls,https://s.example/tls";
    let daemon = Hopd::new().links("l.csv", links).args(["--trusted-proxy", "127.0.0.1"]).start();
    daemon.answers(&[
        ("/Docs", "302 /docs"),
        ("/docs?a=1", "404"),
        ("/top", "404"),
        ("/abs", "404"),
        ("other.example/abs", "302 http://s.example/abs"),
        ("/tls", "302 https://s.example/tls"),
    ]);
    assert_eq!(
        daemon.connect().request("GET", "/tls", &["X-Forwarded-Proto: https"], "").status,
        404
    );
}

#[test]
fn a_long_source_among_many_needs_no_tuning() {
    let long = "s".repeat(300);
    let links: String = (0..100_000).map(|n| format!("a{n},/to/{n}\n")).collect();
    let daemon = Hopd::new().links("l.csv", format!("{links}{long},/long")).start();
    daemon.answers(&[(&format!("/{long}"), "302 /long"), ("/a100000", "404")]);
    let mut client = daemon.connect();
    for n in (0..100_000).step_by(97) {
        assert_eq!(client.get(&format!("/a{n}")).summary(), format!("302 /to/{n}"));
    }
}

#[test]
pub fn pages_can_be_replaced() {
    let hopd = Hopd::new().links("l.csv", STATES).file("pages/404.html", "<p>Ours");
    let daemon = hopd.args(["--pages", "pages"]).start();
    assert_eq!(daemon.get("/unknown").body, "<p>Ours");
    assert!(daemon.get("/gone").body.contains("no longer available"));
}

#[test]
fn a_closed_link_is_like_an_unknown_path_and_a_gone_one_leads_nowhere() {
    let links = "source,target,state,status,starts_at,expires_at,expired_target
        off,/1,disabled,,,,\nover,/1,disabled,,,2020-01-01,/2\nshelved,/1,archived,410,,2020-01-01,
        later,/1,,,2999-01-01,,\ngone,/1,,410,,2020-01-01,/2";
    let daemon = Hopd::new().links("links.csv", links).args(["--bots", "block"]).start();
    for headers in [&[crate::support::BROWSER][..], &["User-Agent: curl/8"]] {
        let unknown = daemon.visit("/none", headers).undated();
        for path in ["/off", "/over", "/shelved", "/later"] {
            assert_eq!(daemon.visit(path, headers).undated(), unknown, "{path}");
        }
    }
    assert_eq!(daemon.visit("/gone", &[crate::support::BROWSER]).summary(), "410");
}
