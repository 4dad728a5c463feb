mod aioquic;
mod client;
mod daemon;
pub mod http2;
mod peer;
mod proxy;
mod servers;
mod translate;
pub mod workbook;

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

pub use client::{Client, Response, over};
pub use daemon::{Daemon, Hopd, Output};
pub use peer::Peer;
use proptest::test_runner::{Config, RngSeed, TestRunner};
pub use proxy::Proxy;
pub use servers::{Certificates, Postgres, Process, Redis, free_port};

/// The timeout for every wait, long enough for a busy machine. No test passes by reaching it.
pub const TIMEOUT: Duration = Duration::from_secs(30);

pub const BROWSER: &str =
    "User-Agent: Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0";

/// Runs the test on io_uring and on epoll.
pub fn on_both_drivers(test: impl Fn(Hopd)) {
    for driver in drivers() {
        println!("on {driver}");
        test(Hopd::new().args(["--driver", driver]));
    }
}

/// The values of `--driver` that work on this machine. `tests/run` reports it if io_uring does not.
pub fn drivers() -> impl Iterator<Item = &'static str> {
    has_io_uring().then_some("io_uring").into_iter().chain(["epoll"])
}

pub fn has_io_uring() -> bool {
    monoio::utils::detect_uring()
}

/// A third party's file from `../shared/data`, which is not part of the repository. A test that calls
/// this is marked `#[ignore = "needs ../shared"]`, and `tests/run` includes it if that exists.
pub fn shared_data(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/data").join(name);
    assert!(path.exists(), "../shared/data/{name} is absent");
    path
}

/// Polls until `holds` returns true, and panics with `what` if that takes longer than [`TIMEOUT`].
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + TIMEOUT;
    while !holds() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Has the kernel kill the child when the spawning thread ends, so that it cannot outlive a test
/// that is killed.
pub fn end_with_this_thread(command: &mut std::process::Command) {
    use std::os::unix::process::CommandExt;

    use rustix::process::{Signal, set_parent_process_death_signal};
    // SAFETY: one system call, which is safe between fork and exec.
    #[expect(unsafe_code)]
    unsafe {
        command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?));
    }
}

/// Runs the test, and the processes that it starts, in a network that has only loopback.
pub fn in_own_network(test: impl FnOnce() + Send) {
    use rustix::thread::{UnshareFlags, unshare_unsafe};
    let isolated = || {
        // SAFETY: only unsharing the table of descriptors is unsafe.
        #[expect(unsafe_code)]
        unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.unwrap();
        let up = std::process::Command::new("ip").args(["link", "set", "lo", "up"]).status();
        assert!(up.unwrap().success());
        test();
    };
    std::thread::scope(|scope| scope.spawn(isolated).join().unwrap());
}

/// Sleeps, either to pace a client or to let a configured lifetime expire. To wait for anything
/// else, use [`eventually`].
pub fn pause(millis: u64) {
    std::thread::sleep(Duration::from_millis(millis));
}

pub fn seeded(cases: u32) -> TestRunner {
    let rng_seed = RngSeed::Fixed(0x686f_7064);
    TestRunner::new(Config { cases, rng_seed, failure_persistence: None, ..Config::default() })
}
