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
    database::{Role, native::keys::KeyRow},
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
    let mut all = call.read(async |it| keys::list(it).await).await??;
    let order = |key: &KeyRow| (key.name.clone(), key.id);
    all.retain(|it| order(it) > after);
    Ok(Json(Listing::new(all, limit, order)))
}

pub(super) async fn add(write: Write) -> ApiResult<Response> {
    let Body { name, role, domains, expires_in } =
        serde_json::from_value(write.fields("NewKey")?.into())
            .map_err(|why| ApiError::malformed(why.to_string()))?;
    let domains = domains.map(|all| all.iter().map(|it| Host::parse(it)).collect()).transpose()?;
    let expires_in = expires_in.as_deref().map(values::duration).transpose();
    let expires_in = expires_in.map_err(|why| Invalid(format!("expires_in: {why}")))?;
    let new = NewKey { name, role, domains, expires_in };
    write.run(Changed::Key, StatusCode::CREATED, async |it| keys::add(it, &new).await).await
}

/// The answer has a body only if there are other keys to tell of.
pub(super) async fn remove(
    name: Name,
    query: Parameters<RemoveQuery>,
    call: Call,
) -> ApiResult<Response> {
    let (name, keep_made) = (name?.0, query?.keep_made);
    let revoked =
        call.write(Changed::Key, async |it| keys::remove(it, &name, keep_made).await).await??;
    if revoked.also_revoked.is_empty() && revoked.kept.is_empty() {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    Ok(Json(revoked).into_response())
}
