//! Rollups as hopd 0.2 wrote them.

use std::fs;

use hopd::{
    database::reports::{Counts, Dimension, Quarter},
    link::Moment,
};
use uuid::Uuid;

use super::{comes_to_give, comes_to_regroup, link_id, listed};
use crate::{
    campaigns::{column, get_as, json_of, run},
    console::new_key,
    database::api::with_api,
    support::Postgres,
};

fn schema_of_0_2() -> Postgres {
    let (postgres, folder) =
        (Postgres::empty(), concat!(env!("CARGO_MANIFEST_DIR"), "/migrations"));
    let mut files = Vec::from_iter(fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()));
    files.sort();
    postgres.sql(
        "CREATE TABLE hopd_migrations (version int PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now());
         INSERT INTO hopd_migrations SELECT generate_series(1, 13)",
    );
    for file in &files[..13] {
        postgres.sql(&format!(
            "SET search_path = public, pg_temp; {}",
            fs::read_to_string(file).unwrap()
        ));
    }
    postgres
}

/// Adds a rollup to each scope of the link `a`. It has two clicks from `first.example` in each of its
/// quarters, and has dropped the referrer of the other three.
fn add_rollups(postgres: &Postgres, minutes: u32, start: &str, quarters: &[&str]) {
    let counts = Counts { clicks: 5, ..Counts::default() };
    let quarters =
        Vec::from_iter(quarters.iter().map(|at| (Quarter::of(Moment::parse(at).unwrap()), counts)));
    let count = quarters.len() as i64;
    let values = [("first.example", 2 * count), ("(other)", 3 * count)];
    let values = values.map(|(name, clicks)| (Dimension::Referrer, name, clicks, 0_i64)).to_vec();
    let packed = postcard::to_stdvec(&(quarters, values)).unwrap();
    let domain = Uuid::new_v5(&Uuid::NAMESPACE_DNS, b"default");
    for scope in [link_id(postgres, "a"), domain, Uuid::new_v5(&domain, b"Spring"), Uuid::max()] {
        let sql = format!(
            "INSERT INTO click_rollups VALUES ('{scope}', '{start}', {minutes}, 5 * {count}, 0, $1)"
        );
        postgres.connect().execute(&sql, &[&packed]).unwrap();
    }
}

#[test]
fn cut_and_missing_rollups_are_counted_again_as_far_as_clicks_remain() {
    let postgres = schema_of_0_2();
    let [gone, partial, whole, next_day] =
        ["01T01:00", "01T02:00", "01T03:00", "02T01:00"].map(|it| format!("2026-01-{it}Z"));
    postgres.sql(&format!(
        "INSERT INTO links (alias, primary_url, tags) VALUES ('a', '/1', '{{Spring}}');
         DELETE FROM hopd_pending_links; SELECT hopd_add_click_month('2026-01-02');
         INSERT INTO link_click_totals SELECT id, 20, 0, now(), '/a', 'default', tags, 20 FROM links;
         INSERT INTO click_events (id, link_id, occurred_at, referrer_host, position, first_visit)
         SELECT gen_random_uuid(), id, at::timestamptz, CASE WHEN n <= 2 THEN 'first.example' ELSE 'late.example' END, row_number() OVER (), 0
         FROM links, (VALUES ('{partial}', 1), ('{whole}', 5), ('{next_day}', 5)) v(at, count), generate_series(1, count) n"
    ));
    for quarter in [&gone, &partial, &whole, &next_day] {
        add_rollups(&postgres, 15, quarter, &[quarter]);
    }
    add_rollups(&postgres, 1440, "2026-01-01T00:00Z", &[&gone, &partial, &whole]);
    add_rollups(&postgres, 1440, "2026-01-02T00:00Z", &[&next_day]);
    postgres.sql(
        "DELETE FROM click_rollups WHERE starts_at >= '2026-01-02T00:00Z' AND scope = (SELECT id FROM links)",
    );
    run(&postgres, "migrate");
    let report = |options: &str| {
        let report = json_of(&postgres, &format!("stats --by referrer --since {options}"));
        format!("{} ± {}", listed(&report["groups"]), report["margins"]["referrer"])
    };
    assert_eq!(report("2026-01-01"), "first.example 8, (other) 12 ± 12");
    assert_eq!(report("2026-01-01 --tag spring"), "first.example 6, (other) 9 ± 9");

    let replica = with_api(&postgres, &[]);
    comes_to_regroup(&postgres);
    comes_to_give(
        &postgres,
        "SELECT EXISTS (TABLE hopd_recount) OR EXISTS (TABLE hopd_days_to_sum)",
        "f",
    );
    for subject in ["", " a", " --host default", " --tag SPRING"] {
        assert_eq!(
            report(&format!("2026-01-01{subject}")),
            "first.example 8, late.example 6, (other) 6 ± 6"
        );
        assert_eq!(
            report(&format!("2026-01-02{subject}")),
            "late.example 3, first.example 2 ± null"
        );
    }
    let scopes =
        "SELECT count(DISTINCT scope) FROM click_rollups WHERE starts_at < '2026-01-02T00:00Z'";
    assert_eq!(postgres.sql(scopes), ["4"]);
    let key = new_key(&postgres, "own --role viewer --domain default");
    assert_eq!(column(&get_as(&replica, &key, "/clicks")["items"], "source"), ["/a"; 11].join(" "));
}
