//! Nothing that a visitor sends can add a response header or change the target's host.

use std::cell::{Cell, RefCell};

use proptest::{collection::vec, prelude::*, sample::select};
use url::Url;

use crate::support::{on_both_drivers, seeded};

const LINKS: &str = "source,target,forward_path\nbare,https://d.example,true\nlocal,/,true\n\
    deep,https://d.example/base/?q=1#f,true\napp,app://d.example,true";
const RULES: &str = "/n/* /:splat\n/m* https://d.example/:splat\n/p/:a/:b /:a/:b\n/q v=:v /:v";
/// Pairs of a request prefix and the text that each of its redirects must start with, once
/// resolved.
const ENTRANCES: [(&str, &str); 8] = [
    ("/bare/", "https://d.example/"),
    ("/local/", "http://s.example/"),
    ("/deep/", "https://d.example/base/"),
    ("/app/", "app://d.example"),
    ("/n/", "http://s.example/"),
    ("/m", "https://d.example/"),
    ("/p/", "http://s.example/"),
    ("/q?v=", "http://s.example/"),
];
const PIECES: [&str; 26] = [
    "/",
    "/",
    "//",
    "\\",
    "@",
    ":",
    ".",
    "..",
    "%2e",
    "%2f",
    "%5c",
    "%0d%0a",
    "%00",
    "%",
    "?",
    "&",
    "=",
    "#",
    "evil.example",
    "https:",
    "Set-Cookie:x",
    "é",
    "\u{2028}",
    "\u{85}",
    "\t",
    "\r",
];

#[test]
fn no_request_text_adds_a_header_or_changes_the_host() {
    on_both_drivers(|hopd| {
        let daemon = hopd.links("l.csv", LINKS).links("_redirects", RULES).start();
        let (client, redirects) = (RefCell::new(daemon.connect()), Cell::new(0));
        let piece = prop_oneof![
            9 => select(&PIECES[..]).prop_map(String::from),
            1 => "[^ \n]{1,3}",
        ];
        let requests = (select(&ENTRANCES[..]), vec(piece, 0..7));
        let outcome = seeded(4000).run(&requests, |((prefix, start), pieces)| {
            let response = client.borrow_mut().get(&format!("{prefix}{}", pieces.concat()));
            if response.status == 400 {
                client.replace(daemon.connect());
            }
            let Some(location) = response.header("location") else { return Ok(()) };
            redirects.set(redirects.get() + 1);
            let names: Vec<_> = response.headers.iter().map(|(name, _)| name).collect();
            prop_assert_eq!(names, ["Location", "Cache-Control", "Content-Length", "Date"]);
            prop_assert!(location.bytes().all(|byte| byte.is_ascii_graphic()));
            let followed = Url::parse("http://s.example/").unwrap().join(location).unwrap();
            prop_assert!(followed.as_str().starts_with(start), "{followed}");
            prop_assert_eq!(
                followed.host_str().map(str::to_owned),
                Url::parse(start).unwrap().host_str().map(str::to_owned)
            );
            Ok(())
        });
        outcome.unwrap();
        assert!(redirects.get() > 1500, "only {} requests were redirected", redirects.get());
    });
}
