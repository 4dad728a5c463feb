//! Streams that wait, flow control, and stopping.

use rustix::process::Signal;

use super::*;
use crate::{
    database::{comes_to_hear, seeded_database},
    origin::{Scripted, answer, configured},
    support::{
        BROWSER, Postgres, drivers, eventually,
        http2::{
            ACK, DATA, END_STREAM, Event, MAX_WINDOW, PING, RST_STREAM, SETTINGS, WINDOW_UPDATE,
            frame,
        },
        on_both_drivers, pause,
    },
};

/// It has no shared tier, so a link's first visit waits for a locked table.
fn patient_replica(postgres: &Postgres, driver: &str) -> Daemon {
    let args = ["--database-timeout", "5m", "--request-timeout", "5m", "--driver", driver];
    let replica =
        postgres.replica().without_shared_tier().links("l.csv", "file,/f").args(args).start();
    comes_to_hear(&replica);
    replica
}

#[test]
fn a_stream_that_waits_for_the_database_or_a_gate_holds_up_no_other() {
    let postgres = seeded_database();
    postgres.sql("UPDATE links SET max_clicks = 1000 WHERE alias = 'b'");
    let browser = [("user-agent", BROWSER.split_once(": ").unwrap().1)];
    for driver in drivers() {
        let replica = patient_replica(&postgres, driver);
        let mut client = connect(&replica);
        for (path, locked) in
            [("/a", "LOCK links"), ("/b", "UPDATE links SET title = 'x' WHERE alias = 'b'")]
        {
            let transaction = postgres.begin(locked);
            let [waiting, cancelled] = [(); 2].map(|()| client.start("GET", path, &browser));
            assert_eq!(client.get("/file").summary(), "302 /f");
            client.send(frame(RST_STREAM, 0, cancelled, &CANCEL.to_be_bytes())).round_trip();
            drop(transaction);
            assert_eq!(client.response(waiting).summary(), "302 /1");
        }
        assert_eq!(replica.metric("requests_total{protocol=\"http2\"}"), 4.0);
    }
}

#[test]
fn a_stream_that_waits_for_an_origin_holds_up_no_other_and_outlasts_the_request_timeout() {
    on_both_drivers(|hopd| {
        let (release, released) = std::sync::mpsc::channel();
        let released = std::sync::Mutex::new(released);
        let origin = Scripted::new(move |target, _, _| {
            if target == "/slow" {
                released.lock().unwrap().recv().unwrap()
            }
            answer(200, "", target)
        });
        let daemon = configured(hopd, &origin.url, "timeout = '5m'")
            .args(["--request-timeout", "500ms"])
            .start();
        let mut client = connect(&daemon);
        let slow = client.start("GET", "/slow", &[]);
        assert_eq!(client.get("/fast").body, "/fast");
        pause(1000);
        release.send(()).unwrap();
        assert_eq!(client.response(slow).body, "/slow");
    });
}

#[test]
fn a_stop_sends_goaway_and_finishes_what_was_accepted() {
    let postgres = seeded_database();
    for driver in drivers() {
        let mut replica = patient_replica(&postgres, driver);
        let [mut idle, mut busy] = [(); 2].map(|()| connect(&replica));
        assert_eq!(idle.get("/file").status, 302);
        let transaction = postgres.begin("LOCK links");
        let waiting = busy.start("GET", "/a", &[]);
        busy.round_trip();
        replica.signal(Signal::TERM);

        assert_eq!(busy.goaway(), (MAX_WINDOW, NO_ERROR));
        let ping =
            busy.wait_for(|it| if let Event::Ping(payload) = it { Some(*payload) } else { None });
        // This stands for a request that was on its way when the GOAWAY was sent.
        let crossed = busy.start("GET", "/file", &[]);
        busy.send(frame(PING, ACK, 0, &ping));
        busy.start("GET", "/file", &[]);
        assert_eq!(busy.goaway(), (crossed, NO_ERROR));
        assert_eq!(busy.response(crossed).status, 302);
        assert_eq!(idle.until_closed(), [Event::GoAway { last_stream: 1, code: NO_ERROR }]);

        drop(transaction);
        assert_eq!(busy.response(waiting).summary(), "302 /1");
        assert_eq!(busy.until_closed(), []);
        assert!(replica.wait().success());
    }
}

#[test]
fn a_client_that_is_slow_with_its_preface_does_not_hold_up_a_stop() {
    on_both_drivers(|hopd| {
        // No timeout ends the connection, or a worker's spinning on it.
        let timeouts = ["--request-timeout", "5m", "--idle-timeout", "5m"];
        let mut daemon = with_links(hopd).workers(1).args(timeouts).start();
        let [mut client, mut other] = [(); 2].map(|()| daemon.connect());
        client.send("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");
        pause(1200);
        client.send([0]);
        assert_eq!(other.get("/a").status, 302);
        daemon.signal(Signal::TERM);
        assert!(other.is_closed(), "the worker does not drain its other connections");
        drop(client);
        assert!(daemon.wait().success());
    });
}

#[test]
fn a_body_is_sent_as_the_window_allows() {
    let page = "0123456789".repeat(10_000);
    let daemon = with_links(Hopd::new()).file("p/404.html", &page).args(["--pages", "p"]).start();
    let mut client = Http2Client::with_window(daemon.address, 10);
    let id = client.start("GET", "/unknown", &[]);
    let initial_window =
        |size: u32| frame(SETTINGS, 0, 0, &[&[0, 4], &size.to_be_bytes()[..]].concat());
    let update = |bytes: u32| frame(WINDOW_UPDATE, 0, id, &bytes.to_be_bytes());
    for (sent, allowed) in [
        (vec![], 10),
        (update(5), 15),
        (initial_window(0), 15),
        (update(11), 16),
        (initial_window(20_000), 20_016),
    ] {
        // Bodies are written after the frames that arrived with the update, so one ping is too few.
        (0..2).for_each(|n| client.send(if n == 0 { &sent[..] } else { &[] }).round_trip());
        assert_eq!(client.data_bytes, allowed);
        assert_eq!(client.get("/a").status, 302);
    }
    assert_eq!(client.send(update(1 << 20)).response(id).body, page);
}

#[test]
fn a_request_is_the_same_however_its_bytes_are_cut() {
    on_both_drivers(|hopd| {
        let daemon = with_links(hopd).start();
        let mut client = connect(&daemon);
        let (id, head) = client.encode_request("POST", "/post?q", &[("expect", "100-continue")]);
        for (frames, expected) in [(head, "100"), (frame(DATA, END_STREAM, id, b"x"), "307 /2?q")] {
            for byte in frames {
                client.send([byte]);
                pause(1);
            }
            assert_eq!(client.response(id).summary(), expected);
        }
        eventually("it is counted", || daemon.metric("answer_duration_seconds_count") == 1.0);
    });
}

#[test]
fn a_location_that_is_longer_than_a_frame_is_continued() {
    let daemon = with_links(Hopd::new()).start();
    let query = "q".repeat(16_370);
    assert_eq!(connect(&daemon).get(&format!("/a?{query}")).summary(), format!("302 /1?{query}"));
}
