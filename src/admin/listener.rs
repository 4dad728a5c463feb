//! The admin listener's connections. Past their limit, the oldest is asked to leave.

use std::{
    collections::VecDeque,
    future::poll_fn,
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
    io::{self, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::oneshot,
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

/// Time to send a request in, before being asked to leave.
const GRACE: Duration = Duration::from_millis(250);
/// Longer than a scrape interval, since it also runs between requests.
const HEAD_TIMEOUT: Duration = Duration::from_secs(75);
const BACK_OFF: Duration = Duration::from_millis(10);
/// A request may be on its way to a connection that is being closed. This tells its client to send it again.
const SEND_AGAIN: &[u8] =
    b"HTTP/1.1 408 Request Timeout\r\nConnection: close\r\nContent-Length: 0\r\n\r\n";
/// Closing with a request unread would reset the connection, and could destroy that answer.
const LINGER: Duration = Duration::from_millis(50);

pub(super) async fn serve(listener: TcpListener, max_connections: usize, routes: axum::Router) {
    let (mut open, mut welcome) =
        (JoinSet::new(), VecDeque::<(Instant, oneshot::Sender<()>)>::new());
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(BACK_OFF).await;
            continue;
        };
        while open.try_join_next().is_some() {}
        while open.len() >= max_connections {
            welcome.pop_front_if(|(since, _)| since.elapsed() >= GRACE);
            _ = timeout(BACK_OFF, open.join_next()).await;
        }
        let (stay, leave) = oneshot::channel();
        welcome.retain(|(_, stay)| !stay.is_closed());
        welcome.push_back((Instant::now(), stay));
        open.spawn(attend(stream, routes.clone(), leave));
    }
}

/// Asked to leave, it first finishes the call under way.
async fn attend(mut stream: TcpStream, routes: axum::Router, leave: oneshot::Receiver<()>) {
    let (routes, answers) = (TowerToHyperService::new(routes), AtomicUsize::new(0));
    let counted = service_fn(|request| {
        routes.call(request).inspect(|_| _ = answers.fetch_add(1, Relaxed)).boxed()
    });
    let mut connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .serve_connection(TokioIo::new(&mut stream), counted);
    tokio::select! {
        biased;
        _ = &mut connection => return,
        _ = leave => std::pin::Pin::new(&mut connection).graceful_shutdown(),
    }
    let before = answers.load(Relaxed);
    let ended =
        timeout(HEAD_TIMEOUT, poll_fn(|context| connection.poll_without_shutdown(context))).await;
    drop(connection);
    let farewell = async {
        if matches!(ended, Ok(Ok(()))) && answers.load(Relaxed) == before {
            stream.write_all(SEND_AGAIN).await?;
        }
        stream.shutdown().await?;
        io::copy(&mut stream, &mut io::sink()).await
    };
    _ = timeout(LINGER, farewell).await;
}
