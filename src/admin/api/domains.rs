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
    database::postgres::Timeouts,
    link::{HeaderSet, Host, Invalid},
    manage::{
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
    let page =
        domains::page(&call.store().await?.begin(Timeouts::READ).await?, &after, limit + 1).await?;
    Ok(Json(Listing::new(page, limit, |it| it.record.domain.clone(), |it| it)))
}

pub(super) async fn add(query: Parameters<DomainQuery>, write: Write) -> ApiResult<Response> {
    let mut fields = write.fields("NewDomain")?;
    let Some(Value::String(name)) = fields.remove("domain") else {
        return Err(ApiError::malformed("domain is missing"));
    };
    let takeover = Takeover::new(query?.confirm, write.call.replica.settings.public_url.as_ref());
    let arguments = (Host::parse(&name)?, settings(fields)?, takeover);
    write
        .run(
            (Changed::Domain, StatusCode::CREATED),
            arguments,
            |transaction, (host, settings, takeover)| {
                Box::pin(domains::add(transaction, host, settings.clone(), takeover))
            },
        )
        .await
}

pub(super) async fn get(call: Call, name: Name) -> ApiResult<Json<DomainView>> {
    let host = Host::parse(&name?)?;
    Ok(Json(domains::get(&call.store().await?.begin(Timeouts::READ).await?, &host).await?))
}

pub(super) async fn set(name: Name, write: Write) -> ApiResult<Response> {
    let arguments = (Host::parse(&name?)?, settings(write.fields("DomainSettings")?)?);
    write
        .run((Changed::Domain, StatusCode::OK), arguments, |transaction, (host, settings)| {
            Box::pin(domains::set(transaction, host, settings.clone()))
        })
        .await
}

pub(super) async fn verify(
    name: Name,
    query: Parameters<DomainQuery>,
    write: Write,
) -> ApiResult<Response> {
    let proven = write.call.prove(&Host::parse(&name?)?, query?.force).await??;
    write
        .run((Changed::Domain, StatusCode::OK), proven, |transaction, proven| {
            Box::pin(domains::verify(transaction, proven))
        })
        .await
}

pub(super) async fn remove(
    name: Name,
    query: Parameters<DomainQuery>,
    write: Write,
) -> ApiResult<Response> {
    let Query(DomainQuery { erase, release, .. }) = query?;
    let arguments = (Host::parse(&name?)?, Removal { erase, release });
    write
        .run(
            (Changed::Domain, StatusCode::NO_CONTENT),
            arguments,
            |transaction, (host, removal)| Box::pin(removal.apply(transaction, host)),
        )
        .await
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
