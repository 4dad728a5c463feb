//! What an Apache directory takes from those above it, and from its virtual host.

use super::{both_answer, both_on_config, headers};
use crate::support::{Client, Hopd};

const MOVED: &str = "302 https://n.example/";
const CATCH_ALL: &str = "RedirectMatch . https://n.example/";
const TOP: &str =
    "DocumentRoot DIR/top/www\n<Directory DIR/top>\nAllowOverride All\n</Directory>\n";

#[test]
fn allow_override_and_its_list_are_inherited_apart() {
    for (outer, inner, answer) in [
        ("AllowOverrideList Require", "AllowOverride None", "403"),
        ("AllowOverride All", "AllowOverrideList None", "403"),
        ("AllowOverrideList Require", "AllowOverrideList None", MOVED),
    ] {
        for file in ["top/mid/.htaccess", "top/mid/www/.htaccess"] {
            let config = format!(
                "DocumentRoot DIR/top/mid/www\n<Directory />\nAllowOverride None\n</Directory>\n\
                 <Directory DIR/top>\n{outer}\n</Directory>\n\
                 <Directory DIR/top/mid>\n{inner}\n{CATCH_ALL}\n</Directory>"
            );
            let both =
                both_on_config(&config, &[(file, "Require all denied"), ("top/mid/www/f", "")]);
            both_answer(&both, "/a", &[], [answer; 2]);
        }
    }
}

#[test]
fn a_broken_file_closes_all_that_is_below_it() {
    let broken = [
        "RewriteEngine maybe",
        "<IfModule mod_absent.c>\nRequire all denied",
        "<Files x>\nRequire all denied",
        "</IfModule>",
        "<Files x>\n</FilesMatch>",
    ];
    let tolerated = ["<IfModule mod_alias.c>\nOptions -Indexes", "<Files x>\n</files>"];
    let cases = broken.map(|it| (it, ["500", "404"])).into_iter();
    let config =
        format!("{TOP}Redirect /early https://n.example/\n<Directory DIR/top/www/d>\n</Directory>");
    let below = format!("Require all granted\n{CATCH_ALL}");
    for (text, expected) in cases.chain(tolerated.map(|it| (it, [MOVED; 2]))) {
        let files = [("top/.htaccess", text), ("top/www/.htaccess", &below), ("top/www/d/f", "")];
        let both = both_on_config(&config, &files);
        both_answer(&both, "/a", &[], expected);
        both_answer(&both, "/d/a", &[], expected);
        both_answer(&both, "/early", &[], [MOVED; 2]);
    }
}

#[test]
fn hosts_that_share_a_tree_keep_their_own_settings() {
    let bodies = [
        "",
        "Header always set X-A host\nHeader always set X-B host\nHeader always set X-C host",
        "ErrorDocument 404 https://e.example/host\nErrorDocument 410 https://e.example/host",
        "<Location /r>\nRequire all denied\n</Location>\n<Files closed>\nRequire all denied\n</Files>",
        "<Files r>\nRedirect 301 https://n.example/file\n</Files>",
        "RewriteEngine on\nRewriteMap m int:toupper",
        "RewriteEngine on\nRewriteMap m int:tolower",
        "RewriteEngine on\nRequestHeader set X-In host early",
        "<Directory DIR/top/www/d>\nRequire all denied\n</Directory>",
        "DirectorySlash off\nDirectoryIndex r",
    ];
    let host =
        |(at, body)| format!("<VirtualHost *>\nServerName {at}.example\n{body}\n</VirtualHost>\n");
    let config = TOP.to_owned() + &String::from_iter(bodies.iter().enumerate().map(host));
    let file = "Header always unset X-A\nHeader always setifempty X-B file\nHeader always set X-C file\n\
        ErrorDocument 410 https://e.example/file\nRedirect gone /gone\nRedirect /r https://n.example/r\n\
        <Files closed>\nRequire all granted\n</Files>\nRedirect /closed https://n.example/open\n\
        RewriteRule ^m/(.*) https://n.example/${m:$1}/%{HTTP:X-In} [R]";
    let (apache, daemon) =
        both_on_config(&config, &[("top/www/.htaccess", file), ("top/www/d/f", "")]);
    for (at, body) in bodies.iter().enumerate() {
        for path in ["r", "gone", "closed", "m/Ab", "absent", "d/absent"] {
            let url = format!("{at}.example/{path}");
            let [theirs, ours] = [Client::connect(apache.address), daemon.connect()]
                .map(|mut it| it.request("GET", &url, &[], ""));
            assert_eq!(ours.summary(), theirs.summary(), "{url} with {body}");
            if ours.status == 302 {
                let names = ["x-a", "x-b", "x-c"];
                assert_eq!(headers(&ours, &names), headers(&theirs, &names), "{url} with {body}");
            }
        }
    }
    daemon.answers(&[("0.example/d", "301 /d/"), ("9.example/d", "404")]);
    daemon.answers(&[("0.example/", "404"), ("9.example/", "302 https://n.example/r")]);
}

#[test]
fn a_shared_tree_takes_no_memory_for_each_host() {
    let rules = String::from_iter((0..10).map(|it| {
        format!(
            "RewriteRule ^{it}/(.*) https://n.example/$1 [R]\nRedirect /{it} https://n.example/\n"
        )
    }));
    let peak = |hosts: usize| {
        let host = |at| {
            format!(
                "<VirtualHost *>\nServerName {at}.example\nRewriteEngine on\nHeader always set X-Host {at}\n\
                 ErrorDocument 404 https://e.example/{at}\nRewriteMap m{at} int:tolower\n\
                 <Location /{at}>\nRequire local\n</Location>\n<Directory /srv/{at}>\n</Directory>\n</VirtualHost>\n"
            )
        };
        let config = TOP.replace("DIR/", "") + &String::from_iter((0..hosts).map(host));
        let hopd = Hopd::new().links("httpd.conf", config);
        let daemon = (0..200)
            .fold(hopd, |hopd, it| hopd.file(&format!("top/www/d{it}/.htaccess"), &rules))
            .start();
        daemon.answers(&[(&format!("{}.example/d7/3/a", hosts - 1), "302 https://n.example/a")]);
        daemon.peak_memory()
    };
    let (one, many) = (peak(1), peak(200));
    assert!(many < one + 8, "{one} MiB for one host, and {many} for 200");
}
