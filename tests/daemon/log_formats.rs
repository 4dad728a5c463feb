//! `hopd check --replay` on the logs of other servers.

use std::{fs, net::UdpSocket, path::Path, process::Command};

use tempfile::TempDir;

use crate::support::{Client, Hopd, Output, Peer, Process, TIMEOUT, eventually, free_port};

const LINKS: &str = "/a%20b?c=1&d=%22,https://new.example/";
const VISITS: [&str; 2] = ["h.example/a%20b?c=1&d=%22", "h.example/x?y=\""];

fn replay(log: &str) -> Output {
    Hopd::call(["check", "l.csv", "--replay", "log"]).file("l.csv", LINKS).file("log", log).run()
}

/// The log has [`VISITS`], which both got 404.
#[track_caller]
fn loses_only(url: &str, log: &str) {
    let Output { code, stdout, .. } = replay(log);
    let finding = format!("error: {url} is not found (requests: 1, already 404 in the log)");
    assert!(
        code == 1
            && stdout.contains(&finding)
            && stdout.ends_with("errors: 1, warnings: 0, replayed: 2\n"),
        "{stdout}\n{log}"
    );
}

fn visit(port: u16) {
    for url in VISITS {
        assert_eq!(Client::connect(([127, 0, 0, 1], port).into()).get(url).status, 404);
    }
}

fn written(log: &Path) -> String {
    let read = || fs::read_to_string(log).unwrap_or_default();
    eventually("the visits are logged", || read().matches('\n').count() == VISITS.len());
    read()
}

#[test]
fn json_that_nginx_wrote_is_read_whichever_variables_it_has() {
    for fields in [
        r#""request_uri":"$request_uri","uri":"$uri","status":$status"#,
        r#""request":"$request","status":"$status""#,
        r#""method":"$request_method","uri":"$uri","args":"$args","status":"$status""#,
    ] {
        let config = format!(
            r#"log_format j escape=json '{{"host":"$host","scheme":"$scheme",{fields}}}';
               server {{ listen 127.0.0.1:PORT; access_log DIR/access j; return 404; }}"#
        );
        let nginx = Peer::nginx(&config, &[]);
        visit(nginx.address.port());
        loses_only("http://h.example/x?y=\"", &written(&nginx.path("access")));
    }
}

#[test]
fn the_log_that_caddy_wrote_is_read() {
    let (home, port) = (TempDir::new().unwrap(), free_port());
    let config = format!(
        "{{\n admin off\n}}\nhttp://:{port} {{\n bind 127.0.0.1\n log {{\n output file access\n }}\n respond 404\n}}\n"
    );
    fs::write(home.path().join("Caddyfile"), config).unwrap();
    let mut caddy = Command::new("/usr/bin/caddy");
    caddy.arg("run").env_clear().env("HOME", home.path()).current_dir(home.path());
    let _caddy = Process::listening(&mut caddy, port);
    visit(port);
    loses_only("http://h.example/x?y=\"", &written(&home.path().join("access")));
}

#[test]
fn the_lines_that_haproxy_sent_to_syslog_are_read() {
    for option in ["httplog", "httpslog", "httplog clf"] {
        let syslog = UdpSocket::bind("127.0.0.1:0").unwrap();
        syslog.set_read_timeout(Some(TIMEOUT)).unwrap();
        let config = format!(
            "frontend in\n mode http\n bind 127.0.0.1:PORT\n log {} local0\n option {option}\n option dontlognull\n \
             capture request header Host len 64\n http-request return status 404\n",
            syslog.local_addr().unwrap()
        );
        let haproxy = Peer::start("/usr/sbin/haproxy", &["-db", "-f"], &config, &[]);
        visit(haproxy.address.port());
        let lines = VISITS.map(|_| {
            let mut line = [0; 2048];
            let length = syslog.recv(&mut line).unwrap();
            String::from_utf8_lossy(&line[..length]).into_owned()
        });
        loses_only("/x?y=%22", &lines.concat());
    }
}

#[test]
fn the_logs_of_traefik_alb_cloudfront_and_iis_are_read() {
    let traefik = r#"{"DownstreamStatus":404,"RequestHost":"h.example","RequestMethod":"GET","RequestPath":"PATH?QUERY","RequestScheme":"https"}"#;
    let alb = r#"h2 2030-01-01T00:00:00.000000Z app/lb/1 192.0.2.1:4000 10.0.0.1:80 0.000 0.001 0.000 404 404 34 366 "GET https://h.example:443PATH?QUERY HTTP/2.0" "curl/8" - -"#;
    let cloudfront = "#Version: 1.0\n#Fields: date x-edge-location cs-method cs(Host) cs-uri-stem sc-status cs-uri-query x-host-header\n";
    let iis = "#Software: IIS\r\n#Fields: date cs-method cs-uri-stem cs-uri-query s-port cs-host sc-status\r\n";
    for (header, line, path, query) in [
        ("", traefik, "/a%20b", r"c=1\u0026d=%22"),
        ("", alb, "/a%20b", "c=1&d=%22"),
        (
            cloudfront,
            "2030-01-01\tFRA2\tGET\td1.cloudfront.net\tPATH\t404\tQUERY\th.example",
            "/a%2520b",
            "c=1&d=%2522",
        ),
        (iis, "2030-01-01 GET PATH QUERY 443 h.example 404\r", "/a+b", "c=1&d=%22"),
    ] {
        let line = |path, query| line.replace("PATH", path).replace("QUERY", query);
        let log = format!("{header}{}\n{}\n", line(path, query), line("/x", "y"));
        loses_only("https://h.example/x?y", &log);
    }
}

#[test]
fn a_file_fails_if_most_of_its_lines_cannot_be_read() {
    let log =
        |readable: usize, others| "/a%20b?c=1&d=%22\n".repeat(readable) + &"words\n".repeat(others);
    let Output { code, stdout, .. } = replay(&log(1, 50));
    assert!(
        code == 1 && stdout.contains("log:2: error") && stdout.contains("50 of 51"),
        "{stdout}"
    );
    assert!(replay(&log(50, 50)).ok().contains("log:51: warning"));
}
