//! `/api/v1/cache`: inspecting and purging the workers' caches.

use std::sync::Arc;

use axum::{Json, extract::State, http::StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{ApiResult, Parameters, problem::ApiError};
use crate::{
    admin::{Caches, Replica},
    cache::{EntryInfo, Freshness},
    database::Change,
    link::{Invalid, Source, StoredKey},
    origin::Prefix,
};

type CacheState = State<(Caches, Option<Arc<Replica>>)>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct InspectQuery {
    url: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct PurgeQuery {
    url: Option<String>,
    prefix: Option<String>,
}

pub(super) async fn inspect(
    State((caches, replica)): CacheState,
    parameters: Parameters<InspectQuery>,
) -> ApiResult<Json<Value>> {
    let url = parameters?.0.url.ok_or_else(|| ApiError::malformed("url is missing"))?;
    let replica = replica.ok_or(ApiError(StatusCode::NOT_FOUND, "there is no database".into()))?;
    let (domain, key) = locate(&replica, &url)?;
    let entries = caches.inspect(Some(StoredKey::new(domain, key.as_bytes()))).await?;
    let workers: Vec<_> = entries.into_iter().enumerate().map(describe).collect();
    Ok(Json(json!({ "key": key, "cores": workers })))
}

pub(super) async fn purge(
    State((caches, replica)): CacheState,
    parameters: Parameters<PurgeQuery>,
) -> ApiResult<StatusCode> {
    let PurgeQuery { url, prefix } = parameters?.0;
    let responses = match (&url, &prefix) {
        (Some(_), Some(_)) => return Err(Invalid("give url or prefix, not both".into()).into()),
        (Some(url), None) => Prefix::parse(&format!("{}?", source_of(url)?))?,
        (None, Some(prefix)) => Prefix::parse(prefix)?,
        (None, None) => Prefix::default(),
    };

    if let Some(replica) = replica {
        let link = url.as_deref().map(|url| locate(&replica, url)).transpose()?;
        let is_everything = url.is_none() && prefix.is_none();
        if !is_everything || caches.fetcher.is_some() {
            let edits = link.into_iter().chain([responses.clone().into_edit()]);
            replica.purge(Change::Links(edits.collect())).await?;
        }
        if is_everything {
            replica.purge(Change::All).await?;
        }
    }
    caches.purge_responses(responses).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn source_of(url: &str) -> Result<Source, Invalid> {
    Source::parse_any(url.split(['?', '#']).next().unwrap_or_default())
}

/// The domain that would serve `url`, and its key there.
fn locate(replica: &Replica, url: &str) -> ApiResult<(Uuid, String)> {
    let source = source_of(url)?;
    let (table, host) = (replica.table.load(), source.host.as_ref().map_or("", |it| it.as_str()));
    let unserved = || ApiError(StatusCode::NOT_FOUND, format!("{host:?} is not served"));
    let domain = table.domain_of(host).ok_or_else(unserved)?;
    Ok((domain.id, source.key(domain.matching)))
}

fn describe((worker, entry_info): (usize, Option<EntryInfo>)) -> Value {
    let Some(EntryInfo { freshness, age, weight, has_link }) = entry_info else {
        return json!({ "worker": worker, "state": "absent" });
    };
    let state = match freshness {
        Freshness::Fresh => "fresh",
        Freshness::Stale => "stale",
        Freshness::Void => "void",
    };
    json!({ "worker": worker, "state": state, "age_seconds": age.as_secs_f64(), "weight_bytes": weight, "has_link": has_link })
}
