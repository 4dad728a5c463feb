use std::{
    cell::Cell,
    collections::VecDeque,
    io::{BufRead, BufReader, ErrorKind, Read, Write},
    net::{SocketAddr, TcpStream},
};

use hopd::http::Version;

use super::{TIMEOUT, aioquic::Aioquic, http2::Http2Client};

thread_local! {
    pub(super) static VISITORS_USE: Cell<Version> = const { Cell::new(Version::Http11) };
}

/// Runs a test with `version` as the protocol of every [`Daemon::connect`](super::Daemon::connect).
pub fn over(version: Version, test: fn()) {
    VISITORS_USE.set(version);
    test();
    VISITORS_USE.set(Version::Http11);
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Response {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: String,
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        let found = self.headers.iter().find(|(it, _)| it.eq_ignore_ascii_case(name));
        found.map(|(_, value)| value.as_str())
    }

    /// The status and any location, as in `302 /new` or `404`.
    pub fn summary(&self) -> String {
        match self.header("location") {
            Some(location) => format!("{} {location}", self.status),
            None => self.status.to_string(),
        }
    }

    pub fn undated(mut self) -> Self {
        self.headers.retain(|(name, _)| !name.eq_ignore_ascii_case("date"));
        self
    }
}

/// A raw HTTP client on one connection. It never follows a redirect.
pub enum Client {
    Http1(BufReader<TcpStream>),
    /// Translates what it is given, and returns responses in the order of their requests.
    Http2 {
        client: Box<Http2Client>,
        unanswered: VecDeque<u32>,
    },
    Http3(Aioquic),
}

impl Client {
    pub fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        stream.set_write_timeout(Some(TIMEOUT)).unwrap();
        Self::Http1(BufReader::new(stream))
    }

    pub fn connect_http2(address: SocketAddr) -> Self {
        Self::Http2 { client: Box::new(Http2Client::connect(address)), unanswered: VecDeque::new() }
    }

    pub fn connect_http3(address: SocketAddr) -> Self {
        Self::Http3(Aioquic::connect(address))
    }

    fn reader(&mut self) -> &mut BufReader<TcpStream> {
        let Self::Http1(reader) = self else { panic!("this test is particular to HTTP/1.1") };
        reader
    }

    pub fn stream(&self) -> &TcpStream {
        let Self::Http1(reader) = self else { panic!("this test is particular to HTTP/1.1") };
        reader.get_ref()
    }

    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        match self {
            Self::Http1(reader) => reader.get_ref().write_all(bytes.as_ref()).unwrap(),
            Self::Http2 { client, unanswered } => {
                unanswered.extend(client.send_translated(bytes.as_ref()))
            }
            Self::Http3(client) => client.send_translated(bytes.as_ref()),
        }
        self
    }

    /// `url` is a path, or `host/path`.
    pub fn get(&mut self, url: &str) -> Response {
        self.request("GET", url, &[], "")
    }

    pub fn request(&mut self, method: &str, url: &str, headers: &[&str], body: &str) -> Response {
        let (host, path) = url.split_at(url.find('/').unwrap());
        let host = if host.is_empty() { "s.example" } else { host };
        let length = (!body.is_empty()).then(|| format!("Content-Length: {}", body.len()));
        let lines = headers.iter().copied().chain(length.as_deref());
        let headers: String = lines.flat_map(|line| [line, "\r\n"]).collect();
        self.send(format!("{method} {path} HTTP/1.1\r\nHost: {host}\r\n{headers}\r\n{body}"));
        if method == "HEAD" { self.head() } else { self.response() }
    }

    pub fn head(&mut self) -> Response {
        match self {
            Self::Http1(_) => {}
            Self::Http2 { client, unanswered } => {
                return client.response(unanswered.pop_front().unwrap());
            }
            Self::Http3(client) => return client.response(),
        }
        let mut lines = std::iter::from_fn(|| {
            let mut line = String::new();
            self.reader().read_line(&mut line).unwrap();
            let line = line.strip_suffix("\r\n").expect("a whole line of an answer");
            (!line.is_empty()).then(|| line.to_owned())
        });
        let status = lines.next().unwrap().strip_prefix("HTTP/1.1 ").unwrap()[..3].parse().unwrap();
        let split =
            |line: String| line.split_once(':').map(|(a, b)| (a.into(), b.trim().into())).unwrap();
        Response { status, headers: lines.map(split).collect(), body: String::new() }
    }

    pub fn response(&mut self) -> Response {
        let head = self.head();
        if !matches!(self, Self::Http1(_)) {
            return head;
        }
        let mut body = vec![0; head.header("content-length").map_or(0, |it| it.parse().unwrap())];
        self.reader().read_exact(&mut body).unwrap();
        Response { body: String::from_utf8(body).unwrap(), ..head }
    }

    /// Blocks until data arrives or the connection ends, and returns true if it was closed or
    /// reset.
    pub fn is_closed(&mut self) -> bool {
        match self.reader().fill_buf() {
            Ok(bytes) => bytes.is_empty(),
            Err(error) => error.kind() == ErrorKind::ConnectionReset,
        }
    }
}
