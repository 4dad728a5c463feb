//! Importing the export files of other link shorteners.

use serde_json::{Value, json};

use super::{comes_to_hear, transfer::import};
use crate::support::Postgres;

const FILES: [(&str, &str, &str); 9] = [
    (
        "Shlink",
        "e.csv",
        "\"createdAt\",\"domain\",\"shortCode\",\"shortUrl\",\"longUrl\",\"title\",\"tags\",\"visits\"\n\
        \"2025-03-04T09:30:00+01:00\",\"s.example\",\"Ab3\",\"https://s.example/Ab3\",\"https://n.example/1\",\"\",\"a|b\",7",
    ),
    (
        "Shlink",
        "e.json",
        r#"{"shortUrls": {"data": [{"shortCode": "spent", "shortUrl": "https://x.example/spent", "longUrl": "https://n.example/2",
        "domain": null, "tags": [], "visitsSummary": {"total": 5}, "meta": {"validSince": null, "maxVisits": 5}}]}}"#,
    ),
    ("YOURLS", "e.csv", "source,target,hits\r\n/y1/,https://n.example/3,7\r\n"),
    (
        "YOURLS",
        "e.csv",
        "keyword;url;title;timestamp;ip;clicks\ny2;https://n.example/4;T;2025-03-04 09:30:00;192.0.2.1;7",
    ),
    (
        "YOURLS",
        "e.json",
        r#"{"links": {"link_1": {"shorturl": "https://y.example/y3", "url": "https://n.example/5", "clicks": "7"}}}"#,
    ),
    (
        "Kutt",
        "e.json",
        r#"{"total": 3, "data": [{"address": "locked", "domain": null, "target": "https://n.example/6", "password": true},
        {"address": "over", "domain": "s.example", "target": "https://n.example/7", "password": false, "expire_in": "2020-01-01 00:00:00"}]}"#,
    ),
    (
        "Dub",
        "e.csv",
        "Short link,Destination URL,Clicks,Created at,Tags\nhttps://s.example/d1,https://n.example/8,7,2025-03-04T08:30:00.000Z,'=x",
    ),
    (
        "Bitly",
        "e.csv",
        "Link,Custom Link,Date created,Title,Destination URL,Engagements,Status\n\
        s.example/3xYz,https://s.example/sale,3/4/25,Sale,https://n.example/9,7,Active",
    ),
    (
        "Bitly",
        "e.json",
        r#"{"links": [{"link": "https://bit.ly/b2", "custom_bitlinks": ["https://s.example/b3"], "long_url": "https://n.example/10",
        "created_at": "2025-03-04T08:30:00+0000"}]}"#,
    ),
];

#[test]
fn each_export_is_recognised_warns_of_what_it_lacks_and_opens_no_protected_link() {
    let postgres = Postgres::migrated();
    import(&postgres, FILES[0].1, FILES[0].2, &[]).fails_saying("hopd domain add s.example");
    postgres.hopd(&["domain", "add", "s.example"]).ok();
    postgres.hopd(&["domain", "verify", "s.example", "--force"]).ok();
    for (service, name, contents) in FILES {
        let output = import(&postgres, name, contents, &["--as-default", "bit.ly"]);
        assert!(
            output.code == 0
                && output.stderr.contains(&format!("from {service}, which cannot carry")),
            "{output:?}"
        );
        assert_eq!(
            output.stderr.contains("arrives disabled") && output.stderr.contains("2 of 3"),
            service == "Kutt"
        );
    }
    let replica = postgres.replica().start();
    comes_to_hear(&replica);
    replica.answers(&[
        ("s.example/Ab3", "302 https://n.example/1"),
        ("go.example/y1", "301 https://n.example/3"),
        ("go.example/y2", "301 https://n.example/4"),
        ("go.example/y3", "301 https://n.example/5"),
        ("go.example/locked", "404"),
        ("s.example/over", "410"),
        ("s.example/d1", "302 https://n.example/8"),
        ("s.example/3xYz", "301 https://n.example/9"),
        ("s.example/sale", "301 https://n.example/9"),
        ("go.example/b2", "301 https://n.example/10"),
        ("s.example/b3", "301 https://n.example/10"),
    ]);
    assert_eq!(replica.visit("go.example/spent", &[crate::support::BROWSER]).status, 410);
    assert_eq!(
        postgres.sql("SELECT tags FROM links WHERE alias IN ('Ab3', 'd1') ORDER BY alias"),
        ["{a,b}", "{=x}"]
    );
}

#[test]
fn columns_that_restrict_a_link_are_honoured_in_any_export() {
    let postgres = Postgres::migrated();
    let rows = "source,target,hits,state,max_clicks,password\na,/1,3,disabled,,\nb,/1,3,,1,\nc,/1,3,,,secret";
    import(&postgres, "e.csv", rows, &[]).ok();
    let stored = postgres.sql("SELECT concat(status, max_clicks) FROM links ORDER BY alias");
    assert_eq!(stored, ["disabled", "active1", "disabled"]);
}

fn with_domain() -> Postgres {
    let postgres = Postgres::migrated();
    postgres.hopd(&["domain", "add", "s.example"]).ok();
    postgres.hopd(&["domain", "verify", "s.example", "--force"]).ok();
    postgres
}

#[test]
fn each_link_answers_as_its_old_service_did() {
    let postgres = with_domain();
    let dub = |key: &str, more: Value| {
        let mut link = json!({"shortLink": format!("https://s.example/{key}"), "url": "https://n.example/", "password": null});
        link.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        link
    };
    for export in [
        json!([
            dub("off", json!({"disabledAt": "2025-03-04T08:30:00.000Z"})),
            dub("shelved", json!({"archived": true, "disabledAt": null})),
            dub("xn--caf-dma", json!({"key": "xn--caf-dma"})),
            dub("locked", json!({"password": "no"})),
            dub(
                "app",
                json!({"android": "https://n.example/android", "geo": {"DE": "https://n.example/de"}})
            ),
        ]),
        json!({"links": [
            {"link": "https://s.example/over", "long_url": "https://n.example/", "expiration_at": "2020-03-04T08:30:00+0000"},
            {"link": "https://s.example/deleted", "custom_bitlinks": ["s.example/too"], "long_url": "https://n.example/", "is_deleted": true},
            {"link": "https://s.example/kept", "long_url": "https://n.example/", "is_deleted": false, "archived": true},
        ]}),
        json!([{"shortCode": "x", "shortUrl": "https://s.example/base/x", "domain": null, "longUrl": "https://n.example/"}]),
        json!({"data": [{"address": "k", "link": "https://s.example/k", "domain": null, "target": "//n.example/k", "password": false}]}),
        json!({"links": {"link_1": {"shorturl": "https://www.s.example/y/1", "url": "https://n.example/y"}}}),
    ] {
        let output = import(&postgres, "e.json", &export.to_string(), &[]);
        assert!(
            output.code == 0 && output.stderr.contains("go to the domain s.example"),
            "{output:?}"
        );
    }
    let elsewhere = r#"[{"shortCode": "z", "shortUrl": "https://z.example/z", "domain": null, "longUrl": "/9"}]"#;
    assert!(
        import(&postgres, "e.json", elsewhere, &[])
            .stderr
            .contains("default domain, since their host z.example")
    );
    let flat = "shortUrl,longUrl,meta.validUntil,enabled\nhttps://s.example/f1,/1,2020-01-01,\nhttps://s.example/f2,/1,,no";
    import(&postgres, "e.csv", flat, &[]).ok();

    let replica = postgres.replica().start();
    comes_to_hear(&replica);
    replica.answers(&[
        ("s.example/off", "404"),
        ("s.example/shelved", "302 https://n.example/"),
        ("s.example/caf%C3%A9", "302 https://n.example/"),
        ("s.example/xn--caf-dma", "302 https://n.example/"),
        ("s.example/locked", "404"),
        ("s.example/over", "410"),
        ("s.example/deleted", "404"),
        ("s.example/too", "404"),
        ("s.example/kept", "301 https://n.example/"),
        ("s.example/base/x?u=1", "302 https://n.example/?u=1"),
        ("s.example/k?u=1", "302 https://n.example/k"),
        ("www.s.example/y/1?u=1", "301 https://n.example/y"),
        ("z.example/z", "302 /9"),
        ("s.example/f1", "410"),
        ("s.example/f2", "404"),
    ]);
    let android = replica
        .visit("s.example/app", &["User-Agent: Mozilla/5.0 (Android 14; Mobile) Firefox/128.0"]);
    assert_eq!(android.summary(), "302 https://n.example/android");
}

#[test]
fn a_partial_export_gets_a_warning_and_its_pages_do_not_overwrite_each_other() {
    let postgres = with_domain();
    let bitly = |alias: &str, next: &str| {
        let link = json!({"link": format!("https://s.example/{alias}"), "long_url": format!("https://n.example/{alias}")});
        json!({"links": [link], "pagination": {"next": next, "size": 1}}).to_string()
    };
    assert!(
        import(&postgres, "1.json", &bitly("Sale", "https://api.example/2"), &[])
            .stderr
            .contains("is not the last")
    );
    for flags in [&[][..], &["--replace"]] {
        let refused = import(&postgres, "2.json", &bitly("sale", ""), flags);
        assert!(!refused.stderr.contains("--replace"), "{refused:?}");
        refused.fails_saying("`hopd domain set s.example --matching case-sensitive`");
    }
    postgres.hopd(&["domain", "set", "s.example", "--matching", "case-sensitive"]).ok();
    let last = import(&postgres, "2.json", &bitly("sale", ""), &[]);
    assert!(last.code == 0 && !last.stderr.contains("page"), "{last:?}");
    assert_eq!(postgres.sql("SELECT count(DISTINCT primary_url) FROM links"), ["2"]);

    let dub = r#"[{"shortLink": "https://s.example/d", "url": "https://n.example/"}]"#;
    assert!(import(&postgres, "e.json", dub, &[]).stderr.contains("import each page"));
}
