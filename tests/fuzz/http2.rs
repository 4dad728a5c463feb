//! Input: a byte that picks the limits, three bytes that give the sizes of successive reads, and
//! the frames that a client sends after its preface.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, Ipv4Addr},
    task::Poll,
    time::Duration,
};

use hopd::{
    http::{
        Handler, Headers, Limits, Page, Pages, Peer, Request, RequestError, Response, Timeouts,
        syntax,
    },
    link::{Caching, RedirectStatus, host},
    protocol::{
        Next, Server,
        http2::{Connection, Input, PREFACE},
    },
    system::memory::Prefetch,
};

use crate::{common::NOW, requests::TIGHT};

thread_local! {
    static PAGES: Pages = Pages::default();
}

/// Makes `/w…` wait, sends a long page for `/p…`, and redirects any other path to itself.
struct Site<'a> {
    pages: &'a Pages,
    limits: Limits,
    page: Page,
    is_draining: bool,
}

impl Handler for Site<'_> {
    /// Whether the request has waited.
    type Pending = bool;

    fn respond(
        &mut self,
        request: &Request,
        _: Peer,
        has_waited: &mut bool,
    ) -> Option<Response<'_>> {
        check_request(request, &self.limits);
        if request.path.starts_with(b"/w") && !std::mem::replace(has_waited, true) {
            return None;
        }
        let is_page = request.path.starts_with(b"/p");
        self.page.body.copy_from(&if is_page {
            vec![0; 40_000]
        } else {
            [request.path, request.query, request.body].concat()
        });
        Some(if is_page {
            self.page.as_response()
        } else {
            Response::Redirect {
                status: RedirectStatus::Found,
                caching: Caching::NoStore,
                headers: Headers::default(),
                location: &self.page.body,
            }
        })
    }

    fn has_own_timeout(_: &bool) -> bool {
        false
    }

    fn reject(&mut self, error: RequestError, _: Peer) -> Response<'_> {
        self.pages.for_error(error).as_response()
    }

    fn prefetch(&mut self, _: &[u8], _: Prefetch) {}

    fn has_used_its_turn(&self) -> bool {
        false
    }

    fn is_draining(&self) -> bool {
        self.is_draining
    }
}

/// Checks what the rest of hopd assumes of any request.
pub fn check_request(request: &Request, limits: &Limits) {
    let target = [request.path, request.query].concat();
    assert!(matches!(request.path, [] | [b'/', ..]) && !request.path.contains(&b'?'));
    assert!(target.iter().all(|&byte| byte > b' ' && byte != b'#' && byte != 0x7f));
    assert!(target.len() <= limits.target_bytes && request.body.len() <= limits.body_bytes);
    assert!(host::is_authority(request.authority));
    assert!(request.headers.iter().count() <= limits.headers);
    for line in request.headers.0.split_inclusive(|&byte| byte == b'\n') {
        let (name, value) = line.split_at(line.iter().position(|&byte| byte == b':').unwrap());
        assert!(
            syntax::is_token(name)
                && !syntax::has_control_byte(value.strip_suffix(b"\r\n").unwrap())
        );
    }
}

pub fn run(data: &[u8]) {
    let Some((&[mode, a, b, c], frames)) = data.split_first_chunk() else { return };
    let (sent, lengths) = ([PREFACE, frames].concat(), [a, b, c].map(|len| usize::from(len) + 1));
    let [whole, split] =
        [&[sent.len()][..], &lengths].map(|lengths| heads(&converse(mode, &sent, lengths)));
    // Whether a stream is answered before it is reset depends on the reads. Its answer must not.
    for (stream, head) in whole.iter().filter(|_| mode & 4 == 0) {
        assert!(split.get(stream).is_none_or(|other| other == head));
    }
}

/// Feeds `sent` to a server in pieces of the given lengths, and returns its output.
fn converse(mode: u8, mut sent: &[u8], lengths: &[usize]) -> Vec<u8> {
    let limits = if mode & 1 == 1 { TIGHT } else { Limits::default() };
    let (mut server, mut connection) =
        (Server::new(limits, Timeouts::default()), Connection::new(NOW));
    let (mut inbox, mut output, mut now, mut next) = (Vec::new(), Vec::new(), NOW, Next::Read);
    PAGES.with(|pages| {
        let mut site =
            Site { pages, limits, page: Page::text(200, ""), is_draining: mode & 2 == 2 };
        for (round, length) in lengths.iter().cycle().enumerate() {
            let is_woken = (round % 3 == 0 || sent.is_empty())
                && connection.poll(|_| Poll::Ready(())).is_ready();
            match next {
                Next::Close => break,
                Next::Read if sent.is_empty() && !is_woken => break,
                Next::Read => {
                    inbox.extend_from_slice(sent.split_off(..sent.len().min(*length)).unwrap())
                }
                Next::Answer => {}
            }
            if mode & 4 == 4 {
                now = now + Duration::from_secs(3);
            }
            let peer = IpAddr::V4(Ipv4Addr::LOCALHOST).into();
            let input = Input { bytes: &inbox, peer, now, serves: &|authority| authority != b"x" };
            let mut out = Vec::new();
            let batch = server.respond_http2(&mut site, &mut connection, input, &mut out);
            assert!(
                next != Next::Answer
                    || batch.consumed + out.len() > 0
                    || batch.next != Next::Answer,
                "it spins"
            );
            inbox.drain(..batch.consumed);
            output.extend(out);
            next = batch.next;
        }
    });
    output
}

/// Checks that the output is a valid sequence of frames, and returns each stream's final header
/// block without its date.
fn heads(mut output: &[u8]) -> BTreeMap<u32, Vec<u8>> {
    const DATE_BYTES: usize = 29;
    let (mut heads, mut ended, mut last_goaway) = (BTreeMap::new(), BTreeSet::new(), u32::MAX);
    while let Some(header) = output.split_off(..9) {
        let number = |bytes: &[u8]| u32::from_be_bytes(bytes[..4].try_into().unwrap());
        let (len, kind, flags, stream) =
            (number(header) >> 8, header[3], header[4], number(&header[5..]));
        let payload = output.split_off(..len as usize).unwrap();
        assert!(len <= 16_384);
        match kind {
            0 => assert!(heads.contains_key(&stream) && !ended.contains(&stream)),
            1 if payload.ends_with(b"\x03100") => assert!(!heads.contains_key(&stream)),
            1 => {
                let block = payload.strip_prefix(b"\x20").unwrap_or(payload);
                assert!(stream <= last_goaway && !ended.contains(&stream));
                assert!(heads.insert(stream, block[..block.len() - DATE_BYTES].to_vec()).is_none());
            }
            7 => assert!(std::mem::replace(&mut last_goaway, number(payload)) >= number(payload)),
            _ => {}
        }
        if kind == 3 || kind <= 1 && flags & 1 == 1 {
            ended.insert(stream);
        }
    }
    assert!(output.is_empty());
    heads
}

pub fn seeds() -> Vec<Vec<u8>> {
    let frame = |kind: u8, flags: u8, stream: u8, payload: &[u8]| {
        [&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream], payload].concat()
    };
    let conversations = [
        vec![
            frame(
                1,
                5,
                1,
                b"\x82\x86\x04\x04/a?b\x41\x8c\xf1\xe3\xc2\xe5\xf2\x3a\x6b\xa0\xab\x90\xf4\xff",
            ),
            frame(1, 5, 3, b"\x3f\xe1\x1f\x82\x86\x84\xbe\x60\x03a=b\xbe\x7a\x01u"),
        ],
        vec![
            frame(1, 4, 1, b"\x83\x86\x04\x02/w\x01\x01h\x0f\x0d\x012\x0f\x14\x0c100-continue"),
            frame(0, 8, 1, b"\x01ab\0"),
            frame(1, 5, 1, b"\0\x01t\x01v"),
        ],
        vec![
            frame(1, 0x29, 1, b"\x01\0\0\0\0\x10\x82\0"),
            frame(9, 4, 1, b"\x86\x04\x02/p\x01\x01h"),
            frame(1, 5, 3, b"\x82\x86\x04\x02/p\x01\x01h"),
            frame(8, 0, 0, b"\0\x01\0\0"),
            frame(8, 0, 3, b"\0\0\0\x01"),
            frame(3, 0, 3, b"\0\0\0\x08"),
        ],
        vec![
            frame(4, 0, 0, b"\0\x04\0\0\0\0\0\x01\0\0\0\0"),
            frame(4, 1, 0, b""),
            frame(1, 4, 1, b"\x82\x86\x84\x01\x01x"),
            frame(2, 0, 5, b"\0\0\0\0\0"),
            frame(6, 1, 0, b"draining"),
            frame(7, 0, 0, &[0; 8]),
        ],
        vec![
            frame(1, 5, 1, b"\x02\x07CONNECT\x01\x01h"),
            frame(1, 5, 3, b"\x02\x07OPTIONS\x86\x04\x01*\x0f\x17\x01h\0\x02te\x08trailers"),
        ],
    ];
    let seed = |mode: u8, frames: &[Vec<u8>]| {
        [vec![mode, 0, 6, 30], frame(4, 0, 0, b""), frames.concat()].concat()
    };
    conversations.iter().flat_map(|frames| (0..8).map(|mode| seed(mode, frames))).collect()
}
