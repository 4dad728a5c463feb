//! Sources with a wildcard, a query or subdomains.

use crate::support::{Hopd, Postgres, shared_data};

#[test]
pub fn a_wildcard_takes_its_path_and_all_below_it() {
    let links = "/blog/*,https://new.example/news/*
        /blog/,/index
        /blog/old/*,https://new.example/archive
        /tag/*,https://new.example/s?q=*#top
        /go/*,/*
        /dots/*,https://new.example/a/.*
        /docs/*,/docs/v2/*
        /page/*,/page/*.html";
    Hopd::new().links("links.csv", links).start().answers(&[
        ("/BLOG/A%2Fb/?x=1", "302 https://new.example/news/A%2Fb/?x=1"),
        ("/blog", "302 /index"),
        ("/blog/old", "302 https://new.example/archive"),
        ("/blog/old/a/b", "302 https://new.example/archive"),
        ("/blogger", "404"),
        ("/blog/%2e%2e/admin", "404"),
        ("/tag/a&admin=1?q=2&x", "302 https://new.example/s?q=a%26admin%3D1&x#top"),
        ("/tag", "302 https://new.example/s?q=#top"),
        ("/go/a", "302 /a"),
        ("/go//evil.example", "302 /evil.example"),
        ("/go/\\evil.example", "302 /%5Cevil.example"),
        ("/dots/.", "404"),
        ("/docs/a", "302 /docs/v2/a"),
        ("/docs/v2/a", "404"),
        ("/page/a", "302 /page/a.html"),
        ("/page/a.html", "404"),
    ]);
}

#[test]
pub fn the_source_that_names_the_most_parameters_wins() {
    let links = "/p?b=2&a=1,/ab\n/p?a=1,/a\n/p?c=3,/c\n/p,/bare\n/p?q=caf%C3%A9+noir,/cafe\n/?about,/about\n/p?x=1,/p\n/*,/rest";
    Hopd::new().links("links.csv", links).start().answers(&[
        ("/p?a=1&b=2", "302 /ab"),
        ("/P/?z=9&B=2&c=3&a=%31&y", "302 /ab?z=9&c=3&y"),
        ("/p?c=3&a=1", "302 /a?c=3"),
        ("/p?a=1&a=1&a=2", "302 /a?a=2"),
        ("/p?a=11", "302 /bare?a=11"),
        ("/p?b=2", "302 /bare?b=2"),
        ("/p?q=café%20noir", "302 /cafe"),
        ("/p?a=1%26b=2", "302 /bare?a=1%26b=2"),
        ("/p%3Fa=1?b=2", "302 /rest?b=2"),
        ("/?about=", "302 /about"),
        ("/p?x=1", "302 /p"),
    ]);
    let exact = Hopd::new()
        .links("links.csv", "/p?v=a,/lower\n/p?v=A,/upper")
        .args(["--matching", "exact"]);
    exact.start().answers(&[("/p?v=a", "302 /lower"), ("/p?v=A", "302 /upper"), ("/p?V=a", "404")]);
}

#[test]
pub fn an_exact_host_wins_and_then_the_nearest_parent() {
    let links = "https://*.old.example/*,https://new.example/any/*
        https://*.eu.old.example/*,https://new.example/eu/*
        https://*.old.example/p?id=1,https://new.example/one
        https://shop.old.example/cart,https://new.example/cart
        /x,https://new.example/default";
    Hopd::new().links("links.csv", links).start().answers(&[
        ("a.b.OLD.example/x", "302 https://new.example/any/x"),
        ("fr.eu.old.example/x", "302 https://new.example/eu/x"),
        ("eu.old.example/p?id=1", "302 https://new.example/one"),
        ("shop.old.example/cart", "302 https://new.example/cart"),
        ("shop.old.example/x", "302 https://new.example/any/x"),
        ("old.example/x", "302 https://new.example/default"),
        ("bold.example/y", "404"),
    ]);
}

#[test]
fn a_mistaken_pattern_is_told_what_to_write() {
    for (row, message) in [
        ("/a/*,https://*.new.example/", "choose the host"),
        ("/a/*,https://new.example*", "choose the host"),
        ("/a/*,mailto:*@new.example", "recipient"),
        ("/a?x=1&y=2,/1\n/a?y=2&x=1,/2", "already has another answer"),
        ("^/old/(.*)$,/new/$1", "write /old/*"),
        ("/old/**,/new", "write /old/*"),
        ("/old/:splat,/new", "write /old/*"),
        ("/old/*,/new/:splat", "write * in the target"),
        ("/p?id=*,/new", "that very value"),
    ] {
        let output = Hopd::call(["check", "--strict", "l.csv"]).file("l.csv", row).run();
        assert!(output.code == 1 && output.stdout.contains(message), "{row}: {output:?}");
    }
    Hopd::call(["check", "--strict", "l.csv"])
        .file("l.csv", "to,from\nhttps://new.example/*,/a/*")
        .run()
        .ok();
}

#[test]
fn the_database_takes_only_plain_sources() {
    let postgres = Postgres::migrated();
    for source in ["/a/*", "/a?id=1", "https://*.a.example/"] {
        postgres.hopd(&["link", "add", source, "/b"]).fails_saying("--links");
    }
    assert_eq!(postgres.sql("SELECT count(*) FROM links"), ["0"]);
}

#[test]
#[ignore = "needs ../shared"]
fn every_row_of_govuks_mappings_gets_its_answer() {
    for (name, rows) in [("piplinks", 15_989), ("ukwelcomes", 337)] {
        let path = shared_data(&format!("govuk/businesslink_{name}.csv"));
        let daemon = Hopd::new().args(["--links"]).args([&path]).start();
        let (mut client, mut count) = (daemon.connect(), 0);
        let mut reader = csv::ReaderBuilder::new().flexible(true).from_path(path).unwrap();
        for row in reader.records().map(Result::unwrap) {
            let answer = client.get(row[0].trim_start_matches("http://")).summary();
            assert_eq!(answer, format!("{} {}", &row[2], &row[1]).trim_end(), "{row:?}");
            count += 1;
        }
        assert_eq!(count, rows);
    }
}

#[test]
fn a_damaged_link_still_finds_its_query() {
    Hopd::new().links("links.csv", "/p.php?id=5,/five\n/p.php,/bare").start().answers(&[
        ("//p.php?id=5", "302 /five"),
        ("/p.php&id=5", "302 /five"),
        ("/p.php%3Fid=5", "302 /five"),
    ]);
}
