//! The manual's recipe for logical replication, run as it is written.

use tempfile::TempDir;

use super::{count, shell, tables};
use crate::{
    database::{comes_to_hear, gates::browse, released::v0_2},
    support::{Postgres, eventually},
};

#[test]
fn the_manuals_recipe_moves_everything_to_another_server() {
    let manual = include_str!("../../../docs/database.md");
    let section = manual.split_once("## Moving to another server").unwrap().1;
    let steps =
        Vec::from_iter(section.split("```sh\n").skip(1).map(|it| it.split_once("```").unwrap().0));
    let [subscribe, switch_over] = steps[..] else { panic!("{steps:?}") };

    let (mut old, new, state) = (v0_2::database(), Postgres::empty(), TempDir::new().unwrap());
    old.hopd(&["migrate"]).ok();
    old.configure(&[("postgresql.auto.conf", "wal_level = logical")]);
    let run = |step| shell(&old, state.path(), &format!("OLD=$URL NEW={}\n{step}", new.url()));
    let start = |postgres: &Postgres| {
        let replica = postgres.replica().args(["--state-dir"]).args([state.path()]).start();
        comes_to_hear(&replica);
        replica
    };
    // A published table refuses UPDATE and DELETE unless its rows can be told apart.
    let keyless = "pg_class c WHERE relnamespace = 'public'::regnamespace AND relkind = 'r' AND relreplident <> 'f'
        AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)";
    assert_eq!(count(&old, keyless), 0);
    let replica = start(&old);
    run(subscribe);

    old.hopd(&["link", "add", "new", "/newer"]).ok();
    old.hopd(&["link", "set", "--where-tag", "news", "--title", "Moved"]).ok();
    old.hopd(&["link", "rm", "docs"]).ok();
    old.sql("SELECT hopd_add_click_month('2099-01-15')");
    old.sql("INSERT INTO click_events (id, link_id, occurred_at) SELECT id, id, '2099-01-15' FROM links WHERE alias = 'new'");
    assert_eq!(browse(&replica, "/turns"), "302 /1");
    eventually("the clicks are copied", || {
        count(&new, "click_events WHERE position IS NOT NULL") == 19
    });
    assert_eq!(count(&new, "click_events_2099_01"), 1);

    run(switch_over);
    assert_eq!(browse(&replica, "/plain"), "302 https://d.example/plain");
    let is_compared = |table: &String| {
        let unlogged = format!("pg_class WHERE relname = '{table}' AND relpersistence = 'u'");
        table != "hopd_migrations" && count(&new, &unlogged) == 0
    };
    for table in tables(&new).into_iter().filter(is_compared) {
        let rows = format!("SELECT t::text FROM {table} t ORDER BY 1");
        assert_eq!(new.sql(&rows), old.sql(&rows), "{table}");
    }

    replica.stop();
    let replica = start(&new);
    eventually("the click of the switch is stored", || count(&new, "click_events") == 20);
    new.hopd(&["link", "set", "new", "--target", "/newer"]).ok();
    replica.comes_to_answer("/new", "302 /newer");
    assert_eq!(browse(&replica, "/turns"), "302 /0");
}
