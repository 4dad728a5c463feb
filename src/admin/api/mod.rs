//! `/api/v1`: the functions of `manage`, over HTTP. `openapi.json` is the contract.

mod cache;
mod certificates;
mod contract;
mod domains;
mod links;
mod paging;
mod problem;

use std::{sync::Arc, time::Duration};

use anyhow::ensure;
use axum::{
    Json, Router,
    extract::{
        Path, Query, Request, State,
        rejection::{JsonRejection, PathRejection, QueryRejection},
    },
    http::{StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use self::problem::ApiError;
use super::{Admin, Replica};
use crate::manage::links::Fields;

const CALL_TIMEOUT: Duration = Duration::from_secs(60);
const MIN_TOKEN_BYTES: usize = 16;

type ReplicaState = State<Arc<Replica>>;
type Name = Result<Path<String>, PathRejection>;
type Parameters<T> = Result<Query<T>, QueryRejection>;
type JsonBody = Result<Json<Fields>, JsonRejection>;
type ApiResult<T> = Result<T, ApiError>;

/// The admin token. Only its digest is kept, so that comparison takes constant time and no log can
/// reveal the token.
#[derive(Clone, Copy)]
pub struct Token([u8; 32]);

impl Token {
    pub fn new(text: &str) -> anyhow::Result<Self> {
        ensure!(
            text.len() >= MIN_TOKEN_BYTES && text.bytes().all(|it| it.is_ascii_graphic()),
            "the admin token needs {MIN_TOKEN_BYTES} or more printable characters, as from `openssl rand -hex 32`"
        );
        Ok(Self(Sha256::digest(text).into()))
    }

    fn is_in(&self, request: &Request) -> bool {
        let header = request.headers().get(header::AUTHORIZATION).and_then(|it| it.to_str().ok());
        header.and_then(|it| it.split_once(' ')).is_some_and(|(scheme, given)| {
            scheme.eq_ignore_ascii_case("bearer")
                && Sha256::digest(given.trim())[..].ct_eq(&self.0).into()
        })
    }
}

pub(super) fn routes(Admin { token, replica, caches, certificates, .. }: &Admin) -> Router {
    let refuse = |status, detail: &'static str| async move || ApiError(status, detail.into());
    let Some(token) = token.filter(|_| caches.is_some() || certificates.is_some()) else {
        return Router::new().fallback(refuse(
            StatusCode::NOT_FOUND,
            "the API is off: it needs an admin token, and a database, an origin or certificates",
        ));
    };
    let absent = if replica.is_some() {
        "the API has no such path"
    } else {
        "without a database, the API has only /cache and /certificates"
    };
    let cache_routes = |caches| {
        Router::new()
            .route("/cache", get(cache::inspect).delete(cache::purge))
            .with_state((caches, replica.clone()))
    };
    replica
        .clone()
        .map(database_routes)
        .unwrap_or_default()
        .route("/openapi.json", get(async || Json(&*contract::DOCUMENT)))
        .route("/certificates", get(certificates::list).with_state(certificates.clone()))
        .merge(caches.clone().map(cache_routes).unwrap_or_default())
        .method_not_allowed_fallback(refuse(
            StatusCode::METHOD_NOT_ALLOWED,
            "this path takes other methods",
        ))
        .fallback(refuse(StatusCode::NOT_FOUND, absent))
        .layer(middleware::from_fn_with_state(token, guard))
}

fn database_routes(replica: Arc<Replica>) -> Router {
    Router::new()
        .route("/links", get(links::list).post(links::add))
        .route("/links/{*source}", get(links::get).patch(links::set).delete(links::remove))
        .route("/stats", get(links::stats))
        .route("/domains", get(domains::list).post(domains::add))
        .route("/domains/{name}", get(domains::get).patch(domains::set).delete(domains::remove))
        .route("/domains/{name}/verify", post(domains::verify))
        .with_state(replica)
}

async fn guard(State(token): State<Token>, request: Request, next: Next) -> Response {
    if !token.is_in(&request) {
        let problem =
            ApiError(StatusCode::UNAUTHORIZED, "send the admin token as a bearer token".into());
        return ([(header::WWW_AUTHENTICATE, "Bearer")], problem).into_response();
    }
    if let Err(problem) = contract::check_call(&request) {
        return problem.into_response();
    }
    let timed_out = |_| ApiError(StatusCode::SERVICE_UNAVAILABLE, "the call took too long".into());
    let response = tokio::time::timeout(CALL_TIMEOUT, next.run(request)).await.map_err(timed_out);
    ([(header::CACHE_CONTROL, "no-store")], response).into_response()
}
