//! `/api/v1/keys`.

use axum::{Json, extract::Query, http::StatusCode, response::Response};
use serde::Deserialize;

use super::{
    ApiResult, Name, Parameters,
    paging::{self, ListQuery, Listing},
    problem::ApiError,
    write::Write,
};
use crate::{
    admin::call::{Call, Changed},
    database::{Role, native::keys::KeyRow, postgres::Timeouts},
    link::{Host, Invalid},
    manage::keys::{self, NewKey},
    values,
};

#[derive(Deserialize)]
struct Body {
    name: String,
    role: Role,
    domains: Option<Vec<String>>,
    expires_in: Option<String>,
}

pub(super) async fn list(
    call: Call,
    query: Parameters<ListQuery>,
) -> ApiResult<Json<Listing<KeyRow>>> {
    let Query(ListQuery { cursor, limit }) = query?;
    let (limit, after) = (paging::limit(limit)?, paging::after(cursor)?);
    let mut all = keys::list(&call.store().await?.begin(Timeouts::READ).await?).await?;
    let order = |key: &KeyRow| (key.name.clone(), key.id);
    all.retain(|it| order(it) > after);
    Ok(Json(Listing::new(all, limit, order, |it| it)))
}

pub(super) async fn add(mut write: Write) -> ApiResult<Response> {
    let Body { name, role, domains, expires_in } =
        serde_json::from_value(write.fields("NewKey")?.into())
            .map_err(|why| ApiError::malformed(why.to_string()))?;
    let new = NewKey {
        name,
        role,
        domains: domains
            .map(|names| names.iter().map(|it| Host::parse(it)).collect())
            .transpose()?,
        expires_in: expires_in
            .as_deref()
            .map(values::duration)
            .transpose()
            .map_err(|why| Invalid(format!("expires_in: {why}")))?,
    };
    write
        .run((Changed::Key, StatusCode::CREATED), new, |transaction, new| {
            Box::pin(keys::add(transaction, new))
        })
        .await
}

pub(super) async fn remove(name: Name, write: Write) -> ApiResult<Response> {
    write
        .run((Changed::Key, StatusCode::NO_CONTENT), name?.0, |transaction, name| {
            Box::pin(keys::remove(transaction, name))
        })
        .await
}
