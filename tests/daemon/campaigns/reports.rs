//! What reports show, and how.

use serde_json::json;

use super::{click, column, get, json_of, run, send, two_customers};
use crate::{
    database::api::{TOKEN, with_api},
    support::{Postgres, eventually},
};

#[test]
fn utm_values_come_from_the_query_or_the_target_and_stay_text() {
    let postgres = Postgres::migrated();
    run(&postgres, "link add a /1?utm_source=target&utm_medium=mail#utm_campaign=no");
    let replica = with_api(&postgres, &["--click-log", "clicks.jsonl"]);
    let long = format!("/a?utm_campaign=x{}", "%C3%A9".repeat(300));
    click(
        &replica,
        &[
            "/a?utm_source=Spring+Sale",
            "/a?utm_campaign=%3Dcmd()",
            "/a?utm_campaign=%1B%00%FF,%22",
            &long,
        ],
    );
    let groups = |by| column(&get(&replica, &format!("/stats?by={by}"))["groups"], "name");
    assert_eq!([groups("utm_source"), groups("utm_medium")], ["target Spring Sale", "mail"]);
    let csv = format!(
        "utm_campaign,clicks,bots\n(none),1,0\n'=cmd(),1,0\nx{},1,0\n\"���,\"\"\",1,0",
        "é".repeat(49)
    );
    assert_eq!(run(&postgres, "stats a --by utm_campaign --csv"), csv);
    assert_eq!(
        send(&replica, TOKEN, "GET /stats?by=utm_campaign&csv=true", &[], "").body,
        csv + "\n"
    );
    eventually("the log has them", || {
        std::fs::read_to_string(replica.path("clicks.jsonl"))
            .unwrap()
            .contains(r#""utm_source":"Spring Sale""#)
    });
}

#[test]
fn a_breakdown_is_cut_to_its_limit_and_every_click_still_counts() {
    let postgres = Postgres::migrated();
    run(&postgres, "link add a /1");
    let replica = with_api(&postgres, &[]);
    let urls = Vec::from_iter(
        (0..400).map(|n| format!("/a?utm_source={}", if n < 390 { n } else { 999 })),
    );
    click(&replica, &Vec::from_iter(urls.iter().map(String::as_str)));
    let groups = get(&replica, "/stats?by=utm_source&limit=250")["groups"].take();
    let groups = groups.as_array().unwrap();
    assert_eq!(groups.iter().map(|it| it["clicks"].as_u64().unwrap()).sum::<u64>(), 400);
    assert_eq!((groups.len(), &groups[250]["name"]), (251, &json!("(other)")));
    assert_eq!(
        get(&replica, "/stats?by=link&limit=1")["groups"],
        json!([{"name": "/a", "clicks": 400, "bots": 0}])
    );
}

#[test]
fn reports_outlive_the_clicks_and_follow_the_clock_of_a_zone() {
    let postgres = two_customers();
    run(&postgres, "link add a /1");
    postgres.sql(
        "SELECT hopd_add_click_month('2020-10-25');
         INSERT INTO click_events (id, link_id, occurred_at, is_bot, visitor_hash)
         SELECT gen_random_uuid(), id, at::timestamptz, at LIKE '%01:59Z', 'v' FROM links,
             unnest(ARRAY['2020-10-24 18:29Z', '2020-10-24 18:30Z', '2020-10-25 00:30Z', '2020-10-25 01:30Z', '2020-10-25 01:59Z']) at",
    );
    let check = || {
        let csv = |options| run(&postgres, &format!("stats --csv {options}")).replace('\n', " ");
        assert_eq!(
            csv("--since 2020-01-01 --tz Asia/Kolkata"),
            "day,clicks,visitors,bots 2020-10-24,1,1,0 2020-10-25,3,1,1"
        );
        assert_eq!(
            csv("--since 2020-10-25 --tz Europe/London --interval hour"),
            "hour,clicks,visitors,bots 2020-10-25T01:00:00+01:00,1,1,0 2020-10-25T01:00:00+00:00,1,0,1"
        );
        assert_eq!(
            json_of(
                &postgres,
                "stats --since 2020-01-01 --until 25/10/2020 --tz Asia/Kolkata --host default"
            )["clicks"],
            1
        );
    };
    check();
    let _replica = with_api(&postgres, &["--click-retention", "30d"]);
    eventually("the rows are deleted", || {
        postgres.sql("SELECT count(*) FROM click_events") == ["0"]
    });
    check();
    for (options, why) in [
        ("--tz Mars", "time zone"),
        ("--until 40d", "not after"),
        ("--since soon", "7d"),
        ("--host typo.example", "not a domain"),
    ] {
        let output = postgres.hopd(&[&["stats"], &Vec::from_iter(options.split(' '))[..]].concat());
        assert!(output.code != 0 && output.stderr.contains(why), "{output:?}");
    }
}

#[test]
fn clicks_follow_a_link_that_is_moved_or_removed_before_they_are_stored() {
    let postgres = two_customers();
    for alias in ["stays", "secret", "leaves"] {
        run(&postgres, &format!("link add https://rival.example/{alias} /1"));
    }
    let files = "source,target\nhttps://www.rival.example/w,/1\nhttps://*.rival.example/sub,/1";
    let replica = postgres.replica().env("HOPD_ADMIN_TOKEN", TOKEN).links("l.csv", files).start();
    click(
        &replica,
        &[
            "rival.example/stays",
            "rival.example/leaves",
            "www.rival.example/w",
            "a.rival.example/sub",
        ],
    );
    let locker = postgres.begin("LOCK hopd_click_batches");
    assert_eq!(crate::database::gates::browse(&replica, "rival.example/secret"), "302 /1");
    for alias in ["secret", "leaves"] {
        run(
            &postgres,
            &format!(
                "link set https://rival.example/{alias} --tag new --source https://own.example/{}",
                &alias[..1]
            ),
        );
    }
    run(&postgres, "link rm --where-tag new");
    drop(locker);
    eventually("it is stored", || replica.metric("clicks_stored_total") == 5.0);
    let links =
        |subject| column(&get(&replica, &format!("/stats?by=link&{subject}"))["groups"], "name");
    assert_eq!(
        ["tag=new", "host=own.example", "host=default"].map(links),
        ["own.example/l own.example/s", "own.example/l own.example/s", ""]
    );
    let rivals = get(&replica, "/stats?host=rival.example");
    assert_eq!([&rivals["clicks"], &rivals["visitors"]], [3, 1]);
    run(&postgres, "domain erase own.example --yes");
    assert_eq!(get(&replica, "/stats")["visitors"], 1);
    postgres.hopd(&["link", "history", "https://rival.example/secret"]).fails_saying("no link");
}
