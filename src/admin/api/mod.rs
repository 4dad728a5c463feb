//! `/api/v1`: the functions of `manage`, over HTTP. `openapi.json` is the contract, and also says
//! which role each call needs.

mod answer;
mod bulk;
mod cache;
mod certificates;
mod clicks;
mod contract;
mod domains;
mod idempotency;
mod keys;
mod link_fields;
mod links;
mod paging;
mod problem;
mod write;

use std::{net::SocketAddr, sync::Arc};

use axum::{
    Extension, Json, Router,
    extract::{
        DefaultBodyLimit, Path, Query, Request, State,
        rejection::{PathRejection, QueryRejection},
    },
    http::{StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{delete, get, post},
};

pub(super) use self::{contract::allows, link_fields::hash_of, problem::ApiError};
use super::{
    Admin, Replica,
    access::{Access, Refusal, unchecked},
    admission::MAX_BODY_BYTES,
    call,
};

type Name = Result<Path<String>, PathRejection>;
type Parameters<T> = Result<Query<T>, QueryRejection>;
type ApiResult<T> = Result<T, ApiError>;

pub(super) fn routes(Admin { access, replica, caches, certificates, .. }: &Admin) -> Router {
    let not_found =
        |detail: &'static str| async move || ApiError(StatusCode::NOT_FOUND, detail.into());
    if replica.is_none() && (access.token.is_none() || caches.is_none() && certificates.is_none()) {
        return Router::new().fallback(not_found("the API is off: it needs a database, or else an admin token and an origin or certificates"));
    }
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
    let routes = replica
        .clone()
        .map(database_routes)
        .unwrap_or_default()
        .route("/openapi.json", get(async || Json(&*contract::DOCUMENT)))
        .route("/certificates", get(certificates::list).with_state(certificates.clone()))
        .merge(caches.clone().map(cache_routes).unwrap_or_default())
        .fallback(not_found(absent))
        .layer(middleware::from_fn_with_state(Arc::clone(access), guard));
    Router::new().fallback_service(routes).layer(middleware::map_request(encode_source))
}

fn database_routes(replica: Arc<Replica>) -> Router {
    let bulk = post(bulk::add).layer(DefaultBodyLimit::max(MAX_BODY_BYTES));
    Router::new()
        .route("/links", get(links::list).post(links::add))
        .route("/links/{source}", get(links::get).patch(links::set).delete(links::remove))
        .route("/links/{source}/history", get(links::history))
        .route("/links/{source}/restore", post(links::restore))
        .route("/links/{source}/qr", get(links::qr_code))
        .route("/bulk/links", bulk.patch(bulk::set).delete(bulk::remove))
        .route("/stats", get(clicks::stats))
        .route("/clicks", get(clicks::feed))
        .route("/domains", get(domains::list).post(domains::add))
        .route("/domains/{name}", get(domains::get).patch(domains::set).delete(domains::remove))
        .route("/domains/{name}/verify", post(domains::verify))
        .route("/keys", get(keys::list).post(keys::add))
        .route("/keys/{name}", delete(keys::remove))
        .with_state(replica)
}

/// People type a source's slashes without encoding them. This encodes them, so that the source is
/// one segment to the router.
async fn encode_source(mut request: Request) -> Request {
    let uri = request.uri();
    let Some(rest) = uri.path().strip_prefix("/links/") else { return request };
    let (source, action) = match rest.rsplit_once('/') {
        Some((source, action @ ("history" | "restore" | "qr"))) if !source.is_empty() => {
            (source, ["/", action].concat())
        }
        _ => (rest, String::new()),
    };
    let query = uri.query().map(|it| ["?", it].concat()).unwrap_or_default();
    if let Ok(encoded) = format!("/links/{}{action}{query}", source.replace('/', "%2F")).parse() {
        *request.uri_mut() = encoded;
    }
    request
}

fn refuse(refusal: Refusal) -> Response {
    match refusal {
        Refusal::Wrong => {
            let why = "send a key from `hopd key add`, or the admin token, as a bearer token";
            let problem = ApiError(StatusCode::UNAUTHORIZED, why.into());
            ([(header::WWW_AUTHENTICATE, "Bearer")], problem).into_response()
        }
        Refusal::TooMany { wait_seconds } => {
            let why = "too many wrong keys have come from your address";
            let problem = ApiError(StatusCode::TOO_MANY_REQUESTS, why.into());
            ([(header::RETRY_AFTER, wait_seconds)], problem).into_response()
        }
        Refusal::Unchecked(error) => unchecked(error).into_response(),
    }
}

/// Every call passes through here, and reaches its handler only with a caller who may make it.
async fn guard(
    State(access): State<Arc<Access>>,
    Extension(peer): Extension<SocketAddr>,
    mut request: Request,
    next: Next,
) -> Response {
    let call = async {
        let caller = match access.caller(peer, request.headers()).await {
            Ok(caller) => caller,
            Err(refusal) => return Ok(refuse(refusal)),
        };
        if let Some(route) = contract::Route::of(&request) {
            let Some(operation) = route.operation(request.method()) else {
                let why = "this path takes other methods";
                let problem = ApiError(StatusCode::METHOD_NOT_ALLOWED, why.into());
                return Ok(([(header::ALLOW, route.methods())], problem).into_response());
            };
            contract::check_caller(operation, &caller)?;
            route.check_call(operation, &request)?;
        }
        let caller = Arc::new(caller);
        request.extensions_mut().insert(Arc::clone(&caller));
        ApiResult::Ok(access.admission.admit(&caller, request, |it| next.run(it)).await)
    };
    let timed_out = |_| ApiError(StatusCode::SERVICE_UNAVAILABLE, "the call took too long".into());
    let limit = call::timeout(access.replica.as_deref());
    let response = tokio::time::timeout(limit, call).await.map_err(timed_out);
    ([(header::CACHE_CONTROL, "no-store")], response).into_response()
}
