//! Converts between plaintext and TLS records, in place and without I/O, for either end of a
//! connection.

use std::io::{self, BufRead, Write};

use rustls::ConnectionCommon;

/// Replaces the TLS records in `bytes[from..]` by their plaintext. Returns true if the peer has
/// sent `close_notify`.
pub fn decrypt<Side>(
    tls: &mut ConnectionCommon<Side>,
    bytes: &mut Vec<u8>,
    from: usize,
) -> io::Result<bool> {
    let ciphertext = bytes.split_off(from);
    let (mut ciphertext, mut has_closed) = (ciphertext.as_slice(), false);
    while !ciphertext.is_empty() && tls.read_tls(&mut ciphertext)? > 0 {
        has_closed = tls.process_new_packets().map_err(io::Error::other)?.peer_has_closed();
        while let Ok(plain @ [_, ..]) = tls.reader().fill_buf() {
            let len = plain.len();
            bytes.extend_from_slice(plain);
            tls.reader().consume(len);
        }
    }
    Ok(has_closed)
}

/// Replaces the plaintext in `bytes` by TLS records, including any pending handshake messages and
/// alerts. The last of a connection's records are followed by `close_notify`.
pub fn encrypt<Side>(
    tls: &mut ConnectionCommon<Side>,
    bytes: &mut Vec<u8>,
    is_last: bool,
) -> io::Result<()> {
    tls.writer().write_all(bytes)?;
    if is_last {
        tls.send_close_notify();
    }
    bytes.clear();
    while tls.wants_write() {
        tls.write_tls(bytes)?;
    }
    Ok(())
}
