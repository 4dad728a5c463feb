//! Reports and the feed take no lock, and are right while links wait to be regrouped.

use serde_json::Value;

use super::{comes_to_give, comes_to_regroup, listed};
use crate::{
    campaigns::{click, column, get, get_as, run, run_all, two_customers},
    console::new_key,
    database::api::with_api,
};

#[test]
fn reads_wait_for_no_lock_and_follow_edits_at_once() {
    let postgres = two_customers();
    run_all(
        &postgres,
        &[
            "link add https://own.example/stays /1 --tags old",
            "link add https://own.example/leaves /1 --tags old",
            "link add https://rival.example/comes /1",
        ],
    );
    let (key, replica) =
        (new_key(&postgres, "own --role viewer --domain own.example"), with_api(&postgres, &[]));
    let urls = ["leaves", "leaves", "leaves", "stays"]
        .map(|it| format!("own.example/{it}?utm_source={it}"));
    click(&replica, &urls.each_ref().map(String::as_str));
    click(&replica, &["rival.example/comes?utm_source=comes"; 2]);

    let lock = postgres.begin("SELECT FROM link_click_totals FOR UPDATE");
    run_all(
        &postgres,
        &[
            "link set https://own.example/leaves --source https://rival.example/l",
            "link set https://rival.example/comes --source https://own.example/c --tag New",
        ],
    );
    let check = || {
        let (mut feed, mut path) = (Vec::new(), "/clicks?limit=1".to_owned());
        for has_more in [true, true, false] {
            let page = get_as(&replica, &key, &path);
            assert_eq!(page["has_more"], has_more);
            feed.push(column(&page["items"], "source"));
            path = format!("/clicks?limit=1&cursor={}", page["next_cursor"].as_str().unwrap());
        }
        assert_eq!(feed, ["own.example/stays", "own.example/c", "own.example/c"]);
        // The first period is made of rollups, and the second mostly of raw clicks.
        for since in ["2d", "5m"] {
            let report = |tag| {
                let report =
                    get_as(&replica, &key, &format!("/stats?since={since}&by=utm_source{tag}"));
                format!("{}; {}", listed(&report["groups"]), listed(&report["links"]))
            };
            assert_eq!(report(""), "comes 2, stays 1; own.example/c 2, own.example/stays 1");
            assert_eq!(report("&tag=old"), "stays 1; own.example/stays 1");
            assert_eq!(report("&tag=NEW"), "comes 2; own.example/c 2");
        }
    };
    comes_to_give(&postgres, "SELECT count(*) FROM pg_locks WHERE NOT granted", "1");
    check();
    drop(lock);
    comes_to_regroup(&postgres);
    check();
}

#[test]
fn a_page_of_a_tenants_feed_reads_none_of_the_others_clicks() {
    let postgres = two_customers();
    run_all(
        &postgres,
        &["link add https://own.example/a /1", "link add https://rival.example/b /1"],
    );
    let key = new_key(&postgres, "own --role viewer --domain own.example");
    postgres.sql(
        "INSERT INTO click_events (id, link_id, occurred_at, latency_us)
         SELECT gen_random_uuid(), id, now() + n * interval '1 microsecond', n FROM generate_series(1, 30000) n
         JOIN links ON alias = CASE WHEN n % 10000 = 0 THEN 'a' ELSE 'b' END",
    );
    let replica = with_api(&postgres, &[]);
    comes_to_give(&postgres, "SELECT count(position) FROM click_events", "30000");
    assert_eq!(get(&replica, "/clicks?limit=2")["has_more"], true);
    replica.stop();

    // A connection reports what it has read by the time that it ends.
    let others = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()";
    postgres.sql("VACUUM ANALYZE click_events");
    comes_to_give(&postgres, others, "0");
    postgres.sql("SELECT pg_stat_reset()");
    let replica = with_api(&postgres, &[]);
    let page: Value = get_as(&replica, &key, "/clicks");
    assert_eq!(column(&page["items"], "latency_us"), "10000 20000 30000");
    replica.stop();
    comes_to_give(&postgres, others, "0");
    let read = "SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_user_tables WHERE relname LIKE 'click_events%'";
    let read: u64 = postgres.sql(read)[0].parse().unwrap();
    assert!((3..100).contains(&read), "{read} rows");
}

#[test]
fn tags_match_in_any_case() {
    let postgres = two_customers();
    run_all(
        &postgres,
        &["link add a /1 --tags Été", "link add b /1 --tags éTÉ,été", "link add c /1 --tags ete"],
    );
    postgres
        .sql("INSERT INTO click_events (id, link_id, occurred_at) SELECT id, id, now() FROM links");
    let check = |clicks: &str| {
        for since in ["2d", "5m"] {
            let report = run(&postgres, &format!("stats --tag ÉTÉ --since {since}"));
            assert!(report.contains(clicks), "{report}");
        }
    };
    check("clicks 2,");
    let replica = with_api(&postgres, &[]);
    click(&replica, &["/a", "/b", "/c"]);
    comes_to_give(&postgres, "SELECT count(position) FROM click_events", "6");
    check("clicks 4,");
}
