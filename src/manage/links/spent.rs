//! Going back to an earlier state of a link never gives back the clicks that it has spent.

use crate::{database::LinkRow, link::fields::Field};

pub const KEEPS_LIMIT: &str = "its clicks are spent, so it keeps its click limit";

/// Gives an `earlier` state of a link the counters of its `latest`. If that is spent, and `earlier` would
/// not be, it also gets the latest limit, and the result is true.
pub fn carry_over(latest: &LinkRow, earlier: &mut LinkRow) -> bool {
    earlier.consumed = earlier.consumed.max(latest.consumed);
    earlier.rotation = earlier.rotation.max(latest.rotation);
    let would_reopen =
        is_spent_at(latest, latest.consumed) && !is_spent_at(earlier, earlier.consumed);
    if would_reopen {
        for field in [Field::MaxClicks, Field::OneTime] {
            earlier.columns.set(field, latest.columns.get(field).clone());
        }
    }
    would_reopen
}

pub(super) fn is_spent_at(link: &LinkRow, consumed: Option<i64>) -> bool {
    let one_time = (link.columns.get(Field::OneTime) == true).then_some(1);
    let limit = link.columns.get(Field::MaxClicks).as_i64().into_iter().chain(one_time).min();
    limit.is_some_and(|limit| consumed.unwrap_or(0) >= limit)
}
