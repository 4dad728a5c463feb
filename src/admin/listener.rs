//! The admin listener's connections. At the connection limit, the oldest is closed gracefully.

use std::{
    collections::VecDeque,
    future::poll_fn,
    net::SocketAddr,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use futures_util::FutureExt;
use hyper::{
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{self, AsyncRead, AsyncWrite, AsyncWriteExt},
    net::TcpListener,
    sync::oneshot,
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

/// How long a new connection has to send a request before it may be closed to admit another.
const GRACE: Duration = Duration::from_millis(250);
/// Longer than a usual scrape interval, since this timeout also runs between requests.
const HEAD_TIMEOUT: Duration = Duration::from_secs(75);
/// A client that takes nothing of its answer for this long is cut off, which frees the answer and its turn.
const SEND_TIMEOUT: Duration = Duration::from_secs(30);
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const BACK_OFF: Duration = Duration::from_millis(10);
/// Sent on a connection that is being closed, in case a request is on its way. It tells the client
/// to retry.
const RETRY_RESPONSE: &[u8] =
    b"HTTP/1.1 408 Request Timeout\r\nConnection: close\r\nContent-Length: 0\r\n\r\n";
/// How long to keep reading before closing. Closing with a request unread would reset the
/// connection, which could destroy the last response.
const LINGER: Duration = Duration::from_millis(50);

pub(super) async fn serve(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    max_connections: usize,
    routes: axum::Router,
) {
    // `close_handles` has the oldest connection first. Dropping a sender tells its connection to
    // close.
    let (mut open, mut close_handles) =
        (JoinSet::new(), VecDeque::<(Instant, oneshot::Sender<()>)>::new());
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            sleep(BACK_OFF).await;
            continue;
        };
        while open.try_join_next().is_some() {}
        while open.len() >= max_connections {
            close_handles.pop_front_if(|(since, _)| since.elapsed() >= GRACE);
            _ = timeout(BACK_OFF, open.join_next()).await;
        }
        let (close_handle, mut close_signal) = oneshot::channel();
        close_handles.retain(|(_, close_handle)| !close_handle.is_closed());
        close_handles.push_back((Instant::now(), close_handle));
        _ = stream.set_nodelay(true);
        _ = socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(SEND_TIMEOUT));
        let (routes, tls) = (routes.clone(), tls.clone());
        open.spawn(async move {
            let Some(tls) = tls else {
                return handle_connection(stream, peer, routes, close_signal).await;
            };
            let handshake = tokio::select! {
                handshake = timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)) => handshake,
                _ = &mut close_signal => return,
            };
            if let Ok(Ok(stream)) = handshake {
                handle_connection(stream, peer, routes, close_signal).await;
            }
        });
    }
}

/// Serves one connection. When told to close, it first finishes the request in progress.
async fn handle_connection(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    peer: SocketAddr,
    routes: axum::Router,
    close_signal: oneshot::Receiver<()>,
) {
    let (routes, answers) = (TowerToHyperService::new(routes), AtomicUsize::new(0));
    let counted = service_fn(|mut request: hyper::Request<_>| {
        request.extensions_mut().insert(peer);
        routes.call(request).inspect(|_| _ = answers.fetch_add(1, Relaxed)).boxed()
    });
    let mut connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .serve_connection(TokioIo::new(&mut stream), counted);
    tokio::select! {
        biased;
        _ = &mut connection => return,
        _ = close_signal => std::pin::Pin::new(&mut connection).graceful_shutdown(),
    }
    let before = answers.load(Relaxed);
    let ended =
        timeout(HEAD_TIMEOUT, poll_fn(|context| connection.poll_without_shutdown(context))).await;
    drop(connection);
    let close = async {
        if matches!(ended, Ok(Ok(()))) && answers.load(Relaxed) == before {
            stream.write_all(RETRY_RESPONSE).await?;
        }
        stream.shutdown().await?;
        io::copy(&mut stream, &mut io::sink()).await
    };
    _ = timeout(LINGER, close).await;
}
