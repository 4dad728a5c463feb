//! The admin listener: metrics, status, health checks, the API and the console.

mod access;
mod admission;
mod api;
mod caches;
mod call;
mod console;
mod listener;
mod pool;
mod replica;
mod settings;
mod status;
mod tls_check;
mod upkeep;

use std::sync::Arc;

pub use access::{Access, Token};
use axum::{
    Router,
    extract::State,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
pub use caches::Caches;
pub use pool::AdminPool;
use prometheus_client::encoding::prometheus_text;
pub use replica::Replica;
pub use settings::ManageFlags;
pub use status::local_socket_name;
pub use tls_check::mark_publicly_asked;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::{
    certificates::Certificates,
    files::reload::Listed,
    metrics::{
        self, Metrics,
        health::{Health, HealthCheck},
    },
    resolve::Pipeline,
    table::Published,
};

#[derive(Clone)]
pub struct Admin {
    pub metrics: Arc<Metrics>,
    pub health: Arc<Health>,
    /// The fields of `/status` that do not change while the daemon runs.
    pub about: serde_json::Map<String, serde_json::Value>,
    pub started: std::time::Instant,
    pub table: Arc<Published>,
    pub certificates: Option<Arc<Certificates>>,
    pub replica: Option<Arc<Replica>>,
    pub caches: Option<Caches>,
    pub access: Arc<Access>,
    pub pipeline: Pipeline,
    pub files: Listed,
    /// Other hosts may be able to reach the listener.
    pub is_exposed: bool,
    pub max_connections: usize,
}

impl Admin {
    /// The listener for TLS is meant to be public, so it has only what needs a key.
    pub async fn serve(self, plain: TcpListener, tls: Option<(TcpListener, TlsAcceptor)>) {
        if let Some(replica) = self.replica.clone() {
            tokio::spawn(upkeep::run(replica));
        }
        tokio::spawn(Arc::clone(&self.access).record_uses());
        let local_socket = if self.is_exposed { None } else { status::serve_locally(&self) };
        let health = |probe| {
            let answer = move |admin| report(admin, probe);
            get(answer).options(answer)
        };
        let routes = Router::new()
            .route("/metrics", get(scrape))
            .route("/status", get(status::answer).with_state((self.clone(), local_socket)))
            .route("/healthz", health(HealthCheck::Alive))
            .route("/readyz", health(HealthCheck::Ready))
            .route("/tls-check", get(tls_check::answer))
            .with_state(self.clone());
        let with_keys = console::routes(self.clone()).nest_service("/api/v1", api::routes(&self));
        let max_connections = self.max_connections / (1 + usize::from(tls.is_some()));
        if let Some((listener, acceptor)) = tls {
            tokio::spawn(listener::serve(
                listener,
                Some(acceptor),
                max_connections,
                with_keys.clone(),
            ));
        }
        listener::serve(plain, None, max_connections, routes.merge(with_keys)).await;
    }
}

async fn scrape(State(admin): State<Admin>) -> Response {
    match metrics::render(&admin.metrics) {
        Ok(page) => ([(header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], page).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

async fn report(State(admin): State<Admin>, probe: HealthCheck) -> Response {
    let report = admin.health.report(probe, &admin.metrics);
    let status = if report.ok { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    let headers = [(header::CONTENT_TYPE, "application/json"), (header::CACHE_CONTROL, "no-store")];
    (status, headers, report.json() + "\n").into_response()
}
