//! `--no-public-health`.

use serde_json::json;

use crate::{
    database::api::{call, with_api},
    support::{Client, Hopd, Postgres},
};

const FLAG: &str = "--no-public-health";

#[test]
fn the_health_paths_are_left_to_the_links_of_any_file() {
    for (name, links) in [
        ("links.csv", "/healthz,/1,301"),
        ("_redirects", "/healthz /1"),
        ("nginx.conf", "server { location = /healthz { return 301 https://s.example/1; } }"),
    ] {
        let daemon = Hopd::new().links(name, links).args([FLAG]).start();
        let answer = daemon.get("/healthz").summary();
        assert!(answer.starts_with("301") && answer.ends_with("/1"), "{answer}");
        daemon.answers(&[("/readyz", "404")]);
        assert_eq!(Client::connect(daemon.admin).get("/readyz").status, 200);
    }
}

#[test]
fn check_and_explain_leave_them_to_the_links_too() {
    let hopd = |args: &[&str]| {
        Hopd::call(args)
            .links("l.csv", "/healthz,/a\n/a,https://new.example/")
            .file("log", "/readyz\n/a")
    };
    assert!(hopd(&["check"]).run().stdout.contains("is reserved"));
    assert_eq!(hopd(&["explain", "/healthz", "--json", FLAG]).run().json()["location"], "/a");
    let replayed = hopd(&["check", "--replay", "log", FLAG]).run().stdout;
    assert!(
        replayed.contains("/readyz is not found") && replayed.contains("errors: 1"),
        "{replayed}"
    );
}

#[test]
fn the_database_takes_their_links_only_with_the_flag() {
    let postgres = Postgres::migrated();
    postgres.hopd(&["link", "add", "a", "/1"]).ok();
    let import = || {
        postgres
            .call(&["import", ".map", "--format", "cloudflare-pages"])
            .file(".map", "/readyz /2")
    };
    import().run().fails_saying("is reserved");
    postgres.hopd(&["link", "add", "Healthz/", "/1"]).fails_saying("is reserved");
    import().env("HOPD_NO_PUBLIC_HEALTH", "yes").run().ok();

    let rename = |replica| call(replica, "PATCH", "/links/a", json!({"source": "/healthz"})).0;
    let replicas = [with_api(&postgres, &[]), with_api(&postgres, &[FLAG])];
    assert_eq!(replicas.each_ref().map(rename), [422, 200]);
    replicas[0].answers(&[("/healthz", "200")]);
    replicas[1].answers(&[("/healthz", "302 /1"), ("/readyz", "302 /2")]);
}
