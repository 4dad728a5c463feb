//! Repair of damaged URLs, `www.` hosts and letter case, which work the same for links from a file
//! and from the database.

use crate::{
    database::{comes_to_hear, gates::browse, transfer::import},
    support::{Daemon, Hopd, Postgres, eventually},
};

/// `test` gets a daemon that serves `links` from a file, and then one that has them in a database.
fn from_file_and_database(matching: &str, links: &str, test: impl Fn(&Daemon)) {
    test(&Hopd::new().links("l.csv", links).args(["--matching", matching]).start());
    let postgres = Postgres::migrated();
    postgres.hopd(&["domain", "set", "default", "--matching", matching]).ok();
    for name in ["go.example", "own.example", "www.own.example"] {
        postgres.hopd(&["domain", "add", name]).ok();
        postgres.hopd(&["domain", "verify", name, "--force"]).ok();
    }
    import(&postgres, "l.csv", links, &[]).ok();
    let replica = postgres.replica().start();
    comes_to_hear(&replica);
    test(&replica);
}

#[test]
fn a_damaged_link_is_repaired_and_never_into_another() {
    let links = "source,target,state\npromo,/1\nüber,/2\nМосва,/3\nÄ,/4\nä,/5\n\
        q,/6\nq&a,/7\nsale,/8\nsale!,/9\nsale.,/no,disabled\nw_(x),/10";
    from_file_and_database("forgiving", links, |daemon| {
        for url in [
            "/promo%20",
            "/promo%C2%A0",
            "/promo%E2%80%8B",
            "/promo%E2%80%9D",
            "//promo",
            "/%20promo",
            "/pro%C2%ADmo",
            "/promo;jsessionid=A1",
            "/promo%22%3E",
            "/promo%E3%80%82",
            "/PROMO/).",
            "/promo%0D%0A",
        ] {
            assert_eq!(daemon.get(url).summary(), "302 /1", "{url}");
        }
        daemon.answers(&[
            ("/promo&utm_source=x&b=2", "302 /1?utm_source=x&b=2"),
            ("/promo%3Fa=1", "302 /1?a=1"),
            ("/%C3%9Cber", "302 /2"),
            ("/%C3%9CBER.", "302 /2"),
            ("/%D0%BC%D0%BE%D1%81%D0%B2%D0%B0", "302 /3"),
            ("/%C3%84.", "302 /4"),
            ("/%C3%A4.", "302 /5"),
            ("/q&a", "302 /7"),
            ("/q&a&u=1", "302 /7?u=1"),
            ("/q&b", "404"),
            ("/sale!.", "302 /9"),
            ("/sale!%20", "302 /9"),
            ("/sale.", "404"),
            ("/w_(x)).", "302 /10"),
            ("/promos", "404"),
        ]);
    });
}

#[test]
fn a_source_that_looks_damaged_is_found_before_the_one_that_it_starts_with() {
    let links = "source,target\nwhy,/no\nwhy%3F,/1\nq,/no\nq&a=1,/2\ndoc,/no\ndoc;v=2,/3\n\
        a/b,/no\na//b,/4\nkids,/no\nkids',/5\nsale,/no\nsale!,/6";
    from_file_and_database("forgiving", links, |daemon| {
        daemon.answers(&[
            ("/why%3F).", "302 /1"),
            ("/why%3F%E2%80%9D", "302 /1"),
            ("/q&a=1.", "302 /2"),
            ("/q&a=1&utm_source=x", "302 /2?utm_source=x"),
            ("/doc;v=2.", "302 /3"),
            ("/a//b.", "302 /4"),
            ("/kids').", "302 /5"),
            ("/sale!).", "302 /6"),
            ("/sale!.%20", "302 /6"),
        ]);
    });
}

#[test]
fn a_link_to_the_www_name_does_not_answer_there() {
    let links = "https://go.example/a,https://www.go.example/a\n\
        https://go.example/d,https://www.go.example/e\nhttps://go.example/e,https://www.go.example/d";
    from_file_and_database("forgiving", links, |daemon| {
        daemon.answers(&[
            ("go.example/a", "302 https://www.go.example/a"),
            ("www.go.example/a", "404"),
            ("www.go.example/d", "404"),
        ]);
    });
}

#[test]
fn sources_that_differ_by_an_invisible_character_stay_two_links() {
    from_file_and_database(
        "forgiving",
        "source,target\npromo\u{200b},/old\npromo,/new",
        |daemon| {
            daemon.answers(&[("/promo", "302 /new"), ("/promo%E2%80%8B", "302 /old")]);
        },
    );
}

#[test]
fn any_number_of_trailing_slashes_is_forgiven() {
    for matching in ["forgiving", "case-sensitive"] {
        from_file_and_database(matching, "promo,/1\na/b/,/2", |daemon| {
            for slashes in (0..5).map(|it| "/".repeat(it)) {
                daemon.answers(&[
                    (&format!("/promo{slashes}"), "302 /1"),
                    (&format!("/a/b{slashes}"), "302 /2"),
                ]);
            }
        });
    }
}

#[test]
fn a_source_that_ends_in_an_invisible_character_matches_with_and_without_it() {
    for (format, contents) in [
        ("pairs", "/promo~ /1\n/other /2"),
        ("pairs", "/promo~\t/1"),
        ("csv", "promo~,/1"),
        ("jsonl", r#"{"source": "/promo^", "target": "/1"}"#),
        ("netlify", "/promo~ /1 302"),
        ("cloudflare-pages", "/promo~ /1"),
        ("cloudflare-bulk", "s.example/promo~,/1,302"),
        ("apache", "Redirect /promo~ /1"),
        ("nginx --map-key uri --default-status 302", "/promo~ /1;"),
        ("nginx-conf", "location = /promo~ { return 302 /1; }"),
    ] {
        for (c, sent) in
            [('\u{feff}', "%EF%BB%BF"), ('\u{200b}', "%e2%80%8b"), ('\u{ad}', "%C2%AD")]
        {
            let escape = format!("\\u{:04x}", c as u32);
            let hopd =
                Hopd::new().links("l", contents.replace('~', &c.to_string()).replace('^', &escape));
            let daemon =
                hopd.args(["--matching", "exact", "--format"]).args(format.split(' ')).start();
            let answers = ["/promo".into(), format!("/promo{sent}"), format!("/other{sent}")];
            assert_eq!(
                answers.map(|it| daemon.get(&it).summary()),
                ["302 /1", "302 /1", "404"],
                "{format}"
            );
        }
    }
}

#[test]
fn pairs_that_differ_only_in_invisible_characters_stay_apart() {
    let pairs = "/a\u{feff}\t/1\n/a\t/2\n/b\u{feff}\t/3\n/b\u{200b}\t/4";
    Hopd::new().links("l", pairs).args(["--format", "pairs"]).start().answers(&[
        ("/a%EF%BB%BF", "302 /1"),
        ("/a", "302 /2"),
        ("/b%EF%BB%BF", "302 /3"),
        ("/b", "302 /3"),
        ("/b%E2%80%8B", "302 /4"),
    ]);
}

#[test]
fn a_prefix_rule_appends_nothing_to_a_mailto_target() {
    let daemon = Hopd::new().links(".htaccess", "Redirect /mail mailto:a@d.example").start();
    daemon.answers(&[("/mail/,x@e.example", "302 mailto:a@d.example")]);
}

#[test]
fn case_sensitive_matching_forgives_all_else() {
    from_file_and_database("case-sensitive", "aB3x,/1\nab3x,/2\nüber/,/3", |daemon| {
        daemon.answers(&[
            ("/aB3x.", "302 /1"),
            ("/aB3x/", "302 /1"),
            ("/ab3x%20", "302 /2"),
            ("/AB3X", "404"),
            ("/%C3%BCber", "302 /3"),
            ("/%C3%9Cber", "404"),
        ]);
    });
    from_file_and_database("exact", "a,/1", |daemon| {
        daemon.answers(&[("/a%20", "404"), ("//a", "404")])
    });
}

#[test]
fn a_www_host_falls_back_to_the_bare_host_unless_it_is_a_domain_itself() {
    let links = "menu,/default\nhttps://go.example/menu,/go\nhttps://own.example/a,/own\nhttps://www.own.example/b,/www";
    from_file_and_database("forgiving", links, |daemon| {
        daemon.answers(&[
            ("WWW.go.example/menu", "302 /go"),
            ("www.go.example/menu.", "302 /go"),
            ("www.other.example/menu", "302 /default"),
            // In the database, it is a domain with links of its own.
            ("www.own.example/a", if daemon.log().contains("l.csv") { "302 /own" } else { "404" }),
            ("www.own.example/b", "302 /www"),
        ]);
    });
}

#[test]
fn a_target_with_no_authority_gets_nothing_from_the_visitor() {
    let links = "source,target,forward_path\nt,tel:+15555550100\nm,mailto:a@d.example,yes\ns,sms://+15555550100\napp,market://details?id=a";
    from_file_and_database("forgiving", links, |daemon| {
        daemon.answers(&[
            ("/t?fbclid=x", "302 tel:+15555550100"),
            ("/m?bcc=x@e.example", "302 mailto:a@d.example"),
            ("/m/,x@e.example", "404"),
            ("/s?body=x", "302 sms://+15555550100"),
            ("/app?u=1", "302 market://details?id=a&u=1"),
        ]);
    });
}

#[test]
fn repairs_add_at_most_two_lookups_and_count_for_the_link_itself() {
    let postgres = Postgres::migrated();
    postgres.hopd(&["link", "add", "über\u{200b}", "/1\u{200b}", "--max-clicks", "9"]).ok();
    let replica = postgres.replica().start();
    comes_to_hear(&replica);
    for (url, most) in
        [("/plain", 1.0), ("/%C3%84%C3%B6;a=1.%E2%80%9D", 3.0), ("/%C3%9F%C3%96).%20", 3.0)]
    {
        let before = replica.metric("postgres_keys_total");
        assert_eq!(replica.get(url).status, 404);
        // The first request also looks up `/`, in case a link there forwards its path.
        assert!(
            replica.metric("postgres_keys_total") - before <= most + f64::from(url == "/plain"),
            "{url}"
        );
    }
    assert_eq!(browse(&replica, "//%C3%9Cber"), "302 /1");
    eventually("the click is stored", || {
        postgres.sql("SELECT source FROM link_click_totals") == ["/über"]
    });
}
