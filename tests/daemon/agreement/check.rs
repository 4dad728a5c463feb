//! `hopd check` sees all that `hopd serve` would serve.

use crate::{
    campaigns::run_all,
    support::{Hopd, Output, Postgres},
};

const LINKS: &str = "source,target\n/a,https://n.example/\n/to-stored,/stored";
const CHALLENGE: &str = r#"{"method":"GET","scheme":"http","host":"parked.example","path":"/.well-known/acme-challenge/x","status":200,"tier":"none"}"#;

#[track_caller]
fn says(output: Output, code: i32, text: &str) {
    assert!(output.code == code && output.stdout.contains(text), "{text} in {output:?}");
}

#[test]
fn an_expectation_fails_for_a_link_that_a_static_file_hides() {
    let check = Hopd::call(["check", "links.csv", "--static", "s", "--expect", "expected"]);
    let check = check.file("links.csv", LINKS).file("s/default/a", "text");
    says(
        check.file("expected", "/a 302 https://n.example/").run(),
        1,
        "/a answers 200 (a file in --static)",
    );
}

#[test]
fn a_replay_finds_the_databases_links_and_leaves_challenges_alone() {
    let mut postgres = Postgres::migrated();
    run_all(
        &postgres,
        &[
            "domain add go.example",
            "domain verify go.example --force",
            "link add stored https://n.example/",
            "link add https://go.example/own https://n.example/",
        ],
    );
    postgres.sql("INSERT INTO links (alias, primary_url) SELECT n, 'https://n.example/' FROM generate_series(1, 2500) n");
    let many = String::from_iter((1..=2500).map(|n| format!("/{n}\n")));
    let log = format!(
        "/a\n/stored\n/to-stored\nhttps://go.example/own\n{CHALLENGE}\n{many}https://go.example/stored"
    );
    let replay = |postgres: &Postgres| {
        postgres
            .call(&["check", "links.csv", "--replay", "log"])
            .file("links.csv", LINKS)
            .file("log", &log)
            .run()
    };
    let output = replay(&postgres);
    assert!(output.stdout.contains("https://go.example/stored is not found"), "{output:?}");
    says(output, 1, "errors: 1,");
    postgres.kill();
    says(replay(&postgres), 1, "its links are left out");
}

#[test]
fn a_loop_through_the_database_is_found() {
    let postgres = Postgres::migrated();
    run_all(&postgres, &["link add stored /to-stored"]);
    let check = postgres.call(&["check", "links.csv"]).file("links.csv", LINKS);
    says(check.run(), 1, "a loop: /to-stored -> /stored -> /to-stored");
}

#[test]
fn a_challenge_is_no_use_of_a_parked_domain() {
    let check = Hopd::call(["check", "links.csv", "--unused", "log"]).file("log", CHALLENGE);
    let check =
        check.file("links.csv", "source,target\nhttps://parked.example/*,https://n.example/");
    says(check.run(), 0, "was not used");
}

#[test]
fn a_change_to_an_included_map_is_a_change() {
    let config = "map $uri $new { include map.conf; }
        server { server_name s.example; if ($new) { return 301 $new; } return 404; }";
    let mut check = Hopd::call(["check", "new/nginx.conf", "--against", "old/nginx.conf"]);
    for version in ["old", "new"] {
        let map = format!("/same /1; /page /{version}; ~^/blog/ /{version}-blog;");
        check = check
            .file(&format!("{version}/nginx.conf"), config)
            .file(&format!("{version}/map.conf"), map);
    }
    let printed = check.run().ok();
    assert!(printed.contains("https://s.example/page was 301 /old, and is 301 /new"), "{printed}");
    assert!(printed.contains("301 /new-blog") && !printed.contains("/same"), "{printed}");
}

#[test]
fn rules_that_pass_the_work_limit_fail_the_check() {
    let rewrites =
        (0..250).map(|n| format!("if ($geoip_country_code = C{n}) {{ rewrite ^ /c{n}$uri; }}\n"));
    let config = format!(
        "server {{ {} location /{} {{ return 302 /b; }} location /x {{ deny all; }} }}",
        String::from_iter(rewrites),
        "a".repeat(12_000)
    );
    says(
        Hopd::call(["check", "nginx.conf"]).file("nginx.conf", config).run(),
        1,
        "more than the work limit",
    );
}
