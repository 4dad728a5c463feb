//! Between plain bytes and TLS records, in place and without I/O, for either end of a connection.

use std::io::{self, BufRead, Write};

use rustls::ConnectionCommon;

/// Turns the records from `from` on into what they hold. True if the peer has said goodbye.
pub fn decrypt<Side>(
    tls: &mut ConnectionCommon<Side>,
    bytes: &mut Vec<u8>,
    from: usize,
) -> io::Result<bool> {
    let sealed = bytes.split_off(from);
    let (mut sealed, mut has_closed) = (sealed.as_slice(), false);
    while !sealed.is_empty() && tls.read_tls(&mut sealed)? > 0 {
        has_closed = tls.process_new_packets().map_err(io::Error::other)?.peer_has_closed();
        while let Ok(plain @ [_, ..]) = tls.reader().fill_buf() {
            let len = plain.len();
            bytes.extend_from_slice(plain);
            tls.reader().consume(len);
        }
    }
    Ok(has_closed)
}

/// Turns `bytes` into records, along with whatever TLS has to say itself.
pub fn encrypt<Side>(tls: &mut ConnectionCommon<Side>, bytes: &mut Vec<u8>) -> io::Result<()> {
    tls.writer().write_all(bytes)?;
    bytes.clear();
    flush(tls, bytes)
}

pub fn close_notify<Side>(tls: &mut ConnectionCommon<Side>, out: &mut Vec<u8>) -> io::Result<()> {
    tls.send_close_notify();
    flush(tls, out)
}

fn flush<Side>(tls: &mut ConnectionCommon<Side>, out: &mut Vec<u8>) -> io::Result<()> {
    while tls.wants_write() {
        tls.write_tls(out)?;
    }
    Ok(())
}
