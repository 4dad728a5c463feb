//! HTTP/3 through aioquic, whose QUIC, TLS and header compression share no code with hopd's.

use std::{
    io::{BufRead, BufReader, Write},
    net::{SocketAddr, TcpStream},
    process::{Child, Command, Stdio},
    sync::LazyLock,
};

use serde_json::json;

use super::{
    Client, Response,
    translate::{Translated, translate},
};

/// One process serves all the tests, and ends with them. This holds it and its port.
static BRIDGE: LazyLock<(Child, u16)> = LazyLock::new(|| {
    let mut python =
        Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/target/aioquic/bin/python"));
    python.args(["-B", "tests/aioquic/bridge.py"]).current_dir(env!("CARGO_MANIFEST_DIR"));
    python.env("PYTHONPATH", "tuning/faults").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = python.spawn().expect("tests/run installs aioquic");
    let port = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    (child, port.parse().unwrap())
});

pub struct Aioquic(BufReader<TcpStream>);

impl Aioquic {
    pub fn connect(address: SocketAddr) -> Self {
        let mut bridge = Client::connect(([127, 0, 0, 1], BRIDGE.1).into());
        bridge.send(format!("{}\n", address.port()));
        Self(BufReader::new(bridge.stream().try_clone().unwrap()))
    }

    pub fn send_translated(&mut self, text: &[u8]) {
        let latin1 = |bytes: &[u8]| String::from_iter(bytes.iter().copied().map(char::from));
        for Translated { fields, body } in translate(text, "https") {
            let fields =
                Vec::from_iter(fields.iter().map(|(name, value)| [latin1(name), latin1(value)]));
            let line = format!("{}\n", json!([fields, latin1(&body.concat())]));
            self.0.get_ref().write_all(line.as_bytes()).unwrap();
        }
    }

    /// Leaves out `Alt-Svc`, which is the one header that plain HTTP does not have.
    pub fn response(&mut self) -> Response {
        let line = (&mut self.0).lines().next().unwrap().unwrap();
        let (fields, body): (Vec<(String, String)>, String) =
            serde_json::from_str(&line).expect(&line);
        let utf8 =
            |text: &str| String::from_utf8(text.chars().map(|it| it as u8).collect()).unwrap();
        let mut headers =
            Vec::from_iter(fields.iter().map(|(name, value)| (utf8(name), utf8(value))));
        assert_eq!(headers.extract_if(.., |it| it.0 == "alt-svc").count(), 1);
        Response { status: headers.remove(0).1.parse().unwrap(), headers, body: utf8(&body) }
    }
}
