//! `hopd explain` and `hopd serve` agree on generated settings and requests.

use fastrand::Rng;
use serde_json::Value;

use crate::support::{BROWSER, Hopd, Postgres};

const HOSTS: [&str; 6] =
    ["s.example", "www.s.example", "go.example", "www.go.example", "new.example", "other.example"];
const PATHS: [&str; 12] = [
    "",
    "a",
    "A/",
    "b",
    "a/b",
    "b/x/y",
    "c?id=1",
    "a?src=qr&x=1",
    "a.",
    "healthz",
    "robots.txt",
    "%2e%2e/a",
];
const TARGETS: [&str; 5] =
    ["/a", "/b/c", "https://n.example/p?x=2", "https://go.example/b", "https://s.example/"];

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

fn files(rng: &mut Rng) -> Vec<(&'static str, String)> {
    let mut lines = |templates: &[&str]| {
        let chosen = Vec::from_iter(templates.iter().filter(|_| rng.u8(..3) == 0));
        String::from_iter(chosen.iter().map(|it| it.replace('@', pick(rng, &TARGETS)) + "\n"))
    };
    let csv = lines(&[
        "/a,@,301",
        "/b/*,@,",
        "/c?id=1,@,308",
        "https://s.example/b,@,",
        "https://*.s.example/a,@,",
        "https://go.example/a/b,,410",
    ]);
    let netlify = lines(&["/a/:x @ 302", "/b/* https://n.example/:splat", "https://s.example/* @"]);
    let apache = lines(&[
        "Redirect /a @",
        "RedirectMatch ^/(?!b)(.)$ @",
        "RewriteRule ^b/(.*) - [F]",
        "RewriteCond %{HTTP_HOST} ^go\\.\nRewriteRule ^c @ [R]",
    ]);
    let mut files = vec![
        ("links.csv", format!("source,target,status\n/z,/a,\n{csv}")),
        ("_redirects", format!("/z /a\n{netlify}")),
        (".htaccess", format!("RewriteEngine on\nRedirect /z /a\n{apache}")),
    ];
    rng.shuffle(&mut files);
    files
}

fn store_links(postgres: &Postgres, rng: &mut Rng) {
    let mut sql = format!(
        "DELETE FROM links; UPDATE domains SET root_redirect_url = {}, not_found_url = {} WHERE hostname = 'go.example';",
        pick(rng, &["NULL", "'/b'"]),
        pick(rng, &["NULL", "'/a'", "'https://n.example/lost'"]),
    );
    for host in ["default", "go.example", "new.example"] {
        for alias in ["a", "b", "c", "healthz"] {
            let target = pick(rng, &TARGETS);
            let (column, value) = *rng
                .choice(&[
                    ("title", "''"),
                    ("redirect_status", "301"),
                    ("redirect_status", "410"),
                    ("status", "'disabled'"),
                    ("forward_path", "true"),
                    ("expires_at", "'2000-01-01'"),
                    ("max_clicks", "0"),
                    ("require_signature", "true"),
                    ("rules", r#"'[{"when": {"os": ["Linux"]}, "target": "/linux"}]'"#),
                ])
                .unwrap();
            if rng.bool() {
                sql += &format!(
                    "INSERT INTO links (domain_id, alias, primary_url, {column})
                     SELECT id, '{alias}', '{target}', {value} FROM domains WHERE hostname = '{host}';"
                );
            }
        }
    }
    postgres.sql(&sql);
}

#[test]
fn explain_says_what_serve_answers() {
    let postgres = Postgres::migrated();
    postgres.sql("INSERT INTO domains (hostname, verified_at) VALUES ('go.example', now()), ('new.example', NULL)");
    let mut statuses = std::collections::BTreeSet::new();
    for seed in 0..8 {
        let rng = &mut Rng::with_seed(seed);
        store_links(&postgres, rng);
        let options: [&[&str]; 7] = [
            &["--https-redirect"],
            &["--static", "s"],
            &["--matching", "exact"],
            &["--root-target", "/a"],
            &["--not-found-target", "/b"],
            &["--permanent-max-age", "5m"],
            &["--database-url", &postgres.url()],
        ];
        let args = Vec::from_iter(
            options
                .iter()
                .filter(|it| rng.bool() || seed > 1 && it[0] == "--database-url")
                .flat_map(|it| it.iter()),
        );
        let files = files(rng);
        let configured = |hopd: Hopd| {
            let hopd =
                hopd.args(&args).args(["--trusted-proxy", "127.0.0.1"]).file("s/default/b", "text");
            files.iter().fold(hopd, |hopd, (name, text)| hopd.links(name, text))
        };
        let daemon = configured(Hopd::new().env("HOPD_DATABASE_TIMEOUT", "2s")).start();
        for _ in 0..25 {
            let url = format!("{}/{}", pick(rng, &HOSTS), pick(rng, &PATHS));
            let scheme = format!("X-Forwarded-Proto: {}", pick(rng, &["http", "https", "https"]));
            let explain = Hopd::call([
                "explain",
                &format!("http://{url}"),
                "--json",
                "-H",
                &scheme,
                "-H",
                BROWSER,
            ]);
            let (said, got) =
                (configured(explain).run().json(), daemon.visit(&url, &[&scheme, BROWSER]));
            let header = |name: &str| {
                let mut lines =
                    said["response"].as_array().unwrap().iter().filter_map(Value::as_str);
                lines.find_map(|it| it.strip_prefix(name)?.strip_prefix(": "))
            };
            assert_eq!(
                (
                    said["status"].as_u64(),
                    header("Location"),
                    header("Cache-Control"),
                    header("Vary")
                ),
                (
                    Some(got.status.into()),
                    got.header("location"),
                    got.header("cache-control"),
                    got.header("vary")
                ),
                "seed {seed}: {url}, {scheme}, {args:?}, {files:?}"
            );
            statuses.insert(got.status);
        }
    }
    assert!([200, 301, 302, 308, 404].iter().all(|it| statuses.contains(it)), "{statuses:?}");
}
