//! Input that is wrong or outdated, and downloads.

use super::{Session, hidden, new_key, two_customers};
use crate::{
    database::api::{TOKEN, with_api},
    support::{BROWSER, eventually, workbook},
};

#[test]
fn an_error_stands_beside_its_field_and_the_input_is_kept() {
    let postgres = two_customers();
    let replica = with_api(&postgres, &[]);
    let session = Session::sign_in(&replica, TOKEN);
    let valid = [
        ("zone", "UTC"),
        ("domain", "own.example"),
        ("target", "/t"),
        ("status", "302"),
        ("title", "kept"),
    ];
    for (wrong, place) in [
        (&[("target", "nowhere")][..], "target"),
        (&[("target", "")], "target"),
        (&[("path", "A")], "source"),
        (&[("path", "x/*")], "source"),
        (&[("max_clicks", "-1")], "max_clicks"),
        (&[("expires_at", "soon")], "expires_at"),
        (&[("starts_at", "2031-01-01T00:00"), ("expires_at", "2030-01-01T00:00")], "starts_at"),
        (&[("headers", "no colon")], "headers"),
        (&[("condition_kind", "os"), ("condition_value", " ,"), ("rule_target", "/r")], "rules1"),
        (
            &[
                ("rule_target", "/r"),
                ("condition_kind", "hours"),
                ("condition_value", "late"),
                ("rule_target", "/r"),
            ],
            "rules2",
        ),
        (&[("arm_target", "/x"), ("arm_weight", "many"), ("split_kind", "sticky")], "split"),
    ] {
        let page = session.post("/links/new", &[wrong, &valid].concat());
        assert_eq!(page.status, 422, "{wrong:?}");
        assert!(page.body.contains(&format!("id=\"{place}-error\"")), "{wrong:?}: {}", page.body);
        assert!(
            page.body.contains("value=\"kept\"")
                && page.body.contains(&wrong[0].1.replace('/', "&#x2f;")),
            "{wrong:?}"
        );
    }
    assert_eq!(postgres.sql("SELECT count(*) FROM links"), ["2"]);
}

#[test]
fn an_upload_that_cannot_be_imported_says_why() {
    let postgres = two_customers();
    let replica = with_api(&postgres, &[]);
    let session = Session::sign_in(&replica, TOKEN);
    let too_many = "source,target\n".to_owned()
        + &String::from_iter((0..100_001).map(|n| format!("{n},/t\n")));
    for (name, contents, why) in [
        ("links.xlsx", "PK", "not an .xlsx workbook"),
        ("links.jsonl", r#"{"domain": "new.example", "verified": true}"#, ".csv or .tsv"),
        ("links.csv", r#"{"domain": "new.example", "verified": true}"#, "Nothing was imported"),
        ("links.csv", "", "no links"),
        ("links.CSV", "source,target\nb,/1\nc,nowhere\n", "Nothing was imported"),
        ("links.csv", &too_many, "100000"),
    ] {
        let page = session.upload(name, contents);
        assert!(
            page.body.contains(why) && !page.body.contains("/upload/confirm"),
            "{name}: {}",
            page.body
        );
    }
    assert_eq!(postgres.sql("SELECT count(*) FROM links"), ["2"]);
}

#[test]
fn a_workbook_is_uploaded_and_the_download_of_its_new_links_can_be_uploaded_again() {
    let postgres = two_customers();
    let replica = with_api(&postgres, &["--public-url", "https://go.example"]);
    let session = Session::sign_in(&replica, TOKEN);
    let import = |name, contents: &[u8]| {
        let preview = session.upload(name, contents);
        let form = ["id", "existing", "name"].map(|it| (it, hidden(&preview, it)));
        session.post("/upload/confirm", &form).body
    };
    let rows: [&[&str]; 4] = [
        &["Domain", "Short name", "Target", "Status"],
        &["own.example", "spring", "/sheet/1", "307"],
        &["own.example", "", "/sheet/2"],
        &["default", "", "/sheet/3"],
    ];
    let done = import("Links.XLSX", &workbook::of(&[("Links", &workbook::rows(&rows))]));
    replica.answers(&[("own.example/spring", "307 /sheet/1")]);
    let link = done.split_once("id=\"result\" href=\"").unwrap().1.split('"').next().unwrap();
    let download = session.get(link).body;
    let urls = Vec::from_iter(download.lines().skip(1).map(|it| it.split(',').nth(1).unwrap()));
    assert!(urls[0].contains("//own.example/") && urls[1].contains("//go.example/"), "{urls:?}");

    import("short-links.csv", download.replace("/sheet/", "/edited/").as_bytes());
    for (url, expected) in urls.iter().zip(["302 /edited/2", "302 /edited/3"]) {
        replica.answers(&[(url.trim_start_matches("https://"), expected)]);
    }
}

#[test]
fn downloads_are_safe_in_a_spreadsheet_and_an_upload_takes_no_other_customers_clicks() {
    let postgres = two_customers();
    let replica = with_api(&postgres, &[]);
    replica.visit("own.example/a?utm_source==1%2B1", &[BROWSER]);
    replica.visit("rival.example/a", &[BROWSER]);
    eventually("the clicks are stored", || replica.metric("clicks_stored_total") == 2.0);
    let id =
        postgres.sql("DELETE FROM links WHERE primary_url = '/classified' RETURNING id").remove(0);
    let session =
        Session::sign_in(&replica, &new_key(&postgres, "k --role editor --domain own.example"));
    assert_eq!(
        session.get("/reports?by=utm_source&csv=1").body,
        "\u{feff}utm_source,clicks,bots\n'=1+1,1,0\n"
    );

    let preview =
        session.upload("l.csv", format!("source,target,title,link_id\n,/x,=2+2,\nb,/y,,{id}\n"));
    let done =
        session.post("/upload/confirm", &[("id", hidden(&preview, "id")), ("name", "l.csv")]);
    let link = done.body.split_once("id=\"result\" href=\"").unwrap().1.split('"').next().unwrap();
    let alias = postgres.sql("SELECT alias FROM links WHERE primary_url = '/x'").remove(0);
    assert_eq!(
        session.get(link).body,
        format!("\u{feff}line,short_url,target,title\n2,https://own.example/{alias},/x,'=2+2\n")
    );
    assert_ne!(postgres.sql("SELECT id FROM links WHERE alias = 'b'"), [id]);
}

#[test]
fn a_form_overwrites_nothing_that_has_changed_since_it_was_shown() {
    let postgres = two_customers();
    let replica = with_api(&postgres, &[]);
    let session = Session::sign_in(&replica, TOKEN);
    let confirm = |preview| {
        session.post(
            "/upload/confirm",
            &[
                ("id", hidden(preview, "id")),
                ("existing", hidden(preview, "existing")),
                ("name", "l.csv"),
            ],
        )
    };
    let first = session.upload("l.csv", "source,target\nhttps://own.example/a,/ours\nb,/file\n");
    postgres.hopd(&["link", "set", "https://own.example/a", "--target", "/theirs"]).ok();
    let second = confirm(&first);
    postgres.hopd(&["link", "add", "b", "/theirs"]).ok();
    let third = confirm(&second);
    assert!([&second, &third].iter().all(|it| it.body.contains("changed since the preview")));
    assert_eq!(postgres.sql("SELECT count(*) FROM links WHERE primary_url = '/theirs'"), ["2"]);
    assert_eq!(confirm(&third).status, 200);
    replica.answers(&[("own.example/a", "302 /ours"), ("/b", "302 /file")]);

    postgres.hopd(&["domain", "set", "own.example", "--not-found-target", "/theirs"]).ok();
    session.post(
        "/domain",
        &[("name", "own.example"), ("root_target", "/mine"), ("not_found_target", "")],
    );
    replica.answers(&[("own.example/", "302 /mine"), ("own.example/x", "302 /theirs")]);

    // As a new link, it would lack the password that the form cannot show.
    let page = session.post("/link", &[("link", "/deleted"), ("zone", "UTC"), ("target", "/t")]);
    assert!(page.body.contains("deleted or moved") && !page.body.contains("Create the link"));
}

#[test]
fn a_link_that_sql_has_damaged_is_listed_and_can_be_saved() {
    let postgres = two_customers();
    postgres.sql(r#"INSERT INTO links (alias, primary_url, rules, split) VALUES ('odd', '/1', '{"x": 1}', '{"arms": 5}')"#);
    let replica = with_api(&postgres, &[]);
    let session = Session::sign_in(&replica, TOKEN);
    assert_eq!(["/links", "/link/history?link=/odd"].map(|it| session.get(it).status), [200; 2]);
    let page = session.get("/link?link=/odd");
    let fields = [
        ("link", "/odd"),
        ("version", hidden(&page, "version")),
        ("domain", "default"),
        ("path", "odd"),
        ("target", "/2"),
    ];
    assert_eq!(session.post("/link", &fields).status, 303);
    replica.answers(&[("/odd", "302 /2")]);
}
