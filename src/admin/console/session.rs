//! Signing in and out.
//!
//! A key's session is a row in the database. The admin token must work without one, so its session is
//! only a cookie, which holds its expiry and is sealed with the token.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    Extension,
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Redirect, Response},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use serde_json::json;

use super::{
    Console,
    form::Form,
    guard::{cookie, new_cookie},
    page::{Outcome, Page},
};
use crate::{
    admin::{Token, access::unchecked},
    database::{Caller, postgres::Timeouts},
    link::{Moment, text},
    manage::{keys, sessions},
};

pub(super) const COOKIE: &str = "hopd_session";
const LIFETIME: Duration = Duration::from_hours(12);
const SEAL_PURPOSE: &str = "console session";
/// Marks the cookie of the admin token's session.
const SEALED: &str = "sealed.";

/// The answer to a request with no session, or with one that could not be checked because of `error`.
pub(super) fn ask(console: &Console, request: &Request, error: Option<anyhow::Error>) -> Response {
    let (status, why) = match error.map(unchecked) {
        Some(why) => (StatusCode::SERVICE_UNAVAILABLE, Some(why)),
        None => (StatusCode::FORBIDDEN, None),
    };
    let next = request.uri().path_and_query().map_or("/", |it| it.as_str());
    match (request.method().is_safe(), why) {
        (true, None) => form(console, next, None),
        (true, why) => (status, form(console, next, why)).into_response(),
        // Signing in from this page would lose the form, which the browser can still send again.
        (false, why) => {
            let variables =
                json!({ "status": status.as_u16(), "message": why, "has_ended": why.is_none() });
            (status, Page { template: "error.html", variables }).into_response()
        }
    }
}

/// `next` is the page to show afterwards.
fn form(console: &Console, next: &str, error: Option<&str>) -> Response {
    let variables = json!({
        "next": next,
        "errors": error.map(|why| json!({ "key": [why] })),
        "takes_keys": console.has_own_database(),
        "has_token": console.admin.token.is_some(),
    });
    Page { template: "sign_in.html", variables }.into_response()
}

pub(super) async fn sign_in(
    State(console): State<Arc<Console>>,
    Extension(peer): Extension<SocketAddr>,
    headers: HeaderMap,
    sent: Form,
) -> Outcome {
    let (now, next) = (Moment::now(), local_path(sent.get("next")));
    let refuse =
        |status: StatusCode, why| Ok((status, form(&console, next, Some(why))).into_response());
    if !console.sign_in_attempts.take(peer.ip(), now) {
        return refuse(
            StatusCode::TOO_MANY_REQUESTS,
            "Too many wrong keys were tried. Wait a minute.",
        );
    }
    let session = match start(&console, text::trim(sent.get("key")), now + LIFETIME).await {
        Ok(Some(session)) => session,
        Ok(None) => {
            return refuse(
                StatusCode::FORBIDDEN,
                "That key is wrong, or has expired or been revoked.",
            );
        }
        Err(error) => return refuse(StatusCode::SERVICE_UNAVAILABLE, unchecked(error)),
    };
    console.sign_in_attempts.give_back(peer.ip(), now);
    // This header also tells of HTTPS that ends at a proxy.
    let is_secure =
        headers.get(header::ORIGIN).is_some_and(|it| it.as_bytes().starts_with(b"https:"));
    let cookie = new_cookie(COOKIE, session).secure(is_secure).to_string();
    Ok(([(header::SET_COOKIE, cookie)], Redirect::to(next)).into_response())
}

/// The cookie is removed even if the database cannot be told.
pub(super) async fn sign_out(State(console): State<Arc<Console>>, headers: HeaderMap) -> Outcome {
    let session = cookie(&headers, COOKIE).filter(|it| !it.starts_with(SEALED));
    if let Some((replica, session)) = console.admin.replica.as_ref().zip(session)
        && let Ok(store) = replica.pool.get_for_hopd().await
    {
        _ = store
            .connection
            .within(Timeouts::READ.lock, sessions::end(&store.connection.client, &session))
            .await;
    }
    let cookie = new_cookie(COOKIE, String::new()).removal().to_string();
    Ok(([(header::SET_COOKIE, cookie)], Redirect::to("/")).into_response())
}

/// Returns the cookie's value, or `None` if the key is wrong.
async fn start(console: &Console, key: &str, expires_at: Moment) -> anyhow::Result<Option<String>> {
    if let Some(token) = console.admin.token.filter(|it| it.matches(key)) {
        let sealed = token.seal(SEAL_PURPOSE).close(&[], expires_at.0.to_le_bytes().into());
        return Ok(Some(SEALED.to_owned() + &BASE64.encode(sealed)));
    }
    let Some(replica) = console.admin.replica.as_ref().filter(|_| keys::is_secret(key)) else {
        return Ok(None);
    };
    let store = replica.pool.get_for_hopd().await?;
    store
        .connection
        .within(Timeouts::READ.lock, sessions::start(&store.connection.client, key, expires_at))
        .await
}

/// `None` if the session has ended, or never began.
pub(super) async fn caller(console: &Console, session: &str) -> anyhow::Result<Option<Caller>> {
    if let Some(sealed) = session.strip_prefix(SEALED) {
        let expiry = console.admin.token.and_then(|token| {
            let opened = token.seal(SEAL_PURPOSE).open(&[], BASE64.decode(sealed).ok()?)?;
            Some(Moment(i64::from_le_bytes(opened.try_into().ok()?)))
        });
        return Ok(expiry.filter(|&it| Moment::now() < it).map(|_| Token::caller()));
    }
    let Some(replica) = console.admin.replica.as_ref().filter(|_| !session.is_empty()) else {
        return Ok(None);
    };
    let store = replica.pool.get_for_hopd().await?;
    store
        .connection
        .within(Timeouts::READ.lock, sessions::identify(&store.connection.client, session))
        .await
}

/// The path, if a browser would take it for one on this host. Otherwise the home page.
fn local_path(text: &str) -> &str {
    let is_local = text.strip_prefix('/').is_some_and(|rest| !rest.starts_with(['/', '\\']));
    if is_local && text.bytes().all(|it| it.is_ascii_graphic()) { text } else { "/" }
}
