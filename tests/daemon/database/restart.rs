//! Restarting from the cache dump, and edits made while no replica is running. The shared tier
//! has a dump and tests of its own.

use std::{fs, os::unix::fs::PermissionsExt};

use tempfile::TempDir;

use super::{
    all_cores_answer,
    api::{TOKEN, comes_to_cache},
    comes_to_hear, seeded_database,
};
use crate::support::{Daemon, Hopd, Postgres, Redis, eventually};

fn with_state(hopd: Hopd, state: &TempDir) -> Hopd {
    hopd.without_shared_tier().args(["--state-dir"]).args([state.path()])
}

fn dump_in(state: &TempDir) -> std::path::PathBuf {
    let mut files = fs::read_dir(state.path()).unwrap().map(|entry| entry.unwrap().path());
    files
        .find(|path| {
            path.to_string_lossy().contains("/cache-")
                && path.extension().is_some_and(|it| it == "dump")
        })
        .unwrap()
}

fn warm(hopd: Hopd) -> Daemon {
    let replica = hopd.start();
    comes_to_hear(&replica);
    replica.answers(&[("/a", "302 /1"), ("/b", "302 /1"), ("/x", "404")]);
    replica
}

#[test]
fn an_edit_made_while_every_replica_is_stopped_is_served() {
    let (postgres, redis) = (seeded_database(), Redis::new());
    let states = [(); 2].map(|()| TempDir::new().unwrap());
    let replica = |state| with_state(postgres.replica().env("HOPD_REDIS_URL", &redis.url()), state);
    let replicas = states.each_ref().map(|state| warm(replica(state)));
    eventually("Redis has it", || !redis.keys("*:/a").is_empty());
    replicas.into_iter().for_each(Daemon::stop);
    postgres.sql("UPDATE links SET primary_url = '/2' WHERE alias = 'a'; INSERT INTO links (alias, primary_url) VALUES ('x', '/3')");

    let without_dump = TempDir::new().unwrap();
    for state in [&without_dump, &states[0], &states[1]] {
        let replica = replica(state).start();
        all_cores_answer(&replica, "/a", "302 /2");
        all_cores_answer(&replica, "/x", "302 /3");
    }
}

#[test]
fn restored_entries_are_checked_in_bulk_before_anyone_asks() {
    let (postgres, state) = (seeded_database(), TempDir::new().unwrap());
    warm(with_state(postgres.replica(), &state)).stop();
    let replica = with_state(postgres.replica(), &state).env("HOPD_ADMIN_TOKEN", TOKEN).start();
    assert_eq!(replica.metric("cache_entries"), 8.0);
    comes_to_hear(&replica);
    comes_to_cache(&replica, "/b", |core| core["state"] == "fresh");
    all_cores_answer(&replica, "/b", "302 /1");
    assert_eq!(replica.metric("answers_total{outcome=\"redirect\",tier=\"postgres\""), 0.0);
}

#[test]
fn the_daemon_starts_from_its_dump_while_both_stores_are_down() {
    let (mut postgres, mut redis, state) =
        (seeded_database(), Redis::new(), TempDir::new().unwrap());
    postgres.hopd(&["domain", "add", "closed.example"]).ok();
    let redis_url = redis.url();
    let replica = |postgres: &Postgres| {
        with_state(postgres.replica().env("HOPD_REDIS_URL", &redis_url), &state)
    };
    warm(replica(&postgres)).stop();
    assert_eq!(fs::metadata(dump_in(&state)).unwrap().permissions().mode() & 0o777, 0o600);
    postgres.kill();
    redis.kill();

    replica(&postgres).args(["--outage-limit", "1ms"]).start().answers(&[("/a", "503")]);
    let elsewhere = replica(&postgres).env("HOPD_DATABASE_URL", &(postgres.url() + "2")).start();
    elsewhere.answers(&[("/a", "503")]);

    replica(&postgres).start().stop();
    let daemon = replica(&postgres).start();
    all_cores_answer(&daemon, "/a", "302 /1");
    daemon.answers(&[("/x", "503"), ("closed.example/a", "404")]);
    postgres.start();
    daemon.comes_to_answer("/x", "404");
}

#[test]
fn after_a_crash_the_dump_does_not_bring_back_an_edit_that_was_heard() {
    let (mut postgres, state) = (seeded_database(), TempDir::new().unwrap());
    warm(with_state(postgres.replica(), &state)).stop();
    let dump = || fs::read(dump_in(&state)).unwrap();
    let replica = with_state(postgres.replica(), &state).start();
    comes_to_hear(&replica);
    postgres.sql("DELETE FROM links WHERE alias = 'a'");
    postgres.hopd(&["domain", "add", "closed.example"]).ok();
    eventually("the dump knows", || dump().windows(14).any(|text| text == b"closed.example"));
    drop(replica);
    postgres.kill();
    with_state(postgres.replica(), &state).start().answers(&[
        ("/a", "503"),
        ("/b", "302 /1"),
        ("closed.example/b", "404"),
    ]);
}

#[test]
fn a_dump_cut_in_any_section_names_it_and_costs_only_a_colder_start() {
    let (postgres, state) = (seeded_database(), TempDir::new().unwrap());
    warm(with_state(postgres.replica(), &state)).stop();
    let path = dump_in(&state);
    let whole = [fs::read(&path).unwrap(), b"EDIT\0\0\0\0".to_vec()].concat();
    let sections = ["HEAD", "LINK", "DONE", "EDIT"].map(|name| {
        let at = whole.windows(4).position(|window| window == name.as_bytes()).unwrap();
        (at + 6, format!("its {name} section is damaged"))
    });
    for (len, message) in [(3, "it is not a dump".to_owned())].into_iter().chain(sections) {
        for _replica in 0..2 {
            fs::write(&path, &whole[..len]).unwrap();
            let replica = with_state(postgres.replica(), &state).start();
            assert!(replica.log().contains(&message), "{message}");
            assert_eq!(replica.metric("cache_entries"), 0.0);
            all_cores_answer(&replica, "/a", "302 /1");
        }
    }
}

#[test]
fn with_no_dump_and_no_database_files_serve_but_the_replica_is_not_ready() {
    let mut postgres = seeded_database();
    postgres.kill();
    let files = "file,/f\nhttps://old.example/file,/g";
    let replica = postgres.replica().links("l.csv", files).start();
    replica.answers(&[("/file", "302 /f"), ("/a", "503"), ("old.example/a", "503")]);
    let ready = replica.get("/readyz");
    assert!(ready.status == 503 && ready.body.contains(r#""lacks":["domains","links"]"#));
    postgres.start();
    replica.comes_to_answer("/readyz", "200");
    replica.answers(&[("/a", "302 /1"), ("old.example/a", "302 /1")]);
    postgres.kill();
    eventually("it notices", || replica.get("/readyz").body.contains("down"));
    replica.answers(&[("/readyz", "200")]);
}

#[test]
fn a_restart_in_an_outage_is_ready_if_its_dumps_have_links_to_serve() {
    for memory in ["0", "1GiB"] {
        let (mut postgres, state) = (seeded_database(), TempDir::new().unwrap());
        let hopd = |postgres: &Postgres| {
            with_state(postgres.replica(), &state).env("HOPD_SHARED_MEMORY", memory)
        };
        let first = warm(hopd(&postgres));
        eventually("the tier is loaded", || {
            memory == "0" || first.metric("shared_complete") == 1.0
        });
        first.stop();
        postgres.kill();
        hopd(&postgres).start().answers(&[("/readyz", "200"), ("/a", "302 /1")]);
        let too_late = hopd(&postgres).env("HOPD_OUTAGE_LIMIT", "1ms").start();
        too_late.answers(&[("/readyz", "503"), ("/a", "503")]);
    }
}

#[test]
fn a_dump_that_cannot_be_kept_current_is_not_trusted() {
    for modes in [[0o500, 0o400], [0o500, 0o600], [0o700, 0o400]] {
        let (mut postgres, state) = (seeded_database(), TempDir::new().unwrap());
        warm(with_state(postgres.replica(), &state)).stop();
        for (path, mode) in [state.path().to_owned(), dump_in(&state)].iter().zip(modes) {
            fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
        }
        postgres.sql("UPDATE links SET status = 'disabled'");
        postgres.kill();
        let replica = with_state(postgres.replica(), &state).bound_by_permissions().start();
        replica.answers(&[("/a", "503")]);
        replica.comes_to_log("cannot be kept current");
        fs::set_permissions(state.path(), fs::Permissions::from_mode(0o700)).unwrap();
    }
}
