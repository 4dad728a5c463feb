//! Input: a byte that gives the size of each read, and the bytes that an origin sends.

use bytes::BytesMut;
use hopd::{
    http::Response,
    origin::{
        Cacheability, CachedResponse, OriginKey, OriginResponse, OriginRule, ResponseError,
        ResponseReader,
    },
    protocol::http1::{Persistence, ResponseWriter},
};

use crate::common::NOW;

pub fn run(data: &[u8]) {
    let Some((&piece, sent)) = data.split_first() else { return };
    let Ok(response) = read(sent, sent.len().max(1)) else { return };
    assert_eq!(read(sent, usize::from(piece) + 1).as_ref(), Ok(&response));

    let (key, rule) = (
        [&[0xff; 25][..], b"s.example/a?q=1\naccept: x\r\n"].concat(),
        OriginRule::new("http://o.example").unwrap(),
    );
    let key = OriginKey::read(&key).unwrap();
    let packed =
        CachedResponse::pack(&key, &rule, &response, &Cacheability::of(&rule, &response, NOW));
    CachedResponse::verify(&packed, &key).unwrap();

    // What a visitor is sent reads back as one whole response, with the same body.
    let payload = CachedResponse::unpack(&packed).unwrap();
    let relayed = {
        let mut out = Vec::new();
        let writer = ResponseWriter {
            out: &mut out,
            date_line: b"",
            persistence: Persistence::KeepAlive,
            head_only: false,
        };
        writer.write(Response::Content {
            status: payload.status,
            headers: payload.headers,
            body: &hopd::http::Body::Owned(payload.body.into()),
        });
        out
    };
    if response.headers.len() < 96 {
        assert_eq!(read(&relayed, relayed.len()).map(|it| it.body), Ok(response.body));
    }
}

fn read(sent: &[u8], piece: usize) -> Result<OriginResponse, ResponseError> {
    let (mut reader, mut bytes) = (ResponseReader::new(1024), BytesMut::new());
    for piece in sent.chunks(piece) {
        bytes.extend_from_slice(piece);
        if let Some(response) = reader.read(&mut bytes, false)? {
            return Ok(response);
        }
    }
    reader.read(&mut bytes, true).map(Option::unwrap)
}

pub fn seeds() -> Vec<Vec<u8>> {
    [
        "\x03HTTP/1.1 200 OK\r\nContent-Length: 2\r\nCache-Control: max-age=9, private\r\nAge: 1\r\nVary: x\r\n\r\nhi",
        "\x00HTTP/1.1 103 X\r\n\r\nHTTP/1.1 302 X\r\nTransfer-Encoding: chunked\r\nConnection: a\r\nA: b\r\n\r\n1;x\r\ny\r\n0\r\nT: v\r\n\r\n",
        "\x07HTTP/1.0 404 X\r\nDate: Thu, 01 Jan 2026 00:00:00 GMT\r\nExpires: Thu, 01 Jan 2026 00:01:00 GMT\r\n\r\nbody",
    ]
    .map(Vec::from)
    .into()
}
