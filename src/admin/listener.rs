use std::{collections::VecDeque, pin::pin, time::Duration};

use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::oneshot,
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

/// Within the descriptors kept back from the workers. Past it, the oldest is asked to leave.
const MAX_CONNECTIONS: usize = 20;
/// Time to send a request in, before being asked to leave.
const GRACE: Duration = Duration::from_millis(250);
/// Longer than a scrape interval, since it also runs between requests.
const HEAD_TIMEOUT: Duration = Duration::from_secs(75);
const BACK_OFF: Duration = Duration::from_millis(10);

pub(super) async fn serve(listener: TcpListener, routes: axum::Router) {
    let (mut open, mut welcome) =
        (JoinSet::new(), VecDeque::<(Instant, oneshot::Sender<()>)>::new());
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(BACK_OFF).await;
            continue;
        };
        while open.try_join_next().is_some() {}
        while open.len() >= MAX_CONNECTIONS {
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
async fn attend(stream: TcpStream, routes: axum::Router, leave: oneshot::Receiver<()>) {
    let mut connection = pin!(
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes))
    );
    tokio::select! {
        _ = &mut connection => return,
        _ = leave => connection.as_mut().graceful_shutdown(),
    }
    _ = timeout(HEAD_TIMEOUT, connection).await;
}
