//! Clients that send slowly, send nothing or never read, and more clients than there are
//! descriptors for.

use std::{io::Write, os::unix::process::CommandExt, time::Duration};

use rustix::process::{Pid, Resource, Rlimit, prlimit, setrlimit};

use crate::support::{Client, Daemon, Hopd, eventually, on_both_drivers, pause};

fn start(hopd: Hopd) -> Daemon {
    hopd.workers(1).links("l.csv", format!("a,/1\nlong,/{}", "x".repeat(30_000))).start()
}

#[test]
fn trickling_bytes_does_not_extend_the_request_deadline() {
    on_both_drivers(|hopd| {
        let daemon = start(hopd.args(["--request-timeout", "300ms"]));
        let mut client = daemon.connect();
        client.send("GET /a HTTP/1.1\r\nX: ");
        eventually("the slow client is cut off", || client.stream().write_all(b"x").is_err());
        assert_eq!(daemon.metric("connections_cut_total{reason=\"slow\""), 1.0);
    });
}

#[test]
fn silent_and_idle_connections_have_their_own_deadlines() {
    on_both_drivers(|hopd| {
        let daemon = start(hopd.args(["--request-timeout", "200ms", "--idle-timeout", "2s"]));
        let mut idle = daemon.connect();
        idle.get("/a");
        assert!(daemon.connect().is_closed());
        assert_eq!(idle.get("/a").status, 302);
        assert!(idle.is_closed());
    });
}

#[test]
fn a_client_that_never_reads_is_cut_off_and_delays_nobody() {
    on_both_drivers(|hopd| {
        let daemon = start(hopd.args(["--request-timeout", "500ms"]));
        let mut deaf = daemon.connect();
        deaf.send("GET /long HTTP/1.1\r\nHost: h\r\n\r\n".repeat(2000));
        eventually("the deaf client is cut off", || {
            assert_eq!(daemon.get("/a").status, 302);
            daemon.metric("connections_cut_total{reason=\"slow\"") == 1.0
        });
        let answered = daemon.metric("answer_duration_seconds_count");
        assert!(answered < 1500.0, "{answered} answers were buffered for a client that reads none");
    });
}

#[test]
fn a_flood_on_one_connection_does_not_starve_the_others() {
    on_both_drivers(|hopd| {
        let daemon = start(hopd);
        let flood = daemon.connect();
        let [mut reader, mut writer] = [(); 2].map(|()| flood.stream().try_clone().unwrap());
        let requests = "GET /a HTTP/1.1\r\nHost: h\r\n\r\n".repeat(1000);
        std::thread::spawn(move || {
            (0..100_000).try_for_each(|_| writer.write_all(requests.as_bytes()))
        });
        std::thread::spawn(move || std::io::copy(&mut reader, &mut std::io::sink()));
        for _ in 0..10 {
            assert_eq!(daemon.get("/a").status, 302);
        }
        flood.stream().shutdown(std::net::Shutdown::Both).unwrap();
    });
}

#[test]
fn at_the_descriptor_limit_the_longest_idle_goes_first() {
    on_both_drivers(|mut hopd| {
        let limit = Rlimit { current: Some(128), maximum: Some(128) };
        // SAFETY: one system call, which is safe between fork and exec.
        #[expect(unsafe_code)]
        unsafe {
            hopd.command.pre_exec(move || Ok(setrlimit(Resource::Nofile, limit)?));
        }
        let daemon = start(hopd);
        let mut regular = daemon.connect();
        let mut crowd = Vec::new();
        for _ in 0..200 {
            let mut client = daemon.connect();
            assert_eq!([client.get("/a").status, regular.get("/a").status], [302, 302]);
            crowd.push(client);
        }
        assert!(crowd[0].is_closed());
        assert_eq!(crowd[199].get("/a").status, 302);
        assert!(daemon.metric("connections_open") <= 65.0);
    });
}

#[test]
fn running_out_of_descriptors_neither_spins_nor_stops_the_worker() {
    on_both_drivers(|hopd| {
        let daemon = start(hopd);
        let pid = Pid::from_raw(daemon.pid() as i32);
        let none = Rlimit { current: Some(3), maximum: Some(1024) };
        prlimit(pid, Resource::Nofile, none).unwrap();
        let mut waiting = daemon.connect();
        let before = daemon.cpu_time();
        pause(500);
        assert!(daemon.cpu_time() - before < Duration::from_millis(200));
        prlimit(pid, Resource::Nofile, Rlimit { current: Some(1024), ..none }).unwrap();
        assert_eq!(waiting.get("/a").status, 302);
    });
}

#[test]
fn silent_admin_connections_cannot_use_up_the_descriptors() {
    let daemon = start(Hopd::new());
    let mut silent: Vec<_> = (0..600).map(|_| Client::connect(daemon.admin)).collect();
    assert!(silent[..80].iter_mut().all(|it| it.response().status == 408 && it.is_closed()));
    assert_eq!(daemon.metric("file_entries"), 2.0);
}
