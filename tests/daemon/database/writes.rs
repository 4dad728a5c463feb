//! A write changes only what its caller named, and warns if the result will not be served.

use serde_json::{Value, json};

use super::{
    api::{call, with_api},
    comes_to_hear,
    gates::{HASH, browse},
    transfer::import,
};
use crate::support::{Postgres, eventually};

fn with_domain() -> Postgres {
    let postgres = Postgres::migrated();
    postgres.hopd(&["domain", "add", "go.example"]).ok();
    postgres.hopd(&["domain", "verify", "go.example", "--force"]).ok();
    postgres
}

fn get(postgres: &Postgres, source: &str) -> Value {
    postgres.hopd(&["link", "get", source, "--json"]).json()
}

#[test]
fn the_host_parameter_names_the_link_and_no_parameter_is_ignored() {
    let postgres = with_domain();
    import(&postgres, "l.csv", "sale,/default\nhttps://go.example/sale,/go", &[]).ok();
    let replica = with_api(&postgres, &[]);
    let on_host = |method, body| call(&replica, method, "/links/sale?host=go.example", body);
    assert_eq!(on_host("GET", Value::Null).1["target"], "/go");
    assert_eq!(on_host("PATCH", json!({"target": "/new"})).1["source"], "https://go.example/sale");
    assert_eq!([(); 2].map(|()| on_host("DELETE", Value::Null).0), [204, 404]);
    for (path, body, status) in [
        ("/links/sale?host=other.example", Value::Null, 404),
        ("/links/sale?host=", Value::Null, 422),
        ("/links/https%3A%2F%2Fdefault%2Fsale?host=go.example", Value::Null, 422),
        ("/links/sale", json!({"host": "go.example"}), 400),
        ("/cache", json!({"url": "/sale"}), 400),
    ] {
        assert_eq!(call(&replica, "DELETE", path, body).0, status, "{path}");
    }
    let (_, contract) = call(&replica, "GET", "/openapi.json", Value::Null);
    for (path, methods) in contract["paths"].as_object().unwrap() {
        let path = path.replace("{source}", "sale").replace("{name}", "go.example") + "?domain=x";
        for method in methods.as_object().unwrap().keys().filter(|it| *it != "parameters") {
            let (status, problem) = call(&replica, &method.to_uppercase(), &path, json!({}));
            assert!(
                status == 400 && problem["detail"].to_string().contains("domain"),
                "{method} {path}"
            );
        }
    }
    replica.answers(&[("/sale", "302 /default"), ("go.example/sale", "404")]);
}

#[test]
fn a_null_password_does_not_undo_the_hash_beside_it() {
    let postgres = Postgres::migrated();
    let replica = with_api(&postgres, &[]);
    let link = json!({"source": "a", "target": "/1", "password": null, "password_hash": HASH});
    let mut link = call(&replica, "POST", "/links", link).1;
    link["password"] = Value::Null;
    call(&replica, "PATCH", "/links/a", link);
    assert_eq!(browse(&replica, "/a"), "200");
    call(&replica, "PATCH", "/links/a", json!({"password": null}));
    assert_eq!(browse(&replica, "/a"), "302 /1");
}

#[test]
fn a_link_keeps_its_host_and_its_target() {
    let postgres = with_domain();
    let set = |args: &[&str]| postgres.call(&["link", "set", "--json"]).args(args).run().json();
    postgres.hopd(&["link", "add", "https://go.example/a", "/1"]).ok();
    assert_eq!(set(&["https://go.example/a", "--source", "b"])["source"], "https://go.example/b");
    assert_eq!(set(&["https://go.example/b", "--source", "https://default/c"])["source"], "/c");

    let replica = postgres.replica().start();
    comes_to_hear(&replica);
    set(&["c", "--status", "410"]);
    replica.answers(&[("/c", "410")]);
    let restored = Postgres::migrated();
    import(&restored, "all.jsonl", &postgres.hopd(&["export"]).ok(), &[]).ok();
    assert_eq!(get(&restored, "c"), get(&postgres, "c"));
    set(&["c", "--status", "302"]);
    replica.comes_to_answer("/c", "302 /1");
}

#[test]
fn a_write_that_will_not_be_served_says_so() {
    let postgres = Postgres::migrated();
    postgres.hopd(&["domain", "add", "new.example"]).ok();
    let replica = with_api(&postgres, &[]);
    let said = |args: &[&str]| {
        let output = postgres.hopd(args);
        output.stderr.clone() + &output.ok()
    };
    let (status, added) = call(
        &replica,
        "POST",
        "/links",
        json!({"source": "https://new.example/b", "target": "/1"}),
    );
    assert_eq!(status, 201);
    for text in [
        said(&["link", "add", "https://new.example/a", "/1"]),
        said(&["link", "get", "https://new.example/a"]),
        said(&["explain", "https://www.new.example/a"]),
        import(&postgres, "l.csv", "https://new.example/c,/1", &[]).stderr,
        added["warnings"].to_string(),
    ] {
        assert!(text.contains("new.example is not verified"), "{text}");
    }
    assert_eq!(call(&replica, "PATCH", "/links/b?host=new.example", added).0, 200);

    assert!(
        !said(&["link", "add", "ab", "--split", r#"{"arms": [{"target": "/x"}]}"#])
            .contains("warning")
    );
    for text in [
        said(&["link", "set", "ab", "--target", "/1"]),
        said(&["link", "set", "ab", "--fallback", "/2"]),
        call(&replica, "PATCH", "/links/ab", json!({"target": "/3"})).1["warnings"].to_string(),
        import(&postgres, "l.csv", "ab,/4", &["--replace"]).stderr,
    ] {
        assert!(text.contains("no effect, since the link's split takes every visitor"), "{text}");
    }
    assert!(!said(&["link", "set", "ab", "--title", "T"]).contains("warning"));
    assert!(said(&["link", "add", "blog*", "/1"]).contains("forward_path"));
}

#[test]
fn replacing_changes_only_the_fields_that_the_file_has() {
    let postgres = with_domain();
    let guards = [
        "--password-hash",
        HASH,
        "--expires-at",
        "2020-01-01",
        "--max-clicks",
        "1",
        "--consumed",
        "1",
    ];
    let others = ["--state", "disabled", "--status", "301", "--tags", "x", "--require-signature"];
    postgres.call(&["link", "add", "a", "/0"]).args(guards).args(others).run().ok();
    let (backup, mut expected) = (postgres.hopd(&["export"]).ok(), get(&postgres, "a"));
    let original = expected.clone();
    for (n, (name, contents)) in [
        ("l.csv", "source,target\na,/N"),
        ("l.csv", "a,/N"),
        ("l.jsonl", "{\"domain\": \"default\"}\n{\"source\": \"a\", \"target\": \"/N\"}"),
        ("l.toml", "[[link]]\nsource = 'a'\ntarget = '/N'"),
        ("_redirects", "/a /N"),
        (
            "e.json",
            r#"[{"shortCode": "a", "longUrl": "/N", "tags": [], "meta": {"validUntil": null}}]"#,
        ),
    ]
    .into_iter()
    .enumerate()
    {
        import(&postgres, name, &contents.replace("/N", &format!("/{n}")), &["--replace"]).ok();
        expected["target"] = format!("/{n}").into();
        assert_eq!(get(&postgres, "a"), expected, "{contents}");
    }
    let cleared = import(
        &postgres,
        "l.csv",
        "source,target,expires_at,password_hash\na,/9,,",
        &["--replace"],
    );
    assert!(
        cleared.stderr.contains("loses its password")
            && get(&postgres, "a")["expires_at"].is_null()
    );

    postgres.hopd(&["link", "set", "a", "--confirm"]).ok();
    import(&postgres, "all.jsonl", &backup, &["--replace"]).ok();
    assert_eq!(get(&postgres, "a"), original);

    postgres.hopd(&["domain", "set", "go.example", "--bots", "enforce"]).ok();
    import(
        &postgres,
        "d.jsonl",
        r#"{"domain": "go.example", "root_target": "/home"}"#,
        &["--replace"],
    )
    .ok();
    let domain = postgres.hopd(&["domain", "list", "--json"]).json()[1].take();
    assert_eq!(
        json!([domain["verified"], domain["bots"], domain["root_target"]]),
        json!([true, "enforce", "/home"])
    );
}

#[test]
fn a_csv_export_has_no_secrets_runs_no_formula_and_reads_back() {
    let (from, to) = (with_domain(), with_domain());
    let links = json!([
        {"source": "a", "target": "/1", "title": "=HYPERLINK(\"x\")", "tags": ["@b", "c"], "expires_at": "2999-01-01"},
        {"source": "https://go.example/b", "title": "'-1,\n2", "tags": ["x,y"], "split": {"arms": [{"target": "/1"}]}},
        {"source": "locked", "target": "/secret", "password_hash": HASH},
    ]);
    import(&from, "l.json", &links.to_string(), &[]).ok();
    let (directory, before) = (tempfile::tempdir().unwrap(), from.hopd(&["export"]).ok());
    for (name, delimiter) in [("out.csv", b','), ("out.TSV", b'\t')] {
        let path = directory.path().join(name);
        from.call(&["export"]).args([&path]).run().ok();
        let text = std::fs::read_to_string(&path).unwrap();
        assert!(
            !text.contains("argon2")
                && !text
                    .contains(&from.sql("SELECT encode(signing_secret, 'hex') FROM domains")[0])
        );
        let mut rows = csv::ReaderBuilder::new().delimiter(delimiter).from_reader(text.as_bytes());
        assert!(
            rows.records()
                .all(|row| row.unwrap().iter().all(|cell| !cell.starts_with(['=', '+', '-', '@'])))
        );

        import(&from, name, &text, &["--replace"]).ok();
        assert_eq!(from.hopd(&["export"]).ok(), before);
        assert!(import(&to, name, &text, &["--replace"]).stderr.contains("/locked had a password"));
        assert!(["a", "https://go.example/b"].iter().all(|it| get(&to, it) == get(&from, it)));
        assert_eq!(get(&to, "locked")["state"], "disabled");
    }
    assert!(from.hopd(&["export", "--format", "csv"]).ok().starts_with("source,target,"));
    assert_eq!(from.hopd(&["export", "out.xlsx"]).code, 2);
    import(&Postgres::migrated(), "backup.json", &before, &[]).ok();
}

#[test]
fn a_removed_link_comes_back_from_an_export_with_its_clicks() {
    let postgres = Postgres::migrated();
    postgres.hopd(&["link", "add", "a", "/1"]).ok();
    let replica = postgres.replica().start();
    comes_to_hear(&replica);
    let clicks = |source| postgres.hopd(&["stats", source, "--json"]).json()["clicks"].take();
    browse(&replica, "/a");
    eventually("it is counted", || clicks("a") == 1);
    for format in ["jsonl", "csv"] {
        let exported = postgres.hopd(&["export", "--format", format]).ok();
        postgres.hopd(&["link", "rm", "a"]).ok();
        import(&postgres, &format!("all.{format}"), &exported, &[]).ok();
        assert_eq!(clicks("a"), 1);
    }
    // The exported id belongs to the renamed link, which keeps the id and its clicks.
    let exported = postgres.hopd(&["export"]).ok();
    postgres.hopd(&["link", "set", "a", "--source", "b"]).ok();
    import(&postgres, "all.jsonl", &exported, &[]).ok();
    assert_eq!([clicks("a"), clicks("b")], [0, 1]);
}

#[test]
fn a_source_with_an_invisible_character_matches_exactly_before_it_is_trimmed() {
    let postgres = Postgres::migrated();
    import(&postgres, "l.csv", "promo\u{200b},/old\npromo,/new", &[]).ok();
    postgres.hopd(&["link", "rm", "promo\u{200b}"]).ok();
    assert_eq!(get(&postgres, "promo")["target"], "/new");
    assert_eq!(get(&postgres, "promo\u{200b}")["target"], "/new");
}

#[test]
fn importing_the_output_of_link_get_keeps_the_fields_that_it_omits() {
    let postgres = Postgres::migrated();
    postgres.hopd(&["link", "add", "p", "/1"]).ok();
    let copy = json!([get(&postgres, "p")]).to_string();
    postgres.hopd(&["link", "set", "p", "--expires-at", "2020-01-01"]).ok();
    import(&postgres, "l.json", &copy, &["--replace"]).ok();
    assert_eq!(get(&postgres, "p")["expires_at"], "2020-01-01T00:00:00Z");
}

#[test]
fn an_unknown_column_that_could_restrict_a_link_refuses_the_import() {
    let postgres = Postgres::migrated();
    for (file, named) in [
        ("Short URL,Long URL,Expiry date\nhttps://s.example/a,/1,2020-01-01", "Expiry date"),
        ("Short link,Destination URL,Pasword\nhttps://s.example/a,/1,x", "Pasword"),
        ("source,target,Stage\na,/1,Disabled", "Stage"),
        ("source,target,Type\na,/1,disabled", "Type"),
    ] {
        let refused = import(&postgres, "l.csv", file, &[]);
        assert!(refused.code == 1 && refused.stderr.contains(named), "{}", refused.stderr);
    }
}

#[test]
fn tags_that_cannot_be_read_are_not_overwritten_by_another_edit() {
    let postgres = Postgres::migrated();
    postgres.call(&["link", "add", "a", "/0"]).run().ok();
    postgres.sql("UPDATE links SET tags = '{{a,b},{c,d}}'");
    postgres.hopd(&["link", "set", "a", "--title", "x"]).fails_saying("must be a list of text");
    assert_eq!(postgres.sql("SELECT cardinality(tags) FROM links"), ["4"]);
}
