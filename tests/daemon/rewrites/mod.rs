//! Apache's `RewriteRule` and nginx's `server` blocks.

pub mod apache;
mod generated;
pub mod nginx;
mod restrictions;
mod servers;

use crate::support::{Daemon, Hopd, Peer, Response};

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

/// Starts Apache and hopd on the files, whose names start with `tree/`.
fn both_on_tree(files: &[(&str, &str)]) -> (Peer, Daemon) {
    let config = "DocumentRoot DIR/tree\n<Directory DIR/tree>\nAllowOverride All\n</Directory>";
    let hopd =
        files.iter().fold(Hopd::new().args(["--links", "tree"]), |hopd, it| hopd.file(it.0, it.1));
    (Peer::apache(config, files), hopd.start())
}
