//! Startup, health checks, metrics and shutdown.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    os::unix::process::CommandExt,
    time::Instant,
};

use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};

use crate::support::{Client, Daemon, Hopd, TIMEOUT, eventually, on_both_drivers};

#[test]
fn sigterm_lets_a_request_under_way_finish() {
    on_both_drivers(|hopd| {
        let mut daemon = hopd.workers(2).links("l.csv", "a,/1").start();
        let [mut idle, mut busy] = [(); 2].map(|()| daemon.connect());
        idle.get("/a");
        busy.send("GET /a HTTP/1.1\r\nHost: h\r\n\r\nGET /a HTTP/1.1\r\n").response();
        daemon.signal(Signal::TERM);
        eventually("the listener closes", || TcpStream::connect(daemon.address).is_err());
        assert_eq!(Client::connect(daemon.admin).get("/readyz").status, 503);
        assert!(idle.is_closed());
        let last = busy.send("Host: h\r\n\r\n").response();
        assert_eq!((last.status, last.header("connection")), (302, Some("close")));
        assert!(daemon.wait().success());
    });
}

#[test]
fn sigterm_waits_for_a_visitor_who_has_only_connected() {
    on_both_drivers(|hopd| {
        let daemon = hopd.links("l.csv", "a,/1").start();
        let mut silent = daemon.connect();
        daemon.signal(Signal::TERM);
        eventually("it drains", || daemon.get("/readyz").status == 503);
        assert_eq!(silent.get("/a").summary(), "302 /1");
    });
}

/// Tells a daemon to stop while its backlog has more requests than it can answer before it notices.
pub fn stop_with_a_backlog(daemon: &Daemon) -> Vec<Client> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    daemon.freeze();
    let mut clients = Vec::from_iter((0..3500).map(|_| daemon.connect()));
    for client in &mut clients {
        client.send("GET /a HTTP/1.1\r\nHost: h\r\nConnection: close\r\n\r\n");
    }
    daemon.signal(Signal::TERM);
    daemon.signal(Signal::CONT);
    clients
}

#[test]
fn sigterm_answers_a_backlog_that_exceeds_the_connection_limit() {
    on_both_drivers(|hopd| {
        let daemon =
            hopd.workers(1).args(["--max-connections", "64"]).links("l.csv", "a,/1").start();
        for mut client in stop_with_a_backlog(&daemon) {
            assert_eq!(client.response().summary(), "302 /1");
        }
    });
}

#[test]
fn a_second_daemon_on_the_same_address_is_refused() {
    let first = Hopd::new().workers(2).links("l.csv", "a,/first").start();
    let address = first.address.to_string();
    let second = Hopd::new().links("l.csv", "a,/second").args(["--listen", &address]).run();
    assert_eq!(second.code, 1);
    assert!(second.stderr.contains(&format!("cannot listen on {address}: Address already in use")));
    first.answers(&[("/a", "302 /first")]);
}

#[test]
fn each_worker_is_pinned_and_takes_connections() {
    let daemon = Hopd::new().workers(4).links("l.csv", "a,/1").start();
    let cpu = &daemon.serving["cores"].as_str().unwrap()[1..].split(',').next().unwrap();
    let threads = fs::read_dir(format!("/proc/{}/task", daemon.pid())).unwrap();
    let statuses =
        threads.filter_map(|thread| fs::read_to_string(thread.unwrap().path().join("status")).ok());
    let workers: Vec<_> = statuses.filter(|status| status.contains("Name:\tworker-")).collect();
    assert_eq!(workers.len(), 4);
    assert!(workers.iter().all(|status| status.contains(&format!("Cpus_allowed_list:\t{cpu}\n"))));
    assert!((0..100).all(|_| daemon.get("/a").status == 302));
}

#[test]
#[ignore = "needs io_uring"]
fn io_uring_is_the_default() {
    assert_eq!(Hopd::new().links("l.csv", "a,/1").start().serving["driver"], "io_uring");
}

#[test]
fn epoll_serves_where_a_sandbox_blocks_io_uring() {
    use libc::*;
    let step = |code: u32, k: u32, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, SYS_io_uring_setup as u32, 1),
        step(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM as u32, 0),
        step(BPF_RET | BPF_K, SECCOMP_RET_ALLOW, 0),
    ];
    let mut hopd = Hopd::new().links("l.csv", "a,/1");
    // SAFETY: two system calls between fork and exec, with a program that outlives them.
    #[expect(unsafe_code)]
    unsafe {
        hopd.command.pre_exec(move || {
            let program = sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
            prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
            prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program);
            Ok(())
        });
    }
    let daemon = hopd.start();
    assert_eq!(daemon.serving["driver"], "epoll");
    assert!(daemon.log().contains("io_uring is not available"));
    daemon.answers(&[("/a", "302 /1")]);
}

#[test]
fn health_answers_on_every_listener_and_metrics_on_the_admin_one() {
    let daemon =
        Hopd::new().workers(4).links("l.csv", "source,target,forward_path\n/,/x,true").start();
    for address in [daemon.address, daemon.admin] {
        assert!(
            ["/healthz", "/readyz"]
                .iter()
                .all(|path| Client::connect(address).get(path).status == 200)
        );
    }
    daemon.answers(&[("/metrics", "302 /x/metrics")]);
}

#[test]
fn metrics_add_up_over_the_workers() {
    let daemon = Hopd::new().workers(4).links("l.csv", "a,/1").start();
    let mut clients: Vec<_> = (0..20).map(|_| daemon.connect()).collect();
    for client in &mut clients {
        assert_eq!(["/a", "/a", "/x"].map(|path| client.get(path).status), [302, 302, 404]);
    }
    assert_eq!(daemon.metric("answers_total{outcome=\"redirect\",tier=\"file\"}"), 40.0);
    assert_eq!(daemon.metric("answers_total{outcome=\"not_found\""), 20.0);
    assert_eq!(daemon.metric("connections_open"), 20.0);
    eventually("all are timed", || {
        daemon.metric("answer_duration_seconds_bucket{le=\"+Inf\"}") == 60.0
    });
    clients.clear();
    eventually("all are closed", || daemon.metric("connections_open") == 0.0);
    assert_eq!(daemon.metric("connections_accepted_total"), 20.0);
}

#[test]
fn sigterm_ends_listening_while_visitors_keep_coming() {
    on_both_drivers(|hopd| {
        let mut daemon =
            hopd.workers(1).args(["--request-timeout", "1h"]).links("l.csv", "a,/1").start();
        let (address, give_up) = (daemon.address, Instant::now() + TIMEOUT);
        let visit = || {
            let sent = |_| {
                TcpStream::connect(address).and_then(|mut it| {
                    it.write_all(b"GET /a HTTP/1.1\r\nHost: h\r\nConnection: close\r\n\r\n")
                        .map(|()| it)
                })
            };
            while let Ok(batch) = (0..32).map(sent).collect::<Result<Vec<_>, _>>() {
                for mut it in batch {
                    _ = it.read_to_end(&mut Vec::new());
                }
                assert!(Instant::now() < give_up, "it still listens");
            }
        };
        std::thread::scope(|scope| {
            (0..4).for_each(|_| _ = scope.spawn(visit));
            eventually("the load is on", || daemon.metric("answers_total") > 500.0);
            daemon.signal(Signal::TERM);
        });
        assert!(daemon.wait().success());
    });
}
