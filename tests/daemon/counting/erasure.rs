//! `domain erase` reaches every place that holds a click.

use hopd::{
    database::{Click, file_entry_id},
    link::Moment,
};

use super::{Spool, click_on, link_id, listed};
use crate::{
    campaigns::{get, run, run_all, two_customers},
    support::Postgres,
};

const TABLES: [&str; 6] = [
    "click_events",
    "link_click_totals",
    "click_rollups",
    "click_rollup_values",
    "hopd_visitors",
    "hopd_feed",
];

/// The tables whose rows hold `text`, either as text or among their bytes.
fn tables_holding(postgres: &Postgres, text: &str) -> Vec<&'static str> {
    let holds = |table: &&str| {
        let sql = format!(
            "SELECT 1 FROM {table} t WHERE t::text ~ ('{text}|' || encode('{text}', 'hex')) LIMIT 1"
        );
        !postgres.sql(&sql).is_empty()
    };
    TABLES.into_iter().filter(holds).collect()
}

#[test]
fn no_table_keeps_a_value_or_a_visitor_of_an_erased_domain() {
    let (postgres, spool) = (two_customers(), Spool::new());
    run_all(
        &postgres,
        &[
            "link add https://own.example/kept /1 --tags sale",
            "link add https://rival.example/secret /1 --tags sale,secret",
            "link add https://rival.example/by-sql /1",
        ],
    );
    let [kept, secret] = ["kept", "secret"].map(|it| link_id(&postgres, it));
    let (kept, secret) =
        (click_on(kept, "own.example/kept"), click_on(secret, "rival.example/secret"));
    let stranger = Click { visitor_hash: *b"secret visitor..", utm: [Some("secret"); 3], ..secret };
    spool.add([Click { referrer_host: "news.example", ..kept }, secret, stranger]);
    // The domain's rollups and those of all links drop different values of these.
    let names = Vec::from_iter((0..10_600).map(|n| format!("secret{n}.example")));
    spool.add(names.iter().map(|name| Click { referrer_host: name, ..secret }));
    spool.store(&postgres).stop();
    postgres.sql(
        "INSERT INTO click_events (id, link_id, occurred_at, referrer_host) SELECT id, id, now(), 'secret' FROM links WHERE alias = 'by-sql'",
    );
    assert_eq!(tables_holding(&postgres, "secret"), TABLES[..5]);

    run(&postgres, "domain erase rival.example --yes");
    for text in ["secret", "rival"] {
        assert_eq!(tables_holding(&postgres, text), [""; 0]);
    }
    assert_eq!(postgres.sql("SELECT count(DISTINCT scope) FROM click_rollups"), ["4"]);
    assert_eq!(postgres.sql("SELECT length(counted_for) FROM hopd_visitors"), ["16"]);
    let report = get(&spool.store(&postgres), "/stats?by=referrer");
    assert!(listed(&report["groups"]) == "news.example 1" && report.get("margins").is_none());
}

#[test]
fn clicks_that_arrive_after_the_erasure_go_where_their_links_went() {
    let (postgres, spool) = (two_customers(), Spool::new());
    run_all(
        &postgres,
        &[
            "link add https://rival.example/secret /1",
            "link add https://rival.example/rescued /1",
            "link add https://own.example/secret-too /1",
        ],
    );
    let sources = ["rival.example/secret", "rival.example/rescued", "own.example/secret-too"];
    let on_links =
        sources.map(|it| click_on(link_id(&postgres, it.split_once('/').unwrap().1), it));
    let in_file = |source| click_on(file_entry_id(source), source);
    spool.add(
        on_links
            .into_iter()
            .chain(["rival.example/secret.txt", "www.rival.example/secret"].map(in_file)),
    );
    run_all(
        &postgres,
        &[
            "link set https://rival.example/rescued --source https://own.example/rescued",
            "link set https://own.example/secret-too --source https://rival.example/secret-too",
            "domain erase rival.example --yes",
            "domain add rival.example",
        ],
    );
    // A replica that has not heard of the erasure yet goes on serving the link.
    spool.add([Click { at: Moment::now().0, ..on_links[0] }, in_file("rival.example/file")]);
    let report = get(&spool.store(&postgres), "/stats");
    let mut links = Vec::from_iter(listed(&report["links"]).split(", ").map(str::to_owned));
    links.sort();
    assert_eq!(links, ["own.example/rescued 1", "rival.example/file 1"]);
    assert_eq!(tables_holding(&postgres, "secret"), [""; 0]);
}
