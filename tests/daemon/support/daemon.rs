use std::{
    ffi::OsStr,
    fs,
    io::{BufRead, BufReader},
    net::SocketAddr,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, ExitStatus, Stdio},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use hopd::http::Version;
use rustix::{
    process::{Pid, Signal, kill_process},
    thread::{CpuSet, sched_getaffinity},
};
use serde_json::Value;
use tempfile::TempDir;

use super::{Certificates, Client, Response, eventually};

/// Builds a command line for the hopd binary, which runs in a temporary directory of its own.
pub struct Hopd {
    pub command: Command,
    directory: Arc<TempDir>,
}

#[derive(Debug)]
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{self:?}");
        self.stdout
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    #[track_caller]
    pub fn fails_saying(self, message: &str) {
        assert!(self.code == 1 && self.stderr.contains(message), "{message} in {self:?}");
    }
}

impl Hopd {
    /// `hopd serve`, on free ports.
    pub fn new() -> Self {
        Self::call(["serve"])
            .env("HOPD_LISTEN", "127.0.0.1:0")
            .env("HOPD_ADMIN_LISTEN", "127.0.0.1:0")
    }

    pub fn call(args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        let directory = Arc::new(TempDir::new().unwrap());
        let mut command = Command::new(env!("CARGO_BIN_EXE_hopd"));
        command.args(args).current_dir(directory.path()).env_clear().stdin(Stdio::null());
        command.env("HOME", directory.path());
        super::end_with_this_thread(&mut command);
        Self { command, directory }
    }

    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    /// Every link is then looked up in Redis or Postgres, as those that do not fit the tier are.
    pub fn without_shared_tier(self) -> Self {
        self.env("HOPD_SHARED_MEMORY", "0")
    }

    /// Runs `count` workers, all pinned to the same CPU.
    pub fn workers(self, count: usize) -> Self {
        let allowed = sched_getaffinity(None).unwrap();
        let cpu = (0..CpuSet::MAX_CPU).rfind(|&cpu| allowed.is_set(cpu)).unwrap();
        self.args(["--cores", &vec![cpu.to_string(); count].join(",")])
    }

    /// Makes file permissions apply to the process even if the tests run as root.
    pub fn bound_by_permissions(mut self) -> Self {
        use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};
        // SAFETY: one system call, which is safe between fork and exec.
        #[expect(unsafe_code)]
        unsafe {
            self.command.pre_exec(|| {
                _ = remove_capability_from_bounding_set(CapabilitySet::DAC_OVERRIDE);
                Ok(())
            });
        }
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn file(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
        self
    }

    pub fn links(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        self.file(name, contents).args(["--links", name])
    }

    /// Serves HTTP/3 too. The authority's certificate is in `trusted.pem`.
    pub fn with_quic(self, own: &Certificates) -> Self {
        self.file("tls/own.crt", &own.certificate)
            .file("tls/own.key", &own.key)
            .file("trusted.pem", &own.authority)
            .env("HOPD_TLS_DIR", "tls")
            .env("HOPD_QUIC_LISTEN", "127.0.0.1:0")
    }

    pub fn input(self, text: &str) -> Self {
        let mut hopd = self.file("stdin", text);
        hopd.command.stdin(fs::File::open(hopd.path("stdin")).unwrap());
        hopd
    }

    /// Runs a command that is expected to exit by itself.
    pub fn run(mut self) -> Output {
        let [out, err] = ["stdout", "stderr"].map(|name| self.path(name));
        self.command
            .stdout(fs::File::create(&out).unwrap())
            .stderr(fs::File::create(&err).unwrap());
        let code = wait(&mut self.command.spawn().unwrap()).code().unwrap();
        let [stdout, stderr] = [out, err].map(|path| fs::read_to_string(path).unwrap());
        Output { code, stdout, stderr }
    }

    /// Starts the daemon, and waits until it logs that it is serving.
    pub fn start(mut self) -> Daemon {
        let version = super::client::VISITORS_USE.get();
        if version == Version::Http3 {
            self = self.with_quic(&Certificates::for_names(&["s.example"]));
        }
        self.command.env("HOPD_LOG_FORMAT", "json").stderr(Stdio::piped());
        let mut child = self.command.spawn().unwrap();
        let log = Arc::new(Mutex::new(Vec::<String>::new()));
        let (lines, sink) =
            (BufReader::new(child.stderr.take().unwrap()).lines(), Arc::clone(&log));
        let reader = std::thread::spawn(move || {
            lines.for_each(|line| sink.lock().unwrap().push(line.unwrap()))
        });
        let mut serving = None;
        eventually("the daemon serves", || {
            let (ended, log) = (reader.is_finished(), log.lock().unwrap());
            let mut events = log.iter().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            serving = events.find(|event| event["message"] == "serving");
            assert!(serving.is_some() || !ended, "it did not start: {log:#?}");
            serving.is_some()
        });
        let serving = serving.unwrap();
        let address =
            |key: &str| serving[key].as_str().unwrap().split(',').next().unwrap().parse().unwrap();
        let (address, admin) = (address("listen"), address("admin"));

        Daemon { child, version, address, admin, serving, log, directory: self.directory }
    }
}

fn wait(child: &mut Child) -> ExitStatus {
    eventually("the process ends", || child.try_wait().unwrap().is_some());
    child.wait().unwrap()
}

/// A running `hopd serve`. Dropping it kills the process, and fails the test if it logged a panic.
pub struct Daemon {
    child: Child,
    version: Version,
    pub address: SocketAddr,
    pub admin: SocketAddr,
    /// The `serving` log event, which has the addresses, the driver and the cores.
    pub serving: Value,
    log: Arc<Mutex<Vec<String>>>,
    directory: Arc<TempDir>,
}

impl Daemon {
    pub fn connect(&self) -> Client {
        match self.version {
            Version::Http2 => Client::connect_http2(self.address),
            Version::Http3 => Client::connect_http3(self.quic()),
            _ => Client::connect(self.address),
        }
    }

    pub fn quic(&self) -> SocketAddr {
        self.serving["quic"].as_str().unwrap().parse().unwrap()
    }

    pub fn get(&self, url: &str) -> Response {
        self.connect().get(url)
    }

    /// A GET with these headers.
    pub fn visit(&self, url: &str, headers: &[&str]) -> Response {
        self.connect().request("GET", url, headers, "")
    }

    /// Checks pairs of a URL and its [`Response::summary`].
    #[track_caller]
    pub fn answers(&self, expected: &[(&str, &str)]) {
        let mut client = self.connect();
        for (url, summary) in expected {
            assert_eq!(client.get(url).summary(), *summary, "{url}");
        }
    }

    #[track_caller]
    pub fn comes_to_answer(&self, url: &str, summary: &str) {
        eventually(&format!("{url} gives {summary}"), || self.get(url).summary() == summary);
    }

    /// The sum of all metric series that start with `hopd_` followed by `prefix`.
    #[track_caller]
    pub fn metric(&self, prefix: &str) -> f64 {
        let page = Client::connect(self.admin).get("/metrics").body;
        let series = page.lines().filter(|line| line.starts_with(&format!("hopd_{prefix}")));
        let values = series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap());
        values.reduce(|a, b| a + b).unwrap_or_else(|| panic!("no {prefix} in {page}"))
    }

    pub fn log(&self) -> String {
        self.log.lock().unwrap_or_else(PoisonError::into_inner).join("\n")
    }

    #[track_caller]
    pub fn comes_to_log(&self, text: &str) {
        eventually(&format!("the log says {text}"), || self.log().contains(text));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Stops reading the daemon's standard error until the returned guard is dropped.
    pub fn leave_log_unread(&self) -> impl Drop + use<'_> {
        self.log.lock().unwrap()
    }

    /// The process's peak resident memory, in MiB.
    pub fn peak_memory(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        status
            .split_once("VmHWM:")
            .unwrap()
            .1
            .split_whitespace()
            .next()
            .unwrap()
            .parse::<u64>()
            .unwrap()
            >> 10
    }

    pub fn cpu_time(&self) -> Duration {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid())).unwrap();
        let ticks: u64 =
            stat.split(' ').skip(13).take(2).map(|it| it.parse::<u64>().unwrap()).sum();
        Duration::from_millis(ticks * 10)
    }

    /// The directory in `/proc` of the thread with this name.
    pub fn thread(&self, name: &str) -> PathBuf {
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid())).unwrap();
        let is_named = |path: &PathBuf| {
            fs::read_to_string(path.join("comm")).is_ok_and(|it| it.trim() == name)
        };
        threads.map(|it| it.unwrap().path()).find(is_named).expect(name)
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Returns once the first worker has stopped running. `SIGCONT` ends that.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
        let status = self.thread("worker-0").join("status");
        eventually("it is frozen", || fs::read_to_string(&status).unwrap().contains("(stopped)"));
    }

    pub fn stop(mut self) {
        self.signal(Signal::TERM);
        assert!(self.wait().success());
    }

    pub fn wait(&mut self) -> ExitStatus {
        wait(&mut self.child)
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() {
            println!("{:.20000}", self.log());
        } else {
            assert!(!self.log().contains("panicked"), "{}", self.log());
        }
    }
}
