use std::{
    fs,
    net::{SocketAddr, TcpStream},
    path::PathBuf,
    process::Command,
};

use tempfile::TempDir;

use super::{Process, eventually, free_port};

/// Another web server, on a free loopback port.
pub struct Peer {
    _process: Process,
    pub address: SocketAddr,
    directory: TempDir,
}

impl Peer {
    /// In `config`, `PORT` is the port and `DIR` a directory that holds `files`.
    pub fn start(program: &str, args: &[&str], config: &str, files: &[(&str, &str)]) -> Self {
        let (directory, port) = (TempDir::new().unwrap(), free_port());
        let config = config
            .replace("PORT", &port.to_string())
            .replace("DIR", directory.path().to_str().unwrap());
        for (name, contents) in files.iter().chain(&[("config", config.as_str())]) {
            fs::write(directory.path().join(name), contents).unwrap();
        }
        let process = Process::listening(
            Command::new(program).args(args).arg(directory.path().join("config")),
            port,
        );
        Self { _process: process, address: ([127, 0, 0, 1], port).into(), directory }
    }

    /// Starts nginx with `http` as the contents of its `http` block.
    pub fn nginx(http: &str, files: &[(&str, &str)]) -> Self {
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|it| format!("{it}_temp_path DIR;"))
            .concat();
        let config = format!(
            "daemon off; master_process off; pid DIR/pid; error_log DIR/log; events {{}}
             http {{ {temporary} access_log off; absolute_redirect off; keepalive_requests 1000000; {http} }}"
        );
        Self::start("/usr/sbin/nginx", &["-e", "/dev/null", "-c"], &config, files)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }
}

impl Process {
    pub fn listening(command: &mut Command, port: u16) -> Self {
        let process = Self::start(command);
        eventually("the server listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        process
    }
}
