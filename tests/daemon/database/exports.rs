//! Other shorteners' exports.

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
fn each_is_recognised_says_what_it_lacks_and_opens_no_protected_link() {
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
fn columns_that_close_a_link_hold_in_any_export() {
    let postgres = Postgres::migrated();
    let rows = "source,target,hits,state,max_clicks,password\na,/1,3,disabled,,\nb,/1,3,,1,\nc,/1,3,,,secret";
    import(&postgres, "e.csv", rows, &[]).ok();
    let stored = postgres.sql("SELECT concat(status, max_clicks) FROM links ORDER BY alias");
    assert_eq!(stored, ["disabled", "active1", "disabled"]);
}
