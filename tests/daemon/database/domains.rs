//! Domains, their matching modes, and links that are inserted with plain SQL.

use hopd::link::{Matching, key};
use proptest::{collection::vec, prelude::*, sample::select};

use super::{Cluster, comes_to_hear, seeded_database};
use crate::support::{Postgres, seeded};

#[test]
fn a_domain_serves_only_its_own_links_and_only_while_verified() {
    let cluster =
        Cluster::with(|hopd| hopd.links("l.csv", "file,/any\nhttps://go.example/named,/by-name"));
    let hopd = |args: &[&str]| cluster.postgres.hopd(args).ok();
    cluster.all_answer("go.example/a", "302 /1");
    hopd(&["domain", "add", "Go.Example", "--root-target", "/home"]);
    hopd(&["link", "add", "https://go.example/own", "/mine"]);
    cluster.all_come_to_answer("go.example/a", "302 /1", "404");
    cluster.replicas[0].answers(&[
        ("go.example/own", "404"),
        ("go.example/", "404"),
        ("go.example/named", "302 /by-name"),
    ]);

    hopd(&["domain", "verify", "go.example", "--force"]);
    cluster.all_come_to_answer("GO.example:80/own", "404", "302 /mine");
    cluster.replicas[0].answers(&[
        ("go.example/", "302 /home"),
        ("go.example/named", "302 /by-name"),
        ("go.example/a", "404"),
        ("go.example/file", "404"),
        ("/own", "404"),
        ("/file", "302 /any"),
    ]);
    hopd(&["domain", "set", "go.example", "--root-target", "", "--not-found-target", "/lost"]);
    cluster.all_come_to_answer("go.example/", "302 /home", "302 /lost");
    hopd(&["domain", "set", "default", "--root-target", "/front"]);
    cluster.all_come_to_answer("/", "404", "302 /front");

    hopd(&["domain", "rm", "go.example"]);
    cluster.all_come_to_answer("go.example/own", "302 /mine", "404");
    cluster.all_answer("go.example/a", "404");
}

#[test]
fn a_domains_matching_can_change_unless_links_would_clash() {
    let cluster = Cluster::new();
    let set =
        |matching| cluster.postgres.hopd(&["domain", "set", "default", "--matching", matching]);
    cluster.all_answer("/A/", "302 /1");
    set("exact").ok();
    cluster.all_come_to_answer("/A/", "302 /1", "404");
    cluster.postgres.sql("INSERT INTO links (alias, primary_url) VALUES ('A', '/upper')");
    cluster.all_come_to_answer("/A", "404", "302 /upper");
    cluster.all_answer("/a", "302 /1");
    set("forgiving").fails_saying("two links of default would share a path");
}

#[test]
fn rows_typed_by_hand_are_found_and_checked() {
    let postgres = seeded_database();
    postgres.sql(
        "INSERT INTO links (alias, primary_url) VALUES ('/Caf%C3%A9/', ' https://bücher.example/a b'), \
         ('js', 'javascript:alert(1)'), ('split', E'/x\\r\\nSet-Cookie: y'), ('shadowed', '/db');
         INSERT INTO links (alias, primary_url, expires_at) VALUES ('over', '/1', '2020-01-01')",
    );
    let replica = postgres.replica().links("l.csv", "shadowed,/file").start();
    comes_to_hear(&replica);
    replica.answers(&[
        ("/cafe%CC%81", "302 https://xn--bcher-kva.example/a%20b"),
        ("/js", "404"),
        ("/split", "404"),
        ("/over", "410"),
        ("/shadowed", "302 /file"),
        ("/%00%ff'", "404"),
        (&format!("/{}", "x".repeat(9000)), "404"),
    ]);
    replica.comes_to_log("has a scheme that is never allowed");
}

#[test]
fn postgres_computes_the_same_key_as_the_daemon() {
    let postgres = Postgres::migrated();
    let pieces = [
        "/",
        "/",
        "A",
        "e",
        "f",
        "%",
        "%2F",
        "%25",
        "%41",
        "%00",
        "%0A",
        "%7f",
        "%C3",
        "%A9",
        "%ff",
        "%ED%A0%80",
        "É",
        "é",
        "\u{301}",
        "%CC%81",
        "\u{307}",
        "\u{212a}",
        "İ",
        "ß",
        "한",
        "\u{1161}",
        "😀",
        " ",
        "\n",
        "\\",
        "'",
        ".",
        "%g",
        "\u{85}",
    ];
    let paths = vec(
        vec(select(pieces.to_vec()), 0..6).prop_map(|pieces| format!("/{}", pieces.concat())),
        3000,
    );
    let outcome = seeded(1).run(&paths.no_shrink(), |paths| {
        for (matching, name) in [(Matching::Forgiving, "forgiving"), (Matching::Exact, "exact")] {
            let rows = postgres.connect().query(
                "SELECT path, hopd_lookup_key(path, $2) FROM unnest($1::text[]) path",
                &[&paths, &name],
            );
            for row in rows.unwrap() {
                let (path, mut ours): (&str, _) = (row.get(0), Vec::new());
                key::write(path.as_bytes(), matching, &mut ours);
                assert_eq!(row.get::<_, &str>(1), String::from_utf8(ours).unwrap(), "{path:?}");
            }
        }
        Ok(())
    });
    assert!(outcome.is_ok());
}
