use std::{collections::VecDeque, time::Duration};

use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{net::TcpListener, task::JoinHandle};

/// Within the descriptors kept back from the workers. Past it, the oldest is closed.
const MAX_CONNECTIONS: usize = 20;
/// Longer than a scrape interval, since it also runs between requests.
const HEAD_TIMEOUT: Duration = Duration::from_secs(75);
const BACK_OFF: Duration = Duration::from_millis(50);

pub(super) async fn serve(listener: TcpListener, routes: axum::Router) {
    let mut open = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(BACK_OFF).await;
            continue;
        };
        open.retain(|connection| !connection.is_finished());
        if open.len() >= MAX_CONNECTIONS
            && let Some(oldest) = open.pop_front()
        {
            oldest.abort();
            _ = oldest.await;
        }
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes.clone()));
        open.push_back(tokio::spawn(connection));
    }
}
