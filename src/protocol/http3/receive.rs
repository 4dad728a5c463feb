//! Acts on what QUIC reports: it reads the streams that have new bytes, and forgets those that end.

use std::mem;

use quinn_proto::{Chunk, Dir, Event, ReadError, StreamEvent, StreamId};

use super::{
    answer::Round,
    frame::ErrorCode,
    request::Failure,
    stream::{State, Stream},
};
use crate::{
    http::{Handler, RequestError},
    protocol::{
        MAX_DISCARDED_BYTES,
        allowance::{Exceeded, Overhead},
        fields::StoredRequest,
    },
};

/// An error closes the connection.
type Outcome = Result<(), ErrorCode>;

/// What comes after the bytes that were read from a stream.
enum Rest {
    More,
    Finished,
    Reset,
}

impl<H: Handler> Round<'_, H> {
    pub fn receive(&mut self) -> Outcome {
        while let Some(event) = self.connection.quic.poll() {
            match event {
                Event::HandshakeDataReady => self.connection.note_hello(),
                Event::Connected => {
                    self.connection.finish_handshake();
                    for request in mem::take(&mut self.connection.answered_early) {
                        self.handler.confirm(&request.pending);
                    }
                }
                Event::ConnectionLost { reason } => self.connection.note_loss(reason),
                Event::Stream(event) => self.handle(event)?,
                _ => {}
            }
        }
        Ok(())
    }

    fn handle(&mut self, event: StreamEvent) -> Outcome {
        match event {
            StreamEvent::Opened { dir } => {
                while let Some(id) = self.connection.quic.streams().accept(dir) {
                    if dir == Dir::Bi {
                        self.open_request(id)?;
                    }
                    self.read(id)?;
                }
            }
            StreamEvent::Readable { id } => self.read(id)?,
            StreamEvent::Finished { id } => self.connection.streams.retain(|it| it.id != id),
            StreamEvent::Stopped { id, .. } if Some(id) == self.connection.control_stream => {
                return Err(ErrorCode::ClosedCriticalStream);
            }
            StreamEvent::Stopped { id, .. }
                if self.connection.streams.iter().any(|it| it.id == id) =>
            {
                self.reset(id, ErrorCode::RequestCancelled)?
            }
            // The stream has been reset already.
            StreamEvent::Stopped { .. } => {}
            // Every round writes as much as QUIC will take.
            StreamEvent::Writable { .. } | StreamEvent::Available { .. } => {}
        }
        Ok(())
    }

    fn open_request(&mut self, id: StreamId) -> Outcome {
        let now = self.input.now;
        if !self.connection.accepts_requests(now) {
            return self.reset(id, ErrorCode::RequestRejected);
        }
        self.connection.next_request = u64::from(id) + 4;
        let state = State::Receiving(Box::default());
        self.connection.streams.push(Stream { id, since: now, state });
        Ok(())
    }

    fn read(&mut self, id: StreamId) -> Outcome {
        if id.dir() == Dir::Bi {
            return self.read_request(id);
        }
        let one_way = &mut self.connection.one_way;
        match read_stream(&mut self.connection.quic, id, |it| one_way.read(id, &it.bytes))? {
            Rest::More => Ok(()),
            Rest::Finished | Rest::Reset => one_way.end(id),
        }
    }

    fn read_request(&mut self, id: StreamId) -> Outcome {
        let connection = &mut *self.connection;
        let found = connection.streams.iter_mut().enumerate().find(|(_, it)| it.id == id);
        let Some((at, Stream { state: State::Receiving(reader), .. })) = found else {
            discard(&mut connection.quic, id);
            return Ok(());
        };
        let read =
            |chunk: Chunk| reader.read(&chunk.bytes, &mut self.server.heads, &self.server.limits);
        let request = match read_stream(&mut connection.quic, id, read) {
            Ok(Rest::More) => {
                if mem::take(&mut reader.owes_continue) {
                    self.send_continue(id);
                }
                return Ok(());
            }
            Ok(Rest::Finished) => reader.finish(),
            Ok(Rest::Reset) => Err(Failure::Stream(ErrorCode::RequestCancelled)),
            Err(failure) => Err(failure),
        };
        let method = reader.method;
        match request {
            Ok((head, _)) if !self.serves(head.authority()) => {
                self.reject(at, RequestError::Misdirected, method)
            }
            Ok((head, body)) => {
                let request = StoredRequest::new(head, body, H::Pending::default());
                self.connection.streams[at].state = State::Ready(request);
            }
            Err(Failure::Rejected(error)) => {
                self.reject(at, error, method);
                discard(&mut self.connection.quic, id);
            }
            Err(Failure::Stream(code)) => self.reset(id, code)?,
            Err(Failure::Connection(code)) => return Err(code),
        }
        Ok(())
    }

    fn serves(&self, authority: &[u8]) -> bool {
        let server_name = self.connection.server_name.as_deref();
        authority.is_empty() || (self.input.serves)(server_name, self.connection.peer, authority)
    }

    /// Resets a stream through the client's doing, which it may not do without limit.
    fn reset(&mut self, id: StreamId, code: ErrorCode) -> Outcome {
        self.connection.reset(id, code);
        let spent = self.connection.allowance.spend(Overhead::Reset);
        spent.map_err(|Exceeded| ErrorCode::ExcessiveLoad)
    }
}

/// Drops what has arrived of a request that is answered already, so that the client can send the rest.
fn discard(quic: &mut quinn_proto::Connection, id: StreamId) {
    let check = |it: Chunk| (it.offset < MAX_DISCARDED_BYTES as u64).then_some(()).ok_or(Exceeded);
    if read_stream(quic, id, check).is_err() {
        _ = quic.recv_stream(id).stop(ErrorCode::NoError.into());
    }
}

/// Passes `take` all the bytes that have arrived in order.
fn read_stream<E>(
    quic: &mut quinn_proto::Connection,
    id: StreamId,
    mut take: impl FnMut(Chunk) -> Result<(), E>,
) -> Result<Rest, E> {
    let mut stream = quic.recv_stream(id);
    // An event can be for bytes that an earlier read has taken, along with the stream's end.
    let Ok(mut chunks) = stream.read(true) else { return Ok(Rest::More) };
    loop {
        match chunks.next(usize::MAX) {
            Ok(Some(chunk)) => take(chunk)?,
            Ok(None) => return Ok(Rest::Finished),
            Err(ReadError::Blocked) => return Ok(Rest::More),
            Err(ReadError::Reset(_)) => return Ok(Rest::Reset),
        }
    }
}
