//! Runs the recipe in docs/clickhouse.md as it is written, and compares its queries with `hopd stats`.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

use serde_json::{Value, json};

use super::{api::with_api, seeded_database};
use crate::support::{BROWSER, eventually};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn the_recipe_loads_each_click_once_and_its_queries_agree_with_stats() {
    let postgres = seeded_database();
    postgres.hopd(&["link", "set", "b", "--state", "disabled"]).ok();
    let replica =
        with_api(&postgres, &["--click-log", "clicks.jsonl", "--trusted-proxy", "127.0.0.1"]);
    for n in 0..60 {
        let url =
            ["/a", "/a?utm_source=mail", "/b?utm_source=%27%22%5C%C3%A9", "/a?utm_source=mail"]
                [n % 4];
        replica.visit(
            url,
            &[
                if n % 5 == 0 { "User-Agent: curl/8" } else { BROWSER },
                &format!("X-Forwarded-For: 192.0.2.{}", n % 7),
            ],
        );
    }
    let (directory, log) = (replica.path(""), replica.path("clicks.jsonl"));
    eventually("they are logged and stored", || {
        fs::read_to_string(&log).unwrap().lines().count() == 60
            && replica.metric("clicks_stored_total") == 60.0
    });

    fs::write(&log, fs::read_to_string(&log).unwrap() + "{\"id\":\"cut sh").unwrap();
    fs::write(replica.path("systemctl"), format!("#!/bin/sh\nkill -HUP {}", replica.pid()))
        .unwrap();
    fs::set_permissions(replica.path("systemctl"), fs::Permissions::from_mode(0o755)).unwrap();
    let run = |words: &[&str]| {
        let path = format!(
            "{}:{ROOT}/tests/clickhouse:{ROOT}/target/chdb/bin:/usr/bin:/bin",
            directory.display()
        );
        let output = Command::new(words[0])
            .args(&words[1..])
            .env("PATH", path)
            .env("CLICKHOUSE_DATA", replica.path("data"))
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        Value::from_iter(
            String::from_utf8(output.stdout)
                .unwrap()
                .lines()
                .filter_map(|it| serde_json::from_str::<Value>(it).ok()),
        )
    };
    let blocks = Vec::from_iter(
        include_str!("../../../docs/clickhouse.md")
            .split("```")
            .skip(1)
            .step_by(2)
            .map(|it| it.split_once('\n').unwrap().1),
    );
    let [_, script, queries @ ..] = &blocks[..] else { panic!("{blocks:?}") };
    let script = script.replace("/var/log/hopd", directory.to_str().unwrap());
    run(&["clickhouse-client", "--queries-file", &format!("{ROOT}/packaging/clickhouse.sql")]);
    // The second run is cut short before it removes the file that it has loaded.
    for script in [&script, &script.replace("rm -f", "exit 0;"), &script] {
        eventually("hopd has a log", || log.exists());
        run(&["sh", "-c", script]);
    }

    let stats = postgres.hopd(&["stats", "--by", "utm_source", "--json"]).json();
    let totals = json!([{"clicks": 48, "visitors": stats["visitors"], "bots": stats["bots"], "refused": stats["refused"]}]);
    let answers =
        Vec::from_iter(queries.iter().map(|sql| run(&["clickhouse-client", "--query", sql])));
    assert_eq!(answers, [totals, stats["days"].clone(), stats["groups"].clone()]);
}
