//! Signing in and out.
//!
//! A key's session is a row in the database. The admin token must work without one, so its session is
//! only a cookie, which holds its expiry and is sealed with the token. `sign_outs.rs` remembers which
//! of those have been ended.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    Extension,
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Redirect, Response},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use serde_json::json;
use tokio::time::timeout;

use super::{
    Console,
    form::Form,
    guard::{cookie, new_cookie},
    page::{Outcome, Page},
};
use crate::{
    admin::{
        Token,
        access::{Refusal, transact, unchecked},
        api::ApiError,
    },
    database::{Caller, postgres::Timeouts},
    link::{Moment, text},
    manage::sessions,
};

pub(super) const COOKIE: &str = "hopd_session";
const LIFETIME: Duration = Duration::from_hours(12);
const SEAL_PURPOSE: &str = "console session";
/// Marks the cookie of the admin token's session.
const SEALED: &str = "sealed.";
/// How long a page of the admin token's waits to learn of sign-outs on other replicas.
const SYNC_TIMEOUT: Duration = Duration::from_secs(1);
/// Where a sign-out leads that has not reached every replica.
const UNFINISHED: &str = "/sign-in?unfinished=1";

/// The answer to a request with no session, or with one that could not be checked because of `error`.
pub(super) fn ask(console: &Console, request: &Request, error: Option<anyhow::Error>) -> Response {
    let (status, why) = match error.map(unchecked) {
        Some(ApiError(status, why)) => (status, Some(why)),
        None => (StatusCode::FORBIDDEN, None),
    };
    let next = request.uri().path_and_query().map_or("/", |it| it.as_str());
    match (request.method().is_safe(), why.as_deref()) {
        (true, None) => form(console, next, None).into_response(),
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
fn form(console: &Console, next: &str, error: Option<&str>) -> Page {
    let variables = json!({
        "next": next,
        "errors": error.map(|why| json!({ "key": [why] })),
        "takes_keys": console.own_database().is_some(),
        "has_token": console.admin.access.token.is_some(),
    });
    Page { template: "sign_in.html", variables }
}

pub(super) async fn sign_in(
    State(console): State<Arc<Console>>,
    Extension(peer): Extension<SocketAddr>,
    headers: HeaderMap,
    sent: Form,
) -> Outcome {
    let next = local_path(sent.get("next"));
    let refuse = |status: StatusCode, why: &str| (status, form(&console, next, Some(why)));
    let started = async {
        let caller =
            console.admin.access.check(text::trim(sent.get("key")), peer, &headers).await?;
        let session = start(&console, &caller, Moment::now() + LIFETIME).await;
        session.map_err(Refusal::Unchecked)?.ok_or(Refusal::Wrong)
    };
    let session = match started.await {
        Ok(session) => session,
        Err(Refusal::Wrong) => {
            let why = "That key is wrong, or has expired or been revoked.";
            return Ok(refuse(StatusCode::FORBIDDEN, why).into_response());
        }
        Err(Refusal::TooMany { wait_seconds }) => {
            let why = "Too many wrong keys were tried. Wait a minute.";
            let page = refuse(StatusCode::TOO_MANY_REQUESTS, why);
            return Ok(([(header::RETRY_AFTER, wait_seconds)], page).into_response());
        }
        Err(Refusal::Unchecked(error)) => {
            let ApiError(status, why) = unchecked(error);
            return Ok(refuse(status, &why).into_response());
        }
    };
    // This header also tells of HTTPS that ends at a proxy.
    let is_secure =
        headers.get(header::ORIGIN).is_some_and(|it| it.as_bytes().starts_with(b"https:"));
    let cookie = new_cookie(COOKIE, session).secure(is_secure).to_string();
    Ok(([(header::SET_COOKIE, cookie)], Redirect::to(next)).into_response())
}

/// The cookie is removed even if the database cannot be told, and the next page then says so.
pub(super) async fn sign_out(State(console): State<Arc<Console>>, headers: HeaderMap) -> Outcome {
    let is_finished = match cookie(&headers, COOKIE) {
        Some(session) => end(&console, &session).await,
        None => true,
    };
    let cookie = new_cookie(COOKIE, String::new()).removal().to_string();
    let next = Redirect::to(if is_finished { "/" } else { UNFINISHED });
    Ok(([(header::SET_COOKIE, cookie)], next).into_response())
}

pub(super) async fn signed_out(State(console): State<Arc<Console>>, query: Form) -> Response {
    if query.filled("unfinished").is_none() {
        return Redirect::to("/").into_response();
    }
    let mut page = form(&console, "/", None);
    page.variables["is_unfinished"] = true.into();
    page.into_response()
}

/// Returns whether the cookie now works on no replica.
async fn end(console: &Console, session: &str) -> bool {
    let (sign_outs, now) = (&console.sign_outs, Moment::now());
    let replica = console.own_database();
    let is_noted = match token_expiry(console, session, now) {
        Some(expires_at) => {
            sign_outs.end_token_session(session, expires_at, now);
            true
        }
        None if session.starts_with(SEALED) || replica.is_none() => return true,
        None => sign_outs.end_key_session(session),
    };
    let Some(replica) = replica else { return false };
    matches!(timeout(Timeouts::READ.lock, sign_outs.sync(replica)).await, Ok(Ok(()))) && is_noted
}

/// Returns the cookie's value, or `None` if the caller's key has just been revoked.
async fn start(
    console: &Console,
    caller: &Caller,
    expires_at: Moment,
) -> anyhow::Result<Option<String>> {
    let Some((key, replica)) = caller.key.zip(console.admin.replica.as_ref()) else {
        return Ok(console.admin.access.token.map(|token| {
            let sealed = token.seal(SEAL_PURPOSE).close(&[], expires_at.0.to_le_bytes().into());
            SEALED.to_owned() + &BASE64.encode(sealed)
        }));
    };
    transact(replica, async |it| sessions::start(it, key, expires_at).await).await
}

/// `None` unless this is a session of the admin token's that has not expired.
fn token_expiry(console: &Console, session: &str, now: Moment) -> Option<Moment> {
    let sealed = BASE64.decode(session.strip_prefix(SEALED)?).ok()?;
    let opened = console.admin.access.token?.seal(SEAL_PURPOSE).open(&[], sealed)?;
    Some(Moment(i64::from_le_bytes(opened.try_into().ok()?))).filter(|&it| now < it)
}

/// `None` if the session has ended, or never began.
pub(super) async fn caller(console: &Console, session: &str) -> anyhow::Result<Option<Caller>> {
    let (admin, sign_outs) = (&console.admin, &console.sign_outs);
    if let Some(expires_at) = token_expiry(console, session, Moment::now()) {
        // In an outage, this goes by the sign-outs that were read before it.
        if let Some(replica) = console.own_database() {
            _ = timeout(SYNC_TIMEOUT, sign_outs.sync(replica)).await;
        }
        let is_live = sign_outs.covers(expires_at - LIFETIME) && !sign_outs.has_ended(session);
        return Ok(is_live.then(Token::caller));
    }
    let could_be_live =
        !session.is_empty() && !session.starts_with(SEALED) && !sign_outs.has_ended(session);
    let Some(replica) = admin.replica.as_ref().filter(|_| could_be_live) else { return Ok(None) };
    let key = transact(replica, async |it| sessions::identify(it, session).await).await?;
    Ok(key.map(|it| admin.access.use_key(it)))
}

/// The path, if a browser would take it for one on this host. Otherwise the home page.
fn local_path(text: &str) -> &str {
    let is_local = text.strip_prefix('/').is_some_and(|rest| !rest.starts_with(['/', '\\']));
    if is_local && text.bytes().all(|it| it.is_ascii_graphic()) { text } else { "/" }
}
