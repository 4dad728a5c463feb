//! `hopd import` and `hopd export`.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::seeded_database;
use crate::support::{Output, Postgres};

pub fn import(postgres: &Postgres, name: &str, contents: &str, flags: &[&str]) -> Output {
    postgres.call(&["import", name]).args(flags).file(name, contents).run()
}

fn links(postgres: &Postgres) -> Vec<String> {
    postgres.sql("SELECT alias || ' ' || primary_url FROM links ORDER BY 1")
}

#[test]
fn a_sheet_of_aliases_is_not_taken_for_another_shorteners_export() {
    for header in ["Short URL,Long URL", "Short link,Destination URL", "Link,Long URL"] {
        let postgres = seeded_database();
        let output = import(&postgres, "l.csv", &format!("{header}\nspring,/x\n/a/b,/y"), &[]);
        assert!(output.code == 0 && !output.stderr.contains("export"), "{output:?}");
        assert_eq!(links(&postgres), ["a /1", "a/b /y", "b /1", "spring /x"]);
    }
}

#[test]
fn an_import_takes_the_plain_redirects_of_vercel_and_wordpress() {
    let postgres = seeded_database();
    let settings = json!({"trailingSlash": false, "cleanUrls": true, "bulkRedirectsPath": "bulk.csv",
        "redirects": [{"source": "/own", "destination": "/2"}]});
    let call = postgres.call(&["import", "vercel.json"]).file("vercel.json", settings.to_string());
    let output = call.file("bulk.csv", "source,destination\n/bulk,/3").run();
    assert!(output.code == 0 && output.stderr.contains("skipped: trailingSlash"), "{output:?}");
    let export = "source,target,regex,code,type,hits\n/wp,/4,0,301,url,7\n/if,/unknown,0,301,url,0";
    import(&postgres, "wp.csv", export, &[]).ok();
    assert_eq!(links(&postgres), ["a /1", "b /1", "bulk /3", "own /2", "wp /4"]);
}

#[test]
fn an_import_is_all_or_nothing_and_overwrites_only_when_told() {
    let postgres = seeded_database();
    let (file, untouched) = ("new,/2\nA,/2\nnew,/2", links(&postgres));
    import(&postgres, "l.csv", file, &[]).fails_saying("l.csv:2: there is already a link at /A");
    import(&postgres, "l.csv", "a,/2", &[]).fails_saying("--replace changes them");
    import(&postgres, "l.csv", "new,/2\nNew,/3", &[])
        .fails_saying("l.csv:2: source /New already has another answer on line 1");
    import(&postgres, "l.csv", "new,/2\nhttps://go.example/x,/3", &[])
        .fails_saying("`hopd domain add go.example`");
    import(&postgres, "_redirects", "/new /2\n/old/* /:splat", &[])
        .fails_saying("_redirects:2: a pattern cannot be stored");
    import(&postgres, "l.csv", &format!("new,/2\n{},/3", "x".repeat(2001)), &[])
        .fails_saying("l.csv:2:");
    let rehearsed = import(&postgres, "l.csv", file, &["--replace", "--dry-run", "--json"]).json();
    assert_eq!(rehearsed, json!({"added": 1, "replaced": 1, "domains": 0, "dry_run": true}));
    assert_eq!(links(&postgres), untouched);

    let id = postgres.sql("SELECT id FROM links WHERE alias = 'a'");
    import(&postgres, "l.csv", file, &["--replace"]).ok();
    import(&postgres, "_redirects", "/exact/ /3", &[]).ok();
    assert_eq!(links(&postgres), ["A /2", "b /1", "exact /3", "new /2"]);
    assert_eq!(postgres.sql("SELECT id FROM links WHERE alias = 'A'"), id);
}

#[test]
fn an_export_reads_back_whole() {
    let (from, to) = (Postgres::migrated(), Postgres::migrated());
    from.hopd(&["domain", "set", "default", "--matching", "exact", "--root-target", "/home"]).ok();
    from.hopd(&["domain", "add", "bücher.example", "--not-found-target", "/lost"]).ok();
    from.hopd(&["domain", "verify", "bücher.example", "--force"]).ok();
    from.hopd(&["domain", "add", "old.example"]).ok();
    let file = "source,target,status,state,starts_at,expires_at,expired_target,forward_query,forward_path,title,tags\n\
        Aa,/1,308,archived,2030-01-01T00:00:00.5Z,2031-01-01,/over,no,yes,\"A \"\"title\"\"\",x|y\naA,,410\n\
        https://bücher.example/thé,/2\nhttps://old.example/a,/3\n/,/root";
    import(&from, "l.csv", file, &[]).ok();
    from.hopd(&["domain", "rm", "old.example"]).ok();
    from.sql("INSERT INTO links (alias, primary_url) SELECT 'n' || n, '/1' FROM generate_series(1, 12000) n");
    from.sql("INSERT INTO links (alias, primary_url) VALUES ('what?#/*', '/1'), ('//x ', '/1'), ('a/../b', '/1'), ('healthz', '/1')");

    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("all.jsonl");
    assert_eq!(
        from.hopd(&["export", path.to_str().unwrap()]).stderr.matches("import will refuse").count(),
        2
    );
    assert_eq!(std::fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    let refused = to.hopd(&["import", path.to_str().unwrap()]);
    assert_eq!(
        refused.stderr.matches(&format!("error: {}:", path.display())).count(),
        2,
        "only the unreachable two: {refused:?}"
    );

    for alias in ["a/../b", "healthz"] {
        from.hopd(&["link", "rm", alias]).ok();
    }
    let exported = from.hopd(&["export"]).ok();
    import(&to, "all.jsonl", &exported, &[]).ok();
    let again = to.hopd(&["export"]).ok();
    assert_eq!(again.lines().zip(exported.lines()).find(|(again, first)| again != first), None);
    assert_eq!(again.len(), exported.len());
    assert_eq!(exported.lines().count(), 3 + 5 + 12_000 + 2);
}
