use std::{
    fs,
    net::{SocketAddr, TcpStream},
    os::unix::fs::PermissionsExt,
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
            let path = directory.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, contents).unwrap();
        }
        // Apache gives up root before it reads a tree.
        fs::set_permissions(directory.path(), fs::Permissions::from_mode(0o755)).unwrap();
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

    /// Starts Apache, with no proxy module, and with `directives` at the end of its configuration.
    pub fn apache(directives: &str, files: &[(&str, &str)]) -> Self {
        let modules = [
            "mpm_prefork",
            "authz_core",
            "authz_host",
            "access_compat",
            "alias",
            "dir",
            "headers",
            "macro",
            "rewrite",
            "setenvif",
        ]
        .map(|it| format!("LoadModule {it}_module /usr/lib/apache2/modules/mod_{it}.so\n"));
        let config = "ServerName localhost\nListen 127.0.0.1:PORT\nPidFile DIR/pid\nErrorLog /dev/null\nUser #65534\nGroup #65534\n\
            DocumentRoot /usr/lib/apache2\nMaxKeepAliveRequests 0\n";
        Self::start(
            "/usr/sbin/apache2",
            &["-X", "-f"],
            &(modules.concat() + config + directives),
            files,
        )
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
