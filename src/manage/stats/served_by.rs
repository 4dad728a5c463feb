//! Credits a link's clicks to its rules and arms, under the numbers that those have now.
//!
//! A click records the [mark](crate::link::routing::Mark) of its rule or arm. One that hopd 0.2
//! recorded has only a number, whose meaning is looked up in the link's history.

use std::{mem::discriminant, ops::Range};

use uuid::Uuid;

use super::{Count, groups::ranked};
use crate::{
    database::{
        Transaction,
        reports::{
            Counts, Dimension, Reader, Tally,
            routes::{self, Edit},
        },
    },
    link::{
        Moment,
        routing::{Choice, Split},
    },
    manage::Error,
};

pub(super) struct ReportedLink {
    pub id: Uuid,
    pub split: Option<Split>,
    /// Its rules and arms. `None` if it is in a file, or has been removed.
    pub routes: Option<Vec<Choice>>,
    pub target_ids: Vec<(Choice, Uuid)>,
}

impl ReportedLink {
    /// `tally` is that of `period`.
    pub async fn served_by(
        &self,
        transaction: &Transaction<'_>,
        reader: &Reader<'_>,
        period: &Range<Moment>,
        tally: &Tally,
    ) -> Result<Vec<Count>, Error> {
        let values = tally.values(Dimension::ServedBy);
        if !reader.has_rollups() {
            let name = |value| transaction.schema.name_target(value, &self.target_ids);
            return Ok(ranked(values.map(|(value, counts)| (name(value), counts))));
        }
        let (mut named, mut marked, mut unmarked) = (Vec::new(), Vec::new(), Vec::new());
        for (value, counts) in values {
            match Choice::of_route(value) {
                Some((choice, Some(_))) => marked.push((choice, counts)),
                Some((choice, None)) => unmarked.push((choice, counts)),
                None => named.push((value.to_owned(), counts)),
            }
        }
        if !unmarked.is_empty() {
            let (found, unknown) = self.find_marks(transaction, reader, period, unmarked).await?;
            marked.extend(found);
            named.extend(unknown.into_iter().map(|(choice, counts)| (former(choice), counts)));
        }
        let routes = match &self.routes {
            Some(routes) => routes.clone(),
            None => {
                let latest = routes::last_clicked(transaction, self.id).await?;
                presumed(latest.into_iter().chain(marked.iter().map(|it| it.0)))
            }
        };
        let name = |clicked: Choice| {
            let now = routes.iter().find(|&&it| is_same(it, clicked));
            now.and_then(|it| it.name()).unwrap_or_else(|| former(clicked))
        };
        named.extend(marked.into_iter().map(|(choice, counts)| (name(choice), counts)));
        Ok(ranked(named))
    }

    /// Divides clicks that have no mark among the link's versions, by their times. Returns those
    /// whose rule or arm it has found, and the others.
    async fn find_marks(
        &self,
        transaction: &Transaction<'_>,
        reader: &Reader<'_>,
        period: &Range<Moment>,
        mut unknown: Vec<(Choice, Counts)>,
    ) -> Result<(Vec<(Choice, Counts)>, Vec<(Choice, Counts)>), Error> {
        let edits = routes::edits(transaction, self.id, period.start).await?;
        let present = (!Edit::are_cut_short(&edits)).then_some(None);
        let (mut found, mut start) = (Vec::new(), period.start);
        for edit in edits.iter().map(Some).chain(present) {
            let (end, routes) = match edit {
                Some(edit) => (edit.at, Some(edit.routes_before(transaction).await?)),
                None => (period.end, self.routes.clone()),
            };
            let span = start..end.clamp(start, period.end);
            start = span.end;
            let tally = reader.tally(&span, &[Dimension::ServedBy]).await?;
            for (value, counts) in tally.values(Dimension::ServedBy) {
                let Some((numbered, None)) = Choice::of_route(value) else { continue };
                let route = match &routes {
                    Some(routes) => routes.iter().find(|it| it.to_bytes() == numbered.to_bytes()),
                    None => Some(&numbered),
                };
                let left = unknown.iter_mut().find(|it| it.0 == numbered);
                if let Some((&route, (_, left))) = route.zip(left) {
                    *left += counts.times(-1);
                    found.push((route, counts));
                }
            }
            if start == period.end || unknown.iter().all(|it| it.1.is_empty()) {
                break;
            }
        }
        Ok((found, unknown))
    }
}

/// Two rules or arms without marks can only be compared by their numbers.
fn is_same(a: Choice, b: Choice) -> bool {
    if has_mark(a) && has_mark(b) {
        discriminant(&a) == discriminant(&b) && a.mark() == b.mark()
    } else {
        a.to_bytes() == b.to_bytes()
    }
}

fn has_mark(choice: Choice) -> bool {
    choice.mark().is_some_and(|it| it != Default::default())
}

/// The rules and arms of a link that is known only by its clicks, given the newest first. Each has the
/// number that it had last, unless another has had that number since.
fn presumed(clicked: impl Iterator<Item = Choice>) -> Vec<Choice> {
    let (mut seen, mut routes) = (Vec::<Choice>::new(), Vec::<Choice>::new());
    for choice in clicked {
        if !seen.iter().any(|&it| is_same(it, choice)) {
            seen.push(choice);
            if routes.iter().all(|it| it.to_bytes() != choice.to_bytes()) {
                routes.push(choice);
            }
        }
    }
    routes
}

fn former(choice: Choice) -> String {
    if matches!(choice, Choice::Rule(_)) { "a former rule" } else { "a former arm" }.into()
}
