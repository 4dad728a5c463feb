use axum::{Json, extract::State, http::StatusCode};
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::{Here, Outcome, Parameters, Problem};
use crate::{
    admin::Replica,
    cache::{Holding, Standing},
    link::{Source, StoredKey},
    store::Change,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Subject {
    url: Option<String>,
}

pub(super) async fn inspect(
    State(replica): Here,
    subject: Parameters<Subject>,
) -> Outcome<Json<Value>> {
    let url = subject?.0.url.ok_or_else(|| Problem::malformed("url is missing"))?;
    let (domain, key) = locate(&replica, &url)?;
    let holdings = replica.inspect(Some(StoredKey::new(domain, key.as_bytes()))).await?;
    let cores: Vec<_> = holdings.into_iter().enumerate().map(describe).collect();
    Ok(Json(json!({ "key": key, "cores": cores })))
}

pub(super) async fn purge(
    State(replica): Here,
    subject: Parameters<Subject>,
) -> Outcome<StatusCode> {
    let only = subject?.0.url.map(|url| locate(&replica, &url)).transpose()?;
    replica.purge(only.map_or(Change::All, |key| Change::Links(vec![key]))).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// The domain that would serve `url`, and its key there.
fn locate(replica: &Replica, url: &str) -> Outcome<(Uuid, String)> {
    let source = Source::parse_any(url.split(['?', '#']).next().unwrap_or_default())?;
    let (table, host) = (replica.table.load(), source.host.as_ref().map_or("", |it| it.as_str()));
    let unserved = || Problem(StatusCode::NOT_FOUND, format!("{host:?} is not served"));
    let domain = table.domain_of(host).ok_or_else(unserved)?;
    Ok((domain.id, source.key(domain.matching)))
}

fn describe((worker, holding): (usize, Option<Holding>)) -> Value {
    let Some(Holding { standing, age, weight, has_link }) = holding else {
        return json!({ "worker": worker, "state": "absent" });
    };
    let state = match standing {
        Standing::Fresh => "fresh",
        Standing::Stale => "stale",
        Standing::Void => "void",
    };
    json!({ "worker": worker, "state": state, "age_seconds": age.as_secs_f64(), "weight_bytes": weight, "has_link": has_link })
}
