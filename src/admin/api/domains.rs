//! `/api/v1/domains`.

use axum::{Json, extract::Query, http::StatusCode, response::Response};
use serde::Deserialize;
use serde_json::Value;

use super::{
    ApiResult, Name, Parameters,
    paging::{self, ListQuery, Listing},
    problem::ApiError,
    write::Write,
};
use crate::{
    admin::call::{Call, Changed},
    link::{HeaderSet, Host, Invalid},
    manage::{
        Editor,
        domains::{self, DomainSettings, DomainView, Removal, Takeover},
        links::Fields,
    },
};

/// Each call takes only the parameter that the contract gives it.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct DomainQuery {
    force: bool,
    confirm: bool,
    erase: bool,
    release: bool,
}

pub(super) async fn list(
    call: Call,
    parameters: Parameters<ListQuery>,
) -> ApiResult<Json<Listing<DomainView>>> {
    let Query(ListQuery { cursor, limit }) = parameters?;
    let (limit, after) = (paging::limit(limit)?, paging::after::<String>(cursor)?);
    let page = call.read(async |it| domains::page(it, &after, limit + 1).await).await??;
    let page = page.into_iter().map(|it| call.replica.show(it)).collect();
    Ok(Json(Listing::new(page, limit, |it| it.record.domain.clone())))
}

pub(super) async fn add(query: Parameters<DomainQuery>, write: Write) -> ApiResult<Response> {
    let mut fields = write.fields("NewDomain")?;
    let Some(Value::String(name)) = fields.remove("domain") else {
        return Err(ApiError::malformed("domain is missing"));
    };
    let takeover = Takeover::new(query?.confirm, write.call.replica.settings.public_url.as_ref());
    let (host, settings) = (Host::parse(&name)?, settings(fields)?);
    let add = async |it: &Editor| {
        Ok(write.call.replica.show(domains::add(it, &host, settings, &takeover).await?))
    };
    write.run(Changed::Domain, StatusCode::CREATED, add).await
}

pub(super) async fn get(call: Call, name: Name) -> ApiResult<Json<DomainView>> {
    let host = Host::parse(&name?)?;
    Ok(Json(call.replica.show(call.read(async |it| domains::get(it, &host).await).await??)))
}

pub(super) async fn set(name: Name, write: Write) -> ApiResult<Response> {
    let (host, settings) = (Host::parse(&name?)?, settings(write.fields("DomainSettings")?)?);
    let set =
        async |it: &Editor| Ok(write.call.replica.show(domains::set(it, &host, settings).await?));
    write.run(Changed::Domain, StatusCode::OK, set).await
}

pub(super) async fn verify(
    name: Name,
    query: Parameters<DomainQuery>,
    write: Write,
) -> ApiResult<Response> {
    let proven = write.call.prove(&Host::parse(&name?)?, query?.force).await??;
    let verify =
        async |it: &Editor| Ok(write.call.replica.show(domains::verify(it, &proven).await?));
    write.run(Changed::Domain, StatusCode::OK, verify).await
}

pub(super) async fn remove(
    name: Name,
    query: Parameters<DomainQuery>,
    write: Write,
) -> ApiResult<Response> {
    let Query(DomainQuery { erase, release, .. }) = query?;
    let host = Host::parse(&name?)?;
    let remove = async |it: &Editor| Removal { erase, release }.apply(it, &host).await;
    write.run(Changed::Domain, StatusCode::NO_CONTENT, remove).await
}

/// A null clears a target, just as an empty string does.
fn settings(mut fields: Fields) -> ApiResult<DomainSettings> {
    for value in fields.values_mut().filter(|value| value.is_null()) {
        *value = "".into();
    }
    // Headers of the right type that cannot be used are invalid, and not malformed.
    if let Some(headers) = fields.get("headers") {
        HeaderSet::try_from(headers.clone()).map_err(|why| Invalid(format!("headers {why}")))?;
    }
    serde_json::from_value(fields.into()).map_err(|why| ApiError::malformed(why.to_string()))
}
