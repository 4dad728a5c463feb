//! Reports from rollups, against the same counts made by Postgres from the raw rows.

use std::fs;

use hopd::{
    database::Click,
    link::{Moment, packing::seal},
};
use serde_json::Value;
use tempfile::TempDir;
use uuid::Uuid;

use super::{get, two_customers};
use crate::{
    database::api::with_api,
    support::{Daemon, Postgres, eventually},
};

const HOSTS: [&str; 3] = ["default", "own.example", "rival.example"];
const ZONES: [&str; 5] =
    ["UTC", "Asia/Kolkata", "Asia/Kathmandu", "Europe/London", "America/St_Johns"];
const FIELDS: [(&str, &str); 4] = [
    ("country", "country"),
    ("referrer", "referrer_host"),
    ("utm_medium", "utm_medium"),
    ("link", "replace(hostname, 'default', '') || '/' || link_id"),
];
const SEGMENTS: usize = 24;
const CLICKS_EACH: usize = 150;

/// A time in the four days around the end of Europe's daylight saving. They are in the future,
/// so that no replica prunes their visitors.
fn some_time(random: &mut fastrand::Rng) -> Moment {
    Moment(Moment::parse("2099-10-23").unwrap().0 + random.i64(0..4 * 86_400_000_000))
}

fn segment(links: &[(Uuid, String)], random: &mut fastrand::Rng) -> Vec<u8> {
    let mut rows = Vec::new();
    for _ in 0..CLICKS_EACH {
        let (link_id, host) = &links[random.usize(..links.len()).min(random.usize(..links.len()))];
        let click = Click {
            link_id: *link_id,
            source: &format!("{}/{link_id}", host.replace("default", "")),
            at: some_time(random).0,
            latency_us: 0,
            status: random.choice([302, 302, 410]).unwrap(),
            visitor_hash: [random.u8(..40); 16],
            country: random.choice([None, Some("DE"), Some("IN")]).unwrap(),
            device: random.choice(["bot", "mobile", "desktop"]).unwrap(),
            browser: "Other",
            os: "Other",
            language: "",
            referrer_host: random.choice(["", "a.example", "b.example"]).unwrap(),
            served_by: None,
            utm: [None, random.choice([None, Some("mail"), Some("sms")]).unwrap(), None],
        };
        postcard::to_io(&(click, click.utm), &mut rows).unwrap();
    }
    [seal(*b"CLK2", &[0; 16]), seal(*b"ROWS", &rows)].concat()
}

#[test]
fn rollups_equal_the_raw_rows_across_crashes_repeats_and_retagging() {
    let (mut random, mut postgres) = (fastrand::Rng::with_seed(21), two_customers());
    postgres.sql("INSERT INTO links (alias, primary_url, domain_id) SELECT n, '/x', id FROM domains, generate_series(1, 10) n");
    let links = postgres.sql("SELECT l.id || hostname FROM links l JOIN domains d ON d.id = domain_id ORDER BY alias, hostname");
    let links =
        Vec::from_iter(links.iter().map(|it| (it[..36].parse().unwrap(), it[36..].to_owned())));
    let segments = Vec::from_iter(
        (0..SEGMENTS)
            .map(|_| (format!("clicks/{}.clicks", Uuid::new_v4()), segment(&links, &mut random))),
    );
    let states = [0, 1].map(|_| TempDir::new().unwrap());
    for it in states.iter() {
        fs::create_dir(it.path().join("clicks")).unwrap();
    }
    let stored = |postgres: &Postgres| {
        postgres.sql("SELECT count(*) FROM hopd_click_batches")[0].parse::<usize>().unwrap()
    };
    for round in 1..=6 {
        // Both replicas get every segment so far, including those that are stored already.
        let replicas = states.each_ref().map(|state| {
            segments[..round * 4]
                .iter()
                .for_each(|(name, bytes)| fs::write(state.path().join(name), bytes).unwrap());
            postgres.replica().args(["--state-dir"]).args([state.path()]).start()
        });
        for (id, _) in &links {
            let tags = random.choice(["{}", "{a}", "{a,b,a}", "{b,NULL}"]).unwrap();
            postgres.sql(&format!(
                "UPDATE links SET tags = '{tags}' WHERE id = '{id}' AND {}",
                random.u8(..4) == 0
            ));
        }
        let enough = if round == 6 { SEGMENTS } else { round * 4 - random.usize(..4) };
        eventually("segments are stored", || stored(&postgres) >= enough);
        if round == 3 {
            postgres.kill();
            postgres.start();
        }
        drop(replicas);
    }
    postgres.sql(
        "INSERT INTO click_events (id, link_id, occurred_at, visitor_hash, country)
         SELECT id, link_id, occurred_at + interval '1 hour', visitor_hash, 'FR' FROM click_events ORDER BY occurred_at LIMIT 200",
    );
    let replica = with_api(&postgres, &[]);
    eventually("all are rolled up", || {
        postgres.sql("SELECT count(position) FROM click_events")
            == [(SEGMENTS * CLICKS_EACH + 200).to_string()]
    });
    (0..60).for_each(|_| compare(&postgres, &replica, &mut random));
}

/// Compares one random report.
fn compare(postgres: &Postgres, replica: &Daemon, random: &mut fastrand::Rng) {
    let (host, tag) = (random.choice(HOSTS).unwrap(), random.choice(["a", "b"]).unwrap());
    let (subject, condition, distinct) = match random.u8(..5) {
        0 => (String::new(), "true".into(), "visitor_hash"),
        1 => (format!("host={host}&"), format!("hostname = '{host}'"), "visitor_hash"),
        2 => (format!("tag={tag}&"), format!("'{tag}' = ANY (tags)"), "visitor_hash, link_id"),
        3 => (
            format!("host={host}&tag={tag}&"),
            format!("hostname = '{host}' AND '{tag}' = ANY (tags)"),
            "visitor_hash, link_id",
        ),
        _ => (
            format!("host={host}&source=2&"),
            format!("hostname = '{host}' AND alias = '2'"),
            "visitor_hash",
        ),
    };
    let clicks = format!(
        "click_events JOIN links l ON l.id = link_id JOIN domains d ON d.id = domain_id WHERE {condition}"
    );
    let visitors = format!(
        "SELECT count(DISTINCT ((occurred_at AT TIME ZONE 'UTC')::date, {distinct})) FROM {clicks} AND NOT is_bot"
    );
    assert_eq!(
        [get(replica, &format!("/stats?{subject}since=2026-01-01"))["visitors"].to_string()],
        *postgres.sql(&visitors),
        "{subject}"
    );

    let (a, b) = (some_time(random), some_time(random));
    let (since, until, zone) =
        (a.min(b).timestamp(), a.max(b).timestamp(), random.choice(ZONES).unwrap());
    let ((by, value), (interval, format)) = (
        random.choice(FIELDS).unwrap(),
        random
            .choice([("day", "YYYY-MM-DD"), ("hour", "YYYY-MM-DD\"T\"HH24:00:00TZH:TZM")])
            .unwrap(),
    );
    let query = format!(
        "/stats?{subject}since={since}&until={until}&tz={zone}&interval={interval}&by={by}"
    );
    let report = get(replica, &query);
    let expected = |name: &str| {
        let mut rows = postgres.sql(&format!(
            "SET timezone = '{zone}'; SELECT concat_ws(' ', {name}, count(*) FILTER (WHERE NOT is_bot), count(*) FILTER (WHERE is_bot))
             FROM {clicks} AND occurred_at >= '{since}' AND occurred_at < '{until}' GROUP BY {name}"
        ));
        rows.sort();
        rows
    };
    let shown = |list: &Value, name: &str| {
        let row =
            |it: &Value| format!("{} {} {}", it[name].as_str().unwrap(), it["clicks"], it["bots"]);
        let mut rows = Vec::from_iter(list.as_array().unwrap().iter().map(row));
        rows.sort();
        rows
    };
    assert_eq!(
        shown(&report[format!("{interval}s")], interval),
        expected(&format!("to_char(occurred_at, '{format}')")),
        "{query}"
    );
    assert_eq!(
        shown(&report["groups"], "name"),
        expected(&format!("coalesce(nullif({value}, ''), '(none)')")),
        "{query}"
    );

    let period =
        format!("{clicks} AND occurred_at >= '{since}' AND occurred_at < '{until}' AND NOT is_bot");
    assert_eq!(
        [report["refused"].to_string()],
        *postgres.sql(&format!("SELECT count(*) FROM {period} AND click_events.status = 410"))
    );
    let top = get(replica, &query.replace(&format!("by={by}"), "by=link&limit=3"))["groups"].take();
    let top = top
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["name"] != "(other)" && it["clicks"] != 0)
        .map(|it| it["clicks"].to_string());
    assert_eq!(
        Vec::from_iter(top),
        postgres.sql(&format!(
            "SELECT count(*) FROM {period} GROUP BY link_id ORDER BY 1 DESC LIMIT 3"
        )),
        "{query}"
    );
}
