//! One connection to an origin.

use std::io;

use anyhow::{Context, ensure};
use bytes::BytesMut;
use monoio::{
    io::{AsyncReadRent, AsyncWriteRentExt},
    net::TcpStream,
};
use rustix::{io::Errno, net::RecvFlags};
use rustls::ClientConnection;

use crate::{
    origin::{OriginResponse, ResponseReader},
    protocol::tls,
    system::socket,
};

const READ_BYTES: usize = 32 << 10;

pub(super) struct OriginConnection {
    stream: TcpStream,
    tls: Option<ClientConnection>,
    /// Whether any byte of a response to the last request has arrived.
    pub has_answered: bool,
}

impl OriginConnection {
    pub fn new(stream: TcpStream, mut tls: Option<ClientConnection>) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        // A request's size is already limited, so rustls may buffer all of it.
        if let Some(tls) = &mut tls {
            tls.set_buffer_limit(None);
        }
        Ok(Self { stream, tls, has_answered: false })
    }

    /// Whether the connection is still open and has nothing to read. Unsolicited bytes would be
    /// mistaken for the next response, and cached under the wrong key.
    pub fn is_quiet(&self) -> bool {
        rustix::net::recv(
            socket::borrow(&self.stream),
            &mut [0; 1],
            RecvFlags::PEEK | RecvFlags::DONTWAIT,
        ) == Err(Errno::AGAIN)
    }

    pub async fn exchange(
        &mut self,
        request: &[u8],
        max_body: usize,
    ) -> anyhow::Result<OriginResponse> {
        let (mut reader, mut received) = (ResponseReader::new(max_body), BytesMut::new());
        let (mut out, mut buffer) = (request.to_vec(), Vec::with_capacity(READ_BYTES));
        self.has_answered = false;
        loop {
            // On any iteration, TLS may also have a handshake message to send.
            if let Some(tls) = &mut self.tls {
                tls::encrypt(tls, &mut out, false)?;
            }
            self.stream.write_all(std::mem::take(&mut out)).await.0?;

            buffer.clear();
            let read;
            (read, buffer) = self.stream.read(buffer).await;
            let mut has_ended = read? == 0;
            if let Some(tls) = &mut self.tls {
                ensure!(!has_ended, "it closed the connection");
                has_ended = tls::decrypt(tls, &mut buffer, 0)?;
            }
            self.has_answered |= !buffer.is_empty();
            received.extend_from_slice(&buffer);
            if let Some(response) =
                reader.read(&mut received, has_ended).context("its answer is refused")?
            {
                return Ok(OriginResponse {
                    keeps_alive: response.keeps_alive && !has_ended,
                    ..response
                });
            }
        }
    }
}
