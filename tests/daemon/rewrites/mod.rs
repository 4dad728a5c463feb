//! Apache's `RewriteRule` and nginx's `server` blocks.

pub mod apache;
mod generated;
mod inheritance;
pub mod nginx;
mod restrictions;
mod servers;
mod untestable;

use crate::support::{Client, Daemon, Hopd, Peer, Response};

/// Checks triples of a URL, a header to send, and the answer.
#[track_caller]
fn answers_with(daemon: &Daemon, expected: &[(&str, &str, &str)]) {
    for (url, header, answer) in expected {
        assert_eq!(daemon.visit(url, &[header]).summary(), *answer, "{url} with {header}");
    }
}

fn headers<'a>(response: &'a Response, names: &[&str]) -> Vec<&'a str> {
    names.iter().map(|it| response.header(it).unwrap_or_default()).collect()
}

/// Starts Apache and hopd on one configuration, in which `DIR/` stands before the paths of `files`.
fn both_on_config(config: &str, files: &[(&str, &str)]) -> (Peer, Daemon) {
    let hopd = Hopd::new().links("httpd.conf", config.replace("DIR/", ""));
    let hopd = files.iter().fold(hopd, |hopd, it| hopd.file(it.0, it.1));
    (Peer::apache(config, files), hopd.start())
}

/// Checks the answers of Apache and of hopd, in that order.
#[track_caller]
fn both_answer(
    (apache, daemon): &(Peer, Daemon),
    url: &str,
    headers: &[&str],
    expected: [&str; 2],
) {
    let clients = [Client::connect(apache.address), daemon.connect()];
    let answers = clients.map(|mut it| it.request("GET", url, headers, "").summary());
    assert_eq!(answers, expected, "{url} with {headers:?}");
}

/// Starts Apache and hopd on the files, whose names start with `tree/`.
fn both_on_tree(files: &[(&str, &str)]) -> (Peer, Daemon) {
    let config = "DocumentRoot DIR/tree\n<Directory DIR/tree>\nAllowOverride All\n</Directory>";
    let hopd =
        files.iter().fold(Hopd::new().args(["--links", "tree"]), |hopd, it| hopd.file(it.0, it.1));
    (Peer::apache(config, files), hopd.start())
}
