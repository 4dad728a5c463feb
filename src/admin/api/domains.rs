//! `/api/v1/domains`.

use axum::{
    Json,
    extract::{Query, State},
    http::StatusCode,
};
use serde::Deserialize;
use serde_json::Value;

use super::{
    ApiResult, JsonBody, Name, Parameters, ReplicaState, contract,
    paging::{self, ListQuery, Listing},
    problem::ApiError,
};
use crate::{
    database::{backend::Edit, postgres::Timeouts},
    link::{HeaderSet, Host, Invalid},
    manage::{
        self,
        domains::{self, DomainSettings, DomainView, Proof},
        links::Fields,
    },
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct VerifyQuery {
    #[serde(default)]
    force: bool,
}

pub(super) async fn list(
    State(replica): ReplicaState,
    parameters: Parameters<ListQuery>,
) -> ApiResult<Json<Listing<DomainView>>> {
    let Query(ListQuery { cursor, limit }) = parameters?;
    let (limit, after) = (paging::limit(limit)?, paging::after::<String>(cursor)?);
    let mut all = domains::list(&replica.pool.get().await?.begin(Timeouts::READ).await?).await?;
    all.retain(|it| it.record.domain > after);
    all.sort_by(|a, b| a.record.domain.cmp(&b.record.domain));
    Ok(Json(Listing::new(all, limit, |it| it.record.domain.clone(), |it| it)))
}

pub(super) async fn add(
    State(replica): ReplicaState,
    body: JsonBody,
) -> ApiResult<(StatusCode, Json<DomainView>)> {
    let mut fields = contract::read(body, "NewDomain")?;
    let Some(Value::String(name)) = fields.remove("domain") else {
        return Err(ApiError::malformed("domain is missing"));
    };
    let _permit = replica.pool.domain_edit_permits.acquire().await;
    let (host, settings, mut store) =
        (Host::parse(&name)?, settings(fields)?, replica.pool.get().await?);
    let domain = domains::add(&mut store, &host, settings).await?;
    replica.wait_until_applied(&store, Edit::Domains).await?;
    Ok((StatusCode::CREATED, Json(domain)))
}

pub(super) async fn get(State(replica): ReplicaState, name: Name) -> ApiResult<Json<DomainView>> {
    let host = Host::parse(&name?)?;
    Ok(Json(domains::get(&replica.pool.get().await?.begin(Timeouts::READ).await?, &host).await?))
}

pub(super) async fn set(
    State(replica): ReplicaState,
    name: Name,
    body: JsonBody,
) -> ApiResult<Json<DomainView>> {
    let (host, settings) =
        (Host::parse(&name?)?, settings(contract::read(body, "DomainSettings")?)?);
    let _permit = replica.pool.domain_edit_permits.acquire().await;
    let mut store = replica.pool.get().await?;
    let domain = domains::set(&mut store, &host, settings).await?;
    replica.wait_until_applied(&store, Edit::Domains).await?;
    Ok(Json(domain))
}

pub(super) async fn verify(
    State(replica): ReplicaState,
    name: Name,
    parameters: Parameters<VerifyQuery>,
) -> ApiResult<Json<DomainView>> {
    let proof = if parameters?.force { Proof::Forced } else { Proof::Dns(replica.dns_server) };
    let host = Host::parse(&name?)?;
    manage::ensure_writable(&*replica.pool.get().await?)?;
    let domain =
        domains::get(&replica.pool.get().await?.begin(Timeouts::READ).await?, &host).await?;
    let proven = proof.establish(domain).await?;
    let _permit = replica.pool.domain_edit_permits.acquire().await;
    let mut store = replica.pool.get().await?;
    let domain = domains::verify(&mut store, proven).await?;
    replica.wait_until_applied(&store, Edit::Domains).await?;
    Ok(Json(domain))
}

pub(super) async fn remove(State(replica): ReplicaState, name: Name) -> ApiResult<StatusCode> {
    let _permit = replica.pool.domain_edit_permits.acquire().await;
    let (host, mut store) = (Host::parse(&name?)?, replica.pool.get().await?);
    domains::remove(&mut store, &host).await?;
    replica.wait_until_applied(&store, Edit::Domains).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// A null clears a target, just as an empty string does.
fn settings(mut fields: Fields) -> ApiResult<DomainSettings> {
    fields.values_mut().filter(|value| value.is_null()).for_each(|value| *value = "".into());
    // Headers of the right type that cannot be used are invalid, and not malformed.
    if let Some(headers) = fields.get("headers") {
        HeaderSet::try_from(headers.clone()).map_err(|why| Invalid(format!("headers {why}")))?;
    }
    serde_json::from_value(fields.into()).map_err(|why| ApiError::malformed(why.to_string()))
}
