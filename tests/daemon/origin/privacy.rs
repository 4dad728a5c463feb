//! No visitor gets a response meant for another, and no request reaches a host or path outside its
//! origin rule.

use std::collections::HashSet;

use super::{Scripted, answer, crowd, in_front_of};
use crate::support::pause;

#[test]
pub fn cookies_authorization_and_unkeyed_headers_never_reach_the_origin() {
    let origin = Scripted::new(|_, count, _| answer(200, "Vary: Accept-Language\r\n", count));
    let daemon = in_front_of(
        &origin.url,
        "ttl = '10m'\nkey_query = ['lang']\nkey_headers = ['accept-LANGUAGE']",
    )
    .start();
    let unkeyed = [
        "Cookie: id=1",
        "Authorization: Basic eDp5",
        "User-Agent: mine",
        "Range: bytes=0-0",
        "If-None-Match: *",
        "X-Forwarded-Host: evil.example",
        "X-Forwarded-Proto: https",
        "X-Original-URL: /admin",
        "Accept-Language: de",
    ];
    assert_eq!(daemon.visit("S.example:81/a?token=1&lang=de", &unkeyed).body, "1");
    assert_eq!(
        origin.heard(),
        [format!(
            "GET /a?lang=de HTTP/1.1\nHost: {}\nX-Forwarded-Host: s.example\nX-Forwarded-Proto: http\nUser-Agent: hopd\naccept-language: de\n",
            &origin.url["http://".len()..]
        )]
    );
    assert_eq!(daemon.visit("/a?lang=de&other", &["Accept-Language: de"]).body, "1");
    assert_eq!(daemon.visit("/a?lang=de", &["Accept-Language: fr"]).body, "2");
    assert_eq!(daemon.get("/a?lang=de").body, "3");
    assert_eq!(daemon.get("other.example/a?lang=de").body, "4");
}

#[test]
pub fn a_private_answer_goes_to_its_own_visitor_even_in_a_crowd() {
    const HEADERS: [&str; 8] = [
        "Set-Cookie: id=1",
        "Cache-Control: Private, max-age=60",
        "Cache-Control: no-store",
        "Cache-Control: no-cache",
        "Cache-Control: max-age=0",
        "Vary: Cookie",
        "Vary: Authorization",
        "Vary: accept-language\r\nVary: *",
    ];
    let origin = Scripted::new(|target, count, _| {
        pause(if count == 1 { 200 } else { 0 });
        let (status, index) = target[1..].split_once('/').unwrap();
        answer(
            status.parse().unwrap(),
            &format!("{}\r\n", HEADERS[index.parse::<usize>().unwrap()]),
            count,
        )
    });
    let daemon = in_front_of(&origin.url, "ttl = '10m'\nkey_headers = ['Accept-Language']").start();
    for url in (0..HEADERS.len()).map(|index| format!("/200/{index}")).chain(["/500/0".into()]) {
        let bodies: HashSet<_> = crowd(&daemon, &url, 20)
            .into_iter()
            .chain([daemon.get(&url)])
            .map(|it| it.body)
            .collect();
        assert_eq!((bodies.len(), origin.times(&url)), (21, 21), "{url}");
    }
    assert_eq!(daemon.get("/200/0").header("set-cookie"), Some("id=1"));
}

#[test]
pub fn a_request_reaches_only_its_rules_host_and_path() {
    let elsewhere = Scripted::new(|_, _, _| answer(200, "", "elsewhere"));
    let away = format!("Location: {}/\r\n", elsewhere.url);
    let origin = Scripted::new(move |target, _, _| answer(302, &away, target));
    let narrow = format!(
        "path = '/open'\n[[origin]]\nurl = '{}/own'\npath = '/open/deep/'\nhost = 'own.example'",
        origin.url
    );
    let daemon = in_front_of(&format!("{}/base", origin.url), &narrow).start();
    for climb in [
        "..",
        "%2e%2E",
        ".%2e",
        "%252e%252e",
        "..%2f",
        "a/..%5c..",
        "..\\",
        "..;x",
        "..%00",
        "..%20",
    ] {
        assert_eq!(daemon.get(&format!("/open/{climb}/secret")).status, 404, "{climb}");
    }
    daemon.answers(&[("/open-secret", "404"), ("/secret", "404"), ("//open", "404")]);
    assert!(origin.heard().is_empty());

    let absolute = format!("GET {}/open/@x HTTP/1.1\r\nHost: h\r\n\r\n", elsewhere.url);
    assert_eq!(daemon.connect().send(absolute).response().body, "/base/open/@x");
    assert_eq!(
        daemon.get(&format!("{}/open?a=%0d%0a", &elsewhere.url[7..])).body,
        "/base/open?a=%0d%0a"
    );
    assert_eq!(daemon.get("/open/deep/a..b").body, "/base/open/deep/a..b");
    assert_eq!(daemon.get("OWN.example/open/deep/a").body, "/own/open/deep/a");
    assert!(elsewhere.heard().is_empty());
}
