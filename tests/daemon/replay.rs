//! `hopd check --replay`, `--unused` and `--strict`.

use std::io::Write;

use flate2::{Compression, write::GzEncoder};
use serde_json::Value;

use crate::support::{Hopd, Output, Peer};

const LINKS: &str = "source,target,status
/a,https://new.example/,
/p?id=1&v=2,https://new.example/,
/broken,/nowhere,
/gone,,410
/idle,https://new.example/,";

fn check(args: &[&str], log: impl AsRef<[u8]>) -> Output {
    let hopd = Hopd::call(["check", "links.csv"])
        .file("links.csv", LINKS)
        .file("s/default/robots.txt", "");
    hopd.args(["--static", "s", "--not-found-target", "https://new.example/lost"])
        .args(args)
        .file("log", log)
        .run()
}

fn lost(log: impl AsRef<[u8]>) -> Vec<String> {
    let output = check(&["--json", "--replay", "log"], log);
    let report: Value = serde_json::from_str(&output.stdout).unwrap();
    let lost = report["findings"].as_array().unwrap().iter().filter(|it| it["kind"] == "not_found");
    let lost = Vec::from_iter(
        lost.map(|it| format!("{} {}", it["requests"], it["url"].as_str().unwrap())),
    );
    assert_eq!(output.code, i32::from(!lost.is_empty()), "{output:?}");
    lost
}

fn gzipped(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_log_that_nginx_wrote_gives_the_lost_urls_most_frequent_first() {
    let nginx = Peer::nginx(
        "server { listen 127.0.0.1:PORT; access_log DIR/access combined; return 200; }",
        &[],
    );
    let mut client = crate::support::Client::connect(nginx.address);
    for url in
        ["/a", "/broken", "/p?v=2&id=1", "/gone", "/robots.txt", "/healthz", "/x\"é", "/x\"é"]
    {
        client.get(url);
    }
    client.request("POST", "/form", &[], "");
    let read = || std::fs::read_to_string(nginx.path("access")).unwrap();
    crate::support::eventually("nginx has logged", || read().lines().count() == 9);
    assert_eq!(lost(read()), ["2 /x%22%C3%A9", "1 /broken"]);
    assert_eq!(lost([gzipped(&read()), gzipped(&read())].concat()), ["4 /x%22%C3%A9", "2 /broken"]);
    let unused = check(&["--unused", "log"], read()).ok();
    assert!(
        unused.contains("links.csv:6: warning: /idle was not used")
            && unused.matches("not used").count() == 1,
        "{unused}"
    );
    assert_eq!(check(&["--unused", "log", "--strict"], read()).code, 1);
}

#[test]
fn sitemaps_and_lists_are_read_as_people_save_them() {
    let sitemap = "\u{feff}<?xml version=\"1.0\"?><urlset><url><loc> https://h.example/p?id=1&amp;v=2 </loc>
        <image:loc>https://cdn.example/i</image:loc></url><url><loc><![CDATA[https://h.example/x]]></loc></url></urlset>";
    let list = "\u{feff}URL\r\n\r\n# old\r\n https://h.example/a#top\r\"https://h.example/x\"";
    let utf16 = Vec::from_iter(list.encode_utf16().flat_map(u16::to_le_bytes));
    for input in [sitemap.into(), gzipped(sitemap), list.into(), utf16] {
        assert_eq!(lost(input), ["1 https://h.example/x"]);
    }
    assert_eq!(lost("/a\n/gone"), [""; 0]);
    assert_eq!(lost("/x?utm_source=1\n/x?fbclid=2\n/x?id=3&utm_id=4"), ["2 /x", "1 /x?id=3"]);
    check(&["--replay", "log", "--no-follow"], "/broken").ok();
}

#[test]
fn input_with_no_requests_never_passes() {
    let cut = &gzipped(&"/a\n".repeat(1000))[..30];
    for (log, message) in [
        (&b""[..], "holds no requests"),
        (b"words", "holds no requests"),
        (b"<sitemapindex>", "index"),
        (b"<urlset><url><loc>https://h.example/a</loc></url><url>", "ends before"),
        (br#"{"source": "nginx", "message": "/a", "status": 200}"#, "holds no requests"),
        (cut, "cannot be read"),
    ] {
        let output = check(&["--replay", "log"], log);
        assert!(output.code == 1 && output.stdout.contains(message), "{output:?}");
    }
}

#[test]
fn a_log_without_hosts_is_for_the_files_only_host_or_the_one_given() {
    let run = |links: &str, args: &[&str]| {
        Hopd::call(["check", "l.csv", "--replay", "log"])
            .file("l.csv", links)
            .file("log", "/a")
            .args(args)
            .run()
            .code
    };
    let (one, two) =
        ("https://a.example/a,https://new.example/", "\nhttps://b.example/b,https://new.example/");
    assert_eq!(
        [
            run(one, &[]),
            run(&[one, two].concat(), &[]),
            run(&[one, two].concat(), &["--host", "a.example"])
        ],
        [0, 1, 0]
    );
    assert_eq!(run("/b,/2\nhttps://parked.example/*,https://new.example/", &[]), 1);
    assert_eq!(
        run(&format!("{one}\nhttps://*.a.example/*,https://new.example/"), &["--strict"]),
        0
    );
    assert_eq!(run(&format!("/a,https://new.example/{two}"), &["--strict"]), 1);
}

#[test]
fn errors_come_before_any_number_of_warnings() {
    let chains: String = (0..400).map(|it| format!("/{it},/end\n")).collect();
    let output = Hopd::call(["check", "l.csv"])
        .file("l.csv", chains + "/end,https://new.example/\n/x,/x")
        .run();
    assert!(
        output.stdout.starts_with("l.csv:402: error")
            && output.stdout.ends_with("errors: 1, warnings: 400\n"),
        "{output:?}"
    );
}

#[test]
fn a_post_uses_its_entry() {
    let log = r#"::1 - - [01/Jan/2030:00:00:00 +0000] "POST /idle HTTP/1.1" 308 0"#;
    assert!(!check(&["--unused", "log"], log).ok().contains("/idle"));
}

#[test]
fn static_files_that_are_misplaced_or_hide_a_link_are_findings() {
    let hopd =
        Hopd::call(["check", "l.csv", "--static", "s", "--strict"]).file("l.csv", "/?p=1,/a");
    let output = hopd.file("s/robots.txt", "").file("s/default/index.html", "").run();
    assert!(output.code == 1 && output.stdout.ends_with("warnings: 2\n"), "{output:?}");
}

#[test]
fn a_404_with_a_body_of_its_own_is_lost_too() {
    let rules = r#"server { server_name h.example; location /a { return 404 "no"; } location /b { return 301 /c; } }"#;
    let hopd = || {
        Hopd::call(["check", "nginx.conf", "--not-found-target", "/lost"]).file("nginx.conf", rules)
    };
    let replayed = hopd().file("log", "http://h.example/a\n").args(["--replay", "log"]).run();
    assert!(replayed.code == 1 && replayed.stdout.contains("/a is not found"), "{replayed:?}");
    hopd().file("e", "http://h.example/a 404\n").args(["--expect", "e"]).run().ok();
}
