//! `hopd migrate` and a restart mend what a restore has lost.

use std::fs;

use hopd::{link::Moment, protocol::tls::TicketKey};
use tempfile::TempDir;

use super::{count, shell};
use crate::{
    database::{comes_to_hear, gates::browse, released::v0_2, seeded_database},
    support::{Certificates, Postgres, eventually},
    tls::with_tls,
};

/// The schema as `pg_dump` gives it, without the lines that differ from run to run.
fn schema_of(postgres: &Postgres) -> String {
    let script = r#"pg_dump --schema-only "$URL" | grep -v '^\\' | sed 's/ NOT VALID//'"#;
    shell(postgres, &std::env::temp_dir(), script)
}

#[test]
fn duplicate_salts_and_ticket_keys_stop_no_replica_and_are_removed() {
    let (postgres, state) = (v0_2::database(), TempDir::new().unwrap());
    let period = TicketKey::oldest_period(Moment::now()) + 2;
    postgres.sql(&format!(
        "ALTER TABLE analytics_salts DROP CONSTRAINT analytics_salts_pkey;
         ALTER TABLE hopd_ticket_keys DROP CONSTRAINT hopd_ticket_keys_pkey;
         INSERT INTO analytics_salts SELECT current_date, sha256(n::text::bytea), now() + '2 days' FROM generate_series(1, 50) n;
         INSERT INTO hopd_ticket_keys SELECT {period}, sha256((n % 9)::text::bytea) FROM generate_series(1, 20000) n"
    ));
    let key =
        |n: u32| TicketKey { period, secret: [n.to_le_bytes(); 8].concat().try_into().unwrap() };
    let file = state.path().join("ticket-keys");
    fs::write(&file, postcard::to_stdvec(&Vec::from_iter((0..40_000).map(key))).unwrap()).unwrap();
    let start = || {
        let hopd = postgres.replica().args(["--state-dir"]).args([state.path()]);
        with_tls(hopd, "--tls-listen", &Certificates::new()).start()
    };
    let rows = || ["analytics_salts", "hopd_ticket_keys"].map(|table| count(&postgres, table));

    let (before, replica) = (rows(), start());
    comes_to_hear(&replica);
    assert_eq!(["/turns", "/unknown"].map(|it| browse(&replica, it)), ["302 /1", "404"]);
    replica.stop();
    assert!(fs::metadata(&file).unwrap().len() < 1000);
    assert_eq!(rows(), before);

    let said = postgres.hopd(&["migrate"]).ok();
    assert!(
        said.contains("analytics_salts_pkey") && said.contains("hopd_ticket_keys_pkey"),
        "{said}"
    );
    assert_eq!(count(&postgres, "analytics_salts WHERE valid_on = current_date"), 1);
    assert_eq!(count(&postgres, &format!("hopd_ticket_keys WHERE period = {period}")), 1);
    let _replica = start();
    eventually("keys are shared again", || {
        count(&postgres, &format!("hopd_ticket_keys WHERE period > {period}")) > 0
    });
}

#[test]
fn every_key_index_and_trigger_is_made_again_whatever_the_version() {
    let drop_all = "DO $$ DECLARE sql text; BEGIN FOR sql IN
        SELECT format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass) FROM pg_trigger WHERE NOT tgisinternal
        UNION ALL SELECT format('ALTER TABLE %s DROP CONSTRAINT IF EXISTS %I CASCADE', conrelid::regclass, conname)
            FROM pg_constraint WHERE connamespace = 'public'::regnamespace AND contype IN ('p', 'u', 'f')
        UNION ALL SELECT format('DROP INDEX IF EXISTS %I', indexname) FROM pg_indexes
            WHERE schemaname = 'public' AND indexdef NOT LIKE '%trgm%' AND tablename !~ '^click_events_'
        LOOP EXECUTE sql; END LOOP; END $$";
    let intact = v0_2::database();
    intact.hopd(&["migrate"]).ok();
    // Spaces are left out, since a trigger's arguments lose their line breaks.
    let normal = |postgres| String::from_iter(schema_of(postgres).split_whitespace());
    let (expected, old) = (normal(&intact), v0_2::database());
    for postgres in [&old, &intact] {
        postgres.sql(drop_all);
        postgres.hopd(&["link", "list"]).fails_saying("is not whole");
        postgres.hopd(&["migrate"]).ok();
        assert!(normal(postgres) == expected, "{}", schema_of(postgres));
        assert!(!postgres.hopd(&["migrate"]).ok().contains("repaired"));
    }
}

#[test]
fn duplicates_of_links_and_counters_are_settled_without_loss() {
    let postgres = seeded_database();
    postgres.sql(
        "UPDATE links SET max_clicks = 2 WHERE alias = 'b';
         ALTER TABLE links DROP CONSTRAINT one_link_for_each_path;
         ALTER TABLE link_click_budget DROP CONSTRAINT link_click_budget_pkey;
         ALTER TABLE link_history DROP CONSTRAINT link_history_pkey;
         INSERT INTO link_history (id, link_id, host, path, link) OVERRIDING SYSTEM VALUE
             SELECT id, link_id, host, path, link FROM link_history;
         INSERT INTO link_click_budget SELECT id, n FROM links, unnest('{1, 2, 0}'::int[]) n WHERE alias = 'b';
         INSERT INTO links (alias, primary_url, created_at) VALUES ('a', '/newer', now() + '1s')",
    );
    postgres.hopd(&["migrate"]).ok();
    let replica = postgres.replica().start();
    comes_to_hear(&replica);
    assert_eq!(["/a", "/b"].map(|it| browse(&replica, it)), ["302 /newer", "410"]);
    assert_eq!(count(&postgres, "link_history WHERE path = '/a' AND deleted_by IS NOT NULL"), 1);
    assert_eq!(count(&postgres, "link_history WHERE path = '/b'"), 2);
}

#[test]
fn what_cannot_be_repaired_is_named() {
    let postgres = seeded_database();
    postgres.sql("ALTER TABLE domains DROP CONSTRAINT domains_hostname_key; INSERT INTO domains (hostname) VALUES ('a.example'), ('a.example')");
    postgres.hopd(&["migrate"]).fails_saying("(hostname)=(a.example)");
    assert_eq!(count(&postgres, "domains"), 3);
    postgres.sql("DROP FUNCTION hopd_attempt");
    postgres.hopd(&["migrate"]).fails_saying("hopd_attempt");
}
