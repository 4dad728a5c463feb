//! Cursor pagination. A cursor holds the key of the last item returned, so edits between two pages
//! cannot make other items be skipped or repeated.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{ApiResult, problem::ApiError};
use crate::{database::batch::Batch, link::Invalid};

const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 1000;

/// The parameters of a list that has no filters.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ListQuery {
    pub cursor: Option<String>,
    pub limit: Option<usize>,
}

#[derive(Serialize)]
pub(super) struct Listing<T> {
    items: Vec<T>,
    next_cursor: Option<String>,
}

impl<T> Listing<T> {
    /// The caller passes more than `limit` items to show that there is a further page.
    pub fn new<K: Serialize>(items: Vec<T>, limit: usize, key: impl Fn(&T) -> K) -> Self {
        let Batch { items, is_cut } = Batch { items, is_cut: false }.up_to(limit);
        Self::until(items.last().filter(|_| is_cut).map(key), items)
    }

    /// `last` is the key of the last item, if a further page may follow.
    pub fn until(last: Option<impl Serialize>, items: Vec<T>) -> Self {
        Self {
            items,
            next_cursor: last.map(|key| BASE64.encode(serde_json::json!(key).to_string())),
        }
    }
}

pub(super) fn limit(given: Option<usize>) -> ApiResult<usize> {
    Some(given.unwrap_or(DEFAULT_LIMIT))
        .filter(|it| (1..=MAX_LIMIT).contains(it))
        .ok_or_else(|| ApiError::malformed(format!("limit is 1 to {MAX_LIMIT}")))
}

pub(super) fn after<K: DeserializeOwned + Default>(cursor: Option<String>) -> Result<K, Invalid> {
    let Some(cursor) = cursor else { return Ok(K::default()) };
    let key = BASE64.decode(&cursor).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
    key.ok_or_else(|| Invalid::new(&cursor, "is not a cursor of this list"))
}
