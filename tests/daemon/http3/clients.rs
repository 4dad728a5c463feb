//! Other people's clients: aioquic, Chromium and curl.

use std::{net::SocketAddr, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use quinn_proto::{VarInt, coding::Codec};
use rcgen::PublicKeyData;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{
    relay::{Relay, Sender},
    *,
};
use crate::{
    database::{browser::Browser, comes_to_hear, gates::HASH},
    support::{Client, Postgres, eventually, on_both_drivers},
    tls::curl,
};

const LARGE: usize = 200_000;

/// A method, a path, the length of a body to send, and the answer's summary and length.
fn table() -> Vec<(&'static str, String, usize, String, Option<usize>)> {
    let query = "q".repeat(9000);
    let (long_path, long_answer) = (format!("/a?{query}"), format!("302 /1?{query}"));
    let too_long = format!("/{}", "x".repeat(17_000));
    let rows = [
        ("GET", "/a", 0, "302 /1", Some(0)),
        ("GET", "/A/?x=%C3%A9&y", 0, "302 /1?x=%C3%A9&y", Some(0)),
        ("GET", "/caf%C3%A9", 0, "301 https://new.example/", Some(0)),
        ("GET", "/blog/2020/x", 0, "308 /news/2020/x", Some(0)),
        ("GET", &long_path, 0, &long_answer, Some(0)),
        ("HEAD", "/a", 0, "302 /1", Some(0)),
        ("POST", "/post", 16_000, "307 /2", Some(0)),
        ("POST", "/a", 10, "405", None),
        ("POST", "/post", 17_000, "413", None),
        ("GET", &too_long, 0, "414", None),
        ("GET", "/unknown", 0, "404", None),
        ("GET", "/expired", 0, "410", None),
        ("GET", "/large.txt", 0, "200", Some(LARGE)),
    ];
    rows.map(|(method, path, sent, summary, len)| (method, path.into(), sent, summary.into(), len))
        .into()
}

fn with_table(hopd: Hopd, own: &Certificates) -> Hopd {
    let links = "source,target,status,expires_at\na,/1,302,\npost,/2,307,\ncafé,https://new.example/,301,\n\
                 /blog/*,/news/*,308,\nexpired,/3,302,2020-01-01";
    let hopd = hopd.with_quic(own).workers(4).links("l.csv", links);
    hopd.file("static/default/large.txt", "x".repeat(LARGE)).args(["--static", "static"])
}

fn check_table(mut ask: impl FnMut(&str, &str, &str) -> (String, usize)) {
    for (method, path, sent, summary, len) in table() {
        let answer = ask(method, &path, &"b".repeat(sent));
        assert_eq!(answer, (summary, len.unwrap_or(answer.1)), "{method} {path:.40}");
    }
}

#[test]
fn aioquic_gets_the_answers_that_tcp_does_on_a_good_network_and_a_bad_one() {
    on_both_drivers(|hopd| {
        let daemon = with_table(hopd, &Certificates::new()).start();
        let relay = Relay::lossy(daemon.quic());
        for address in [daemon.quic(), relay.address] {
            let mut kept = Client::connect_http3(address);
            check_table(|method, path, body| {
                let over_tcp = Client::connect_http2(daemon.address)
                    .request(method, path, &[], body)
                    .undated();
                for client in [&mut kept, &mut Client::connect_http3(address)] {
                    assert_eq!(client.request(method, path, &[], body).undated(), over_tcp);
                }
                (over_tcp.summary(), over_tcp.body.len())
            });
        }
        assert_eq!(daemon.metric("requests_total{protocol=\"http3\"}"), 4.0 * table().len() as f64);
    });
}

/// Chromium, on a page of `https://s.example:PORT`. Nothing listens on that port for TCP.
fn chromium(address: SocketAddr, own: &Certificates, path: &str) -> Browser {
    let key = rcgen::KeyPair::from_pem(&own.key).unwrap().subject_public_key_info();
    let origin = format!("s.example:{}", address.port());
    let browser = Browser::with_flags(&[
        &format!("--origin-to-force-quic-on={origin}"),
        &format!(
            "--ignore-certificate-errors-spki-list={}",
            BASE64_STANDARD.encode(Sha256::digest(key))
        ),
    ]);
    let opened = browser.call("POST", "/url", json!({"url": format!("https://{origin}{path}")}));
    assert_eq!(opened, Value::Null);
    browser
}

/// A script cannot see a redirect that it does not follow, so this reads the browser's own log.
fn fetch(browser: &Browser, method: &str, path: &str, body: &str) -> (String, usize) {
    let script = "const [method, path, body] = arguments;
        return fetch(path, {method, body: body || null, redirect: 'manual', cache: 'no-store'})
            .then(response => response.text()).then(text => text.length)";
    let len = browser.call(
        "POST",
        "/execute/sync",
        json!({"script": script, "args": [method, path, body]}),
    );
    let len = len.as_u64().unwrap_or_else(|| panic!("{method} {path:.40} failed: {len}"));
    let (mut events, mut summary) = (Vec::new(), None);
    eventually("the browser logs the response", || {
        let log = browser.call("POST", "/se/log", json!({"type": "performance"}));
        let texts = log.as_array().unwrap().iter().map(|it| it["message"].as_str().unwrap());
        events.extend(
            texts.map(|it| serde_json::from_str::<Value>(it).unwrap()["message"]["params"].take()),
        );
        let id = events
            .iter()
            .find(|it| it["type"] == "Fetch" && it["request"].is_object())
            .map(|it| &it["requestId"]);
        let response =
            events.iter().find(|it| Some(&it["requestId"]) == id && it["statusCode"].is_u64());
        summary = response.map(|it| {
            format!("{} {}", it["statusCode"], it["headers"]["location"].as_str().unwrap_or(""))
        });
        summary.is_some()
    });
    (summary.unwrap().trim().into(), len as usize)
}

#[test]
fn chromium_gets_them_too() {
    let own = Certificates::for_names(&["s.example"]);
    let daemon = with_table(Hopd::new(), &own).file("static/default/page.html", "<p>").start();
    let relay = Relay::lossy(daemon.quic());
    for address in [daemon.quic(), relay.address] {
        let browser = chromium(address, &own, "/page.html");
        check_table(|method, path, body| fetch(&browser, method, path, body));
    }
    assert_eq!(
        daemon.metric("requests_total"),
        daemon.metric("requests_total{protocol=\"http3\"}")
    );
}

#[test]
fn chromium_passes_a_password_form() {
    let (postgres, own) = (Postgres::migrated(), Certificates::for_names(&["s.example"]));
    postgres.hopd(&["link", "add", "locked", "/healthz?passed", "--password-hash", HASH]).ok();
    let replica = postgres.replica().with_quic(&own).start();
    comes_to_hear(&replica);
    let browser = chromium(replica.quic(), &own, "/locked");
    browser.act("input", "value", json!({"text": "open-sesame-123"}));
    browser.act("button", "click", json!({}));
    browser.comes_to_show("/url", "/healthz?passed");
}

/// An RSA certificate for many names, and two intermediate ones.
fn long_chain() -> Certificates {
    use rcgen::*;
    let key = || KeyPair::generate_for(&PKCS_RSA_SHA256).unwrap();
    let root = CertifiedIssuer::self_signed(CertificateParams::default(), key()).unwrap();
    let issuer = CertifiedIssuer::signed_by(CertificateParams::default(), key(), &root).unwrap();
    let names = (0..250).map(|n| format!("links.customer-{n}.example")).chain(["s.example".into()]);
    let (params, own) = (CertificateParams::new(Vec::from_iter(names)).unwrap(), key());
    let certificate =
        [params.signed_by(&own, &issuer).unwrap().pem(), issuer.pem(), root.pem()].concat();
    Certificates { authority: root.pem(), certificate, key: own.serialize_pem() }
}

/// Whether the datagram has a packet with a short header, which needs the whole handshake's keys.
fn has_application_data(mut datagram: &[u8]) -> bool {
    while let [first @ 0x80..=0xff, _, _, _, _, rest @ ..] = datagram {
        datagram = rest;
        // Two ids, a token in an Initial packet, and the payload each follow their length.
        for _ in 0..if first & 0x30 == 0 { 4 } else { 3 } {
            let len = VarInt::decode(&mut datagram).unwrap().into_inner();
            datagram = &datagram[len as usize..];
        }
    }
    matches!(datagram, [0x01..0x80, ..])
}

#[test]
fn a_new_visitor_sends_their_request_after_one_round_trip() {
    let own = long_chain();
    assert!(own.certificate.len() * 3 / 4 > 3 * 2 * 1350, "it must not fit without compression");
    let daemon = with_table(Hopd::new(), &own).start();
    // The server hears only the hello, until the client shows that it needed nothing more. A hello
    // takes two datagrams only with the hybrid key exchange.
    let (mut hello, mut is_open) = (0, false);
    let relay = Relay::new(daemon.quic(), move |sender, datagram| {
        hello += usize::from(sender == Sender::Client);
        is_open |= sender == Sender::Client && has_application_data(datagram);
        (sender == Sender::Server || hello <= 2 || is_open).then_some(Duration::ZERO)
    });
    chromium(relay.address, &own, "/healthz").comes_to_show("/source", "ok");
    assert_eq!(daemon.metric("quic_retries_total"), 0.0);
}

#[test]
fn only_a_visitor_with_tls_and_no_proxy_is_told_of_http3() {
    let alt_svc = |args: &[&str], path: &str| {
        let daemon = serving(Hopd::new()).args(["--tls-listen", "127.0.0.1:0"]).args(args).start();
        assert_eq!(
            daemon.get(path).header("alt-svc").is_some(),
            args.iter().any(|it| it.contains("Alt"))
        );
        let url = format!("https://s.example{path}");
        let [http1, http2] = ["--http1.1", "--http2"]
            .map(|it| curl(&daemon, &url, &[it, "-w", "%{stderr}%header{alt-svc}"]));
        assert_eq!(http1, http2);
        http1.replace(&daemon.quic().port().to_string(), "PORT")
    };
    for path in ["/a", "/unknown"] {
        assert_eq!(alt_svc(&[], path), "h3=\":PORT\"; ma=2592000");
        assert_eq!(alt_svc(&["--cors"], path), "h3=\":PORT\"; ma=2592000");
        assert_eq!(alt_svc(&["--header", "Alt-Svc: clear"], path), "clear");
        assert_eq!(alt_svc(&["--trusted-proxy", "127.0.0.1"], path), "");
    }
}
