//! Pebble, the test authority of Let's Encrypt. It really validates, and its own DNS server resolves
//! every name to loopback.

use std::{
    fs,
    io::{self, Write},
    net::{SocketAddr, TcpStream},
    path::Path,
    process::Command,
    sync::Arc,
};

use rustls::{ClientConfig, ClientConnection, RootCertStore, crypto::aws_lc_rs::default_provider};
use rustls_pki_types::{CertificateDer, pem::PemObject};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Certificates, Client, Daemon, Hopd, Process, TIMEOUT, eventually, free_port};

pub struct Pebble {
    server: Option<Process>,
    _dns: Process,
    dns_management_port: u16,
    dns_port: u16,
    pub port: u16,
    management_port: u16,
    /// Where it connects to validate.
    pub http_port: u16,
    pub tls_port: u16,
    /// For its own HTTPS.
    pub certificates: Certificates,
    /// Trusts the certificates that it issues.
    pub client: Arc<ClientConfig>,
    directory: TempDir,
}

fn program(name: &str) -> String {
    format!("{}/target/{name}", env!("CARGO_MANIFEST_DIR"))
}

fn trusting(roots: RootCertStore) -> Arc<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(default_provider().into());
    Arc::new(
        builder
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth(),
    )
}

impl Pebble {
    pub fn new() -> Self {
        Self::with(json!({}))
    }

    /// Issues certificates that last this long.
    pub fn lasting(seconds: u32) -> Self {
        Self::with(json!({"profiles": {"default": {"description": "", "validityPeriod": seconds}}}))
    }

    pub fn with(mut settings: Value) -> Self {
        let [dns_port, dns_management_port, port, management_port, http_port, tls_port] =
            [(); 6].map(|()| free_port());
        let local = |port| format!("127.0.0.1:{port}");
        let mut dns = Command::new(program("pebble-challtestsrv"));
        dns.args(["-http01=", "-https01=", "-tlsalpn01=", "-doh=", "-defaultIPv6="]);
        dns.args(["-dnsserver", &local(dns_port), "-management", &local(dns_management_port)]);
        let (directory, certificates) = (TempDir::new().unwrap(), Certificates::new());
        let fixed = json!({
            "listenAddress": local(port), "managementListenAddress": local(management_port),
            "httpPort": http_port, "tlsPort": tls_port,
            "certificate": "own.crt", "privateKey": "own.key", "keyAlgorithm": "ecdsa",
        });
        settings.as_object_mut().unwrap().extend(fixed.as_object().unwrap().clone());
        for (name, contents) in [
            ("config", &json!({ "pebble": settings }).to_string()),
            ("own.crt", &certificates.certificate),
            ("own.key", &certificates.key),
            ("authority.pem", &certificates.authority),
        ] {
            fs::write(directory.path().join(name), contents).unwrap();
        }
        let mut pebble = Self {
            server: None,
            _dns: Process::listening(&mut dns, dns_management_port),
            dns_management_port,
            dns_port,
            port,
            management_port,
            http_port,
            tls_port,
            certificates,
            client: trusting(RootCertStore::empty()),
            directory,
        };
        pebble.start();
        pebble
    }

    /// A new run has a new root, and knows no account.
    pub fn start(&mut self) {
        self.kill();
        let mut server = Command::new("sh");
        server.args(["-c", r#"exec "$0" -config config -dnsserver "$1" >log"#, &program("pebble")]);
        server.arg(format!("127.0.0.1:{}", self.dns_port)).current_dir(self.directory.path());
        self.server = Some(Process::listening(server.env("PEBBLE_VA_NOSLEEP", "1"), self.port));
        let mut roots = RootCertStore::empty();
        eventually("Pebble gives its root", || {
            CertificateDer::from_pem_slice(&self.manage("/roots/0", &[]))
                .is_ok_and(|it| roots.add(it).is_ok())
        });
        self.client = trusting(roots);
    }

    pub fn kill(&mut self) {
        self.server = None;
    }

    pub fn manage(&self, path: &str, args: &[&str]) -> Vec<u8> {
        let mut curl = Command::new("curl");
        curl.args([
            "-q",
            "-sk",
            "--noproxy",
            "*",
            &format!("https://127.0.0.1:{}{path}", self.management_port),
        ]);
        curl.args(args).output().unwrap().stdout
    }

    /// Points a name to an address where nothing listens, or back.
    pub fn set_dead(&self, name: &str, is_dead: bool) {
        let (path, body) = (
            if is_dead { "/add-a" } else { "/clear-a" },
            json!({"host": name, "addresses": ["127.0.0.2"]}),
        );
        let mut management = Client::connect(([127, 0, 0, 1], self.dns_management_port).into());
        assert_eq!(management.request("POST", path, &[], &body.to_string()).status, 200);
    }

    /// How often this text is in its log.
    pub fn logged(&self, text: &str) -> usize {
        fs::read_to_string(self.directory.path().join("log")).unwrap().matches(text).count()
    }

    pub fn orders(&self) -> usize {
        self.logged("Added order")
    }

    /// Makes `hopd` order from this server and ask its DNS server, and no others.
    pub fn client_of(&self, hopd: Hopd) -> Hopd {
        hopd.env("HOPD_ACME_DIRECTORY", &format!("https://localhost:{}/dir", self.port))
            .env("HOPD_ACME_EMAIL", "ops@hopd.example")
            .env("HOPD_DNS_SERVER", &format!("127.0.0.1:{}", self.dns_port))
            .env("HOPD_TLS_LISTEN", "127.0.0.1:0")
            .env("SSL_CERT_FILE", self.directory.path().join("authority.pem").to_str().unwrap())
    }

    /// Like [`client_of`](Self::client_of), with HTTP on the port where this server validates.
    pub fn validating(&self, hopd: Hopd, state: &Path) -> Hopd {
        let hopd = self.client_of(hopd).env("HOPD_STATE_DIR", state.to_str().unwrap());
        hopd.env("HOPD_LISTEN", &format!("127.0.0.1:{}", self.http_port))
    }

    /// The certificate that is served for `name`, if this server issued it and it is valid.
    pub fn handshake(&self, daemon: &Daemon, name: &str) -> io::Result<CertificateDer<'static>> {
        handshake(&self.client, daemon, name)
    }

    #[track_caller]
    pub fn comes_to_serve(&self, daemon: &Daemon, name: &str) -> CertificateDer<'static> {
        eventually(&format!("{name} has a certificate"), || self.handshake(daemon, name).is_ok());
        self.handshake(daemon, name).unwrap()
    }
}

/// Makes a full handshake with the daemon's last listener.
pub fn handshake(
    client: &ClientConfig,
    daemon: &Daemon,
    name: &str,
) -> io::Result<CertificateDer<'static>> {
    let address: SocketAddr =
        daemon.serving["listen"].as_str().unwrap().rsplit(',').next().unwrap().parse().unwrap();
    let mut client = client.clone();
    client.resumption = rustls::client::Resumption::disabled();
    let mut tls =
        ClientConnection::new(client.into(), name.to_owned().try_into().unwrap()).unwrap();
    let mut socket = TcpStream::connect(address)?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    rustls::Stream::new(&mut tls, &mut socket).flush()?;
    Ok(tls.peer_certificates().unwrap()[0].clone())
}
