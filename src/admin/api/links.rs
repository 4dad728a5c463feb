//! `/api/v1/links` and `/api/v1/stats`.

use std::time::Duration;

use axum::{
    Json,
    extract::{Query, State},
    http::StatusCode,
};
use futures_util::future::BoxFuture;
use serde::Deserialize;
use serde_json::Value;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep},
};

use super::{
    ApiResult, JsonBody, Name, Parameters, ReplicaState, contract,
    paging::{self, Listing},
};
use crate::{
    admin::Replica,
    database::{LinkPage, LinkRow, Store, backend::Edit, postgres::Timeouts},
    link::{Host, Invalid, Moment, PasswordHash, Source},
    manage::{
        self,
        domains::DomainIndex,
        links::{self, Fields, LinkView},
        stats::{self, StatsReport},
    },
};

const WARNINGS: &str = "warnings";
const LOCK_TIMEOUT: Duration = Duration::from_secs(5);
const BETWEEN_TRIES: Duration = Duration::from_millis(200);
/// Passwords are hashed one at a time, since each takes 64 MiB.
static HASHING: Semaphore = Semaphore::const_new(1);
const DEFAULT_STATS_SPAN: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ListQuery {
    host: Option<String>,
    tag: Option<String>,
    cursor: Option<String>,
    limit: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct HostQuery {
    host: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct StatsQuery {
    source: Option<String>,
    since: Option<String>,
}

pub(super) async fn list(
    State(replica): ReplicaState,
    parameters: Parameters<ListQuery>,
) -> ApiResult<Json<Listing<Fields>>> {
    let Query(ListQuery { host, tag, cursor, limit }) = parameters?;
    let (limit, after) = (paging::limit(limit)?, paging::after(cursor)?);
    let mut store = replica.pool.get().await?;
    let transaction = store.begin(Timeouts::READ).await?;
    let domain = match host {
        Some(host) => {
            Some(DomainIndex::read(&transaction).await?.find(Some(&Host::parse(&host)?))?.id)
        }
        None => None,
    };
    let rows = transaction
        .schema
        .links(&transaction, &LinkPage { domain, tag, after, limit: limit as i64 + 1 })
        .await?;
    let key = |row: &LinkRow| (row.domain_id, row.lookup_key.clone());
    Ok(Json(Listing::new(rows, limit, key, |row| row.to_public_object())))
}

pub(super) async fn add(
    State(replica): ReplicaState,
    host_query: Parameters<HostQuery>,
    body: JsonBody,
) -> ApiResult<(StatusCode, Json<Fields>)> {
    let (host, fields) =
        (host_query?.host.as_deref().map(Host::parse).transpose()?, fields(body).await?);
    if host.is_some() && fields.contains_key("source") {
        return Err(Invalid(
            "host is for a random alias; write a source as https://host/path".into(),
        )
        .into());
    }
    let link = edit(&replica, (fields, host), |store, (fields, host)| {
        Box::pin(links::add(store, Timeouts::LINK_EDIT, fields.clone(), host.as_ref()))
    })
    .await?;
    Ok((StatusCode::CREATED, show(link)))
}

pub(super) async fn get(
    State(replica): ReplicaState,
    source: Name,
    host_query: Parameters<HostQuery>,
) -> ApiResult<Json<Fields>> {
    let source = locate(source, host_query)?;
    Ok(show(links::show(&replica.pool.get().await?.begin(Timeouts::READ).await?, &source).await?))
}

pub(super) async fn set(
    State(replica): ReplicaState,
    source: Name,
    host_query: Parameters<HostQuery>,
    body: JsonBody,
) -> ApiResult<Json<Fields>> {
    let call = (locate(source, host_query)?, fields(body).await?);
    let link = edit(&replica, call, |store, (source, changes)| {
        Box::pin(links::set(store, Timeouts::LINK_EDIT, source, changes.clone()))
    })
    .await?;
    Ok(show(link))
}

pub(super) async fn remove(
    State(replica): ReplicaState,
    source: Name,
    host_query: Parameters<HostQuery>,
) -> ApiResult<StatusCode> {
    edit(&replica, locate(source, host_query)?, |store, source| {
        Box::pin(links::remove(store, Timeouts::LINK_EDIT, source))
    })
    .await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn stats(
    State(replica): ReplicaState,
    parameters: Parameters<StatsQuery>,
) -> ApiResult<Json<StatsReport>> {
    let Query(StatsQuery { source, since }) = parameters?;
    let since = since.map_or(Ok(Moment::now() - DEFAULT_STATS_SPAN), |it| Moment::parse(&it))?;
    let _permit = replica.pool.report_permits.acquire().await;
    Ok(Json(stats::report(&mut *replica.pool.get().await?, source.as_deref(), since).await?))
}

/// Runs `write`, and waits until this replica serves the result. If the link is locked, it retries,
/// and returns its connection to the pool in between so that calls about other links can proceed.
async fn edit<C, T>(
    replica: &Replica,
    call: C,
    write: impl for<'a> Fn(&'a mut Store, &'a C) -> BoxFuture<'a, Result<T, manage::Error>>,
) -> ApiResult<T> {
    let deadline = Instant::now() + LOCK_TIMEOUT;
    loop {
        let mut store = replica.pool.get().await?;
        match write(&mut store, &call).await {
            Err(manage::Error::Locked) if Instant::now() < deadline => drop(store),
            outcome => {
                let written = outcome?;
                replica.wait_until_applied(&store, Edit::Links).await?;
                return Ok(written);
            }
        }
        sleep(BETWEEN_TRIES.mul_f32(0.5 + fastrand::f32())).await;
    }
}

/// The link that a path and its `host` parameter name together.
fn locate(source: Name, host_query: Parameters<HostQuery>) -> ApiResult<Source> {
    let (source, host) =
        (Source::parse_any(&source?)?, host_query?.host.as_deref().map(Host::parse).transpose()?);
    if source.host.as_ref().zip(host.as_ref()).is_some_and(|(own, given)| own != given) {
        return Err(Invalid("the source and the host parameter name different hosts".into()).into());
    }
    Ok(Source { host: source.host.or(host), ..source })
}

fn show(LinkView { row, warnings }: LinkView) -> Json<Fields> {
    let mut link = row.to_public_object();
    link.extend((!warnings.is_empty()).then(|| (WARNINGS.into(), warnings.into())));
    Json(link)
}

/// Reads a link's fields from the body, and replaces a `password` with its hash.
async fn fields(body: JsonBody) -> ApiResult<Fields> {
    let mut fields = contract::read(body, "LinkFields")?;
    // A client may send a response's body back unchanged, warnings included.
    fields.remove(WARNINGS);
    let hash = match fields.remove("password") {
        None => return Ok(fields),
        // Typed clients send null for fields that they leave unset, so a null `password` must not
        // clear a `password_hash` in the same body.
        Some(Value::Null) if fields.contains_key("password_hash") => return Ok(fields),
        Some(Value::String(password)) => {
            let permit = HASHING.acquire().await;
            let hashing = tokio::task::spawn_blocking(move || {
                let _permit = permit;
                PasswordHash::of(&password)
            });
            String::from(hashing.await.map_err(anyhow::Error::from)??).into()
        }
        Some(_) => Value::Null,
    };
    fields.insert("password_hash".into(), hash);
    Ok(fields)
}
