//! Real PostgreSQL and Redis servers, one for each test, on free loopback ports.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    os::unix::{
        fs::{PermissionsExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::OnceLock,
};

use postgres::{NoTls, SimpleQueryMessage};
use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

use super::{Hopd, Output, end_with_this_thread, eventually};

/// Picks a port below the ephemeral range, so that no outgoing connection can take it while its
/// server is down.
pub fn free_port() -> u16 {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let next =
        || 15_000 + ((std::process::id() * 331 + TAKEN.fetch_add(1, Relaxed)) % 15_000) as u16;
    std::iter::repeat_with(next)
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .unwrap()
}

/// A server, with all the processes that it has started.
pub struct Process(Child);

impl Process {
    pub(super) fn start(command: &mut Command) -> Self {
        end_with_this_thread(command);
        let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        Self(child.unwrap_or_else(|error| panic!("{command:?}: {error}; tests/run installs it")))
    }

    fn signal(&self, signal: Signal) {
        let pid = Pid::from_child(&self.0);
        _ = kill_process(pid, Signal::STOP);
        let is_child = |pid: &i32| {
            let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
            stat.rsplit(')').next().unwrap().split(' ').nth(2) == Some(&self.0.id().to_string())
        };
        let all = fs::read_dir("/proc")
            .unwrap()
            .filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok());
        all.filter(is_child)
            .filter_map(Pid::from_raw)
            .chain([pid])
            .for_each(|pid| _ = kill_process(pid, signal));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        _ = self.0.wait();
    }
}

/// A certificate authority, and a certificate from it for `localhost`.
pub struct Certificates {
    pub authority: String,
    pub certificate: String,
    pub key: String,
}

impl Certificates {
    pub fn new() -> Self {
        Self::for_names(&["localhost"])
    }

    pub fn for_names(names: &[&str]) -> Self {
        use rcgen::*;
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "test authority");
        let authority =
            CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let (key, names) =
            (KeyPair::generate().unwrap(), Vec::from_iter(names.iter().map(|&name| name.into())));
        let certificate =
            CertificateParams::new(names).unwrap().signed_by(&key, &authority).unwrap();
        Self {
            authority: authority.pem(),
            certificate: certificate.pem(),
            key: key.serialize_pem(),
        }
    }
}

pub struct Postgres {
    process: Option<Process>,
    pub port: u16,
    directory: TempDir,
}

impl Postgres {
    /// The user that runs the server if the tests run as root, which PostgreSQL refuses to do.
    const NOBODY: u32 = 65_534;

    pub fn migrated() -> Self {
        let postgres = Self::empty();
        postgres.hopd(&["migrate"]).ok();
        postgres
    }

    pub fn empty() -> Self {
        let mut postgres =
            Self { process: None, port: free_port(), directory: TempDir::new().unwrap() };
        Self::hand_over(postgres.directory.path());
        static TEMPLATE: OnceLock<PathBuf> = OnceLock::new();
        let template = TEMPLATE.get_or_init(|| postgres.make_template());
        copy_whole(template, &postgres.directory.path().join("data"));
        postgres.start();
        postgres
    }

    /// Copying a data directory takes a tenth of the time of making one.
    fn make_template(&self) -> PathBuf {
        let mut initdb = self.program("initdb");
        let output = initdb
            .args(["-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C.UTF-8", "--no-sync"])
            .output();
        assert!(output.as_ref().is_ok_and(|it| it.status.success()), "{output:?}");
        let version = crc32fast::hash(initdb.get_program().as_encoded_bytes());
        let (made, kept) =
            (self.directory.path().join("data"), Path::new(env!("CARGO_TARGET_TMPDIR")));
        let (staged, template) =
            (TempDir::new_in(kept).unwrap(), kept.join(format!("postgres-{version:x}")));
        copy_whole(&made, &staged.path().join("data"));
        // This fails if an earlier run has left one, which is just as good.
        _ = fs::rename(staged.path().join("data"), &template);
        fs::remove_dir_all(made).unwrap();
        template
    }

    pub fn standby_of(primary: &Self) -> Self {
        let mut standby =
            Self { process: None, port: free_port(), directory: TempDir::new().unwrap() };
        Self::hand_over(standby.directory.path());
        let mut backup = standby.program("pg_basebackup");
        assert!(backup.args(["-RN", "-cfast", "-d", &primary.url()]).status().unwrap().success());
        standby.start();
        standby
    }

    fn hand_over(path: &Path) {
        if geteuid().is_root() {
            chown(path, Some(Self::NOBODY), Some(Self::NOBODY)).unwrap();
        }
    }

    fn program(&self, name: &str) -> Command {
        let versions = fs::read_dir("/usr/lib/postgresql")
            .expect("PostgreSQL is missing; tests/run installs it");
        let program = versions
            .map(|it| it.unwrap().path().join("bin").join(name))
            .filter(|it| it.exists())
            .max();
        let mut command =
            Command::new(program.expect("PostgreSQL is missing; tests/run installs it"));
        command.current_dir(self.directory.path()).args(["-D", "data"]);
        if geteuid().is_root() {
            command.uid(Self::NOBODY).gid(Self::NOBODY);
        }
        command
    }

    pub fn start(&mut self) {
        let mut server = self.program("postgres");
        server
            .args(["-F", "-h", "127.0.0.1", "-p", &self.port.to_string(), "-k"])
            .arg(self.directory.path());
        server.args(["-c", "shared_buffers=16MB", "-c", "dynamic_shared_memory_type=mmap"]);
        // After a kill, the old server's processes can take a moment to exit, so starting is
        // retried.
        eventually("Postgres starts", || {
            if self.process.as_mut().is_none_or(|it| it.0.try_wait().unwrap().is_some()) {
                self.process = Some(Process::start(&mut server));
            }
            self.try_connect().is_ok()
        });
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn signal(&self, signal: Signal) {
        self.process.as_ref().unwrap().signal(signal);
    }

    /// Writes `files` into the data directory, and restarts the server.
    pub fn configure(&mut self, files: &[(&str, &str)]) {
        self.kill();
        for (name, contents) in files {
            let path = self.directory.path().join("data").join(name);
            fs::write(&path, contents).unwrap();
            fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
            Self::hand_over(&path);
        }
        self.start();
    }

    pub fn socket_directory(&self) -> PathBuf {
        self.directory.path().to_owned()
    }

    pub fn url(&self) -> String {
        Self::url_at(self.port)
    }

    pub fn url_at(port: u16) -> String {
        format!("postgres://postgres@127.0.0.1:{port}/postgres")
    }

    fn try_connect(&self) -> Result<postgres::Client, postgres::Error> {
        postgres::Config::new()
            .host_path(self.directory.path())
            .port(self.port)
            .user("postgres")
            .connect(NoTls)
    }

    pub fn connect(&self) -> postgres::Client {
        self.try_connect().unwrap()
    }

    /// Runs `sql`, and returns the first column of each row.
    #[track_caller]
    pub fn sql(&self, sql: &str) -> Vec<String> {
        let first = |message| match message {
            SimpleQueryMessage::Row(row) => Some(row.get(0).unwrap_or_default().to_owned()),
            _ => None,
        };
        self.connect().simple_query(sql).unwrap().into_iter().filter_map(first).collect()
    }

    /// Runs `sql` in a transaction that keeps its locks until the returned client ends it or is
    /// dropped.
    pub fn begin(&self, sql: &str) -> postgres::Client {
        let mut open = self.connect();
        open.batch_execute(&format!("BEGIN; {sql}")).unwrap();
        open
    }

    pub fn call(&self, args: &[&str]) -> Hopd {
        Hopd::call(args).env("HOPD_DATABASE_URL", &self.url())
    }

    pub fn hopd(&self, args: &[&str]) -> Output {
        self.call(args).run()
    }

    /// `hopd serve` on this database, with four workers and timeouts that a busy machine can meet.
    pub fn replica(&self) -> Hopd {
        let hopd = Hopd::new().workers(4).env("HOPD_DATABASE_URL", &self.url());
        hopd.env("HOPD_DATABASE_TIMEOUT", "2s")
            .env("HOPD_REDIS_TIMEOUT", "200ms")
            .env("HOPD_CACHE_MEMORY", "1MiB")
    }
}

/// Keeps owners and modes too.
fn copy_whole(from: &Path, to: &Path) {
    assert!(Command::new("cp").arg("-a").args([from, to]).status().unwrap().success());
}

pub struct Redis {
    process: Option<Process>,
    pub port: u16,
    pub directory: TempDir,
}

impl Redis {
    pub fn new() -> Self {
        let mut redis =
            Self { process: None, port: free_port(), directory: TempDir::new().unwrap() };
        redis.start(&[]);
        redis
    }

    /// Starts or restarts the server, which loads the snapshot of the last `SAVE` if there was one.
    pub fn start(&mut self, options: &[&str]) {
        self.kill();
        let mut server = Command::new("redis-server");
        server.current_dir(self.directory.path()).args(["--bind", "127.0.0.1", "--save", ""]);
        self.process =
            Some(Process::start(server.args(["--port", &self.port.to_string()]).args(options)));
        eventually("Redis starts", || TcpStream::connect(("127.0.0.1", self.port)).is_ok());
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn signal(&self, signal: Signal) {
        self.process.as_ref().unwrap().signal(signal);
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    #[track_caller]
    pub fn run<T: redis::FromRedisValue>(&self, words: &[&str]) -> T {
        let mut connection = redis::Client::open(self.url()).unwrap().get_connection().unwrap();
        redis::cmd(words[0]).arg(&words[1..]).query(&mut connection).unwrap()
    }

    pub fn keys(&self, pattern: &str) -> Vec<String> {
        self.run(&["KEYS", pattern])
    }
}
