//! `/api/v1/bulk/links`.

use axum::{http::StatusCode, response::Response};
use serde_json::{Value, json};

use super::{
    ApiResult, Parameters, contract,
    link_fields::{self, shown},
    links::LinkQuery,
    problem::ApiError,
    write::Write,
};
use crate::{
    admin::call::Changed,
    link::Invalid,
    manage::links::{self, bulk},
};

const MAX_LINKS: usize = 10_000;
pub(super) const MAX_BODY_BYTES: usize = 32 << 20;

pub(super) async fn add(query: Parameters<LinkQuery>, mut write: Write) -> ApiResult<Response> {
    let Some(Value::Array(given)) = write.fields("NewLinks")?.remove("links") else {
        return Err(ApiError::malformed("links must be a list"));
    };
    if given.len() > MAX_LINKS {
        return Err(Invalid(format!("a call takes {MAX_LINKS} links at most")).into());
    }
    let read = |(index, link)| {
        let checked = match link {
            Value::Object(fields) => contract::checked(fields, "LinkFields"),
            _ => Err(ApiError::malformed("a link is an object")),
        };
        checked.map_err(|ApiError(status, why)| ApiError(status, format!("links[{index}]: {why}")))
    };
    let mut all = given.into_iter().enumerate().map(read).collect::<ApiResult<Vec<_>>>()?;
    link_fields::prepare(&write.call.caller, &mut all).await?;
    write
        .run(
            (Changed::ManyLinks, StatusCode::CREATED),
            (all, query?.host()?),
            |transaction, (all, host)| {
                Box::pin(async {
                    let added = links::add_all(transaction, all.clone(), host.as_ref()).await?;
                    Ok(Value::from_iter([(
                        "items",
                        Value::from_iter(added.into_iter().map(shown)),
                    )]))
                })
            },
        )
        .await
}

pub(super) async fn set(query: Parameters<LinkQuery>, mut write: Write) -> ApiResult<Response> {
    let arguments = (query?.filter()?, link_fields::of_body(&mut write).await?);
    write
        .run((Changed::ManyLinks, StatusCode::OK), arguments, |transaction, (filter, changes)| {
            Box::pin(async {
                let (changed, warnings) =
                    bulk::set_all(transaction, filter, changes.clone()).await?;
                Ok(json!({ "changed": changed, "warnings": warnings }))
            })
        })
        .await
}

pub(super) async fn remove(query: Parameters<LinkQuery>, write: Write) -> ApiResult<Response> {
    write
        .run((Changed::ManyLinks, StatusCode::OK), query?.filter()?, |transaction, filter| {
            Box::pin(async {
                Ok(json!({ "removed": bulk::remove_all(transaction, filter).await? }))
            })
        })
        .await
}
