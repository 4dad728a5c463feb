//! `/api/v1/bulk/links`.

use axum::{http::StatusCode, response::Response};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::{json, value::RawValue};

use super::{
    ApiResult, Parameters,
    answer::Answer,
    contract,
    link_fields::{self, Passwords},
    links::LinkQuery,
    problem::ApiError,
    write::Write,
};
use crate::{
    admin::call::Changed,
    link::Invalid,
    manage::{
        Editor, Pace,
        links::{self, Fields, bulk},
    },
};

const MAX_LINKS: usize = 10_000;
/// As much as the body of a call for one link.
const MAX_LINK_BYTES: usize = 2 << 20;
/// The answer adds each link's defaults to what was sent, and percent-encoding can triple a target.
const MAX_ANSWER_BYTES: usize = 40 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a list of links")]
struct NewLinks<T> {
    links: Vec<T>,
}

/// Each link is parsed twice: to check it before the call waits for its turn, and when its batch is written.
pub(super) async fn add(query: Parameters<LinkQuery>, write: Write) -> ApiResult<Response> {
    // Counting them takes no memory, however many there are.
    let counted = write.body::<NewLinks<IgnoredAny>>();
    let as_list = |ApiError(status, why)| ApiError(status, format!("links must be a list: {why}"));
    if counted.map_err(as_list)?.links.len() > MAX_LINKS {
        return Err(Invalid(format!("a call takes {MAX_LINKS} links at most")).into());
    }
    let (given, mut passwords) = (write.body::<NewLinks<&RawValue>>()?.links, Passwords::default());
    let mut pace = Pace::default();
    for (index, link) in given.iter().enumerate() {
        let about = |ApiError(status, why)| ApiError(status, format!("links[{index}]: {why}"));
        passwords.note(&checked(link).map_err(about)?)?;
        pace.keep().await;
    }
    passwords.hash(&write.call.caller).await?;
    let host = query?.host()?;
    let add = async |editor: &Editor| {
        let all = given.iter().map(|link| Ok(passwords.prepared(parsed(link)?)));
        let mut answer = Answer { json: r#"{"items":["#.into(), ..Answer::default() };
        let added = |link| {
            answer.json.extend(answer.json.ends_with(b"}").then_some(b','));
            answer.push_link(link);
            if answer.json.len() > MAX_ANSWER_BYTES {
                let why =
                    "the links take more than 40 MiB as they are stored; send fewer in one call";
                return Err(Invalid(why.into()).into());
            }
            Ok(())
        };
        links::add_all(editor, all, host.as_ref(), added).await?;
        answer.json.extend(b"]}");
        Ok(answer)
    };
    write.run(Changed::ManyLinks, StatusCode::CREATED, add).await
}

fn parsed(link: &RawValue) -> Result<Fields, Invalid> {
    serde_json::from_str(link.get()).map_err(|_| Invalid("a link is an object".into()))
}

fn checked(link: &RawValue) -> ApiResult<Fields> {
    if link.get().len() > MAX_LINK_BYTES {
        return Err(ApiError(StatusCode::PAYLOAD_TOO_LARGE, "a link takes 2 MiB at most".into()));
    }
    contract::checked(parsed(link).map_err(|why| ApiError::malformed(why.0))?, "LinkFields")
}

pub(super) async fn set(query: Parameters<LinkQuery>, write: Write) -> ApiResult<Response> {
    let (filter, changes) = (query?.filter()?, link_fields::of_body(&write).await?);
    let set = async |editor: &Editor| {
        let edited = bulk::edit_all(editor, &filter, |_| Ok(changes.clone())).await?;
        let warnings = link_fields::in_words(&edited.warnings);
        Ok(json!({ "changed": edited.changed, "warnings": warnings }))
    };
    write.run(Changed::ManyLinks, StatusCode::OK, set).await
}

pub(super) async fn remove(query: Parameters<LinkQuery>, write: Write) -> ApiResult<Response> {
    let filter = query?.filter()?;
    let remove = async |it: &Editor| Ok(json!({ "removed": bulk::remove_all(it, &filter).await? }));
    write.run(Changed::ManyLinks, StatusCode::OK, remove).await
}
