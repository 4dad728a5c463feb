//! Bounds the memory that the bodies of calls and of their answers take, in the API and the console.
//!
//! A call that has to wait has sent only the start of its body, since the rest is not read meanwhile.

use std::time::Duration;

use axum::{
    body::{self, Body, Bytes},
    extract::Request,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use futures_util::{FutureExt, StreamExt, stream};
use tokio::{runtime::Handle, sync::Semaphore, task::coop::unconstrained, time::timeout};

use super::{
    api::ApiError,
    pool::{Turn, Turns},
};
use crate::{database::Caller, system::memory};

/// Any link that people write fits in this.
pub(super) const SMALL_BODY_BYTES: usize = 16 << 10;
/// The most that any call takes.
pub(super) const MAX_BODY_BYTES: usize = 32 << 20;
const LARGE_ANSWER_BYTES: usize = 256 << 10;
const MAX_LARGE_BODIES: usize = 3;
/// An answer can have several MiB, and is held until its caller has read it.
const MAX_CALLS_OF_TENANT: usize = 32;
/// A client that sends nothing of its body for this long is refused, which frees its turn.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub struct Admission {
    /// A call keeps its connection while it waits, so a tenant may have only some of the listener's.
    connections: Turns,
    calls: Turns,
    large_bodies: Turns,
}

impl Admission {
    pub fn new(max_connections: usize) -> Self {
        Self {
            connections: Turns::new(Semaphore::MAX_PERMITS, max_connections / 4),
            calls: Turns::new(Semaphore::MAX_PERMITS, MAX_CALLS_OF_TENANT),
            large_bodies: Turns::new(MAX_LARGE_BODIES, 1),
        }
    }

    /// Lets `answer` have the request once it is the caller's turn, which lasts until the response is sent.
    pub(super) async fn admit<F: Future<Output = Response>>(
        &self,
        caller: &Caller,
        request: Request,
        answer: impl FnOnce(Request) -> F,
    ) -> Response {
        let Some(connection) = unconstrained(self.connections.take(caller)).now_or_never() else {
            let why = "too many calls for these domains are in progress; send fewer at once";
            let headers = [(header::RETRY_AFTER, "1"), (header::CONNECTION, "close")];
            return (headers, ApiError(StatusCode::TOO_MANY_REQUESTS, why.into())).into_response();
        };
        let call = self.calls.take(caller).await;
        let mut held = Held { answer: Bytes::new(), _turns: [connection, call], large_body: None };
        let (parts, body) = request.into_parts();
        // A body need not declare its length, so only reading tells whether it is small.
        let (mut chunks, mut bytes, mut failure) = (body.into_data_stream(), Vec::new(), None);
        while bytes.len() <= MAX_BODY_BYTES && failure.is_none() {
            match timeout(LONGEST_PAUSE, chunks.next()).await {
                Ok(None) => break,
                Ok(Some(Ok(chunk))) => bytes.extend_from_slice(&chunk),
                Ok(Some(Err(error))) => failure = Some(Err(error)),
                Err(elapsed) => failure = Some(Err(axum::Error::new(elapsed))),
            }
            if bytes.len() > SMALL_BODY_BYTES && held.large_body.is_none() {
                held.large_body = Some(self.large_bodies.take(caller).await);
            }
        }
        // The handler refuses a body that is broken or too long. It takes a single chunk without a copy.
        let body = Body::from_stream(stream::iter([Ok(bytes)].into_iter().chain(failure)));
        let (parts, body) = answer(Request::from_parts(parts, body)).await.into_parts();
        // Every handler's body is whole and in memory, so this cannot fail.
        held.answer = body::to_bytes(body, usize::MAX).await.unwrap_or_default();
        Response::from_parts(parts, Bytes::from_owner(held).into())
    }
}

/// An answer, and the turns that end when the connection has no more use for it.
struct Held {
    answer: Bytes,
    _turns: [Turn; 2],
    large_body: Option<Turn>,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.answer
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let answer_len = std::mem::take(&mut self.answer).len();
        if self.large_body.is_some() || answer_len > LARGE_ANSWER_BYTES {
            release_memory();
        }
    }
}

/// Gives what a large call has freed back to the kernel, on another thread.
pub(super) fn release_memory() {
    if let Ok(runtime) = Handle::try_current() {
        runtime.spawn_blocking(memory::release_freed);
    }
}
