use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rustix::process::Signal;

use super::{Scripted, answer, crowd, in_front_of, purge};
use crate::support::{Daemon, eventually, pause};

#[test]
pub fn a_stampede_is_one_fetch_and_hop_by_hop_headers_stay_behind() {
    let origin = Scripted::new(|_, count, _| {
        pause(300);
        answer(
            200,
            "Connection: X-Hop\r\nX-Hop: 1\r\nKeep-Alive: timeout=5\r\nUpgrade: h2c\r\nX-Kept: 1\r\nX-Other: 1\r\nAge: 7\r\nCache-Control: max-age=600\r\n",
            count,
        )
    });
    let names = |rest| {
        let answers = crowd(&in_front_of(&origin.url, rest).start(), "/a", 500);
        assert!(answers.iter().all(|it| it.body == answers[0].body
            && it.header("age").unwrap().parse::<u32>().unwrap() >= 7));
        answers[0].headers.iter().map(|(name, _)| name.to_lowercase()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(names(""), "content-length x-kept x-other cache-control age date");
    assert_eq!(
        names("keep_headers = ['X-Kept', 'X-Hop']"),
        "content-length x-kept cache-control age date"
    );
    assert_eq!(origin.times("/a"), 2);
}

#[test]
fn a_refresh_swaps_the_payload_and_corrects_its_weight() {
    let origin = Scripted::new(|_, count, _| {
        answer(200, "", "x".repeat(if count == 1 { 10 } else { 50_000 }))
    });
    let daemon = in_front_of(&origin.url, "ttl = '10m'\ncoefficient = 0\nbeta = 999.5").start();
    assert_eq!(daemon.get("/a").body.len(), 10);
    eventually("it is swapped", || daemon.get("/a").body.len() == 50_000);
    eventually("each core weighs it anew", || {
        (200_000.0..202_000.0).contains(&daemon.metric("cache_bytes"))
    });
    assert_eq!(daemon.metric("cache_entries"), 4.0);
    assert_eq!(daemon.metric("answers_total{outcome=\"relayed\",tier=\"origin\"}"), 1.0);
}

#[test]
pub fn a_scanner_is_throttled_and_pushes_no_answer_out() {
    let origin = Scripted::new(|target, count, _| {
        answer(if target == "/kept" { 200 } else { 404 }, "", format!("{count:1000}"))
    });
    let hopd = in_front_of(&origin.url, "ttl = '10m'")
        .env("HOPD_CACHE_MEMORY", "64KiB")
        .env("HOPD_THROTTLED_LOOKUPS", "0");
    let daemon = hopd.env("HOPD_NOT_FOUND_TARGET", "/kept").start();
    let mut scanner = daemon.connect();
    scanner.get("/kept");
    let statuses: Vec<_> = (0..200).map(|n| scanner.get(&format!("/{n}")).status).collect();
    assert!(statuses[..60].iter().all(|&it| it == 302) && statuses.contains(&429), "{statuses:?}");
    assert!(origin.heard().len() < 90);
    assert_eq!(scanner.get("/kept").body.trim(), "1");
}

#[test]
pub fn a_purge_takes_a_url_or_a_prefix_and_outdates_a_fetch_under_way() {
    static IS_PURGED: AtomicBool = AtomicBool::new(false);
    let origin = Scripted::new(|target, count, _| {
        eventually("the purge is over", || {
            (target, count) != ("/slow", 1) || IS_PURGED.load(SeqCst)
        });
        answer(200, "", count)
    });
    let daemon = in_front_of(&origin.url, "ttl = '10m'").start();
    let urls = ["/a", "/a?q", "/ab", "/caf%C3%A9/x", "other.example/caf%c3%a9/y"];
    let counts = || urls.map(|url| daemon.get(url).body).concat();
    assert_eq!(counts(), "11111");
    for (query, expected) in [
        ("?url=/a", "22111"),
        ("?prefix=https://S.example/caf%C3%A9/", "22121"),
        ("?prefix=/caf", "22132"),
        ("", "33243"),
    ] {
        assert_eq!((purge(&daemon, query), counts().as_str()), (204, expected), "{query}");
    }
    assert_eq!(purge(&daemon, "?prefix=a"), 422);

    let mut early = daemon.connect();
    early.send("GET /slow HTTP/1.1\r\nHost: s.example\r\n\r\n");
    eventually("it is under way", || origin.times("/slow") == 1);
    purge(&daemon, "?url=/slow");
    IS_PURGED.store(true, SeqCst);
    assert_eq!(
        [daemon.get("/slow").body, early.response().body, early.get("/slow").body],
        ["2", "1", "2"]
    );
}

#[test]
fn the_dump_keeps_answers_unless_purged_or_their_rule_is_gone() {
    let (origin, state) =
        (Scripted::new(|_, count, _| answer(200, "", count)), tempfile::TempDir::new().unwrap());
    let start = |second: &str| {
        let rules = format!(
            "ttl = '10m'\n[[origin]]\nurl = '{}'\npath = '/b'\nttl = '10m'\n{second}",
            origin.url
        );
        in_front_of(&origin.url, &rules)
            .env("HOPD_STATE_DIR", state.path().to_str().unwrap())
            .start()
    };
    let counts = |daemon: &Daemon| ["/a", "/b", "/c"].map(|url| daemon.get(url).body).concat();
    let first = start("");
    assert_eq!(counts(&first), "111");
    first.stop();

    let dump_bytes = || {
        std::fs::read_dir(state.path())
            .unwrap()
            .map(|it| std::fs::read(it.unwrap().path()).unwrap())
            .next()
            .unwrap()
    };
    let mut second = start("key_query = []");
    assert_eq!(second.metric("cache_entries"), 8.0);
    assert_eq!(counts(&second), "121");
    purge(&second, "?url=/c");
    eventually("the dump knows", || dump_bytes().windows(4).any(|it| it == b"EDIT"));
    second.signal(Signal::KILL);
    second.wait();
    assert_eq!(counts(&start("")), "112");
}

#[test]
fn a_large_answer_that_is_asked_for_again_is_admitted_to_a_full_cache() {
    let origin = Scripted::new(|_, _, _| answer(200, "", "x".repeat(60_000)));
    let daemon = in_front_of(&origin.url, "ttl = '10m'").env("HOPD_CACHE_MEMORY", "1MiB").start();
    (0..14).for_each(|n| _ = daemon.get(&format!("/{n}")));
    for _ in 0..6 {
        daemon.get("/hot");
        pause(150);
    }
    assert!(origin.times("/hot") <= 2, "{}", origin.times("/hot"));
}
