//! An upload is imported exactly once.

use std::net::Shutdown;

use super::{Session, encoded, hidden, two_customers};
use crate::{
    database::api::{TOKEN, with_api},
    support::{Client, Postgres, Response, eventually},
};

/// Uploads 50 rows with no source, each of which would be a new link at every import.
fn upload(session: &Session) -> String {
    hidden(&session.upload("l.csv", format!("target\n{}", "/new\n".repeat(50))), "id").into()
}

fn confirm(session: &Session, id: &str) -> Response {
    session.post("/upload/confirm", &[("id", id), ("name", "l.csv")])
}

fn imported(postgres: &Postgres) -> String {
    postgres.sql("SELECT count(*) FROM links WHERE primary_url = '/new'").remove(0)
}

const WAITING: &str =
    "FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query ~ 'links|hopd_answers'";

fn come_to_wait(postgres: &Postgres, count: usize) {
    eventually("the imports wait", || {
        postgres.sql(&format!("SELECT pid {WAITING}")).len() == count
    });
}

#[test]
fn two_confirmations_at_once_import_once_and_both_get_the_result() {
    let postgres = two_customers();
    let replicas = [(); 2].map(|()| with_api(&postgres, &[]));
    let session = Session::sign_in(&replicas[0], TOKEN);
    let id = &upload(&session);
    let locked = postgres.begin("LOCK links IN SHARE MODE");
    let mut pages = std::thread::scope(|threads| {
        let sessions = replicas.each_ref().map(|it| session.on(it));
        let confirming = sessions.map(|it| threads.spawn(move || confirm(&it, id)));
        come_to_wait(&postgres, 2);
        drop(locked);
        confirming.map(|it| it.join().unwrap())
    });
    pages.sort_by_key(|it| it.status);
    assert_eq!(pages.each_ref().map(|it| it.body.contains("imported already")), [false, true]);
    assert_eq!(imported(&postgres), "50");
    for page in pages {
        let result = page.body.split_once("id=\"result\" href=\"").unwrap().1;
        assert_eq!(session.get(result.split('"').next().unwrap()).body.lines().count(), 51);
    }

    let replaced = upload(&session);
    upload(&session);
    assert!(confirm(&session, id).body.contains("imported already"));
    assert!(confirm(&session, &replaced).body.contains("Nothing was imported"));
    assert_eq!(imported(&postgres), "50");
}

#[test]
fn after_a_lost_connection_to_the_browser_or_the_database_a_retry_imports() {
    let postgres = two_customers();
    let replica = with_api(&postgres, &[]);
    let session = Session::sign_in(&replica, TOKEN);
    let id = upload(&session);
    let locked = postgres.begin("LOCK links IN SHARE MODE");

    let (body, mut browser) =
        (encoded(&[("id", &id), ("name", "l.csv")]), Client::connect(replica.admin));
    browser.send(format!(
        "POST /upload/confirm HTTP/1.1\r\nHost: h\r\nOrigin: http://h\r\nCookie: {}\r\n\
         Content-Type: application/x-www-form-urlencoded\r\nContent-Length: {}\r\n\r\n{body}",
        session.cookie,
        body.len()
    ));
    come_to_wait(&postgres, 1);
    browser.stream().shutdown(Shutdown::Both).unwrap();
    come_to_wait(&postgres, 0);

    std::thread::scope(|threads| {
        let confirming = threads.spawn(|| confirm(&session, &id));
        come_to_wait(&postgres, 1);
        postgres.sql(&format!("SELECT pg_terminate_backend(pid) {WAITING}"));
        assert_eq!(confirming.join().unwrap().status, 503);
    });
    drop(locked);
    assert_eq!(imported(&postgres), "0");
    assert_eq!(confirm(&session, &id).status, 200);
    assert_eq!(imported(&postgres), "50");
}
