//! `--busy-poll`: a worker that does not sleep, and still does all that a sleeping one does.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};

use crate::{
    database::{comes_to_hear, seeded_database},
    http3::raw::{Outcome, RawClient},
    support::{Certificates, Daemon, Hopd, drivers, eventually, on_both_drivers},
};

/// How often the worker has gone to sleep.
fn sleeps(daemon: &Daemon) -> u64 {
    sleeps_of(daemon, "worker-0")
}

fn sleeps_of(daemon: &Daemon, thread: &str) -> u64 {
    let status = fs::read_to_string(daemon.thread(thread).join("status")).unwrap();
    let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
    count.unwrap().trim().parse().unwrap()
}

fn cpu_seconds(daemon: &Daemon) -> f64 {
    let times = fs::read_to_string(daemon.thread("worker-0").join("schedstat")).unwrap();
    times.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9
}

/// Waits until the worker has used a tenth of a second of CPU without sleeping once.
#[track_caller]
fn comes_to_poll(daemon: &Daemon, mut meanwhile: impl FnMut()) {
    let mut since = (sleeps(daemon), cpu_seconds(daemon));
    eventually("the worker polls", || {
        meanwhile();
        let now = (sleeps(daemon), cpu_seconds(daemon));
        if now.0 != since.0 {
            since = now;
        }
        now.1 > since.1 + 0.1
    });
}

#[track_caller]
fn comes_to_sleep(daemon: &Daemon) {
    let before = sleeps(daemon);
    eventually("the worker sleeps", || sleeps(daemon) > before + 3);
}

#[test]
fn a_worker_that_always_polls_answers_times_out_and_stops_and_is_not_counted_as_busy() {
    on_both_drivers(|hopd| {
        let hopd = hopd.links("l.csv", "a,/b").with_quic(&Certificates::for_names(&["s.example"]));
        let daemon =
            hopd.workers(1).args(["--busy-poll", "always", "--idle-timeout", "300ms"]).start();
        let mut idle = daemon.connect();
        assert_eq!(idle.get("/a").summary(), "302 /b");
        assert_eq!(RawClient::connect(&daemon).get("/a"), Outcome::Status(302));
        eventually("the idle connections are closed", || daemon.metric("connections_open") == 0.0);

        let times = || [daemon.metric("worker_busy_seconds_total"), cpu_seconds(&daemon)];
        let before = times();
        comes_to_poll(&daemon, || ());
        comes_to_poll(&daemon, || ());
        let after = times();
        assert!(
            before[0] > 0.0 && after[0] - before[0] < (after[1] - before[1]) / 2.0,
            "{before:?} {after:?}"
        );
        daemon.stop();
    });
}

#[test]
fn a_polling_worker_hears_of_edits_and_gets_its_lookups() {
    let postgres = seeded_database();
    for driver in drivers() {
        let hopd =
            Hopd::new().workers(1).env("HOPD_DATABASE_URL", &postgres.url()).without_shared_tier();
        let replica = hopd.args(["--busy-poll", "always", "--driver", driver]).start();
        comes_to_hear(&replica);
        assert_eq!(replica.get("/a").status, 302);
        postgres.sql(&format!("UPDATE links SET primary_url = '/{driver}' WHERE alias = 'a'"));
        replica.comes_to_answer("/a", &format!("302 /{driver}"));
    }
}

#[test]
fn a_worker_polls_for_the_given_time_after_a_visitor_and_then_sleeps() {
    on_both_drivers(|hopd| {
        let daemon = hopd.links("l.csv", "a,/b").workers(1).args(["--busy-poll", "200ms"]).start();
        comes_to_sleep(&daemon);
        comes_to_poll(&daemon, || assert_eq!(daemon.get("/a").status, 302));
        comes_to_sleep(&daemon);
    });
}

#[test]
fn a_worker_sleeps_by_default_once_it_has_made_its_keys() {
    on_both_drivers(|hopd| {
        let hopd = hopd.links("l.csv", "a,/b").with_quic(&Certificates::for_names(&["s.example"]));
        let daemon = hopd.workers(1).start();
        assert_eq!(RawClient::connect(&daemon).get("/a"), Outcome::Status(302));
        comes_to_sleep(&daemon);
    });
}

#[test]
fn the_reloader_does_not_wake_while_no_file_changes() {
    let daemon = Hopd::new().links("l.csv", "a,/b").workers(1).start();
    eventually("it sleeps through a dozen of the worker's ticks", || {
        let before = sleeps_of(&daemon, "reloader");
        (0..4).for_each(|_| comes_to_sleep(&daemon));
        sleeps_of(&daemon, "reloader") == before
    });
}

#[test]
fn workers_that_poll_on_one_cpu_are_warned_of() {
    let daemon = Hopd::new().links("l.csv", "a,/b").workers(2).args(["--busy-poll", "1ms"]).start();
    daemon.comes_to_log("polling workers share a CPU");
    daemon.comes_to_log("busy_poll");
    assert_eq!(daemon.metric("workers"), 2.0);
}

#[test]
fn a_time_of_zero_turns_polling_off() {
    for off in ["0", "0s", "off"] {
        let daemon = Hopd::new().links("l.csv", "a,/b").args(["--busy-poll", off]).start();
        assert!(!daemon.log().contains("busy_poll"));
    }
}

#[test]
fn a_time_without_its_unit_is_refused() {
    let hopd = Hopd::new().links("l.csv", "a,/b").args(["--busy-poll", "50"]);
    let output = hopd.run();
    assert_eq!(output.code, 2);
    assert!(output.stderr.contains("such as 500ms, 10s or 1h, or always"), "{output:?}");
}

#[test]
fn signals_that_interrupt_a_polling_worker_do_it_no_harm() {
    on_both_drivers(|hopd| {
        let daemon = hopd.links("l.csv", "a,/b").workers(1).args(["--busy-poll", "always"]).start();
        let worker = daemon.thread("worker-0");
        // The kernel gives a signal to the thread whose id is named, if that is running.
        let id = Pid::from_raw(worker.file_name().unwrap().to_str().unwrap().parse().unwrap());
        let mut client = daemon.connect();
        for _ in 0..2000 {
            kill_process(id.unwrap(), Signal::HUP).unwrap();
            assert_eq!(client.get("/a").status, 302);
        }
        drop(client);
        daemon.stop();
    });
}
