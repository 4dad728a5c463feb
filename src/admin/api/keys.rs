//! `/api/v1/keys`.

use axum::{
    Json,
    extract::Query,
    http::StatusCode,
    response::{IntoResponse, Response},
};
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

#[derive(Deserialize)]
pub(super) struct RemoveQuery {
    #[serde(default)]
    keep_made: bool,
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

pub(super) async fn add(write: Write) -> ApiResult<Response> {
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

/// The answer has a body only if there are other keys to tell of.
pub(super) async fn remove(
    name: Name,
    query: Parameters<RemoveQuery>,
    call: Call,
) -> ApiResult<Response> {
    let revoked = call
        .write(Changed::Key, (name?.0, query?.keep_made), |transaction, (name, keep_made)| {
            Box::pin(keys::remove(transaction, name, *keep_made))
        })
        .await??;
    if revoked.also_revoked.is_empty() && revoked.kept.is_empty() {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    Ok(Json(revoked).into_response())
}
