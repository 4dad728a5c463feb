//! Other people's clients: h2spec, curl, HAProxy, h2load and Chromium.

use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use super::*;
use crate::{
    database::{browser::Browser, comes_to_hear, gates::HASH},
    support::{Certificates, Client, Peer, Postgres, eventually, on_both_drivers},
    tls::{curl, second_address, with_tls},
};

fn serving_tls(hopd: Hopd, names: &[&str]) -> Hopd {
    with_tls(hopd, "--tls-listen", &Certificates::for_names(names))
}

fn requests(daemon: &Daemon) -> [f64; 2] {
    ["http1", "http2"].map(|it| daemon.metric(&format!("requests_total{{protocol=\"{it}\"}}")))
}

fn output_of(command: &mut Command) -> String {
    String::from_utf8(command.output().expect("tests/run installs it").stdout).unwrap()
}

#[test]
fn h2spec_passes() {
    on_both_drivers(|hopd| {
        let daemon = serving_tls(hopd, &["localhost"]).start();
        let failures = |address: &str, flags: &[&str]| {
            let mut h2spec = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/target/h2spec"));
            let (host, port) = address.split_once(':').unwrap();
            let report = output_of(
                h2spec.args(["--strict", "--timeout", "10", "-h", host, "-p", port]).args(flags),
            );
            assert!(report.contains("146 tests") && report.contains(" 0 skipped"), "{report}");
            let listed = report.split_once("Failures:").unwrap_or_default().1.lines();
            Vec::from_iter(listed.filter_map(|line| Some(line.split_once("× ")?.1.to_owned())))
        };
        assert_eq!(failures(second_address(&daemon), &["--tls", "--insecure"]), [""; 0]);
        // This port serves HTTP/1.1 too, so bytes that are not HTTP/2's preface get a 400 before the
        // connection is closed. h2spec cannot read that, and expects the close alone.
        assert_eq!(
            failures(&daemon.address.to_string(), &[]),
            ["2: Sends invalid connection preface"]
        );
    });
}

#[test]
fn curl_chooses_its_protocol_and_each_is_counted() {
    let daemon = serving_tls(Hopd::new(), &["s.example"]).start();
    for (flags, counts) in
        [(&[][..], [0.0, 1.0]), (&["--tls-max", "1.2"], [0.0, 2.0]), (&["--http1.1"], [1.0, 2.0])]
    {
        assert_eq!(curl(&daemon, "https://s.example/a", flags), "301 /secure");
        assert_eq!(requests(&daemon), counts);
    }
    std::fs::write(daemon.path("large"), "x".repeat(300_000)).unwrap();
    let upload = format!("@{}", daemon.path("large").display());
    assert_eq!(curl(&daemon, "https://s.example/a", &["--data-binary", &upload]), "413");
    let url = format!("http://{}/b", daemon.address);
    let head = output_of(Command::new("curl").args([
        "-q",
        "-si",
        "--noproxy",
        "*",
        "--http2-prior-knowledge",
        &url,
    ]));
    assert!(head.starts_with("HTTP/2 301") && head.contains("location: /any"), "{head}");
}

#[test]
fn a_host_that_the_certificate_does_not_cover_gets_421() {
    let other = Certificates::for_names(&["other.example"]);
    let start = |args: &[&str]| {
        let hopd = serving_tls(Hopd::new(), &["s.example", "too.example", "*.w.example"]);
        hopd.file("tls/z.crt", &other.certificate).file("tls/z.key", &other.key).args(args).start()
    };
    let (daemon, behind_balancer) = (start(&[]), start(&["--trusted-proxy", "127.0.0.1"]));
    for (host, expected) in [
        ("S.example.:8443", "301 /any"),
        ("TOO.example", "301 /any"),
        ("x.w.example", "301 /any"),
        ("w.example", "421"),
        ("y.x.w.example", "421"),
        ("other.example", "421"),
    ] {
        let header = ["-H", &format!("Host: {host}")];
        assert_eq!(curl(&daemon, "https://s.example/b", &header), expected, "{host}");
        assert_eq!(curl(&behind_balancer, "https://s.example/b", &header), "301 /any");
    }
    assert_eq!(
        curl(&daemon, "https://127.0.0.1/b", &["-k", "-H", "Host: other.example"]),
        "301 /any"
    );
}

#[test]
fn haproxy_multiplexes_its_visitors_with_tls_or_without() {
    let daemon = serving_tls(Hopd::new(), &["s.example"]).start();
    let servers = [
        format!("{} proto h2", daemon.address),
        format!("{} ssl verify none alpn h2", second_address(&daemon)),
    ];
    for server in servers {
        let config = format!(
            "defaults\n mode http\n timeout connect 30s\n timeout client 30s\n timeout server 30s\n http-reuse always\n\
             listen front\n bind 127.0.0.1:PORT\n server hopd {server}\n"
        );
        let haproxy = Peer::start("/usr/sbin/haproxy", &["-db", "-f"], &config, &[]);
        let mut visitors: Vec<_> = (0..200).map(|_| Client::connect(haproxy.address)).collect();
        for (n, visitor) in visitors.iter_mut().enumerate() {
            visitor.send(format!("GET /b?{n} HTTP/1.1\r\nHost: h\r\n\r\n"));
        }
        for (n, visitor) in visitors.iter_mut().enumerate() {
            assert_eq!(visitor.response().summary(), format!("301 /any?{n}"));
        }
        assert!(visitors[0].get("/unknown").body.contains("not found"));
        assert_eq!(visitors[0].request("POST", "/b", &[], "body").status, 405);
        assert_eq!(visitors[0].send("GET /b HTTP/1.0\r\n\r\n").response().summary(), "301 /any");
    }
    assert_eq!(requests(&daemon), [0.0, 406.0]);
}

#[test]
fn a_stop_under_load_loses_no_stream_that_was_started() {
    on_both_drivers(|hopd| {
        let mut daemon = with_links(hopd).start();
        let url = format!("http://{}/a", daemon.address);
        let report = std::thread::scope(|scope| {
            let load = scope.spawn(|| {
                output_of(Command::new("h2load").args(["-c4", "-m32", "-n100000000", &url]))
            });
            eventually("the load has begun", || daemon.metric("requests_total") > 2000.0);
            daemon.signal(Signal::TERM);
            load.join().unwrap()
        });
        assert!(daemon.wait().success());
        let count = |what: &str| report.split_once(what).unwrap().0.rsplit(' ').next().unwrap();
        assert_eq!(count(" 3xx"), count(" succeeded"), "{report}");
        // h2load counts as started the requests that it had queued when it was told to go away.
        let [started, succeeded] =
            [" started", " succeeded"].map(|it| count(it).parse::<u64>().unwrap());
        assert!(succeeded > 2000 && started - succeeded <= 4 * 32, "{report}");
    });
}

#[test]
fn chromium_passes_a_password_form() {
    let postgres = Postgres::migrated();
    postgres.hopd(&["link", "add", "locked", "/healthz?passed", "--password-hash", HASH]).ok();
    let (replica, browser) =
        (serving_tls(postgres.replica(), &["s.example"]).start(), Browser::start());
    comes_to_hear(&replica);
    let [http1_before, _] = requests(&replica);
    browser.call(
        "POST",
        "/url",
        json!({"url": format!("https://{}/locked", second_address(&replica))}),
    );
    browser.act("input", "value", json!({"text": "open-sesame-123"}));
    browser.act("button", "click", json!({}));
    browser.comes_to_show("/url", "/healthz?passed");
    let [http1, http2] = requests(&replica);
    assert!(http1 == http1_before && http2 >= 3.0, "{http1} {http2}");
}
