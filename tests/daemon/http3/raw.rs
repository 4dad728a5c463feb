//! A QUIC client that can send any bytes on its streams.

use std::{
    collections::{HashMap, HashSet},
    net::{SocketAddr, UdpSocket},
    sync::Arc,
    time::{Duration, Instant},
};

use quinn_proto::{
    ClientConfig, Connection, ConnectionError, ConnectionHandle, DatagramEvent, Dir, Endpoint,
    Event, ReadError, Side, StreamEvent, StreamId, VarInt, coding::Codec,
    crypto::rustls::QuicClientConfig,
};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls_pki_types::{CertificateDer, pem::PemObject};

use crate::support::{Daemon, TIMEOUT};

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;

pub fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
    let mut frame = vec![kind];
    VarInt::from_u32(payload.len() as u32).encode(&mut frame);
    [&frame, payload].concat()
}

/// The HEADERS frame of a request to `s.example`. No name or value may be over 120 bytes.
pub fn head(method: &str, path: &str, headers: &[(&str, &str)]) -> Vec<u8> {
    let pseudo = [(":method", method), (":scheme", "https"), (":path", path)];
    let authority =
        headers.iter().all(|it| it.0 != ":authority").then_some(&(":authority", "s.example"));
    let mut block = vec![0, 0];
    for (name, value) in pseudo.iter().chain(authority).chain(headers) {
        match name.len() as u8 {
            len @ ..7 => block.push(0x20 | len),
            len => block.extend([0x27, len - 7]),
        }
        block.extend([name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat());
    }
    frame(HEADERS, &block)
}

/// Trusts the daemon's certificate, keeps its session tickets, and would send early data.
pub fn config(daemon: &Daemon) -> ClientConfig {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(daemon.path("trusted.pem")).unwrap()).unwrap();
    let tls = rustls::ClientConfig::builder_with_provider(default_provider().into());
    let mut tls = tls
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    (tls.alpn_protocols, tls.enable_early_data) = (vec![b"h3".into()], true);
    ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls).unwrap()))
}

#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    Status(u16),
    Reset(u64),
    /// The whole connection was closed with this code.
    Closed(u64),
    /// The server did not know the connection.
    Forgotten,
}

pub struct RawClient {
    pub quic: Connection,
    endpoint: Endpoint,
    handle: ConnectionHandle,
    socket: UdpSocket,
    received: HashMap<StreamId, Vec<u8>>,
    finished: HashSet<StreamId>,
    resets: HashMap<StreamId, u64>,
    lost: Option<ConnectionError>,
}

impl RawClient {
    pub fn connect(daemon: &Daemon) -> Self {
        Self::start(daemon.quic(), config(daemon)).finish_handshake()
    }

    /// Sends the first packet, and waits for nothing.
    pub fn start(address: SocketAddr, config: ClientConfig) -> Self {
        let mut endpoint = Endpoint::new(Arc::default(), None, false, None);
        let (handle, quic) =
            endpoint.connect(Instant::now(), config, address, "s.example").unwrap();
        let (socket, (received, finished, resets, lost)) =
            (bind([127, 0, 0, 1]), Default::default());
        let mut client = Self { quic, endpoint, handle, socket, received, finished, resets, lost };
        client.flush();
        client
    }

    pub fn finish_handshake(mut self) -> Self {
        self.until(|client| (!client.quic.is_handshaking()).then_some(()));
        assert_eq!(self.lost, None);
        self
    }

    pub fn ends_in_refusal(mut self) -> bool {
        self.until(|client| (!client.quic.is_handshaking()).then(|| client.lost.is_some()))
    }

    pub fn change_address(&mut self, host: [u8; 4]) {
        self.socket = bind(host);
    }

    pub fn leave(&mut self) {
        self.quic.close(Instant::now(), 0x100_u32.into(), Default::default());
        self.flush();
    }

    /// Opens a stream, and leaves it open. Gives up if the connection ends.
    pub fn open(&mut self, dir: Dir, bytes: &[u8]) -> StreamId {
        let unused = StreamId::new(Side::Client, dir, u32::MAX.into());
        let id =
            self.until(|it| it.quic.streams().open(dir).or(it.lost.is_some().then_some(unused)));
        self.write(id, bytes);
        id
    }

    /// Gives up if the server stops the stream.
    pub fn write(&mut self, id: StreamId, mut bytes: &[u8]) {
        self.until(|client| match client.quic.send_stream(id).write(bytes) {
            Ok(len) => {
                bytes = &bytes[len..];
                bytes.is_empty().then_some(())
            }
            Err(quinn_proto::WriteError::Blocked) if client.lost.is_none() => None,
            Err(_) => Some(()),
        });
        self.flush();
    }

    pub fn finish(&mut self, id: StreamId) {
        _ = self.quic.send_stream(id).finish();
        self.flush();
    }

    /// Sends the whole of a request's stream.
    pub fn ask(&mut self, bytes: &[u8]) -> Outcome {
        let id = self.open(Dir::Bi, bytes);
        self.finish(id);
        self.outcome(id)
    }

    pub fn get(&mut self, path: &str) -> Outcome {
        self.ask(&head("GET", path, &[]))
    }

    pub fn outcome(&mut self, id: StreamId) -> Outcome {
        self.until(|client| match client.resets.get(&id) {
            Some(&code) => Some(Outcome::Reset(code)),
            None if client.finished.contains(&id) => client.statuses(id).pop().map(Outcome::Status),
            None => client.ending(),
        })
    }

    /// The status of each HEADERS frame that has arrived. hopd writes it first, as a literal.
    pub fn statuses(&self, id: StreamId) -> Vec<u16> {
        let (mut bytes, mut statuses) =
            (self.received.get(&id).map_or(&[][..], |it| it), Vec::new());
        while let Some(&HEADERS) = bytes.split_off_first() {
            let len = VarInt::decode(&mut bytes).unwrap().into_inner() as usize;
            let block = bytes.split_off(..len).unwrap().strip_prefix(b"\0\0\x5f\x09\x03").unwrap();
            statuses.push(str::from_utf8(&block[..3]).unwrap().parse().unwrap());
        }
        statuses
    }

    pub fn received(&self, id: StreamId) -> &[u8] {
        self.received.get(&id).map_or(&[], |it| it)
    }

    /// The stream that each GOAWAY names.
    pub fn goaways(&self) -> Vec<u64> {
        let control = self.received.get(&StreamId::new(Side::Server, Dir::Uni, 0));
        // The stream's type and the SETTINGS frame come first.
        let mut bytes = control.map_or(&[][..], |it| &it[3 + usize::from(it[2])..]);
        let next = || VarInt::decode(&mut bytes).ok().map(VarInt::into_inner);
        std::iter::from_fn(next).skip(2).step_by(3).collect()
    }

    pub fn has_goaway(&self) -> bool {
        !self.goaways().is_empty()
    }

    pub fn ending(&self) -> Option<Outcome> {
        Some(match self.lost.as_ref()? {
            ConnectionError::ApplicationClosed(close) => Outcome::Closed(close.error_code.into()),
            ConnectionError::Reset => Outcome::Forgotten,
            other => panic!("{other}"),
        })
    }

    pub fn until_ended(&mut self) -> Outcome {
        self.until(|client| client.ending())
    }

    #[track_caller]
    pub fn until<T>(&mut self, mut found: impl FnMut(&mut Self) -> Option<T>) -> T {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            if let Some(found) = found(self) {
                return found;
            }
            assert!(Instant::now() < deadline, "it never happened; lost: {:?}", self.lost);
            self.flush();
            self.receive();
        }
    }

    pub fn flush(&mut self) {
        let mut out = Vec::new();
        while let Some(transmit) = self.quic.poll_transmit(Instant::now(), 1, &mut out) {
            self.socket.send_to(&out, transmit.destination).unwrap();
            out.clear();
        }
    }

    fn receive(&mut self) {
        let mut buffer = [0; 2048];
        if let Ok((len, from)) = self.socket.recv_from(&mut buffer)
            && let Some(DatagramEvent::ConnectionEvent(_, event)) = self.endpoint.handle(
                Instant::now(),
                from,
                None,
                None,
                buffer[..len].into(),
                &mut Vec::new(),
            )
        {
            self.quic.handle_event(event);
        }
        self.quic.handle_timeout(Instant::now());
        while let Some(event) = self.quic.poll_endpoint_events() {
            let reply = self.endpoint.handle_event(self.handle, event);
            if let Some(event) = reply {
                self.quic.handle_event(event);
            }
        }
        while let Some(event) = self.quic.poll() {
            match event {
                Event::ConnectionLost { reason } => self.lost = Some(reason),
                Event::Stream(StreamEvent::Readable { id }) => self.read(id),
                Event::Stream(StreamEvent::Opened { dir }) => {
                    self.quic.streams().accept(dir).into_iter().for_each(|id| self.read(id))
                }
                _ => {}
            }
        }
    }

    fn read(&mut self, id: StreamId) {
        let mut stream = self.quic.recv_stream(id);
        let Ok(mut chunks) = stream.read(true) else { return };
        loop {
            match chunks.next(usize::MAX) {
                Ok(Some(chunk)) => self.received.entry(id).or_default().extend(chunk.bytes),
                Ok(None) => return self.finished.extend([id]),
                Err(ReadError::Reset(code)) => return self.resets.extend([(id, code.into())]),
                Err(ReadError::Blocked) => return,
            }
        }
    }
}

fn bind(host: [u8; 4]) -> UdpSocket {
    let socket = UdpSocket::bind(SocketAddr::from((host, 0))).unwrap();
    socket.set_read_timeout(Some(Duration::from_millis(5))).unwrap();
    socket
}
