use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::symlink,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use rustix::process::Signal;

use crate::support::{Daemon, Hopd, eventually, on_both_drivers, pause};

fn replace(daemon: &Daemon, name: &str, contents: &str) {
    fs::write(daemon.path("next"), contents).unwrap();
    fs::rename(daemon.path("next"), daemon.path(name)).unwrap();
}

fn repoint(daemon: &Daemon, name: &str, target: &str) {
    symlink(target, daemon.path("next")).unwrap();
    fs::rename(daemon.path("next"), daemon.path(name)).unwrap();
}

#[test]
fn each_way_of_saving_a_file_is_noticed() {
    let daemon = Hopd::new().links("l.csv", "a,/1").start();
    let path = daemon.path("l.csv");
    fs::write(&path, "a,/in-place").unwrap();
    daemon.comes_to_answer("/a", "302 /in-place");
    replace(&daemon, "l.csv", "a,/renamed");
    daemon.comes_to_answer("/a", "302 /renamed");
    fs::rename(&path, daemon.path("l.csv~")).unwrap();
    fs::write(&path, "a,/editor").unwrap();
    daemon.comes_to_answer("/a", "302 /editor");
    fs::remove_file(&path).unwrap();
    fs::hard_link(daemon.path("l.csv~"), &path).unwrap();
    daemon.comes_to_answer("/a", "302 /renamed");
    fs::write(daemon.path("l.csv~"), "a,/other-name").unwrap();
    daemon.comes_to_answer("/a", "302 /other-name");
}

#[test]
fn a_symlink_swapped_anywhere_on_the_path_is_noticed() {
    let hopd = Hopd::new().file("v1/l.csv", "a,/1").file("v2/l.csv", "a,/2").file("v3.csv", "a,/3");
    symlink("v1", hopd.path("current")).unwrap();
    symlink("current/l.csv", hopd.path("l.csv")).unwrap();
    let daemon = hopd.args(["--links", "l.csv"]).start();
    repoint(&daemon, "current", "v2");
    daemon.comes_to_answer("/a", "302 /2");
    replace(&daemon, "v2/l.csv", "a,/edited");
    daemon.comes_to_answer("/a", "302 /edited");
    fs::remove_dir_all(daemon.path("v2")).unwrap();
    fs::create_dir(daemon.path("v2")).unwrap();
    fs::write(daemon.path("v2/l.csv"), "a,/recreated").unwrap();
    daemon.comes_to_answer("/a", "302 /recreated");
    repoint(&daemon, "l.csv", daemon.path("v3.csv").to_str().unwrap());
    daemon.comes_to_answer("/a", "302 /3");
}

#[test]
fn sighup_reads_the_files_again() {
    let daemon = Hopd::new().links("l.csv", "a,/1").start();
    daemon.signal(Signal::HUP);
    eventually("a reload", || daemon.metric("file_reloads_total{result=\"ok\"") == 1.0);
}

#[test]
fn a_file_is_not_read_until_its_writer_closes_it() {
    let daemon = Hopd::new().links("l.csv", "a,/1\nb,/1").links("other.csv", "c,/1").start();
    let mut writer = File::create(daemon.path("l.csv")).unwrap();
    writer.write_all(b"a,/2\n").unwrap();
    drop(File::options().append(true).open(daemon.path("l.csv")).unwrap());
    daemon.signal(Signal::HUP);
    replace(&daemon, "other.csv", "c,/2");
    daemon.comes_to_answer("/c", "302 /2");
    daemon.comes_to_log("still being written");
    daemon.answers(&[("/a", "302 /1"), ("/b", "302 /1")]);
    writer.write_all(b"b,/2\n").unwrap();
    drop(writer);
    daemon.comes_to_answer("/b", "302 /2");
}

#[test]
fn a_change_of_time_alone_does_not_stall_reloading() {
    let daemon = Hopd::new().links("l.csv", "a,/1").start();
    replace(&daemon, "l.csv", "a,/2");
    File::open(daemon.path("l.csv")).unwrap().set_modified(std::time::SystemTime::now()).unwrap();
    daemon.comes_to_answer("/a", "302 /2");
}

#[test]
fn a_busy_file_in_the_same_directory_does_not_stall_reloading() {
    let daemon = Hopd::new().links("l.csv", "a,/1").start();
    let mut neighbour = File::create(daemon.path("access.log")).unwrap();
    replace(&daemon, "l.csv", "a,/2");
    File::open(daemon.path("l.csv")).unwrap().set_modified(std::time::SystemTime::now()).unwrap();
    eventually("the edit is served", || {
        neighbour.write_all(b".").unwrap();
        daemon.get("/a").summary() == "302 /2"
    });
}

#[test]
fn a_writer_at_work_is_waited_for_at_start() {
    let hopd = Hopd::new().args(["--links", "l.csv"]);
    let mut writer = File::create(hopd.path("l.csv")).unwrap();
    writer.write_all(b"a,https://d.exa").unwrap();
    std::thread::spawn(move || {
        pause(300);
        writer.write_all(b"mple/").unwrap();
    });
    hopd.start().answers(&[("/a", "302 https://d.example/")]);
}

#[test]
fn a_bad_empty_or_missing_file_leaves_the_last_good_one_serving() {
    let daemon = Hopd::new().links("l.csv", "a,/1").start();
    replace(&daemon, "l.csv", "a,/2\nb,nowhere");
    daemon.comes_to_log("l.csv:2: target");
    fs::write(daemon.path("l.csv"), "").unwrap();
    daemon.comes_to_log("l.csv: holds no links");
    fs::remove_file(daemon.path("l.csv")).unwrap();
    daemon.comes_to_log("l.csv: cannot be read");
    daemon.answers(&[("/a", "302 /1")]);
    assert_eq!(daemon.metric("files_failing"), 1.0);
    fs::write(daemon.path("l.csv"), "a,/3").unwrap();
    daemon.comes_to_answer("/a", "302 /3");
    eventually("the gauge clears", || daemon.metric("files_failing") == 0.0);
}

#[test]
fn reloading_ten_times_a_second_under_load_fails_no_request() {
    let version = |v: u32| (0..500).map(|n| format!("a{n},/{n}/{v}\n")).collect::<String>();
    on_both_drivers(|hopd| {
        let daemon = hopd.workers(4).links("l.csv", version(0)).start();
        let done = AtomicBool::new(false);
        let visit = || {
            let (mut client, mut newest) = (daemon.connect(), 0);
            for n in (0..500).cycle().take(5_000_000).take_while(|_| !done.load(Relaxed)) {
                let answer = client.get(&format!("/a{n}")).summary();
                let seen: u32 =
                    answer.strip_prefix(&format!("302 /{n}/")).expect(&answer).parse().unwrap();
                assert!(seen >= newest, "went back from version {newest} to {seen}");
                newest = seen;
            }
        };
        std::thread::scope(|threads| {
            (0..4).for_each(|_| _ = threads.spawn(visit));
            for v in 1..=30 {
                match v % 2 {
                    0 => replace(&daemon, "l.csv", &version(v)),
                    _ => fs::write(daemon.path("l.csv"), version(v)).unwrap(),
                }
                daemon.comes_to_answer("/a499", &format!("302 /499/{v}"));
            }
            done.store(true, Relaxed);
        });
        daemon.comes_to_answer("/a499", "302 /499/30");
        assert!(daemon.metric("file_reloads_total{result=\"ok\"") >= 10.0);
        assert_eq!(daemon.metric("file_reloads_total{result=\"failed\""), 0.0);
    });
}

#[test]
fn the_last_good_version_outlasts_a_restart() {
    let directory = tempfile::TempDir::new().unwrap();
    let file = directory.path().join("l.csv");
    let hopd = || {
        Hopd::new().args(["--links"]).args([&file]).args(["--state-dir"]).args([directory.path()])
    };
    fs::write(&file, "a,/1").unwrap();
    let daemon = hopd().start();
    fs::write(&file, "a,/2").unwrap();
    eventually("it is reloaded", || daemon.metric("file_reloads_total{result=\"ok\"") == 1.0);
    drop(daemon);

    for (contents, cause) in [
        (Some("a,/3\nb,nowhere"), "l.csv:2: target"),
        (Some(""), "holds no links"),
        (None, "cannot be read"),
    ] {
        contents.map_or_else(|| fs::remove_file(&file), |it| fs::write(&file, it)).unwrap();
        let daemon = hopd().start();
        daemon.answers(&[("/a", "302 /2")]);
        assert!(daemon.log().contains(cause) && daemon.log().contains("last good version"));
        assert_eq!(daemon.metric("files_failing"), 1.0);
    }
    let daemon = hopd().start();
    fs::write(&file, "a,/4").unwrap();
    daemon.comes_to_answer("/a", "302 /4");
    eventually("the alert ends", || daemon.metric("files_failing") == 0.0);
}

#[test]
fn commenting_out_a_files_last_link_takes_it_down() {
    let daemon = Hopd::new().links("1.csv", "a,/1").links("2.csv", "b,/2").start();
    replace(&daemon, "1.csv", "# a,/1\n");
    daemon.comes_to_answer("/a", "404");
    replace(&daemon, "2.csv", "source,target\n");
    eventually("the last links are kept", || daemon.metric("files_failing") == 1.0);
    daemon.answers(&[("/b", "302 /2")]);
}
