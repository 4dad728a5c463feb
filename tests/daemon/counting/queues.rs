//! No link, click or segment keeps the others from being stored.

use std::{fs, iter::repeat_n};

use hopd::database::Click;
use uuid::Uuid;

use super::{Spool, click_on, comes_to_give, comes_to_regroup, link_id, listed};
use crate::{
    campaigns::{click, get, two_customers},
    database::{api::with_api, seeded_database},
    support::{Daemon, eventually},
};

const ROWS: &str = "SELECT count(*) FROM click_events";

#[test]
fn links_with_any_tags_are_counted_under_each_without_a_rollup_for_each() {
    let postgres = two_customers();
    postgres.sql(
        "INSERT INTO links (alias, primary_url, tags) VALUES ('few', '/1', '{t7}'), ('nested', '/1', '{{T7,b},{c,NULL}}'),
             ('many', '/1', ARRAY(SELECT 't' || n FROM generate_series(1, 2500) n)),
             ('long', '/1', ARRAY['t7', repeat('x', 100000)])",
    );
    let replica = with_api(&postgres, &[]);
    let urls = Vec::from_iter((0..1000).map(|n| format!("/many?utm_source={n}")));
    let others = ["/few", "/nested", "/nested", "/long", "/long", "/long"];
    click(&replica, &Vec::from_iter(urls.iter().map(String::as_str).chain(others)));
    let tagged = |tag| {
        let report = get(&replica, &format!("/stats?tag={tag}"));
        format!("{}: {}", report["clicks"], listed(&report["links"]))
    };
    assert_eq!(tagged("t7"), "1006: /many 1000, /long 3, /nested 2, /few 1");
    assert_eq!(tagged("t2500"), "1000: /many 1000");
    assert_eq!(postgres.sql("SELECT count(DISTINCT scope) FROM click_rollups"), ["9"]);

    postgres.sql(
        "UPDATE links SET tags = '{t7}' WHERE alias = 'many';
         UPDATE links SET tags = '{1,2,3,4,5,6,7,8,t7}' WHERE alias = 'few'; UPDATE links SET tags = '{}' WHERE alias = 'long'",
    );
    let expected = ["1003: /many 1000, /nested 2, /few 1", "0: "];
    assert_eq!(["t7", "t2500"].map(tagged), expected);
    comes_to_regroup(&postgres);
    assert_eq!(["t7", "t2500"].map(tagged), expected);
}

#[test]
fn a_refused_click_waits_alone_until_postgres_takes_it() {
    let (postgres, spool) = (seeded_database(), Spool::new());
    postgres.sql("ALTER TABLE click_events ADD CONSTRAINT picky CHECK (referrer_host <> 'bad')");
    let (a, b) = (link_id(&postgres, "a"), link_id(&postgres, "b"));
    let bad = Click { referrer_host: "bad", ..click_on(a, "/a") };
    spool.add(repeat_n(click_on(a, "/a"), 20).chain([bad]).chain(repeat_n(click_on(b, "/b"), 20)));
    spool.add([click_on(b, "/b")]);
    let replica = spool.start(&postgres);
    comes_to_give(&postgres, ROWS, "41");
    replica.comes_to_log("picky");
    click(&replica, &["/b"]);
    replica.stop();

    postgres.sql("ALTER TABLE click_events DROP CONSTRAINT picky");
    let replica = spool.store(&postgres);
    assert_eq!(postgres.sql(ROWS), ["43"]);
    assert_eq!(listed(&get(&replica, "/stats")["links"]), "/b 22, /a 21");
    assert_eq!(postgres.sql("SELECT count(*) FROM hopd_unfinished_batches"), ["0"]);
}

#[test]
fn a_locked_total_holds_up_only_its_own_link() {
    let (postgres, spool) = (seeded_database(), Spool::new());
    let [a, b] = [click_on(link_id(&postgres, "a"), "/a"), click_on(link_id(&postgres, "b"), "/b")];
    spool.add([a, b]);
    spool.store(&postgres).stop();
    let lock = postgres.begin("SELECT FROM link_click_totals WHERE source = '/a' FOR UPDATE");
    spool.add([a, b].repeat(500));
    spool.add([a]);
    spool.add([b]);
    let replica = spool.start(&postgres);
    comes_to_give(&postgres, ROWS, "503");
    replica.comes_to_log("is locked");
    drop(lock);
    comes_to_give(&postgres, ROWS, "1004");
    assert_eq!(listed(&get(&replica, "/stats")["links"]), "/a 502, /b 502");
}

#[test]
fn only_a_segment_that_is_partly_stored_keeps_its_record() {
    let postgres = seeded_database();
    postgres.sql(
        "INSERT INTO hopd_unfinished_batches VALUES (gen_random_uuid(), 1, ''), (gen_random_uuid(), 2, 'x')",
    );
    let _replica = with_api(&postgres, &["--click-retention", "90d"]);
    comes_to_give(&postgres, "SELECT sum(earlier_attempts) FROM hopd_unfinished_batches", "2");
}

#[test]
fn clicks_are_stored_and_counted_while_a_long_history_follows_its_tags() {
    let (postgres, spool) = (seeded_database(), Spool::new());
    postgres.sql("UPDATE links SET tags = '{a1,a2,a3,a4,a5,a6,a7,a8}'");
    let a = click_on(link_id(&postgres, "a"), "/a");
    let earlier = |n: i64| Click { at: a.at - n * 900_000_000, referrer_host: "old.example", ..a };
    spool.add((1..=1300).map(earlier).chain([click_on(link_id(&postgres, "b"), "/b")]));
    let replica = spool.store(&postgres);
    // The second step fails, so the move stays half finished.
    postgres.sql(
        "CREATE FUNCTION halt() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             IF OLD.scope IN (SELECT copy FROM hopd_moves) AND EXISTS (TABLE halted) THEN RAISE 'halted'; END IF;
             RETURN OLD; END $$;
         CREATE VIEW halted AS SELECT FROM click_rollups
             WHERE scope = (SELECT copy FROM hopd_moves LIMIT 1) HAVING count(*) < 600;
         CREATE TRIGGER halt BEFORE DELETE ON click_rollups FOR EACH ROW EXECUTE FUNCTION halt();
         UPDATE links SET tags = '{b1,b2,b3,b4,b5,b6,b7,b8}' WHERE alias = 'a'",
    );
    replica.comes_to_log("halted");
    click(&replica, &["/a", "/b"]);
    let tagged = |tag| {
        let report = get(&replica, &format!("/stats?tag={tag}"));
        format!("{}: {}", report["clicks"], listed(&report["referrers"]))
    };
    let expected = ["2: ", "1301: old.example 1300"];
    assert_eq!(["a1", "b8"].map(tagged), expected);

    postgres.sql("DROP FUNCTION halt CASCADE");
    eventually("the move is finished", || {
        postgres.sql("UPDATE hopd_pending_links SET retry_at = NULL WHERE retry_at IS NOT NULL");
        postgres.sql("SELECT count(*) FROM hopd_moves") == ["0"]
    });
    assert_eq!(["a1", "b8"].map(tagged), expected);
    assert_eq!(postgres.sql("SELECT count(DISTINCT scope) FROM click_rollups"), ["20"]);
}

#[test]
fn a_segment_that_takes_too_long_is_stored_in_parts() {
    let (postgres, spool) = (seeded_database(), Spool::new());
    postgres.sql(
        "CREATE FUNCTION time_out() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             IF (SELECT count(*) FROM added) > 30 THEN RAISE query_canceled; END IF; RETURN NULL; END $$;
         CREATE TRIGGER time_out AFTER INSERT ON click_events REFERENCING NEW TABLE AS added
             FOR EACH STATEMENT EXECUTE FUNCTION time_out()",
    );
    spool.add(repeat_n(click_on(link_id(&postgres, "a"), "/a"), 100));
    let replica = spool.store(&postgres);
    assert_eq!(postgres.sql(ROWS), ["100"]);
    assert_eq!(get(&replica, "/stats")["clicks"], 100);
    assert_eq!(replica.metric("clicks_stored_total"), 100.0);
}

#[test]
fn a_segment_that_cannot_be_read_is_kept_and_passed() {
    let (postgres, spool) = (seeded_database(), Spool::new());
    let unreadable = spool.0.path().join(format!("clicks/{}.clicks", Uuid::now_v7()));
    fs::create_dir(&unreadable).unwrap();
    spool.add([click_on(link_id(&postgres, "a"), "/a")]);
    let _replica = spool.start(&postgres);
    comes_to_give(&postgres, ROWS, "1");
    assert!(unreadable.exists());
}

#[test]
fn no_row_added_by_sql_stops_the_backlog() {
    let postgres = seeded_database();
    postgres.sql(
        "CREATE TABLE click_events_far PARTITION OF click_events FOR VALUES FROM (MINVALUE) TO ('2000-01-01');
         INSERT INTO click_events (id, link_id, occurred_at) SELECT id, id, '-infinity' FROM links;
         INSERT INTO click_events (id, link_id, occurred_at, referrer_host, visitor_hash)
         SELECT id, id, now(), noise, noise::bytea FROM links, (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 9000) n) t(noise)",
    );
    let replica = with_api(&postgres, &[]);
    let before = get(&replica, "/stats")["referrers"].take();
    comes_to_give(&postgres, "SELECT count(position) FROM click_events", "2");
    assert!(before[0]["clicks"] == 2 && get(&replica, "/stats")["referrers"] == before);
}

#[test]
fn memory_is_given_back_after_a_backlog() {
    let (postgres, spool) = (seeded_database(), Spool::new());
    let names =
        Vec::from_iter((0..12_000).map(|n| (Uuid::from_u128(n % 3000), format!("{n}.example"))));
    spool.add(
        names.iter().map(|(id, name)| Click { referrer_host: name, ..click_on(*id, "/gone") }),
    );
    let resident_kib = |replica: &Daemon| {
        let status = fs::read_to_string(format!("/proc/{}/status", replica.pid())).unwrap();
        let line = status.lines().find(|it| it.starts_with("RssAnon")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()
    };
    let idle = with_api(&postgres, &[]);
    click(&idle, &["/a"]);
    let busy = spool.store(&postgres);
    eventually("it has little more than an idle replica", || {
        resident_kib(&busy) < resident_kib(&idle) + 2048
    });
}
