//! `hopd explain` knows every step of a request.

use serde_json::Value;

use crate::{
    campaigns::run_all,
    support::{Hopd, Postgres},
};

fn explained(url: &str, args: &[&str]) -> Value {
    let hopd = Hopd::call(["explain", url, "--json"]).links("links.csv", "source,target\n/a,/b");
    hopd.args(args).run().json()
}

#[test]
fn what_comes_before_the_links_is_explained() {
    let upgraded = explained("http://s.example/a", &["--https-redirect"]);
    assert_eq!(
        (&upgraded["status"], &upgraded["location"]),
        (&308.into(), &"https://s.example/a".into())
    );
    assert_eq!(explained("https://s.example/a", &["--https-redirect"])["status"], 302);
    let proxied =
        ["--https-redirect", "--trusted-proxy", "127.0.0.1", "-H", "X-Forwarded-Proto: https"];
    assert_eq!(explained("http://s.example/a", &proxied)["status"], 302);
    assert_eq!(explained("/healthz", &[])["status"], 200);
}

#[test]
fn the_not_found_target_is_named_with_its_setting() {
    let general = explained("/none", &["--not-found-target", "https://n.example/"]);
    assert_eq!(general["location"], "https://n.example/");
    assert!(general["steps"].to_string().contains("--not-found-target"), "{general}");
}

#[test]
fn a_bare_domain_is_a_host_and_a_large_link_is_found() {
    let postgres = Postgres::migrated();
    let long = format!("https://n.example/{}", "x".repeat(20_000));
    run_all(
        &postgres,
        &[
            "domain add go.example --root-target https://n.example/ --not-found-target https://n.example/lost",
            "domain verify go.example --force",
            "link add report.pdf https://n.example/report",
            &format!("link add long {long}"),
        ],
    );
    let explain = |url| postgres.hopd(&["explain", url, "--json"]).json();
    assert_eq!(explain("go.example")["location"], "https://n.example/");
    assert_eq!(explain("report.pdf")["location"], "https://n.example/report");
    assert_eq!(explain("/long")["location"], long);
    assert!(
        explain("go.example/none")["steps"].to_string().contains("the domain's not_found_target")
    );
}
