//! Seeded rule sets, served by hopd and by the real server. Each set has a directory or a host of its own.

use fastrand::Rng;

use crate::support::{Client, Daemon, Hopd, Peer};

const SETS: usize = 150;
const PATHS: &[&str] = &[
    "",
    "a",
    "A",
    "a/",
    "a/b",
    "a/b/c",
    "b",
    "b/a%20b",
    "ab",
    "c.html",
    "a+b%26",
    "a/%C3%A9%25",
    "sub",
    "sub/",
    "sub/a",
];
const QUERIES: &[&str] = &["", "", "?k=1", "?q=a%20b&K=2"];
const ACCEPTS: &[&str] = &["Accept: text/html", "Accept: text/turtle"];

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

fn some(rng: &mut Rng, most: usize, mut one: impl FnMut(&mut Rng) -> String) -> String {
    (0..rng.usize(..=most)).map(|_| one(rng) + "\n").collect()
}

/// Leaves out the differences that the manual lists: the server's own origin before a path, raw bytes,
/// and the status of a request that no rule answers or that is rewritten without end.
fn comparable(client: &mut Client, url: &str, accept: &str) -> (String, bool) {
    let response = client.request("GET", url, &[accept], "");
    let own_origin = format!("http://{}/", url.split('/').next().unwrap());
    let location = response.header("location").unwrap_or_default().replace(&own_origin, "/");
    let location = percent_encoding::utf8_percent_encode(&location, hopd::link::NOT_IN_HEADER);
    let answer = match response.status {
        400 | 404 | 414 | 500 => "none".into(),
        status => format!("{status} {location} {:?}", response.header("x-set")),
    };
    (answer, response.header("connection") == Some("close"))
}

/// `start` gives what comes before a path for the set with a number.
fn compare(peer: &Peer, hopd: &Daemon, sets: &[String], start: impl Fn(usize) -> String) {
    let (mut theirs, mut ours, mut rng) =
        (Client::connect(peer.address), hopd.connect(), Rng::with_seed(2));
    let (mut redirects, mut differences) = (0, Vec::new());
    for (number, path) in (0..sets.len()).flat_map(|it| PATHS.iter().map(move |path| (it, path))) {
        let (url, accept) = (
            format!("{}/{path}{}", start(number), pick(&mut rng, QUERIES)),
            pick(&mut rng, ACCEPTS),
        );
        let ((expected, is_closed), (found, _)) =
            (comparable(&mut theirs, &url, accept), comparable(&mut ours, &url, accept));
        if is_closed {
            theirs = Client::connect(peer.address);
        }
        redirects += usize::from(expected.starts_with('3'));
        // After `R` without `L`, a rewrite to a path makes Apache send that status with no `Location`.
        let is_broken = expected.starts_with('3') && expected[3..].starts_with("  ");
        if expected != found && !is_broken {
            differences.push(format!(
                "{url} with {accept}\ntheirs {expected}\nours   {found}\n{}",
                sets[number]
            ));
        }
    }
    assert!(
        differences.is_empty(),
        "{} differ; first:\n{}",
        differences.len(),
        differences[..differences.len().min(4)].join("\n")
    );
    assert!(redirects * 4 > sets.len() * PATHS.len(), "only {redirects} redirects");
}

fn apache_rule(rng: &mut Rng, directory: &str) -> String {
    let conditions = some(rng, 2, |rng| {
        let test = pick(
            rng,
            &[
                "%{HTTP_ACCEPT} text/(h)tml",
                "%{HTTP:Accept} !turtle",
                "%{QUERY_STRING} k=(\\d)",
                "%{REQUEST_URI} /(b)",
                "%{ENV:V} =set",
                "%{ENV:REDIRECT_STATUS} ^$",
                "%{HTTPS} off",
                "%{HTTP_HOST} ^(s)\\.",
                "$1 ^A",
                "%{REQUEST_FILENAME} !-f",
                "%{REQUEST_FILENAME} -d",
                "%{QUERY_STRING} >k",
                "%{TIME_YEAR} -gt2020",
                "expr \"%{REQUEST_URI} =~ m#/(a)# || req('Accept') -strmatch '*html'\"",
            ],
        );
        format!("RewriteCond {test} {}", pick(rng, &["", "", "[NC]", "[OR]"]))
    });
    let pattern = pick(
        rng,
        &[
            "^$",
            "^a$",
            "^a/(.*)",
            "^(a|b)/?$",
            "^(.*)$",
            "!^a",
            "(b)",
            "^([^.]+)\\.html$",
            "^sub/(.*)",
            "^a(.+)",
            "^(?!b)(.)",
        ],
    );
    let inside = format!("{directory}/b/$1");
    let (target, flags): (_, &[_]) = match rng.u8(..8) {
        0 => ("-", &["G", "F", "R=406", "E=V:set", "L", "S=1", "END", "C", "E=V:$1,S=2"]),
        1 | 2 => (
            pick(rng, &["b", "a/b", "sub/a?x=$1", &inside, "c.html?"]),
            &["L", "END", "NC", "QSA,L", "DPI", "B,L"],
        ),
        _ => (
            pick(
                rng,
                &[
                    "https://n.example/$1",
                    "https://n.example/%1/%{ENV:V}?v=$1",
                    "/x/$1?",
                    "https://n.example/p\\%2F#$1",
                    "https://n.example%{REQUEST_URI}",
                ],
            ),
            &[
                "R=301,L",
                "R,L,NE",
                "R=303,QSA,L",
                "L",
                "R=307,NC,L",
                "R,QSD,L",
                "B,NE,R,L",
                "R=308",
                "R,C",
            ],
        ),
    };
    format!("{conditions}RewriteRule {pattern} {target} [{}]", pick(rng, flags))
}

fn apache_file(rng: &mut Rng, directory: &str) -> String {
    let others = some(rng, 2, |rng| {
        let redirect = format!("Redirect 301 {directory}/a/b https://r.example/to");
        pick(
            rng,
            &[
                "SetEnvIf Accept html V=set",
                "SetEnvIfNoCase Request_URI /(a)$ V=$1",
                "Header always set X-Set always",
                "Header set X-Set success",
                "DirectorySlash off",
                "RewriteOptions Inherit",
                &redirect,
            ],
        )
        .into()
    });
    // Above eight rules, the index is used.
    let most = if rng.bool() { 4 } else { 24 };
    others + &some(rng, most, |rng| apache_rule(rng, directory))
}

#[test]
fn apache_agrees() {
    let (mut rng, mut files, mut sets) = (
        Rng::with_seed(1),
        vec![("tree/.htaccess".to_owned(), "RewriteEngine on".to_owned())],
        Vec::new(),
    );
    for number in 0..SETS {
        let [own, below] = [format!("/d{number}"), format!("/d{number}/sub")]
            .map(|it| (format!("tree{it}/.htaccess"), apache_file(&mut rng, &it)));
        sets.push(format!("{}-- in sub:\n{}", own.1, below.1));
        files.extend([own, below]);
    }
    let files = Vec::from_iter(files.iter().map(|(name, text)| (name.as_str(), text.as_str())));
    let (apache, hopd) = super::both_on_tree(&files);
    compare(&apache, &hopd, &sets, |it| format!("s.example/d{it}"));
}

fn apache_condition(rng: &mut Rng) -> &'static str {
    pick(
        rng,
        &[
            "%{QUERY_STRING} =~ /k=1/",
            "%{HTTP_ACCEPT} in { 'text/html', 'a' } && !(%{REQUEST_URI} -strcmatch '/A*')",
            "tolower(%{REQUEST_URI}) == '/a' or -z %{QUERY_STRING}",
            "-R '127.0.0.0/8' && %{REQUEST_URI} > '/ab'",
            "%{HTTP_HOST} . '-' . %{REQUEST_SCHEME} =~ /0\\.example-http$/i",
        ],
    )
}

/// A directive that a section of a virtual host may have.
fn in_section(rng: &mut Rng) -> String {
    let tag = rng.u8(..);
    match rng.u8(..8) {
        0 => format!("Redirect 301 https://w.example/{tag}%{{REQUEST_URI}}"),
        1 | 2 => format!("Redirect /a https://s.example/{tag}"),
        3 => format!("RewriteRule ^ https://r.example/{tag} [R=303,L]"),
        4 => format!("Header always set X-Set h{tag}"),
        5 => format!("ErrorDocument 404 https://e.example/{tag}"),
        _ => pick(rng, &["Require all denied", "Require all granted", "Redirect gone"]).into(),
    }
}

fn in_virtual_host(rng: &mut Rng) -> String {
    let body = |rng: &mut Rng| some(rng, 2, in_section);
    match rng.u8(..12) {
        0 => format!("<If \"{}\">\n{}</If>\n<Else>\n{}</Else>", apache_condition(rng), body(rng), body(rng)),
        1 => format!("<Location {}>\n{}</Location>", pick(rng, &["/a", "/sub/", "/a*", "~ \\.html$"]), body(rng)),
        2 => format!("<Directory DIR/site{}>\n{}</Directory>", pick(rng, &["", "/sub"]), some(rng, 3, |rng| apache_rule(rng, ""))),
        3..=5 => pick(rng, &[
            "Redirect permanent /a/b ${TO}/ab",
            "RedirectMatch ^/(b|ab)$ /x/$1",
            "DirectoryIndex x\nRedirect /x /home",
            "RewriteOptions Inherit",
            "RewriteEngine off",
            "SetEnvIf Accept html V=set",
            "Use Moved /c.html 308",
            "Alias /b DIR/site/sub",
            "DocumentRoot DIR/site",
            "RewriteCond ${old:${lower:$1}|none} !=none\nRewriteRule ^/(.+) ${old:${lower:$1}} [R,L]",
            "RewriteRule ^/(a.*) https://n.example/${escape:$1} [R,NE,L]",
            "RewriteRule ^/ab$ /a/b [PT]",
        ]).into(),
        // The test for a directory would be of the top of the disk.
        _ => apache_rule(rng, "").replace(" ^a", " ^/a").replace(" ^(", " ^/(").replace(" ^$ ", " ^/$ ").replace("} -d", "} -f"),
    }
}

#[test]
fn apache_agrees_on_virtual_hosts() {
    let mut rng = Rng::with_seed(1);
    let sets = Vec::from_iter((0..2 * SETS).map(|_| some(&mut rng, 7, in_virtual_host)));
    let hosts = sets.iter().enumerate().map(|(it, body)| {
        format!("<VirtualHost *:*>\nServerName v{it}.example\nServerAlias *.h{it}.example\nInclude DIR/maps.conf\n{body}RewriteRule ^/last -\n</VirtualHost>\n")
    });
    let config = "DirectoryIndex disabled\nDefine FILES DIR\nDefine TO https://d.example\nDocumentRoot DIR/empty\nRewriteEngine on\nRewriteRule ^/b$ /inherited [R,L]\n\
        Redirect /sub/a /main\n<Directory DIR/site/sub>\nAllowOverride All\n</Directory>\n\
        <Macro Moved $path $status>\nRedirect $status $path https://m.example$path\n</Macro>\n".to_owned() + &String::from_iter(hosts);
    let apache = Peer::apache(
        &config,
        &[
            (
                "maps.conf",
                "RewriteMap lower int:tolower\nRewriteMap escape int:escape\nRewriteMap old txt:${FILES}/old.txt",
            ),
            ("old.txt", "# moved\na https://n.example/mapped\nsub/a /mapped # too\n"),
            ("site/sub/.htaccess", "RedirectMatch /a$ /from-file"),
            ("empty/file", ""),
        ],
    );
    let config = std::fs::read_to_string(apache.path("config")).unwrap();
    compare(&apache, &Hopd::new().links("httpd.conf", config).start(), &sets, |it| {
        format!("www.h{it}.example")
    });
}

fn nginx_statement(rng: &mut Rng, depth: usize) -> String {
    match rng.u8(..10) {
        0 | 1 if depth < 2 => {
            let test = pick(
                rng,
                &[
                    "$arg_k",
                    "$arg_k = 1",
                    "$v != set",
                    "$http_accept ~ html",
                    "$uri ~* ^/A",
                    "$request_uri !~ b",
                    "!-e $request_filename",
                    "$mapped = m",
                    "$scheme = http",
                    "$arg_k-x",
                    "$invalid_referer",
                ],
            );
            format!("if ({test}) {{ {} }}", some(rng, 2, |rng| nginx_statement(rng, 2)))
        }
        2 => pick(rng, &["set $v set;", "set $v $arg_q;", "set $args z=1;", "break;"]).into(),
        3 => pick(
            rng,
            &[
                "return 410;",
                "return 418;",
                "return 302 /x/$1;",
                "return https://n.example$request_uri;",
                "return 301 /x/$v/$mapped$is_args$args;",
                "return 307 $scheme://$host/x$uri;",
            ],
        )
        .into(),
        kind => {
            let pattern = pick(
                rng,
                &[
                    "^/(a)$",
                    "^/a/(.*)",
                    "^/(b|ab)",
                    "^/(.+)\\.html$",
                    "^/sub/?(.*)",
                    "^/a(.+)",
                    "^/(?<v>A)",
                ],
            );
            let rest = match kind {
                4 | 5 => format!(
                    "{} {}",
                    pick(rng, &["/b/$1", "/sub/a?x=$1", "/c.html?"]),
                    pick(rng, &["", "last", "break"])
                ),
                _ => format!(
                    "{} {}",
                    pick(rng, &["https://n.example/$1", "/x/$1?", "/x?v=$1", "/x/%2F%20$1?w=%2F?"]),
                    pick(rng, &["permanent", "redirect"])
                ),
            };
            format!("rewrite {pattern} {rest};")
        }
    }
}

fn nginx_body(rng: &mut Rng, locations: &[&str]) -> String {
    let header =
        if rng.bool() { format!("add_header X-Set h{};\n", rng.u8(..)) } else { String::new() };
    let most = if rng.u8(..6) == 0 { 24 } else { 2 };
    let page = pick(
        rng,
        &[
            "",
            "",
            "",
            "error_page 418 = @named;\n",
            "error_page 410 418 =301 https://e.example/;\n",
        ],
    );
    let mut body = header + page + &some(rng, most, |rng| nginx_statement(rng, 0));
    for location in locations {
        if rng.u8(..3) == 0 {
            let nested: &[_] = if *location == "/a" { &["/a/b", "= /a/", "~ /b"] } else { &[] };
            body += &format!("location {location} {{\n{}}}\n", nginx_body(rng, nested));
        }
    }
    body
}

#[test]
fn nginx_agrees() {
    let mut rng = Rng::with_seed(1);
    let locations =
        ["/", "= /", "/a", "= /a", "^~ /sub/", "/b/", "~ \\.html$", "~* ^/a$", "~ /(?!a)b", "~ /b"];
    let sets = Vec::from_iter((0..SETS).map(|_| nginx_body(&mut rng, &locations)));
    let servers = sets.iter().enumerate().map(|(it, body)| {
        let referers = ["none a.example", "a.example"][it % 2];
        format!(
            "server {{ listen 127.0.0.1:PORT; server_name h{it}.example; set $v ''; valid_referers {referers};\nlocation @named {{ return 307 /named$uri; }}\n{body}}}\n"
        )
    });
    let config = "server_names_hash_bucket_size 128; root DIR/absent; map $request_uri $mapped { default d; /A m; ~^/b n; ~*k=(?<k>\\d) $k; }\n".to_owned() + &String::from_iter(servers);
    compare(
        &Peer::nginx(&config, &[]),
        &Hopd::new().links("nginx.conf", &config).start(),
        &sets,
        |it| format!("h{it}.example"),
    );
}
