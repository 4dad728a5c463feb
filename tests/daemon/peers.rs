//! Serves the same rules with hopd and with nginx or Apache, and compares their answers.

use std::{collections::BTreeSet, fs};

use crate::support::{Client, Daemon, Hopd, Peer, shared_data};

impl Peer {
    fn nginx_map(variable: &str, map: &str) -> Self {
        let http = format!(
            "map_hash_bucket_size 256; map {variable} $to {{ include DIR/rules; }}
             server {{ listen 127.0.0.1:PORT; if ($to) {{ return 301 $to; }} return 404; }}"
        );
        Self::nginx(&http, &[("rules", map)])
    }

    /// Lists the URLs that this server and hopd answer differently. Apache turns a target path into
    /// an absolute URL and hopd does not, so that difference is ignored.
    fn differences(&self, hopd: &Daemon, urls: &BTreeSet<String>) -> Vec<String> {
        let (mut theirs, mut ours, mut redirects) =
            (Client::connect(self.address), hopd.connect(), 0);
        let differences = urls.iter().filter_map(|url| {
            let answer = theirs.get(url);
            if answer.header("connection") == Some("close") {
                theirs = Client::connect(self.address);
            }
            redirects += usize::from(answer.status < 400);
            let (expected, found) =
                (answer.summary().replace("http://s.example/", "/"), ours.get(url).summary());
            (expected != found).then(|| format!("{url}: {expected} | {found}"))
        });
        let differences: Vec<_> = differences.collect();
        println!("{} URLs, {redirects} redirected, {} differ", urls.len(), differences.len());
        assert!(redirects * 10 > urls.len());
        differences
    }
}

fn with_near_misses<'a>(sources: impl IntoIterator<Item = &'a str>) -> BTreeSet<String> {
    let near = |it: &str| {
        let encoded = it.rfind(|c: char| c.is_ascii_lowercase()).map_or(it.into(), |at| {
            format!("{}%{:X}{}", &it[..at], it.as_bytes()[at], &it[at + 1..])
        });
        [
            it.into(),
            format!("{it}/"),
            format!("{it}x"),
            format!("{it}?u=1"),
            it.to_ascii_uppercase(),
            it.replacen('/', "//", 1),
            encoded,
        ]
    };
    sources.into_iter().flat_map(near).collect()
}

fn as_nginx(key: &str, map: &str) -> Daemon {
    Hopd::new()
        .links("rules", map)
        .args(["--format", "nginx", "--map-key", key, "--default-status", "301"])
        .start()
}

#[test]
fn nginx_agrees_on_a_map_of_our_own() {
    let map = r#"~^/old /late; /old /new#intro; "/two words" https://n.example/two; # note
        /q?a=1 /query; /hole ""; ~^/kb/a(\?|$) /kb$request_uri; ~*^/kb/(.*)$ /help/$1; ~^/hole /never;
        '~^/v(?<n>\d{1,2})/x;y$'
            /docs/${n}a$is_args$args;
        ~\.php$ https://n.example$request_uri; ~(/.*)\.gif$ https://n.example$1.jpg; s.example/host /by-host; ~^s\.example/old/(\w+) /h/$1;"#;
    let urls = with_near_misses([
        "/old",
        "/old/a",
        "/two%20words",
        "/q?a=1",
        "/hole",
        "/kb/a/b",
        "/v12/x;y",
        "/a.php",
        "/a/b.gif",
        "/kb/a?next=/../x",
        "/host",
        "/a/../old",
    ]);
    for (key, variable) in
        [("uri", "$uri"), ("request_uri", "$request_uri"), ("host_uri", "$host$uri")]
    {
        let differences = Peer::nginx_map(variable, map).differences(&as_nginx(key, map), &urls);
        assert_eq!(differences, [""; 0], "{key}");
    }
}

#[test]
fn apache_agrees_on_a_file_of_our_own() {
    let rules = r#"Redirect permanent /shop https://n.example/store
        redirect gone /promo
        Redirect /dir/ /folder/
        RedirectTemp "/two words" https://n.example
        Redirect 303 /own \
            https://n.example/?from=own
        RedirectMatch 301 ^/v([0-9]+)/faq$ /docs/$1/faq
        RedirectMatch (?i)/img/(.*)\.gif$ https://n.example/$1.png
        RedirectMatch ^/t_(\d+)$ https://n.example/e/http%3A%2F%2Fx_$1?u=%2F
        RedirectMatch ^/odd/(.*)$ "https://n.example/[a] é/$1"
        RedirectMatch "(.*)\.bmp$" "https://n.example$1.jpg"
        Redirect /kept https://n.example/a%20b
        Redirect /two//slashes /one
        RedirectMatch ^/and$ /x?a=1\&b=2
        Redirect /shop/late /never"#;
    let sources = [
        "/shop",
        "/shop/late",
        "/shop/a%20b%3F%25;=",
        "/shop/a%2Fb",
        "/promo",
        "/two/slashes",
        "/t_7",
        "/odd/a%25",
        "/pics/a.bmp",
        "/kept/c",
        "/and",
        "/dir",
        "/dir/a",
        "/two%20words",
        "/own",
        "/v2/faq",
        "/a/img/th%C3%A9.gif",
    ];
    let differences = Peer::apache(rules, &[])
        .differences(&Hopd::new().links(".htaccess", rules).start(), &with_near_misses(sources));
    assert_eq!(differences, [""; 0]);
}

#[test]
#[ignore = "needs ../shared"]
fn apache_agrees_on_novas_file() {
    let path = shared_data("apache/nova.htaccess");
    let [rules, expected] = [path.clone(), path.with_file_name("nova-expected.txt")]
        .map(|it| fs::read_to_string(it).unwrap());
    let urls = with_near_misses(
        expected.lines().filter(|it| it.starts_with('/')).filter_map(|it| it.split(' ').next()),
    );
    assert_eq!(
        Peer::apache(&rules, &[])
            .differences(&Hopd::new().links(".htaccess", &rules).start(), &urls),
        [""; 0]
    );
}

/// nginx needs a minute for all 12,560 sources, so this takes every hundredth unless `EVERY_SOURCE`
/// is set.
#[test]
#[ignore = "needs ../shared"]
fn nginx_agrees_on_gwerns_map() {
    let path = shared_data("nginx/gwern-move.map");
    let map = fs::read_to_string(path).unwrap();
    let keys = map
        .lines()
        .filter(|it| !it.starts_with('#'))
        .flat_map(|line| line.split("\"~^").skip(1).filter_map(|it| it.split('"').next()));
    let source = |key: &str| {
        key.trim_end_matches('$').trim_end_matches(".*").replace('\\', "").replace(' ', "%20")
    };
    let sources: Vec<_> = keys
        .step_by(if std::env::var_os("EVERY_SOURCE").is_some() { 1 } else { 100 })
        .map(source)
        .collect();
    let urls = with_near_misses(
        sources.iter().map(String::as_str).filter(|it| it.starts_with('/') && !it.contains('#')),
    );
    let differences =
        Peer::nginx_map("$request_uri", &map).differences(&as_nginx("request_uri", &map), &urls);
    // nginx writes spaces and non-ASCII bytes into `Location` without encoding them.
    let is_only_encoding = |it: &&String| {
        let (theirs, ours) = it.split_once(": ").unwrap().1.split_once(" | ").unwrap();
        percent_encoding::percent_decode_str(ours).eq(percent_encoding::percent_decode_str(theirs))
    };
    // One target in the map lacks its leading slash, so hopd skips it with a warning.
    let is_undocumented =
        |it: &&String| !is_only_encoding(it) && !it.ends_with("letterman_any_sense.mp3 | 404");
    assert_eq!(Vec::from_iter(differences.iter().filter(is_undocumented)), [""; 0]);
}
