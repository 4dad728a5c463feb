//! An HTTP/2 client that can send any frame. Its header compression is a third party's, so that a
//! mistake in hopd's cannot hide.

use std::{
    collections::{HashMap, VecDeque},
    io::{BufReader, ErrorKind, Read, Write},
    net::{SocketAddr, TcpStream},
};

use loona_hpack::{Decoder, Encoder};

use super::{
    Client, Response,
    translate::{Translated, translate},
};

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const PRIORITY: u8 = 2;
pub const RST_STREAM: u8 = 3;
pub const SETTINGS: u8 = 4;
pub const PING: u8 = 6;
pub const GOAWAY: u8 = 7;
pub const WINDOW_UPDATE: u8 = 8;
pub const CONTINUATION: u8 = 9;

pub const END_STREAM: u8 = 1;
pub const ACK: u8 = 1;
pub const END_HEADERS: u8 = 4;

pub const MAX_WINDOW: u32 = u32::MAX >> 1;
const MAX_PAYLOAD: usize = 16_384;

pub fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let len = (payload.len() as u32).to_be_bytes();
    [&len[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Event {
    /// An interim response, or a final one with its whole body.
    Response(u32, Response),
    Reset {
        stream: u32,
        code: u32,
    },
    GoAway {
        last_stream: u32,
        code: u32,
    },
    Ping([u8; 8]),
    PingAck,
    Closed,
}

pub struct Http2Client {
    socket: BufReader<TcpStream>,
    encoder: Encoder<'static>,
    decoder: Decoder<'static>,
    next_stream: u32,
    unfinished: HashMap<u32, (Response, Vec<u8>)>,
    /// Events that arrived while another was being waited for.
    skipped: VecDeque<Event>,
    /// How many bytes of bodies have arrived.
    pub data_bytes: usize,
}

impl Http2Client {
    pub fn connect(address: SocketAddr) -> Self {
        Self::with_window(address, 1 << 30)
    }

    /// `window` is the initial size of each stream's window. The connection's is left wide open.
    pub fn with_window(address: SocketAddr, window: u32) -> Self {
        let mut client = Self {
            socket: BufReader::new(Client::connect(address).stream().try_clone().unwrap()),
            encoder: Encoder::new(),
            decoder: Decoder::new(),
            next_stream: 1,
            unfinished: HashMap::new(),
            skipped: VecDeque::new(),
            data_bytes: 0,
        };
        let settings = frame(SETTINGS, 0, 0, &[&[0, 4], &window.to_be_bytes()[..]].concat());
        let update = frame(WINDOW_UPDATE, 0, 0, &(MAX_WINDOW - 65_535).to_be_bytes());
        client.send([b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(), settings, update].concat());
        client
    }

    /// A failure is not reported, since the next [`event`](Self::event) shows it.
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        _ = self.socket.get_ref().write_all(bytes.as_ref());
        self
    }

    /// Takes the next stream id, and returns it with the frames that open that stream.
    pub fn encode(&mut self, fields: &[(&[u8], &[u8])], ends_stream: bool) -> (u32, Vec<u8>) {
        let (id, block) = (self.next_stream, self.encoder.encode(fields.iter().copied()));
        self.next_stream += 2;
        let last = (block.len() - 1) / MAX_PAYLOAD;
        let frames = block.chunks(MAX_PAYLOAD).enumerate().flat_map(|(n, payload)| {
            let (kind, flags) =
                if n == 0 { (HEADERS, ends_stream.into()) } else { (CONTINUATION, 0) };
            frame(kind, flags | if n == last { END_HEADERS } else { 0 }, id, payload)
        });
        (id, frames.collect())
    }

    /// Like [`encode`](Self::encode), for a request to `s.example`. A POST's stream is left open.
    pub fn encode_request(
        &mut self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
    ) -> (u32, Vec<u8>) {
        let pseudo = [
            (":method", method),
            (":scheme", "http"),
            (":authority", "s.example"),
            (":path", path),
        ];
        let fields = pseudo.iter().chain(headers).map(|(a, b)| (a.as_bytes(), b.as_bytes()));
        self.encode(&Vec::from_iter(fields), method != "POST")
    }

    pub fn start(&mut self, method: &str, path: &str, headers: &[(&str, &str)]) -> u32 {
        let (id, frames) = self.encode_request(method, path, headers);
        self.send(frames);
        id
    }

    pub fn get(&mut self, path: &str) -> Response {
        let id = self.start("GET", path, &[]);
        self.response(id)
    }

    /// Returns once the server has dealt with everything that was sent before.
    #[track_caller]
    pub fn round_trip(&mut self) {
        self.send(frame(PING, 0, 0, &[0; 8]));
        self.wait_for(|event| (*event == Event::PingAck).then_some(()))
    }

    #[track_caller]
    pub fn response(&mut self, stream: u32) -> Response {
        self.wait_for(|event| match event {
            Event::Response(id, response) if *id == stream => Some(response.clone()),
            _ => None,
        })
    }

    /// The error code of the stream's RST_STREAM.
    #[track_caller]
    pub fn reset(&mut self, id: u32) -> u32 {
        self.wait_for(|event| match *event {
            Event::Reset { stream, code } if stream == id => Some(code),
            _ => None,
        })
    }

    /// The last stream and the error code of the next GOAWAY.
    #[track_caller]
    pub fn goaway(&mut self) -> (u32, u32) {
        self.wait_for(|event| match *event {
            Event::GoAway { last_stream, code } => Some((last_stream, code)),
            _ => None,
        })
    }

    /// Waits for the server to close the connection, and returns every event not yet waited for.
    pub fn until_closed(&mut self) -> Vec<Event> {
        self.wait_for(|event| (*event == Event::Closed).then_some(()));
        self.skipped.drain(..).collect()
    }

    #[track_caller]
    pub fn wait_for<T>(&mut self, wanted: impl Fn(&Event) -> Option<T>) -> T {
        if let Some(at) = self.skipped.iter().position(|it| wanted(it).is_some()) {
            return wanted(&self.skipped.remove(at).unwrap()).unwrap();
        }
        loop {
            let event = self.event();
            if let Some(found) = wanted(&event) {
                return found;
            }
            assert_ne!(event, Event::Closed, "after {:?}", self.skipped);
            self.skipped.push_back(event);
        }
    }

    fn event(&mut self) -> Event {
        loop {
            let Some((kind, flags, stream, mut payload)) = self.read_frame() else {
                return Event::Closed;
            };
            let number = |at: usize| u32::from_be_bytes(payload[at..][..4].try_into().unwrap());
            match kind {
                RST_STREAM => return Event::Reset { stream, code: number(0) },
                GOAWAY => return Event::GoAway { last_stream: number(0), code: number(4) },
                PING if flags & ACK != 0 => return Event::PingAck,
                PING => return Event::Ping(payload.try_into().unwrap()),
                SETTINGS if flags & ACK == 0 => _ = self.send(frame(SETTINGS, ACK, 0, &[])),
                HEADERS => {
                    let mut last_flags = flags;
                    while last_flags & END_HEADERS == 0 {
                        let (kind, flags, id, more) = self.read_frame().unwrap();
                        assert_eq!((kind, id), (CONTINUATION, stream));
                        (last_flags, payload) = (flags, [payload, more].concat());
                    }
                    let head = self.decode(&payload);
                    if head.status < 200 {
                        return Event::Response(stream, head);
                    }
                    self.unfinished.insert(stream, (head, Vec::new()));
                }
                DATA => {
                    self.data_bytes += payload.len();
                    self.unfinished.get_mut(&stream).unwrap().1.extend(payload);
                }
                _ => {}
            }
            if matches!(kind, HEADERS | DATA) && flags & END_STREAM != 0 {
                let (head, body) = self.unfinished.remove(&stream).unwrap();
                return Event::Response(
                    stream,
                    Response { body: String::from_utf8(body).unwrap(), ..head },
                );
            }
        }
    }

    fn decode(&mut self, block: &[u8]) -> Response {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        let fields = self.decoder.decode(block).unwrap().into_iter();
        let mut headers: Vec<_> = fields.map(|(name, value)| (text(name), text(value))).collect();
        assert!(headers.iter().all(|(name, _)| *name == name.to_lowercase()), "{headers:?}");
        let (name, status) = headers.remove(0);
        assert_eq!(name, ":status");
        Response { status: status.parse().unwrap(), headers, body: String::new() }
    }

    fn read_frame(&mut self) -> Option<(u8, u8, u32, Vec<u8>)> {
        let mut header = [0; 9];
        if let Err(error) = self.socket.read_exact(&mut header) {
            assert_ne!(
                error.kind(),
                ErrorKind::WouldBlock,
                "nothing came after {:?}",
                self.skipped
            );
            return None;
        }
        let [l2, l1, l0, kind, flags, stream @ ..] = header;
        let mut payload = vec![0; u32::from_be_bytes([0, l2, l1, l0]) as usize];
        assert!(payload.len() <= MAX_PAYLOAD);
        self.socket.read_exact(&mut payload).ok()?;
        Some((kind, flags, u32::from_be_bytes(stream), payload))
    }

    /// Sends whole HTTP/1.1 requests as a balancer would pass them on, and returns their streams.
    pub fn send_translated(&mut self, text: &[u8]) -> Vec<u32> {
        let (mut streams, mut frames) = (Vec::new(), Vec::new());
        for Translated { fields, body } in translate(text, "http") {
            let fields = Vec::from_iter(fields.iter().map(|(name, value)| (&name[..], *value)));
            let (id, head) = self.encode(&fields, body.is_empty());
            frames.extend(head);
            let parts = Vec::from_iter(body.iter().flat_map(|chunk| chunk.chunks(MAX_PAYLOAD)));
            for (n, part) in parts.iter().enumerate() {
                frames.extend(frame(DATA, (n + 1 == parts.len()).into(), id, part));
            }
            streams.push(id);
        }
        self.send(frames);
        streams
    }
}
