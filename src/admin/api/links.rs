use std::time::Duration;

use axum::{
    Json,
    extract::{Query, State},
    http::StatusCode,
};
use serde::Deserialize;
use serde_json::Value;

use super::{
    Body, Here, Name, Outcome, Parameters, contract,
    paging::{self, Listing},
};
use crate::{
    backend::Edit,
    link::{Host, Invalid, Moment, PasswordHash, Source},
    manage::{
        domains::Directory,
        links::{self, Fields},
        stats::{self, Report},
    },
    store::postgres::{
        LinkRow,
        links::{Page, page},
    },
};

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
    State(replica): Here,
    selection: Parameters<Selection>,
) -> Outcome<Json<Listing<Fields>>> {
    let Query(Selection { host, tag, cursor, limit }) = selection?;
    let (limit, after) = (paging::limit(limit)?, paging::after(cursor)?);
    let mut lease = replica.pool.lease().await?;
    let domain = match host {
        Some(host) => {
            Some(Directory::read(lease.client()).await?.find(Some(&Host::parse(&host)?))?.id)
        }
        None => None,
    };
    let rows = page(lease.client(), &Page { domain, tag, after, limit: limit as i64 + 1 }).await?;
    let key = |row: &LinkRow| (row.domain_id, row.lookup_key.clone());
    Ok(Json(Listing::new(rows, limit, key, |row| row.to_public_object())))
}

pub(super) async fn add(
    State(replica): Here,
    placement: Parameters<Placement>,
    body: Body,
) -> Outcome<(StatusCode, Json<Fields>)> {
    let (host, fields) =
        (placement?.host.as_deref().map(Host::parse).transpose()?, fields(body).await?);
    if host.is_some() && fields.contains_key("source") {
        return Err(Invalid(
            "host is for a random alias; write a source as https://host/path".into(),
        )
        .into());
    }
    let mut lease = replica.pool.lease().await?;
    let row = links::add(lease.client(), fields, host.as_ref()).await?;
    replica.settle(lease.client(), Edit::Links).await?;
    Ok((StatusCode::CREATED, Json(row.to_public_object())))
}

pub(super) async fn get(State(replica): Here, source: Name) -> Outcome<Json<Fields>> {
    let source = Source::parse_any(&source?)?;
    Ok(Json(links::get(replica.pool.lease().await?.client(), &source).await?.to_public_object()))
}

pub(super) async fn set(State(replica): Here, source: Name, body: Body) -> Outcome<Json<Fields>> {
    let (source, changes) = (Source::parse_any(&source?)?, fields(body).await?);
    let mut lease = replica.pool.lease().await?;
    let row = links::set(lease.client(), &source, changes).await?;
    replica.settle(lease.client(), Edit::Links).await?;
    Ok(Json(row.to_public_object()))
}

pub(super) async fn remove(State(replica): Here, source: Name) -> Outcome<StatusCode> {
    let (source, mut lease) = (Source::parse_any(&source?)?, replica.pool.lease().await?);
    links::remove(lease.client(), &source).await?;
    replica.settle(lease.client(), Edit::Links).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn stats(State(replica): Here, span: Parameters<Span>) -> Outcome<Json<Report>> {
    let Query(Span { source, since }) = span?;
    let since = since.map_or(Ok(Moment::now() - DEFAULT_STATS_SPAN), |it| Moment::parse(&it))?;
    Ok(Json(stats::report(replica.pool.lease().await?.client(), source.as_deref(), since).await?))
}

/// With a `password` turned into its hash.
async fn fields(body: Body) -> Outcome<Fields> {
    let mut fields = contract::read(body, "LinkFields")?;
    let hash = match fields.remove("password") {
        None => return Ok(fields),
        Some(Value::String(password)) => {
            let hashing = tokio::task::spawn_blocking(move || PasswordHash::of(&password));
            String::from(hashing.await.map_err(anyhow::Error::from)??).into()
        }
        Some(_) => Value::Null,
    };
    fields.insert("password_hash".into(), hash);
    Ok(fields)
}
