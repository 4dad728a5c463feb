use std::{fs, os::unix::fs::symlink};

use super::{answers_with, headers};
use crate::support::{Client, Daemon, Hopd, Peer, eventually, shared_data};

fn serve(config: &str) -> Daemon {
    Hopd::new().links("nginx.conf", config).args(["--trusted-proxy", "127.0.0.1"]).start()
}

#[test]
pub fn the_scheme_and_the_host_select_a_server() {
    let daemon = serve(
        r"user www-data; events { worker_connections 768; }
        http { include /etc/absent/mime.types; gzip on; upstream u { server 127.0.0.1:1; }
          server { listen 80; server_name a.example; return 301 https://$host$request_uri; }
          server { listen 443 ssl; server_name a.example; ssl_certificate absent; return 301 /secure; }
          server { listen 80; server_name *.a.example .b.example; return 302 /$server_name; }
          server { listen 80; server_name www.a.*; return 302 /trailing; }
          server { listen 80; server_name ~^(?<user>\w+)\.c\.example$; return 302 https://$user.example/; }
          server { listen [::]:80 default_server; server_name _; return 444; } }",
    );
    daemon.answers(&[
        ("A.example:80/x%20?y", "301 https://a.example/x%20?y"),
        ("www.a.example/", "302 /*.a.example"),
        ("b.example/", "302 /*.a.example"),
        ("www.a.test/", "302 /trailing"),
        ("ann.c.example/", "302 https://ann.example/"),
        ("other.example/", "404"),
    ]);
    answers_with(&daemon, &[("a.example/", "X-Forwarded-Proto: https", "301 /secure")]);
    assert_eq!(
        daemon.connect().request("DELETE", "www.a.test/", &[], "").summary(),
        "302 /trailing"
    );
    assert!(!daemon.log().contains("WARN"), "{}", daemon.log());
}

#[test]
pub fn headers_pages_and_vary() {
    let daemon = serve(
        r#"map $http_accept_language $lang { default en; ~^de de; }
        add_header Strict-Transport-Security max-age=60 always;
        server { add_header X-Query $args; add_header X-Always 1 always; default_type application/json;
          location = / { return 301 /$lang/; }
          location = /gone { return 410; }
          location = /json { return 200 '{"a": 1}'; }
          location /echo { default_type text/html; return 200 $uri; }
          location = /cookie { if ($cookie_beta) { add_header X-Beta 1; return 302 /beta; } return 204; } }
        server { server_name b.example; return 301 https://n.example; }"#,
    );
    let names = ["vary", "x-query", "x-always", "x-beta", "content-type"];
    assert_eq!(headers(&daemon.get("/?a"), &names), ["Accept-Language", "a", "1", "", ""]);
    assert_eq!(headers(&daemon.get("/gone?a"), &names[..3]), ["", "", "1"]);
    assert_eq!(
        headers(&daemon.visit("/cookie", &["Cookie: a=1; beta=y"]), &names),
        ["Cookie", "", "", "1", ""]
    );
    assert_eq!(daemon.get("b.example/").header("strict-transport-security"), Some("max-age=60"));
    answers_with(
        &daemon,
        &[("/", "Accept-Language: de-AT", "301 /de/"), ("/cookie", "Cookie: beta=0", "204")],
    );
    let [json, echo] = ["/json", "/echo%3Cb%3E"].map(|it| daemon.get(it));
    assert_eq!(
        (json.body.as_str(), json.header("content-type")),
        (r#"{"a": 1}"#, Some("application/json"))
    );
    assert_eq!(
        (echo.body.as_str(), echo.header("content-type")),
        ("/echo<b>", Some("text/plain; charset=utf-8"))
    );
}

#[test]
fn what_cannot_be_honoured_is_named_and_reaches_no_catch_all() {
    let daemon = serve(
        r"location /api { proxy_pass http://127.0.0.1:1; }
        location /who { return 302 /$time_iso8601; }
        location /out { return 302 https://$arg_to; }
        location ~ /\.env(?=$) { deny all; }
        if ($ssl_protocol = TLSv1) { return 403; }
        location /to { return 302 $arg_to; }
        location /files { try_files $uri @moved; }
        location @moved { return 301 https://n.example$uri; }
        location /spin { rewrite ^ /spin last; }
        location /missing { error_page 404 =301 https://n.example/lost; }
        location / { return 301 https://n.example/; }",
    );
    daemon.answers(
        &["/api", "/who", "/out?to=evil.example", "/to?to=https://evil.example", "/spin"]
            .map(|it| (it, "404")),
    );
    daemon.answers(&[
        ("/.env", "403"),
        ("/to?to=/here", "302 /here"),
        ("/to?to=//evil.example", "302 http://s.example//evil.example"),
        ("/files/a%0D%0Ab", "301 https://n.example/files/a%0D%0Ab"),
        ("/missing", "301 https://n.example/lost"),
        ("/else", "301 https://n.example/"),
    ]);
    (1..=3).for_each(|line| {
        daemon.comes_to_log(&format!("nginx.conf:{line}: the rule's requests get 404"))
    });
    daemon.comes_to_log("nginx.conf:5: rule skipped");
}

#[test]
fn a_configuration_that_nginx_would_refuse_is_refused_by_file_and_line() {
    for (included, message) in [
        ("server {\nreturn 301 /a\n}", "a.conf:2: error: this directive lacks its ;"),
        ("\nserver { return 301 /a;", "a.conf:2: error: this block lacks its }"),
        (
            "server {\nretrun 301 /a; }",
            "a.conf:2: error: \"retrun\" is not a directive; is it return?",
        ),
        (
            "server { location /a {}\nlocation /a {} }",
            "a.conf:2: error: \"/a\" is also a location on line 1",
        ),
        ("server { root /x\nreturn 301 /a; }", "a.conf:1: error: this directive lacks its ;"),
        ("include absent.conf;", "absent.conf:1: error: cannot be read"),
        ("include a.conf; include a.conf;", "include itself"),
        ("server { rewrite ^ /a forever; }", "a.conf:1: error: \"forever\" is not last"),
    ] {
        let report = Hopd::call(["check", "nginx.conf"])
            .file("nginx.conf", "include a.conf;")
            .file("a.conf", included)
            .run();
        assert!(report.code == 1 && report.stdout.contains(message), "{message} in {report:?}");
    }
}

#[test]
fn included_files_are_reloaded_and_their_last_good_versions_are_kept() {
    let site =
        |host: &str, target: &str| format!("server {{ server_name {host}; return 301 {target}; }}");
    let hopd = Hopd::new()
        .links("nginx.conf", "http { include later/*; include enabled/*; }")
        .file("enabled/a", site("a.example", "/1"));
    let daemon = hopd.file("available/b", site("b.example", "/2")).start();
    let comes_to =
        |answer: &str| eventually(answer, || daemon.get("b.example/").summary() == answer);
    symlink("../available/b", daemon.path("enabled/b")).unwrap();
    comes_to("301 /2");
    fs::write(daemon.path("available/new"), site("b.example", "/3")).unwrap();
    fs::rename(daemon.path("available/new"), daemon.path("available/b")).unwrap();
    comes_to("301 /3");
    fs::write(daemon.path("available/b"), "server {").unwrap();
    daemon.comes_to_log("enabled/b:1: this block lacks");
    assert_eq!(daemon.get("b.example/").summary(), "301 /3");
    fs::write(daemon.path("available/b"), site("b.example", "/4")).unwrap();
    comes_to("301 /4");
    fs::remove_file(daemon.path("available/b")).unwrap();
    daemon.comes_to_log("cannot be read");
    fs::write(daemon.path("available/b"), site("b.example", "/5")).unwrap();
    comes_to("301 /5");
    fs::create_dir(daemon.path("later")).unwrap();
    fs::write(daemon.path("later/b"), site("b.example", "/6")).unwrap();
    comes_to("301 /6");
}

#[test]
#[ignore = "needs ../shared"]
fn mozillas_servers_give_every_expected_answer() {
    let path = shared_data("nginx/mozilla-servers.conf");
    let (config, expected) = (
        fs::read_to_string(&path).unwrap(),
        fs::read_to_string(path.with_file_name("mozilla-expected.txt")).unwrap(),
    );
    let daemon = Hopd::new().args(["--format", "nginx-conf", "--links"]).args([path]).start();
    let listening = config.replace("server {", "server { listen 127.0.0.1:PORT;");
    let nginx = Peer::nginx(&format!("server_names_hash_bucket_size 256; {listening}"), &[]);
    let (mut ours, mut theirs, mut with_hsts) =
        (daemon.connect(), Client::connect(nginx.address), 0);
    for (url, answer) in expected.lines().map(|it| it.split_once(' ').unwrap()) {
        let url = url.split_once("://").unwrap().1;
        let (host, path) = url.split_once('/').unwrap_or((url, ""));
        let url = format!("{}/{path}", host.replace('*', "any"));
        let (response, name) = (ours.get(&url), "strict-transport-security");
        assert_eq!(response.summary(), answer, "{url}");
        assert_eq!(response.header(name), theirs.get(&url).header(name), "{url}");
        with_hsts += usize::from(response.header(name).is_some());
    }
    assert!(with_hsts > 600, "{with_hsts}");
    assert_eq!(expected.lines().count(), 634);
}

#[test]
fn access_error_pages_and_addresses_are_decided_as_nginx_does() {
    let config = r"server { listen 127.0.0.1:PORT; root /absent; deny all;
        location /inherited { try_files $uri @moved; }
        location /open { allow 127.0.0.0/8; deny all; try_files $uri @moved; }
        location /named { allow all; error_page 404 = @moved; }
        location /local { allow all; error_page 404 /target; }
        location /plain { allow all; error_page 404 /plain.html; }
        location /target { if ($remote_addr = 127.0.0.1) { return 301 /near; } }
        location ~ /\.(?!well-known) { deny all; }
        location /. { return 301 https://$host.n.example/; }
        location @moved { return 301 https://n.example$uri; } }";
    let (nginx, daemon) = (Peer::nginx(config, &[]), serve(config));
    for url in [
        "/inherited",
        "/open",
        "/named",
        "/local",
        "/plain",
        "/.git",
        "/.well-known/a",
        "/.well-known/.a",
    ] {
        assert_eq!(
            daemon.get(url).summary(),
            Client::connect(nginx.address).get(url).summary(),
            "{url}"
        );
    }
}

#[test]
fn a_server_on_a_port_of_its_own_is_not_served_to_the_public() {
    let daemon = serve(
        "server { listen 127.0.0.1:9000; return 200 status; } server { listen 80; return 301 /public; }",
    );
    daemon.answers(&[("/", "301 /public")]);
    daemon.comes_to_log("server skipped");
}

#[test]
fn referers_ranges_and_odd_names_are_read_as_nginx_reads_them() {
    let config = r#"log_format j '{' '"a":"$status"' '}';
        geo $arg_ip $zone { ranges; default out; 10.0.0.5-10.0.1.9 in; }
        server { listen 127.0.0.1:PORT; server_name s.example;
          valid_referers blocked server_names *.a.example b.example/dir/ ~\.find\.;
          if ($arg_go-get = "1") { return 302 /go; }
          if ($invalid_referer) { return 302 /invalid/$zone; }
          return 302 /valid; }"#;
    let (nginx, daemon) =
        (crate::support::Peer::nginx(config, &[]), Hopd::new().links("nginx.conf", config).start());
    for (url, referer, answer) in [
        ("/?go-get=1", "a", "/go"),
        ("/", "hidden", "/valid"),
        ("/", "https://S.example:8/a", "/valid"),
        ("/", "http://x.y.a.example", "/valid"),
        ("/", "http://b.example/dir/a", "/valid"),
        ("/", "http://www.find.example/", "/valid"),
        ("/?ip=10.0.0.4", "http://a.example/", "/invalid/out"),
        ("/?ip=10.0.0.5", "http://b.example/other", "/invalid/in"),
        ("/?ip=10.0.1.9", "http://s.example.org/", "/invalid/in"),
    ] {
        let header = format!("Referer: {referer}");
        let theirs =
            crate::support::Client::connect(nginx.address).request("GET", url, &[&header], "");
        let both = [theirs, daemon.visit(url, &[&header])].map(|it| it.summary());
        assert_eq!(both, [0; 2].map(|_| format!("302 {answer}")), "{referer}");
    }
}

#[test]
fn a_server_for_its_own_machine_is_not_the_default() {
    for (status, public) in [("stub_status;", "127.0.0.1:8080"), ("return 200;", "80")] {
        let config = format!(
            "server {{ listen 127.0.0.1:80; location / {{ {status} }} }}
             server {{ listen {public}; return 301 https://n.example/; }}"
        );
        Hopd::new().links("nginx.conf", config).start().answers(&[("/", "301 https://n.example/")]);
    }
}
