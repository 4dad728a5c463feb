//! Counts by referrer and by UTM value.

use std::iter::repeat_n;

use hopd::database::Click;
use serde_json::json;

use super::{Spool, click_on, comes_to_regroup, link_id, listed};
use crate::{
    campaigns::{click, get, run},
    console::Session,
    database::{
        api::{TOKEN, with_api},
        seeded_database,
    },
};

/// Clicks that have `name` as their referrer and as their UTM source.
fn from<'a>(click: Click<'a>, name: &'a str, count: usize) -> impl Iterator<Item = Click<'a>> {
    repeat_n(Click { referrer_host: name, utm: [Some(name), None, None], ..click }, count)
}

#[test]
fn ten_thousand_values_are_exact_in_every_scope_however_they_arrive() {
    let (postgres, spool) = (seeded_database(), Spool::new());
    postgres.sql("UPDATE links SET tags = '{sale}'");
    let on_a = click_on(link_id(&postgres, "a"), "/a");
    let names = Vec::from_iter((1..10_000).map(|n| format!("{n}.example")));
    for names in names.chunks(3200) {
        spool.add(names.iter().flat_map(|name| from(on_a, name, 2)));
    }
    (0..30).for_each(|_| spool.add(from(on_a, "late.example", 2)));
    let replica = spool.store(&postgres);
    let check = |subject: &str, by: &str| {
        let report = get(&replica, &format!("/stats?{subject}&by={by}&limit=20000"));
        let groups = report["groups"].as_array().unwrap();
        assert_eq!(groups[0], json!({"name": "late.example", "clicks": 60, "bots": 0}));
        assert!(groups.len() == 10_000 && groups[1..].iter().all(|it| it["clicks"] == 2));
        assert!(report.get("margins").is_none() && report["referrers"][0] == groups[0]);
    };
    for subject in ["since=2d", "since=5m", "source=a", "host=default", "tag=sale"] {
        check(subject, "referrer");
        check(subject, "utm_source");
    }

    run(&postgres, "link set a --tags later");
    comes_to_regroup(&postgres);
    check("tag=later", "referrer");
    assert_eq!(get(&replica, "/stats?tag=sale&by=referrer")["groups"], json!([]));
}

#[test]
fn a_flood_loses_no_large_value_and_every_report_gives_its_margin() {
    let (postgres, spool) = (seeded_database(), Spool::new());
    let on_a = click_on(link_id(&postgres, "a"), "/a");
    let names = Vec::from_iter((0..12_600).map(|n| format!("{n}.spam")));
    spool.add(from(on_a, "early.example", 30).chain([on_a]));
    for (index, names) in names.chunks(2100).enumerate() {
        let late = from(on_a, "late.example", if index < 2 { 0 } else { 1 });
        spool.add(names.iter().flat_map(|name| from(on_a, name, 1)).chain(late));
    }
    let replica = spool.store(&postgres);
    let report = get(&replica, "/stats?by=utm_source&limit=20000");
    let groups = report["groups"].as_array().unwrap();
    let count =
        |name| groups.iter().find(|it| it["name"] == name).unwrap()["clicks"].as_i64().unwrap();
    let margin = report["margins"]["utm_source"].as_i64().unwrap();
    assert!(margin == 1 && report["margins"]["referrer"] == margin);
    assert_eq!([count("early.example"), count("(none)")], [30, 1]);
    assert!((4 - margin..=4).contains(&count("late.example")));
    assert_eq!(groups.iter().map(|it| it["clicks"].as_i64().unwrap()).sum::<i64>(), 12_635);
    assert!(groups.len() <= 10_502);

    let says = format!("off by up to {margin}");
    assert!(run(&postgres, "stats").contains(&says));
    assert!(Session::sign_in(&replica, TOKEN).get("/reports").body.contains(&says));
    let csv = format!("referrer,clicks,bots,margin\nearly.example,30,0,{margin}\n");
    assert!(run(&postgres, "stats --by referrer --csv").starts_with(&csv));
}

#[test]
fn utm_values_are_grouped_in_any_case_and_none_passes_for_hopds_own_rows() {
    let postgres = seeded_database();
    let replica = with_api(&postgres, &[]);
    let values = [
        "Spring",
        "spring",
        "SPRING",
        "%C3%89T%C3%89",
        "%C3%A9t%C3%A9",
        "(none)",
        "(other)",
        "%22(none)%22",
        "",
    ];
    for value in values {
        click(&replica, &[&format!("/a?utm_source={value}")]);
    }
    for since in ["2d", "5m"] {
        let groups = |limit| {
            listed(
                &get(&replica, &format!("/stats?by=utm_source&since={since}&limit={limit}"))["groups"],
            )
        };
        assert_eq!(
            groups(9),
            r#"spring 3, été 2, ""(none)"" 1, "(none)" 1, "(other)" 1, (none) 1"#
        );
        assert_eq!(groups(2), "spring 3, été 2, (other) 4");
    }
}

#[test]
fn a_report_of_long_values_takes_bounded_memory() {
    let postgres = seeded_database();
    let replica = with_api(&postgres, &[]);
    click(&replica, &["/a"]);
    // Each day has 10,000 referrers of 252 bytes, with one click each.
    postgres.sql(
        r"INSERT INTO click_rollup_values
          SELECT 'ffffffff-ffff-ffff-ffff-ffffffffffff', date_trunc('day', now(), 'UTC') - day * interval '24 hours', 1440, 1,
              '\x000000904e'::bytea || string_agg('\x01fc01'::bytea || rpad(day || '-' || n, 252, 'a')::bytea || '\x020000', '')
          FROM generate_series(1, 60) day, generate_series(1, 10000) n GROUP BY day",
    );
    let before = replica.peak_memory();
    assert_eq!(get(&replica, "/stats?since=90d")["margins"]["referrer"], 1);
    let taken = replica.peak_memory() - before;
    assert!(taken < 150, "{taken} MiB");
}
