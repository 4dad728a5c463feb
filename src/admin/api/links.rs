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
const LOCK_PATIENCE: Duration = Duration::from_secs(5);
const BETWEEN_TRIES: Duration = Duration::from_millis(200);
/// Hashing a password takes 64 MiB.
static HASHING: Semaphore = Semaphore::const_new(1);
const DEFAULT_STATS_SPAN: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Selection {
    host: Option<String>,
    tag: Option<String>,
    cursor: Option<String>,
    limit: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Placement {
    host: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Span {
    source: Option<String>,
    since: Option<String>,
}

pub(super) async fn list(
    State(replica): ReplicaState,
    selection: Parameters<Selection>,
) -> ApiResult<Json<Listing<Fields>>> {
    let Query(Selection { host, tag, cursor, limit }) = selection?;
    let (limit, after) = (paging::limit(limit)?, paging::after(cursor)?);
    let mut store = replica.pool.get().await?;
    let reading = store.begin(Timeouts::READ).await?;
    let domain = match host {
        Some(host) => Some(DomainIndex::read(&reading).await?.find(Some(&Host::parse(&host)?))?.id),
        None => None,
    };
    let rows = reading
        .schema
        .links(&reading, &LinkPage { domain, tag, after, limit: limit as i64 + 1 })
        .await?;
    let key = |row: &LinkRow| (row.domain_id, row.lookup_key.clone());
    Ok(Json(Listing::new(rows, limit, key, |row| row.to_public_object())))
}

pub(super) async fn add(
    State(replica): ReplicaState,
    placement: Parameters<Placement>,
    body: JsonBody,
) -> ApiResult<(StatusCode, Json<Fields>)> {
    let (host, fields) =
        (placement?.host.as_deref().map(Host::parse).transpose()?, fields(body).await?);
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
    placement: Parameters<Placement>,
) -> ApiResult<Json<Fields>> {
    let source = locate(source, placement)?;
    Ok(show(links::show(&replica.pool.get().await?.begin(Timeouts::READ).await?, &source).await?))
}

pub(super) async fn set(
    State(replica): ReplicaState,
    source: Name,
    placement: Parameters<Placement>,
    body: JsonBody,
) -> ApiResult<Json<Fields>> {
    let call = (locate(source, placement)?, fields(body).await?);
    let link = edit(&replica, call, |store, (source, changes)| {
        Box::pin(links::set(store, Timeouts::LINK_EDIT, source, changes.clone()))
    })
    .await?;
    Ok(show(link))
}

pub(super) async fn remove(
    State(replica): ReplicaState,
    source: Name,
    placement: Parameters<Placement>,
) -> ApiResult<StatusCode> {
    edit(&replica, locate(source, placement)?, |store, source| {
        Box::pin(links::remove(store, Timeouts::LINK_EDIT, source))
    })
    .await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn stats(
    State(replica): ReplicaState,
    span: Parameters<Span>,
) -> ApiResult<Json<StatsReport>> {
    let Query(Span { source, since }) = span?;
    let since = since.map_or(Ok(Moment::now() - DEFAULT_STATS_SPAN), |it| Moment::parse(&it))?;
    let _permit = replica.pool.report_permits.acquire().await;
    Ok(Json(stats::report(&mut *replica.pool.get().await?, source.as_deref(), since).await?))
}

/// Waits for a locked link with no connection in hand, so that calls about other links go on.
async fn edit<C, T>(
    replica: &Replica,
    call: C,
    write: impl for<'a> Fn(&'a mut Store, &'a C) -> BoxFuture<'a, Result<T, manage::Error>>,
) -> ApiResult<T> {
    let give_up = Instant::now() + LOCK_PATIENCE;
    loop {
        let mut store = replica.pool.get().await?;
        match write(&mut store, &call).await {
            Err(manage::Error::Locked) if Instant::now() < give_up => drop(store),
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
fn locate(source: Name, placement: Parameters<Placement>) -> ApiResult<Source> {
    let (source, host) =
        (Source::parse_any(&source?)?, placement?.host.as_deref().map(Host::parse).transpose()?);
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

/// With a `password` turned into its hash.
async fn fields(body: JsonBody) -> ApiResult<Fields> {
    let mut fields = contract::read(body, "LinkFields")?;
    // An answer may be sent back as it is.
    fields.remove(WARNINGS);
    let hash = match fields.remove("password") {
        None => return Ok(fields),
        // Typed clients send null for what they leave unset, which must not undo the hash beside it.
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
