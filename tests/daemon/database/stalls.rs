//! Logging, admin calls and best-effort work never hold up visitors.

use std::fs;

use rustix::{
    process::{Resource, Rlimit, Signal, getrlimit, prlimit, setrlimit},
    thread::sched_getaffinity,
};
use serde_json::{Value, json};

use super::{
    api::{TOKEN, call, with_api},
    comes_to_hear,
    gates::{browse, post},
    seeded_database,
};
use crate::support::{BROWSER, Client, Daemon, Hopd, Redis, eventually};

#[test]
fn an_unread_log_holds_up_no_miss_no_edit_and_no_stop() {
    let postgres = seeded_database();
    let replica = postgres.replica().links("l.csv", "f,/1").start();
    comes_to_hear(&replica);
    let unread = replica.leave_log_unread();
    let mut refusals = 0.0;
    while replica.metric("log_lines_dropped_total") == 0.0 {
        let errors: String = (0..1000).map(|n| format!("{n},nowhere-{refusals}\n")).collect();
        fs::write(replica.path("l.csv"), format!("source,target\n{errors}")).unwrap();
        eventually("it is refused", || {
            replica.metric("file_reloads_total{result=\"failed\"") > refusals
        });
        refusals += 1.0;
        assert!(refusals < 100.0, "no line was dropped");
    }

    postgres.sql("UPDATE links SET password_hash = 'plain' WHERE alias = 'b'");
    eventually("the backend has warned", || {
        post(&replica, "/b", "203.0.113.1", "password=x").status == 503
    });
    replica.answers(&[("/a", "302 /1"), ("/readyz", "200")]);
    postgres.sql("UPDATE links SET status = 'disabled'");
    replica.comes_to_answer("/a", "404");
    replica.signal(Signal::TERM);
    eventually("it has ended", || {
        fs::read_to_string(format!("/proc/{}/stat", replica.pid())).unwrap().contains(") Z ")
    });
    drop(unread);
}

#[test]
fn a_warning_that_visitors_cause_is_written_once_and_then_counted() {
    let postgres = seeded_database();
    postgres.sql("UPDATE links SET password_hash = 'plain'");
    let replica = with_api(&postgres, &["--trusted-proxy", "127.0.0.1"]);
    (0..100)
        .for_each(|_| assert_eq!(post(&replica, "/a", "203.0.113.1", "password=x").status, 503));
    let counts = || -> Vec<u64> {
        let count =
            |line| serde_json::from_str::<Value>(line).unwrap()["repeated"].as_u64().unwrap_or(1);
        replica.log().lines().filter(|it| it.contains("password_hash")).map(count).collect()
    };
    eventually("all are accounted for", || counts().iter().sum::<u64>() >= 100);
    assert!(counts().len() < 8, "{:?}", counts());
}

#[test]
#[ignore = "needs ptrace"]
fn readiness_notices_a_stalled_backend() {
    let postgres = seeded_database();
    let replica = with_api(&postgres, &[]);
    let thread: libc::pid_t =
        replica.thread("backend").file_name().unwrap().to_str().unwrap().parse().unwrap();
    // SAFETY: these requests read and write no memory of ours.
    #[expect(unsafe_code)]
    let trace = |request| unsafe { libc::ptrace(request, thread, 0usize, 0usize) } == 0;
    assert!(trace(libc::PTRACE_SEIZE));
    assert!(trace(libc::PTRACE_INTERRUPT));
    let ready = || Client::connect(replica.admin).get("/readyz");
    eventually("it is not ready", || ready().body.contains("stalled"));
    let statuses = [ready().status, replica.get("/readyz").status, replica.get("/healthz").status];
    assert!(trace(libc::PTRACE_DETACH));
    assert_eq!(statuses, [503, 503, 200]);
    replica.comes_to_answer("/readyz", "200");
}

#[test]
fn helpers_take_a_spare_cpu_or_else_give_way_to_the_backend() {
    let allowed = sched_getaffinity(None).unwrap();
    let cpus: Vec<_> =
        (0..1024).filter(|&cpu| allowed.is_set(cpu)).map(|cpu| cpu.to_string()).collect();
    let postgres = seeded_database();
    let start = |workers: &str| {
        Hopd::new()
            .env("HOPD_DATABASE_URL", &postgres.url())
            .args(["--cores", workers, "--backend-core", &cpus[0]])
            .start()
    };
    let place = |replica: &Daemon, name| {
        let read = |file| fs::read_to_string(replica.thread(name).join(file)).unwrap();
        let is_with_backend =
            read("status").contains(&format!("Cpus_allowed_list:\t{}\n", cpus[0]));
        (is_with_backend, read("stat").split(' ').nth(18).unwrap().parse::<i32>().unwrap())
    };
    let (crowded, roomy) = (start(&cpus.join(",")), start(&cpus[0]));
    let (is_pinned, backends_nice) = place(&crowded, "backend");
    assert!(is_pinned && place(&crowded, "worker-0").1 == backends_nice);
    for name in ["admin", "log", "reloader", "dumper", "passwords", "click-writer", "click-shipper"]
    {
        eventually(name, || matches!(place(&crowded, name), (true, nice) if nice > backends_nice));
        eventually(name, || cpus.len() == 1 || !place(&roomy, name).0);
    }
}

#[test]
fn a_report_takes_no_memory_for_each_referrer() {
    let postgres = seeded_database();
    postgres.sql(
        "SELECT hopd_add_click_month(now());
         INSERT INTO click_events (id, link_id, occurred_at, referrer_host)
         SELECT id, id, now(), n % 199990 || '.example' FROM links, generate_series(1, 200000) n WHERE alias = 'a'",
    );
    let replica = with_api(&postgres, &[]);
    let before = replica.peak_memory();
    let (_, report) = call(&replica, "GET", "/stats", Value::Null);
    assert_eq!(
        [&report["clicks"], &report["referrers"][1]],
        [&json!(200_000), &json!({"name": "10.example", "clicks": 2, "bots": 0})]
    );
    assert!(replica.peak_memory() < before + 20);
}

#[test]
fn passwords_are_hashed_one_at_a_time() {
    let postgres = seeded_database();
    let replica = with_api(&postgres, &[]);
    let before = replica.peak_memory();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                assert_eq!(
                    call(&replica, "POST", "/links", json!({"target": "/1", "password": "p"})).0,
                    201
                )
            });
        }
    });
    assert!(replica.peak_memory() < before + 100);
}

#[test]
fn every_call_gets_a_status_however_many_connections_there_are() {
    let postgres = seeded_database();
    let mut hopd = postgres.replica().env("HOPD_ADMIN_TOKEN", TOKEN);
    // With this descriptor limit, the admin listener allows only 20 connections.
    let few = Rlimit { current: Some(512), maximum: Some(512) };
    // SAFETY: one system call, which is safe between fork and exec.
    #[expect(unsafe_code)]
    unsafe {
        std::os::unix::process::CommandExt::pre_exec(&mut hopd.command, move || {
            Ok(setrlimit(Resource::Nofile, few)?)
        })
    };
    let replica = hopd.start();
    let authorization = format!("Authorization: Bearer {TOKEN}");
    let keep_calling = || {
        let mut client = Client::connect(replica.admin);
        for _ in 0..20 {
            let response = client.request("GET", "/api/v1/links/a", &[&authorization], "");
            assert!(matches!(response.status, 200 | 408), "{response:?}");
            if response.header("connection") == Some("close") {
                client = Client::connect(replica.admin);
            }
        }
    };
    std::thread::scope(|scope| (0..64).for_each(|_| _ = scope.spawn(keep_calling)));
}

#[test]
fn a_flood_of_returning_visitor_checks_does_not_block_the_gates() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    prlimit(None, Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    let (postgres, redis) = (seeded_database(), Redis::new());
    postgres
        .hopd(&[
            "link",
            "set",
            "a",
            "--rules",
            r#"[{"when": {"returning": true}, "target": "/again"}]"#,
        ])
        .ok();
    postgres.hopd(&["link", "set", "b", "--max-clicks", "100"]).ok();
    let replica = postgres
        .replica()
        .env("HOPD_REDIS_URL", &redis.url())
        .env("HOPD_REDIS_TIMEOUT", "20s")
        .env("HOPD_REQUEST_TIMEOUT", "5m")
        .start();
    comes_to_hear(&replica);
    replica.answers(&[("/a", "302 /1"), ("/b", "200")]);
    let count = maximum.map_or(8500, |it| 8500.min(it as usize / 2));
    let mut flood: Vec<_> = (0..count).map(|_| replica.connect()).collect();
    redis.signal(Signal::STOP);
    let requests = format!(
        "GET /healthz HTTP/1.1\r\nHost: h\r\n\r\nGET /a HTTP/1.1\r\nHost: h\r\n{BROWSER}\r\n\r\n"
    );
    for it in &mut flood {
        it.send(&requests);
    }
    for it in &mut flood {
        it.response();
    }
    assert_eq!(browse(&replica, "/b"), "302 /1");
    redis.signal(Signal::CONT);
    assert!(flood.iter_mut().all(|it| it.response().status == 302));
}
