//! Runs each recipe in docs/recipes.md as it is written. curl's config sends every host to loopback.

use std::{fs, path::Path, process::Command};

use tempfile::TempDir;

use crate::{
    acme::Pebble,
    support::{Daemon, Hopd, Peer, eventually},
};

/// Starts the servers that a fleet's files are from, each with the address that the recipe gives it.
fn old_servers(daemon: &Daemon) -> Vec<(&'static str, Peer)> {
    let read = |name| fs::read_to_string(daemon.path(name));
    let (Ok(apache), Ok(nginx), Ok(shop)) =
        (read("apache/httpd.conf"), read("nginx/nginx.conf"), read("shop/.htaccess"))
    else {
        return Vec::new();
    };
    let tree = "DocumentRoot DIR/shop\n<Directory DIR/shop>\nAllowOverride All\n</Directory>";
    vec![
        ("192.0.2.11", Peer::apache(&apache.replace(":80", ":PORT"), &[])),
        ("192.0.2.12", Peer::nginx(&nginx.replace(" 80", " 127.0.0.1:PORT"), &[])),
        ("192.0.2.13", Peer::apache(tree, &[("shop/.htaccess", &shop)])),
    ]
}

#[test]
fn every_recipe_gives_what_it_shows() {
    let recipes = Vec::from_iter(include_str!("../../docs/recipes.md").split("\n## ").skip(1));
    assert_eq!(recipes.len(), 8);
    let pebble = Pebble::new();
    for recipe in recipes {
        let (state, parts) = (TempDir::new().unwrap(), Vec::from_iter(recipe.split("```")));
        let (mut hopd, mut session) = (Hopd::new().args(["--config", "hopd.toml"]), "");
        for [before, block] in parts.as_chunks().0 {
            match block.split_once('\n').unwrap() {
                ("console", text) => session = text,
                (_, contents) => hopd = hopd.file(before.rsplit('`').nth(1).unwrap(), contents),
            }
        }
        let daemon = if recipe.contains("acme_email") {
            pebble.validating(hopd, state.path())
        } else {
            hopd
        }
        .start();
        let old_servers = old_servers(&daemon);
        let with_addresses =
            |text: String, (at, it): &(_, Peer)| text.replace(at, &it.address.to_string());
        let session = old_servers.iter().fold(session.to_owned(), with_addresses);
        let tls = daemon.serving["listen"].as_str().unwrap().rsplit(',').next().unwrap();
        let config = format!(
            "noproxy = *\ncacert = root.pem\nconnect-to = \":80:{}\"\nconnect-to = \"::{tls}\"",
            daemon.address
        );
        fs::write(daemon.path(".curlrc"), config).unwrap();
        fs::write(daemon.path("root.pem"), pebble.manage("/roots/0", &[])).unwrap();
        let programs = Path::new(env!("CARGO_BIN_EXE_hopd")).parent().unwrap();

        assert!(session.starts_with("$ "), "{recipe}");
        for (command, expected) in
            session.split("$ ").skip(1).map(|it| it.split_once('\n').unwrap())
        {
            let mut shell = Command::new("sh");
            shell
                .args(["-c", command])
                .current_dir(daemon.path(""))
                .env_clear()
                .env("HOME", daemon.path(""));
            shell.env("PATH", format!("{}:/usr/bin:/bin", programs.display()));
            eventually(&format!("{command} prints {expected}"), || {
                let printed = String::from_utf8(shell.output().unwrap().stdout).unwrap();
                expected.lines().all(|line| printed.lines().any(|it| it == line))
            });
        }
    }
}
