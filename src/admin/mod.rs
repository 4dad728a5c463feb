//! The admin listener: metrics, status, health checks and the API.

mod api;
mod caches;
mod listener;
mod pool;
mod replica;
mod status;
mod tls_check;

use std::sync::Arc;

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use prometheus_client::encoding::prometheus_text;

use crate::{
    certificates::Certificates,
    metrics::{
        self, Metrics,
        health::{Health, HealthCheck},
    },
    table::Published,
};

pub use api::Token;
pub use caches::Caches;
pub use pool::AdminPool;
pub use replica::Replica;
pub use tls_check::mark_publicly_asked;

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
    pub token: Option<Token>,
    pub max_connections: usize,
}

impl Admin {
    pub async fn serve(self, listener: tokio::net::TcpListener) {
        let health = |probe| {
            let answer = move |admin| report(admin, probe);
            get(answer).options(answer)
        };
        let routes = Router::new()
            .route("/metrics", get(scrape))
            .route("/status", get(status))
            .route("/healthz", health(HealthCheck::Alive))
            .route("/readyz", health(HealthCheck::Ready))
            .route("/tls-check", get(tls_check::answer))
            .nest_service("/api/v1", api::routes(&self));
        listener::serve(listener, self.max_connections, routes.with_state(self)).await;
    }
}

async fn scrape(State(admin): State<Admin>) -> Response {
    match metrics::render(&admin.metrics) {
        Ok(page) => ([(header::CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], page).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

async fn status(State(admin): State<Admin>) -> Response {
    (
        [(header::CONTENT_TYPE, "application/json")],
        serde_json::Value::Object(admin.status()).to_string(),
    )
        .into_response()
}

async fn report(State(admin): State<Admin>, probe: HealthCheck) -> Response {
    let report = admin.health.report(probe, &admin.metrics);
    let status = if report.ok { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    let headers = [(header::CONTENT_TYPE, "application/json"), (header::CACHE_CONTROL, "no-store")];
    (status, headers, report.json() + "\n").into_response()
}
