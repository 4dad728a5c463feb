//! What every request passes through: [`protect`], then [`identify`], then [`permit`].

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{HeaderMap, HeaderName, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use cookie::{Cookie, SameSite};
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use super::{
    Console,
    page::{Failure, Notice, Outcome, Page},
    render::render,
    session,
    viewer::{Permission, Viewer},
};
use crate::admin::call;

const HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (header::CACHE_CONTROL, "no-store"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
];
const NOTICE_COOKIE: &str = "hopd_notice";
/// The console's script sets this one.
const ZONE_COOKIE: &str = "hopd_zone";
/// Browsers drop a cookie of more than 4,096 bytes.
const MAX_COOKIE_BYTES: usize = 4000;

pub(super) async fn protect(
    State(console): State<Arc<Console>>,
    request: Request,
    next: Next,
) -> Response {
    let is_form = !request.method().is_safe();
    let response = if !is_form || is_same_origin(request.headers()) {
        let timed_out = |_| Failure::new(StatusCode::SERVICE_UNAVAILABLE, "This took too long.");
        tokio::time::timeout(
            call::timeout(console.admin.access.replica.as_deref()),
            next.run(request),
        )
        .await
        .map_err(timed_out)
        .into_response()
    } else {
        let why = "This form came from another site, so nothing was changed.";
        Failure::new(StatusCode::FORBIDDEN, why).into_response()
    };
    (HEADERS, render(response, json!({ "is_form": is_form }))).into_response()
}

/// Browsers send `Sec-Fetch-Site` only over HTTPS and to localhost, and `Origin` with every post. No
/// page can set either.
fn is_same_origin(headers: &HeaderMap) -> bool {
    let text = |name| headers.get(name).and_then(|it| it.to_str().ok());
    match text("sec-fetch-site") {
        Some(site) => site == "same-origin",
        None => text("origin")
            .and_then(|it| it.split_once("://"))
            .is_some_and(|(_, host)| Some(host) == text("host")),
    }
}

/// Only a request that has a session gets further.
pub(super) async fn identify(
    State(console): State<Arc<Console>>,
    mut request: Request,
    next: Next,
) -> Outcome {
    let headers = request.headers();
    let session = cookie(headers, session::COOKIE).unwrap_or_default();
    let caller = match session::caller(&console, &session).await {
        Ok(Some(caller)) => caller,
        absent => return Ok(session::ask(&console, &request, absent.err())),
    };
    let zone = cookie(headers, ZONE_COOKIE)
        .and_then(|it| TimeZone::get(&it).ok())
        .unwrap_or(TimeZone::UTC);
    let notice =
        cookie(headers, NOTICE_COOKIE).and_then(|it| serde_json::from_str::<Notice>(&it).ok());
    let viewer = Viewer { console, caller: caller.into(), session, zone };
    let mut shared = viewer.describe();
    (shared["notice"], shared["is_form"]) = (json!(notice), (!request.method().is_safe()).into());
    request.extensions_mut().insert(viewer.clone());
    let answer = |request| answer(request, next, shared, notice.is_some());
    Ok(viewer.console.admin.access.admission.admit(&viewer.caller, request, answer).await)
}

/// Renders the handler's page, and leaves its notice for the next one.
async fn answer(request: Request, next: Next, shared: Value, has_notice: bool) -> Response {
    let mut response = next.run(request).await;
    let is_shown = has_notice && response.extensions().get::<Page>().is_some();
    let cookie = match response.extensions_mut().remove::<Notice>() {
        Some(notice) => Some(notice_cookie(notice)),
        None => is_shown.then(|| new_cookie(NOTICE_COOKIE, String::new()).removal().to_string()),
    };
    (cookie.map(|it| [(header::SET_COOKIE, it)]), render(response, shared)).into_response()
}

pub(super) async fn permit(
    State(permission): State<Permission>,
    viewer: Viewer,
    request: Request,
    next: Next,
) -> Outcome {
    if !viewer.may(permission) {
        return Err(Failure::new(StatusCode::FORBIDDEN, "Your key may not do this here."));
    }
    Ok(next.run(request).await)
}

fn notice_cookie(mut notice: Notice) -> String {
    loop {
        let cookie =
            new_cookie(NOTICE_COOKIE, json!(notice).to_string()).build().encoded().to_string();
        if cookie.len() <= MAX_COOKIE_BYTES || notice.warnings.pop().is_none() {
            return cookie;
        }
    }
}

/// `Lax` lets a shared link to a report open without signing in again.
pub(super) fn new_cookie(name: &'static str, value: String) -> cookie::CookieBuilder<'static> {
    Cookie::build((name, value)).path("/").http_only(true).same_site(SameSite::Lax)
}

pub(super) fn cookie(headers: &HeaderMap, name: &str) -> Option<String> {
    // Another site on this host may have set a cookie that is not ASCII.
    let lines = headers
        .get_all(header::COOKIE)
        .into_iter()
        .map(|it| String::from_utf8_lossy(it.as_bytes()));
    lines
        .flat_map(Cookie::split_parse_encoded)
        .flatten()
        .find(|it| it.name() == name)
        .map(|it| it.value().to_owned())
}
