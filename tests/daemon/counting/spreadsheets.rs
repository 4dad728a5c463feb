//! The CSV that hopd writes.

use std::{fs, process::Command};

use tempfile::TempDir;

use crate::{
    campaigns::{click, run},
    console::Session,
    database::{
        api::{TOKEN, with_api},
        seeded_database,
    },
    support::Postgres,
};

#[test]
fn a_report_stays_text_at_any_separator_and_its_file_has_a_byte_order_mark() {
    let (postgres, directory) = (seeded_database(), TempDir::new().unwrap());
    let replica = with_api(&postgres, &[]);
    click(&replica, &["/a?utm_source=x%3B%3D5%2B5%3B", "/a?utm_source=%C3%A9t%C3%A9"]);
    let csv = "utm_source,clicks,bots\n\"x;'=5+5;\",1,0\nété,1,0";
    assert_eq!(run(&postgres, "stats --by utm_source --csv a"), csv);

    let [named, redirected] = ["named.csv", "redirected.csv"].map(|it| directory.path().join(it));
    run(&postgres, &format!("stats --by utm_source --csv {}", named.display()));
    let mut command = Command::new(env!("CARGO_BIN_EXE_hopd"));
    command.args(["stats", "--by", "utm_source", "--csv", "--database-url", &postgres.url()]);
    assert!(command.stdout(fs::File::create(&redirected).unwrap()).status().unwrap().success());
    let download = Session::sign_in(&replica, TOKEN).get("/reports?by=utm_source&csv=1").body;
    for file in
        [fs::read_to_string(named).unwrap(), fs::read_to_string(redirected).unwrap(), download]
    {
        assert_eq!(file, format!("\u{feff}{csv}\n"));
    }
}

#[test]
fn an_export_stays_text_has_a_byte_order_mark_and_imports_to_the_same_links() {
    let (postgres, directory) = (Postgres::migrated(), TempDir::new().unwrap());
    for (alias, title) in [("a", "été;=1+1"), ("b", "=1;'-2; @3"), ("c", "x;\"=4\"")] {
        postgres.hopd(&["link", "add", alias, "/1?q=;-1", "--title", title]).ok();
    }
    let links =
        || postgres.sql("SELECT concat_ws(' ', alias, primary_url, title) FROM links ORDER BY 1");
    let before = links();
    for name in ["links.csv", "links.tsv"] {
        let path = directory.path().join(name);
        run(&postgres, &format!("export {}", path.display()));
        let file = fs::read_to_string(&path).unwrap();
        assert!(file.starts_with('\u{feff}'), "{file}");
        let mut cells = file.split([',', ';', '\t', '\n']).map(|it| it.trim_matches([' ', '"']));
        assert!(!cells.any(|it| it.starts_with(['=', '-', '@'])), "{file}");
        postgres.sql("DELETE FROM links");
        run(&postgres, &format!("import {}", path.display()));
        assert_eq!(links(), before);
    }
}

#[test]
fn a_link_with_the_name_of_a_file_has_its_report_printed() {
    let (postgres, directory) = (Postgres::migrated(), TempDir::new().unwrap());
    run(&postgres, "link add r.csv /1");
    click(&with_api(&postgres, &[]), &["/r.csv?utm_source=x"]);
    let printed = |name: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_hopd"));
        command.args(["stats", "--by", "utm_source", "--csv", name]);
        command.args(["--database-url", &postgres.url()]).current_dir(&directory);
        let output = command.output().unwrap();
        assert!(output.status.success(), "{output:?}");
        (String::from_utf8(output.stdout).unwrap(), directory.path().join(name).exists())
    };
    assert_eq!(printed("r.csv"), ("utm_source,clicks,bots\nx,1,0\n".into(), false));
    for name in ["other.csv", "./r.csv"] {
        assert_eq!(printed(name), (String::new(), true), "{name}");
    }
}
