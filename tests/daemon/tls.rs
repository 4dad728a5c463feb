//! TLS and the PROXY protocol, with curl and openssl as the clients.

use std::{
    fs,
    io::Write,
    os::unix::fs::PermissionsExt,
    path::Path,
    process::{Command, Stdio},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use tempfile::TempDir;

use crate::support::{Certificates, Daemon, Hopd, Postgres, eventually, on_both_drivers, pause};

const RULES: &str = "https://s.example/a /secure\nhttp://s.example/a /plain\n/b /any";

pub fn with_tls(hopd: Hopd, flag: &str, own: &Certificates) -> Hopd {
    hopd.file("tls/own.crt", &own.certificate)
        .file("tls/own.key", &own.key)
        .file("trusted.pem", &own.authority)
        .links("_redirects", RULES)
        .args([flag, "127.0.0.1:0", "--tls-dir", "tls"])
}

pub fn second_address(daemon: &Daemon) -> &str {
    daemon.serving["listen"].as_str().unwrap().split(',').nth(1).unwrap()
}

/// Returns one line for each request, with its status and location. The status is 000 if TLS
/// failed.
pub fn curl(daemon: &Daemon, url: &str, args: &[&str]) -> String {
    let mut curl = Command::new("curl");
    curl.args([
        "-q",
        "-s",
        "--noproxy",
        "*",
        "-w",
        "%{stderr}%{http_code} %header{location}\n",
        url,
    ]);
    curl.args(["--connect-to", &format!("::{}", second_address(daemon)), "--cacert"]);
    let output = curl.arg(daemon.path("trusted.pem")).args(args).output().unwrap();
    String::from_utf8(output.stderr).unwrap().trim().into()
}

fn openssl(daemon: &Daemon, args: &[&str], input: &str) -> String {
    let mut openssl = Command::new("openssl");
    openssl.args([
        "s_client",
        "-ign_eof",
        "-servername",
        "s.example",
        "-connect",
        second_address(daemon),
    ]);
    openssl.args(args).current_dir(daemon.path("")).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = openssl.stderr(Stdio::null()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    String::from_utf8_lossy(&child.wait_with_output().unwrap().stdout).into()
}

const LAST_REQUEST: &str = "GET /a HTTP/1.1\r\nHost: s.example\r\nConnection: close\r\n\r\n";

#[test]
fn the_name_chooses_the_certificate_and_rules_see_the_scheme() {
    let (own, wild) =
        (Certificates::for_names(&["s.example"]), Certificates::for_names(&["*.w.example"]));
    on_both_drivers(|hopd| {
        let daemon = with_tls(hopd, "--tls-listen", &own)
            .file("tls/w.example/fullchain.pem", &wild.certificate)
            .file("tls/w.example/privkey.pem", &wild.key)
            .file("wild.pem", &wild.authority)
            .start();
        daemon.answers(&[("s.example/a", "301 /plain")]);
        assert_eq!(curl(&daemon, "https://S.example/a", &[]), "301 /secure");
        assert_eq!(curl(&daemon, "https://s.example/a", &["--tls-max", "1.2"]), "301 /secure");
        let authority = daemon.path("wild.pem");
        assert_eq!(
            curl(&daemon, "https://x.w.example/b", &["--cacert", authority.to_str().unwrap()]),
            "301 /any"
        );
        assert_eq!(curl(&daemon, "https://y.x.w.example/b", &["-k"]), "000");
        assert_eq!(curl(&daemon, "https://127.0.0.1/b", &["-k"]), "301 /any");

        let large = format!("GET /b HTTP/1.1\r\nHost: h\r\nCookie: {}\r\n\r\n", "x".repeat(40_000));
        let many = "GET /b HTTP/1.1\r\nHost: h\r\n\r\n".repeat(300);
        let answers = openssl(&daemon, &["-quiet"], &[&large, &many, LAST_REQUEST].concat());
        assert_eq!(answers.matches("HTTP/1.1 301").count(), 302);
    });
}

#[test]
fn any_worker_resumes_a_session() {
    let daemon =
        with_tls(Hopd::new().workers(4), "--tls-listen", &Certificates::for_names(&["s.example"]))
            .start();
    assert!(openssl(&daemon, &["-sess_out", "session"], LAST_REQUEST).contains("New, TLSv1.3"));
    for _ in 0..12 {
        assert!(
            openssl(&daemon, &["-sess_in", "session"], LAST_REQUEST).contains("Reused, TLSv1.3")
        );
    }
}

fn resumes(daemon: &Daemon, version: &str, session: &Path) -> bool {
    let report = openssl(daemon, &[version, "-sess_in", session.to_str().unwrap()], LAST_REQUEST);
    assert!(report.contains("HTTP/1.1 301"), "{report}");
    report.contains("Reused, TLS")
}

#[test]
fn a_session_survives_a_restart_unless_the_keys_are_damaged() {
    let (own, state) = (Certificates::for_names(&["s.example"]), TempDir::new().unwrap());
    let start = || {
        with_tls(Hopd::new(), "--tls-listen", &own)
            .args(["--state-dir"])
            .args([state.path()])
            .start()
    };
    let (keys, sessions) = (
        state.path().join("ticket-keys"),
        ["-tls1_2", "-tls1_3"].map(|version| (version, state.path().join(version))),
    );
    let first = start();
    for (version, session) in &sessions {
        openssl(&first, &[version, "-sess_out", session.to_str().unwrap()], LAST_REQUEST);
    }
    drop(first);
    assert_eq!(fs::metadata(&keys).unwrap().permissions().mode() & 0o777, 0o600);
    let second = start();
    assert!(sessions.iter().all(|(version, session)| resumes(&second, version, session)));

    fs::write(keys, b"\xff\xff\xffdamaged").unwrap();
    assert!(!resumes(&start(), "-tls1_3", &sessions[1].1));
}

#[test]
fn every_replica_of_a_database_resumes_a_session_and_old_keys_are_deleted() {
    let (own, postgres) = (Certificates::for_names(&["s.example"]), Postgres::migrated());
    postgres.sql("INSERT INTO hopd_ticket_keys VALUES (1, sha256(''))");
    let start = |postgres: &Postgres| with_tls(postgres.replica(), "--tls-listen", &own).start();
    let [first, second] = [(); 2].map(|()| start(&postgres));
    let session = first.path("session");
    eventually("both have read the shared keys", || {
        openssl(&first, &["-sess_out", "session"], LAST_REQUEST);
        resumes(&second, "-tls1_3", &session)
    });
    assert_eq!(postgres.sql("SELECT period FROM hopd_ticket_keys WHERE period = 1"), [""; 0]);
    assert!(!resumes(&start(&Postgres::migrated()), "-tls1_3", &session));
}

#[test]
fn each_cipher_suite_of_tls_1_3_works() {
    let daemon =
        with_tls(Hopd::new(), "--tls-listen", &Certificates::for_names(&["s.example"])).start();
    for suite in
        ["TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256"]
    {
        for (session, outcome) in [("-sess_out", "New"), ("-sess_in", "Reused")] {
            let report =
                openssl(&daemon, &["-ciphersuites", suite, session, "session"], LAST_REQUEST);
            assert!(
                report.contains(&format!("{outcome}, TLSv1.3, Cipher is {suite}"))
                    && report.contains("HTTP/1.1 301"),
                "{report}"
            );
        }
    }
}

#[test]
fn a_certificate_is_swapped_under_load_and_half_a_swap_changes_nothing() {
    let [old, new] = [(); 2].map(|()| Certificates::for_names(&["s.example"]));
    let daemon = with_tls(Hopd::new(), "--tls-listen", &old).start();
    let serves = |it: &Certificates| {
        openssl(&daemon, &[], LAST_REQUEST).contains(it.certificate.lines().nth_back(2).unwrap())
    };
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for _ in (0..300).take_while(|_| !is_over.load(Relaxed)) {
                let answers =
                    curl(&daemon, "https://s.example/b#[1-20]", &["-k", "-H", "Connection: close"]);
                assert_eq!(answers, ["301 /any"; 20].join("\n"));
            }
        });
        fs::write(daemon.path("tls/own.crt"), &new.certificate).unwrap();
        daemon.comes_to_log("its key is another's");
        eventually("a metric shows it", || daemon.metric("tls_failing") == 1.0);
        assert!(serves(&old));
        fs::write(daemon.path("tls/own.key"), &new.key).unwrap();
        eventually("the new certificate is served", || serves(&new));
        is_over.store(true, Relaxed);
    });
    assert_eq!(daemon.metric("tls_failing"), 0.0);
}

#[test]
fn a_dripping_handshake_meets_the_request_deadline() {
    let daemon = with_tls(Hopd::new(), "--tls-listen", &Certificates::new())
        .args(["--request-timeout", "300ms"])
        .start();
    let mut stream = std::net::TcpStream::connect(second_address(&daemon)).unwrap();
    stream.write_all(b"\x16\x03\x01\x3f\x00").unwrap();
    eventually("it is cut off", || {
        pause(50);
        stream.write_all(b"\x01").is_err()
    });
}

#[test]
fn a_listener_that_could_serve_nobody_is_refused() {
    let hopd = |args: &[&str]| Hopd::new().links("l.csv", "a,/b").args(args).run();
    hopd(&["--tls-listen", "127.0.0.1:0"]).fails_saying("needs --acme-email or --tls-dir");
    hopd(&["--tls-listen", "127.0.0.1:0", "--tls-dir", "absent"])
        .fails_saying("cannot read absent");
    hopd(&["--proxy-listen", "127.0.0.1:0"]).fails_saying("needs --trusted-proxy");
}

#[test]
fn a_proxy_header_comes_before_tls_and_only_from_a_trusted_balancer() {
    let own = Certificates::for_names(&["s.example"]);
    for (trusted, answer) in [("127.0.0.1", "301 /secure"), ("192.0.2.1", "000")] {
        let daemon = with_tls(Hopd::new(), "--proxy-tls-listen", &own)
            .args(["--trusted-proxy", trusted])
            .start();
        assert_eq!(curl(&daemon, "https://s.example/a", &["--haproxy-protocol"]), answer);
        assert_eq!(curl(&daemon, "https://s.example/a", &[]), "000");
    }
}

#[test]
fn a_proxy_header_names_the_visitor_however_it_is_cut() {
    let daemon = Hopd::new()
        .links("_redirects", RULES)
        .args(["--proxy-listen", "127.0.0.1:0", "--trusted-proxy", "127.0.0.1"])
        .start();
    let binary = |rest: &[u8]| [b"\r\n\r\n\0\r\nQUIT\n", rest].concat();
    // X-Forwarded-Proto is trusted only if the client address is still the balancer's. So `/plain`
    // shows that the header supplied the visitor's address.
    for (header, answer) in [
        (b"PROXY TCP4 203.0.113.7 192.0.2.1 4000 80\r\n".to_vec(), "301 /plain"),
        (b"PROXY UNKNOWN\r\n".to_vec(), "301 /secure"),
        (binary(b"\x21\x11\x00\x0c\xcb\x00\x71\x07\xc0\x00\x02\x01\x0f\xa0\x00\x50"), "301 /plain"),
        (binary(b"\x21\x11\x00\x14\xcb\x00\x71\x07\xc0\x00\x02\x01\x0f\xa0\x00\x50\x20\x00\x05\x01\0\0\0\0"), "301 /secure"),
        (binary(b"\x20\x00\x00\x00"), "301 /secure"),
        (binary(b"\x20\x11\x00\x00"), "301 /secure"),
        (binary(b"\x20\x21\x00\x02\x01\x02"), "301 /secure"),
    ] {
        for cut in 1..=header.len() {
            let mut client = crate::support::Client::connect(second_address(&daemon).parse().unwrap());
            client.stream().set_nodelay(true).unwrap();
            client.send(&header[..cut]);
            pause(2);
            let response = client.send(&header[cut..]).request("GET", "s.example/a", &["X-Forwarded-Proto: https"], "");
            assert_eq!(response.summary(), answer, "{header:?} cut at {cut}");
        }
    }
}

#[test]
fn directory_layouts_can_be_mixed_and_the_most_recently_issued_certificate_wins() {
    let make = |name: &str, year| {
        let mut parameters = rcgen::CertificateParams::new([name.into()]).unwrap();
        parameters.not_before = rcgen::date_time_ymd(year, 1, 1);
        let key = rcgen::KeyPair::generate().unwrap();
        (parameters.self_signed(&key).unwrap().pem(), key.serialize_pem())
    };
    let mut hopd = with_tls(Hopd::new(), "--tls-listen", &Certificates::new())
        .file("tls/ca.crt", Certificates::new().authority);
    for (chain_file, key_file, name, year) in [
        ("a.pem", "a-key.pem", "a.example", 2021),
        ("z.crt", "z.key", "a.example", 2020),
        ("fullchain.pem", "privkey.pem", "b.example", 2020),
        ("live/c/fullchain.pem", "live/c/privkey.pem", "c.example", 2020),
    ] {
        let (chain, key) = make(name, year);
        hopd = hopd.file(&format!("tls/{chain_file}"), chain).file(&format!("tls/{key_file}"), key);
    }
    let daemon = hopd.start();
    assert_eq!([daemon.metric("tls_certificates"), daemon.metric("tls_failing")], [4.0, 0.0]);
    let renewal = daemon.path("tls/a.pem");
    assert_eq!(
        curl(&daemon, "https://a.example/b", &["--cacert", renewal.to_str().unwrap()]),
        "301 /any"
    );
    assert_eq!(curl(&daemon, "https://d.example/b", &["-k"]), "000");
    assert_eq!(daemon.metric("connections_cut_total{reason=\"tls\"}"), 1.0);

    // One pair is replaced by a file that does not load, so the number of pairs stays the same.
    fs::rename(daemon.path("tls/fullchain.pem"), daemon.path("tls/keyless.crt")).unwrap();
    eventually("it is not served", || curl(&daemon, "https://b.example/b", &["-k"]) == "000");
}

#[test]
fn https_redirect_sends_plain_http_to_the_same_url() {
    let hopd = with_tls(Hopd::new(), "--tls-listen", &Certificates::for_names(&["s.example"]));
    let daemon =
        hopd.env("HOPD_HTTPS_REDIRECT", "yes").args(["--trusted-proxy", "127.0.0.1"]).start();
    let port = second_address(&daemon).rsplit(':').next().unwrap();
    daemon.answers(&[
        ("s.example/a?x=%20&y", "308 https://s.example/a?x=%20&y"),
        ("s.example:80//other.example/é", "308 https://s.example//other.example/%C3%A9"),
        ("s.example:8080/", &format!("308 https://s.example:{port}/")),
        ("s.example/healthz", "200"),
        ("uncertified.example/b", "301 /any"),
        ("s.example/.well-known/acme-challenge/token", "404"),
    ]);
    assert_eq!(daemon.visit("s.example/a", &["X-Forwarded-Proto: https"]).summary(), "301 /secure");
    let through_proxy = daemon.visit("uncertified.example/b", &["X-Forwarded-Proto: http"]);
    assert_eq!(through_proxy.summary(), "308 https://uncertified.example/b");
    assert_eq!(daemon.connect().request("POST", "s.example/a", &[], "x").status, 308);
    assert_eq!(curl(&daemon, "https://s.example/a", &[]), "301 /secure");
}
