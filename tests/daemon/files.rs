//! hopd's own file formats, both clean and as editors and spreadsheets save them.

use crate::support::Hopd;

fn serves_both_links(name: &str, contents: impl AsRef<[u8]>) {
    println!("{name}: {:?}", String::from_utf8_lossy(contents.as_ref()));
    let daemon = Hopd::new().links(name, contents).start();
    daemon.answers(&[("/a", "302 https://d.example/1"), ("/th%C3%A9", "302 /x,y;z")]);
    assert_eq!(daemon.metric("file_entries"), 2.0);
}

#[track_caller]
fn is_refused(name: &str, contents: impl AsRef<[u8]>, messages: &[&str]) {
    let output = Hopd::new().links(name, contents).run();
    assert_eq!(output.code, 1, "{output:?}");
    for message in messages {
        assert!(
            output.stderr.contains(&format!("{name}{message}")),
            "{message} in {}",
            output.stderr
        );
    }
}

#[test]
fn every_format_holds_the_same_record() {
    let a = r#"{"source": "a", "target": "https://d.example/1", "status": 302, "tags": ["x"], "title": null}"#;
    let b =
        r#"{"slug": "thé", "url": "/x,y;z", "forwardQuery": false, "expires_at": "2999-01-01"}"#;
    serves_both_links("l.json", format!("[{a},\n{b}]"));
    serves_both_links("l.json", format!("\u{feff}{{\"links\": [{a},\n{b}]}}"));
    serves_both_links("l.jsonl", format!("{a}\r\n\r\n{b}"));
    serves_both_links("l.tsv", "alias\tdestination\na\thttps://d.example/1\nthé\t/x,y;z\n");
    serves_both_links(
        "l.toml",
        "[[link]]\nsource = 'a'\ntarget = 'https://d.example/1'\nstatus = 302\n\
         [[link]]\nsource = 'thé'\ntarget = '/x,y;z'\nexpires_at = 2999-01-01T00:00:00",
    );
}

#[test]
fn a_spreadsheets_export_loads_like_a_clean_file() {
    for contents in [
        "a,https://d.example/1\nthé,\"/x,y;z\"",
        "\u{feff}source,target\r\na,https://d.example/1\r\nthé,\"/x,y;z\"\r\n",
        "source,target\ra,https://d.example/1\rthé,\"/x,y;z\"\r",
        "sep=;\n Source ; TARGET ;Forward Query;Status\na;https://d.example/1;TRUE;302,0\nthé;\"/x,y;z\";;\n",
        "a;https://d.example/1\nthé;\"/x,y;z\"",
        "sep=;\na;https://d.example/1;3.02E+02\nthé;\"/x,y;z\"",
        "Links, spring 2030,,\nOwner: Marketing,,\n,,\n,Slug,URL,\n,a, https://d.example/1 ,\n,,\n\n,thé,\"/x,y;z\",",
        "# kept in git\ntarget,source,notes,_owner\nhttps://d.example/1,a,\"two\nlines\",me\n\"/x,y;z\",thé",
        "title,target,source,note\n# 1 seller,https://d.example/1, \"a\"\n5\" disk,\"/x,y;z\",thé,\"a\n\"\"b\"\"\"",
        "a,https://d.example/1\n/A/,https://d.example/1\nthé,\"/x,y;z\"",
    ] {
        serves_both_links("l.CSV", contents);
    }
    let unicode_text = "\u{feff}source\ttarget\r\na\thttps://d.example/1\r\nthé\t/x,y;z\r\n";
    serves_both_links(
        "l.tsv",
        unicode_text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
}

#[test]
fn every_error_is_reported_in_one_run_with_its_line() {
    let csv = "source,target,status,expires_at\r\n\r\nok,/1\r\n/go#live,/1\r\ngo.example/a,/1\r\n\
        js,javascript:alert(1),200\r\nlate,/1,,01/02/2030\r\nnone,\r\n,/1\r\ngone,/1,410\r\nhealthz,/1";
    let messages = [
        ":4: source \"/go#live\" could never be reached",
        ":5: source \"go.example/a\" is ambiguous",
        ":6: target \"javascript:alert(1)\" has a scheme that is never allowed",
        ":6: status \"200\" is not",
        ":7: expires_at \"01/02/2030\" could be 1 February or 2 January",
        ":8: the target is missing",
        ":9: the source is missing",
        ":11: source \"healthz\" is reserved",
    ];
    is_refused("l.csv", csv, &messages);
    let both = Hopd::new().links("1.csv", "a,/1\nb,x").links("2.jsonl", "{}").run().stderr;
    assert!(both.contains("1.csv:2:") && both.contains("2.jsonl:1:"), "{both}");
}

#[test]
fn an_ambiguous_file_gets_a_message_that_names_the_cause() {
    is_refused(
        "l.csv",
        "source,target,expiration\na,/1,2020-01-01",
        &[":1: column \"expiration\" is not a field"],
    );
    is_refused("l.csv", "source,target,url\na,/1,/2", &[":1: two columns give the target"]);
    is_refused("l.csv", "a,/1,301,true\n", &[":1: \"true\" is in column 4, which has no header"]);
    for name in ["pasword", "Enabled", "Valid until", "Host"] {
        let message = format!(":1: column {name:?} is not a field");
        is_refused("l.csv", format!("source,target,{name}\na,/1,x"), &[&message]);
    }
    is_refused(
        "l.json",
        r#"[{"from": "a", "to": "/1", "meta": {"until": 1}}]"#,
        &[":1: \"meta\" is not"],
    );
    is_refused("l.csv", "source,target\na,/x,y", &[":2: \"y\" is in column 3"]);
    is_refused("l.csv", "source,target,title\na,/1,\"Oops\nb,/2,Fine", &[":2: a quote is opened"]);
    is_refused(
        "l.csv",
        "source,target,title\na,/1,\"One\nb,/2,x\nc,/3,\"Two",
        &[":2: a quote is opened"],
    );
    is_refused("l.csv", "/a,d.example/b", &[":1: target \"d.example/b\" is neither"]);
    is_refused("l.csv", format!("a,/1\n{}", "b,x\n".repeat(5000)), &[":1001: 1000 errors so far"]);
    is_refused("l.csv", "z,/9\nsource,target\na,/1", &[":1: a link stands above the header"]);
    is_refused("l.csv", "here,there\na,/1", &[":1: no header found"]);
    is_refused("l.csv", b"\xc3\xa9,/1\nth\xe9,/2", &[":2: this is not UTF-8"]);
    is_refused("l.csv", b"a,/1\n\xe0\xea\xf6\xe8\xff,/2", &[":2: this is not UTF-8"]);
    is_refused("l.jsonl", b"\n\xe9", &[":2: this is not UTF-8"]);
    is_refused("l.csv", "source,target,Domain\na,/1,Sales", &[":2: \"Sales\" is not a domain's"]);
    is_refused("l.csv", "source,target\n", &[": holds no links"]);
    is_refused(
        "l.json",
        "[{\"source\": \"a\", \"target\": \"/1\"},\n]",
        &[":2: invalid JSON: trailing comma"],
    );
    is_refused(
        "l.json",
        "[\n{\"source\": \"a\", \"target\": \"/1\", \"url\": \"/2\"}]",
        &[":2: target is given twice"],
    );
    is_refused("l.json", "{\"a\": \"/1\"}", &[":1: expected a list"]);
    is_refused("l.jsonl", "{\"source\": \"a\"\n7", &[":1: invalid JSON", ":2: invalid JSON"]);
    is_refused(
        "l.toml",
        "[[link]]\nsource = 'a'\ntarget = '/1'\n\n[[link]]\nsorce = 'b'",
        &[":5: \"sorce\" is not"],
    );
    is_refused("l.toml", "[[link]]\nsource = a", &[":2: invalid TOML"]);
}

#[test]
fn limits_on_files_are_refused_by_line() {
    is_refused("l.csv", format!("a,/1\nb,/{}", "x".repeat(32 << 10)), &[":2: target \"/xxx"]);
    let output = Hopd::new().links("l.csv", "a,/1\nb,/1\nc,/1").args(["--max-entries", "2"]).run();
    assert!(output.stderr.contains("l.csv:3: more than 2 entries"), "{output:?}");
}

#[test]
fn text_from_a_file_cannot_drive_the_terminal() {
    let output =
        Hopd::new().links("l.csv", "source,target,\x1b[2J\n\"a\x1b[2J\nERROR x\",/1").run();
    assert!(!output.stderr.contains('\x1b') && !output.stderr.contains("\nERROR x"), "{output:?}");
}

#[test]
fn the_examples_are_served() {
    let example = |name| format!("--links={}/examples/{name}", env!("CARGO_MANIFEST_DIR"));
    Hopd::new().args([example("links.csv"), example("_redirects")]).start().answers(&[
        ("/promo", "302 https://www.example.com/summer-sale"),
        ("/docs/install", "301 https://docs.example.com/v2/install"),
        ("/blog/2030/hello", "302 /news/hello"),
    ]);
}

#[test]
fn columns_are_known_by_their_usual_names() {
    for header in [
        "from,to",
        "Old Url,New Url",
        "Redirect from,Redirect to",
        "Old path,Redirect to",
        "source,dest",
        "Source URL,Destination URL",
        "URL,Redirect URL",
        "Short link,Original URL",
    ] {
        serves_both_links("l.csv", format!("{header}\n/a,https://d.example/1\n/thé,\"/x,y;z\""));
    }
    for contents in [
        "/a,/b,301\n/c,/d",
        "from,to,Status code\n/a,/b,301\n/c,/d",
        "from,to,Type\n/a,/b,Permanent\n/c,/d,page",
    ] {
        Hopd::new().links("l.csv", contents).start().answers(&[("/a", "301 /b"), ("/c", "302 /d")]);
    }
}

#[test]
fn an_extra_column_or_key_is_ignored_with_one_warning() {
    for (name, contents) in [
        ("l.csv", "source,Suggested Link,target\na,/x,/1\nb,/y,/2"),
        (
            "l.jsonl",
            "{\"from\": \"a\", \"to\": \"/1\", \"Suggested Link\": 1}\n{\"from\": \"b\", \"to\": \"/2\", \"Suggested Link\": 123456789012345678901234567890}",
        ),
    ] {
        let daemon = Hopd::new().links(name, contents).start();
        daemon.answers(&[("/a", "302 /1"), ("/b", "302 /2")]);
        assert_eq!(daemon.log().matches("Suggested Link").count(), 1, "{}", daemon.log());
    }
}

#[test]
fn an_unambiguous_date_is_accepted_in_any_common_format() {
    for date in [
        "2030/12/24",
        "24 Dec 2030",
        "24.12.2030",
        "24/12/2030",
        "12/24/2030 12:00 AM",
        "\"Dec 24, 2030\"",
    ] {
        let status = |at| {
            let hopd = Hopd::call(["explain", "/a", "--json", "--at", at]);
            hopd.links("l.csv", format!("source,target,expires_at\na,/1,{date}")).run().json()["status"].take()
        };
        assert_eq!([status("2030-12-23T23:59:59Z"), status("2030-12-24")], [302, 410], "{date}");
    }
}

#[test]
fn invisible_characters_around_a_source_or_target_are_trimmed() {
    for (name, format, contents) in [
        ("l", "csv", "\u{200e}/promo~,~/1~"),
        (
            "l",
            "jsonl",
            r#"{"source": "promo~", "rules": [{"when": {}, "target": "/1~"}], "target": "/2"}"#,
        ),
        ("l", "toml", "[[link]]\nsource = 'promo~'\ntarget = '/1\u{2060}'"),
        ("l", "pairs", "/promo~\t/1~"),
        ("l", "netlify", "~/promo~ /1~ 302"),
        ("l", "cloudflare-pages", "/promo~ ~/1"),
        ("l", "cloudflare-bulk", "s.example/promo~,/1~,302"),
        ("l", "apache", "~Redirect /promo~ \"/1~\""),
        ("l", "nginx --map-key uri --default-status 302", "/promo~ /1~;"),
    ] {
        let hopd = Hopd::new().links(name, contents.replace('~', "\u{200b}"));
        let daemon = hopd.args(["--matching", "exact", "--format"]).args(format.split(' ')).start();
        assert_eq!(daemon.get("/promo").summary(), "302 /1", "{format}");
    }
}

#[test]
fn a_row_that_looks_like_a_pattern_or_a_host_is_told_what_to_write() {
    let rows = [
        ("/blog*,/1", "write /blog/*"),
        ("/old/(.*),/1", "write /old/*"),
        ("^/a$,/1", "Apache's format"),
        ("www.old.example,/1", "write https://www.old.example/ for a host"),
        ("old.com,/1", "write https://old.com/ for a host"),
        ("/news,https://d.example/news/*", "set forward_path"),
        ("/b,https://d.example/$1", "nothing filled in"),
        ("/c,https://d.example/:splat", "nothing filled in"),
    ];
    let fine = "report.pdf,/1\n/old.com/x,https://d.example/web/*/x?price=$\n";
    let file = rows.map(|(row, _)| row).join("\n") + "\n" + fine;
    let report = Hopd::call(["check", "l.csv"]).file("l.csv", &file).run().ok();
    let daemon = Hopd::new().links("l.csv", &file).start();
    for (line, (_, advice)) in (1..).zip(rows) {
        for text in [&report, &daemon.log()] {
            let is_it = |it: &str| it.contains(&format!("l.csv:{line}: ")) && it.contains(advice);
            assert!(text.lines().any(is_it), "{advice} in {text}");
        }
    }
    assert!(report.ends_with("warnings: 8\n"), "{report}");
}

#[test]
fn a_file_with_no_links_among_others_is_only_a_warning() {
    for contents in ["# none yet\n", "source,target\n", ""] {
        let with_files = |hopd: Hopd| hopd.links("1.csv", contents).links("2.csv", "a,/1");
        let daemon = with_files(Hopd::new()).start();
        daemon.answers(&[("/a", "302 /1")]);
        assert!(
            daemon.log().contains("1.csv: holds no links") && daemon.metric("files_failing") == 0.0
        );
        assert!(
            with_files(Hopd::call(["check"])).run().ok().contains("1.csv: warning: holds no links")
        );
    }
    assert_eq!(Hopd::call(["check", "l.csv"]).file("l.csv", "# none\n").run().code, 1);
}
