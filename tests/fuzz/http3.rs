//! Input: a byte that picks the limits, a byte that gives the size of each read, and the bytes of a
//! stream. They are read as a request, as a one-way stream and as a datagram.

use hopd::{
    http::Limits,
    protocol::{
        HeadReader,
        http3::{ErrorCode, Failure, OneWayReaders, RequestReader, Routing},
    },
};
use quinn_proto::{Dir, Side, StreamId};

use crate::{http2::check_request, requests::TIGHT};

/// Checks that the outcome does not depend on how the stream is cut into packets.
pub fn run(data: &[u8]) {
    let [is_tight, read_len, stream @ ..] = data else { return };
    let limits = if is_tight % 2 == 1 { TIGHT } else { Limits::default() };
    let (whole, cut) = (usize::MAX, usize::from(*read_len) + 1);
    assert_eq!(request(stream, whole, &limits), request(stream, cut, &limits));
    assert_eq!(one_way(stream, whole), one_way(stream, cut));
    assert!(Routing { workers: 3 }.owner(stream) < Some(3));
}

fn request(stream: &[u8], read_len: usize, limits: &Limits) -> Result<String, Failure> {
    let (mut reader, mut heads) = (RequestReader::default(), HeadReader::default());
    for bytes in stream.chunks(read_len) {
        reader.read(bytes, &mut heads, limits)?;
        assert!(reader.held_bytes() <= 2 * limits.head_bytes + limits.body_bytes);
    }
    let (head, body) = reader.finish()?;
    check_request(&head.request(&body), limits);
    Ok(format!("{:?}", head.request(&body)))
}

fn one_way(stream: &[u8], read_len: usize) -> Result<(), ErrorCode> {
    let (mut readers, id) = (OneWayReaders::default(), StreamId::new(Side::Client, Dir::Uni, 0));
    stream.chunks(read_len).try_for_each(|bytes| readers.read(id, bytes))?;
    readers.end(id)
}

pub fn seeds() -> Vec<Vec<u8>> {
    let frame = |kind: u8, payload: &[u8]| [&[kind, payload.len() as u8], payload].concat();
    let head = |fields: &[u8]| frame(1, &[b"\0\0\xd7\x50\x01h\x51\x04/a?b", fields].concat());
    let streams = [
        head(b"\xd1\x55\x03a=1\x55\x03b=2\x5f\x50\x81\x07"),
        [
            head(b"\xd4\x54\x013"),
            frame(0, b"a"),
            frame(0x21, b"?"),
            frame(0, b"=1"),
            frame(1, b"\0\0\x21x\x01y"),
        ]
        .concat(),
        head(b"\xd2\x26expect\x0c100-continue\x24host\x01H"),
        [
            vec![0],
            frame(4, b"\x06\x44\0\x01\0"),
            frame(0x21, b""),
            frame(13, b"\x08"),
            frame(7, b"\0"),
        ]
        .concat(),
        b"\x02\x20".to_vec(),
    ];
    streams.map(|stream| [b"\0\x02", &stream[..]].concat()).into()
}
