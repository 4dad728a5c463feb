//! All fuzz targets are in one binary, so that it is linked only once. `tests/fuzz/run` runs it.

#![no_main]

mod common;
mod dialects;
mod dump;
mod http2;
mod http3;
mod logs;
mod proxy;
mod requests;
mod responses;
mod snapshots;
mod spool;
#[path = "../daemon/support/workbook.rs"]
mod workbook;

use std::{env, fs, path::Path, sync::LazyLock};

struct Target {
    name: &'static str,
    run: fn(&[u8]),
    /// Seeds are generated, so that the binary ones stay valid when their format changes.
    seeds: fn() -> Vec<Vec<u8>>,
}

/// `tests/fuzz/run` extracts the names from these lines, so keep each target on one line.
const TARGETS: &[Target] = &[
    Target { name: "requests", run: requests::run, seeds: requests::seeds },
    Target { name: "http2", run: http2::run, seeds: http2::seeds },
    Target { name: "http3", run: http3::run, seeds: http3::seeds },
    Target { name: "responses", run: responses::run, seeds: responses::seeds },
    Target { name: "dialects", run: dialects::run, seeds: dialects::seeds },
    Target { name: "snapshots", run: snapshots::run, seeds: snapshots::seeds },
    Target { name: "dump", run: dump::run, seeds: dump::seeds },
    Target { name: "spool", run: spool::run, seeds: spool::seeds },
    Target { name: "proxy", run: proxy::run, seeds: proxy::seeds },
    Target { name: "logs", run: logs::run, seeds: logs::seeds },
];

static CHOSEN: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|it| it.name == name).expect("FUZZ_TARGET should name a target")
});

fn write_seeds() {
    let Some(corpus) = env::var_os("FUZZ_SEED_DIR") else { return };
    for (index, seed) in (CHOSEN.seeds)().iter().enumerate() {
        fs::write(Path::new(&corpus).join(format!("seed-{index}")), seed).unwrap();
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |data: &[u8]| (CHOSEN.run)(data));
