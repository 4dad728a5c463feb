//! The click feed: every stored click once, in the order in which they were stored.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use serde::Serialize;
use serde_json::Value;

use super::{Error, ensure_own, sealed::Seal};
use crate::{
    database::{
        Store,
        native::{self, feed},
        postgres::Timeouts,
    },
    link::Invalid,
};

#[derive(Serialize)]
pub struct FeedPage {
    items: Vec<Value>,
    /// Also on the last page, where it leads to the clicks that are stored later.
    next_cursor: String,
    has_more: bool,
}

pub async fn page(
    store: &mut Store,
    cursor: Option<&str>,
    limit: usize,
) -> Result<FeedPage, Error> {
    let transaction = store.begin_snapshot(Timeouts::READ).await?;
    ensure_own(&transaction)?;
    // Positions count the clicks of all domains, so a caller must not be able to read them.
    let seal = Seal::new("click feed", native::install_id(&transaction).await?.as_bytes());
    let open = |cursor: &str| {
        let bytes =
            BASE64.decode(cursor).ok().and_then(|sealed| seal.open(&[], sealed)?.try_into().ok());
        bytes
            .map(i64::from_le_bytes)
            .ok_or_else(|| Invalid::new(cursor, "is not a cursor of this feed"))
    };
    let after = cursor.map_or(Ok(0), open)?;
    let mut clicks =
        feed::after(&transaction, after, transaction.caller.domains.as_deref(), limit + 1).await?;
    let has_more = clicks.len() > limit;
    clicks.truncate(limit);
    let reached = match clicks.last().filter(|_| has_more) {
        Some((position, _)) => *position,
        None => feed::newest_position(&transaction).await?.max(after),
    };
    Ok(FeedPage {
        items: clicks.into_iter().map(|(_, click)| click).collect(),
        next_cursor: BASE64.encode(seal.close(&[], reached.to_le_bytes().into())),
        has_more,
    })
}
