//! The one function that makes a link of a patch, whichever way the patch came.

use super::{Change, LinkView, spent};
use crate::{
    database::LinkRow,
    link::{
        Host, Record, Status,
        fields::{Cause, Field, FieldSet, Patch, Remark, Role, warnings},
    },
    manage::domains::DomainIndex,
};

/// The link that `patch` makes of `old`, or of nothing. Its counters are set only if they are to be written.
pub fn apply(
    old: Option<&LinkRow>,
    mut patch: Patch,
    domains: &DomainIndex,
) -> Result<LinkView, Vec<Remark>> {
    let (mut warnings, named) = (Vec::new(), patch.named);
    if patch.keeps_password && old.is_none_or(|it| it.columns.get(Field::PasswordHash).is_null()) {
        let why = "is only a placeholder, and no password is stored";
        return Err(vec![Remark::at(Field::PasswordHash, why)]);
    }
    let source_warning = patch.source_warning.take();
    let was_gone = old.is_some_and(|it| it.columns.get(Field::Status) == 410);
    if let Some(old) = old {
        warnings.extend(drop_stale_counters(&mut patch));
        patch.put_on(old.host.as_deref().and_then(|it| Host::parse(it).ok()).as_ref());
        // Giving a target to a link that is gone makes it redirect again.
        let reopens = was_gone && patch.values.target.is_some();
        old.copy_to(&mut patch, |field| {
            !(named.contains(field) || field == Field::Status && reopens)
        })?;
    }
    if !patch.has_source() {
        return Err(vec![Remark::at(Field::Source, Cause::Missing)]);
    }
    let mut record = patch.values;
    record.complete().map_err(|why| vec![why])?;
    let is_gone = record.status == Status::Gone;
    let (doubts, shadowed) = (Vec::from_iter(warnings::about(&record)), shadowed_fields(&record));
    let mut row = domains.to_row(record).map_err(|why| vec![why])?;
    row.id = old.map_or(row.id, |it| it.id);

    let changed = changed_fields(old, &row);
    let is_changed = |field| changed.contains(field);
    warnings.extend(source_warning.filter(|_| is_changed(Field::Source)));
    warnings.extend(
        doubts
            .into_iter()
            .filter(|it| it.field.is_some_and(is_changed) || is_changed(Field::ForwardPath)),
    );
    // Someone who sets both fields at once knows about both, and needs no warning.
    let is_unaware = |(field, by): &(Field, Field)| is_changed(*field) && !is_changed(*by);
    if let Some((field, by)) = shadowed.into_iter().find(is_unaware) {
        let [field, by] = [field, by].map(Field::name);
        let why = format!(
            "the {field} is stored but has no effect, since the link's {by} takes every visitor"
        );
        warnings.push(format!("{why}; change or clear the {by}").into());
    }
    if was_gone && !is_gone {
        warnings.push("it answered 410, and redirects again".into());
    } else if was_gone && is_changed(Field::Target) && !row.columns.get(Field::Target).is_null() {
        warnings.push("it still answers 410: give it a status to use its new target".into());
    }
    let consumed = row.consumed.or(old.and_then(|it| it.consumed));
    if (is_changed(Field::MaxClicks) || is_changed(Field::OneTime))
        && spent::is_spent_at(&row, consumed)
    {
        warnings.push("its click limit leaves no clicks, so it answers 410".into());
    }
    let change = Field::all().filter(|&it| is_changed(it)).map(|field| match field.role() {
        Role::Label | Role::Counter => Change::Labels,
        _ => Change::Answer,
    });
    Ok(LinkView { change: change.max().unwrap_or(Change::Nothing), row, warnings })
}

/// A whole link that is sent back may have been read before the latest visits. So counters count only if
/// the patch has nothing else, or resets them.
fn drop_stale_counters(patch: &mut Patch) -> Option<Remark> {
    Field::all().find(|&it| it.role() != Role::Counter && patch.named.contains(it))?;
    let mut warning = None;
    for counter in Field::counters() {
        if !patch.resets.contains(counter) && patch.named.contains(counter) {
            // A link is never shown with a counter of zero, so whoever sends one means to reset it.
            if counter.member().to_json(&patch.values) == 0 {
                warning = Some("a counter is reset only by a change that has nothing else".into());
            }
            patch.remove(counter);
        }
    }
    warning
}

fn changed_fields(old: Option<&LinkRow>, new: &LinkRow) -> FieldSet {
    let Some(old) = old else {
        return new.columns.iter().map(|it| it.0).chain([Field::Source]).collect();
    };
    let differs = |new: Option<i64>, old: Option<i64>| new.is_some_and(|it| it != old.unwrap_or(0));
    let is_changed = |&field: &Field| match field {
        Field::Source => (old.domain_id, &old.alias) != (new.domain_id, &new.alias),
        Field::Consumed => differs(new.consumed, old.consumed),
        Field::Rotation => differs(new.rotation, old.rotation),
        // A link without one keeps the time that it has.
        Field::CreatedAt if new.columns.get(field).is_null() => false,
        _ => old.columns.get(field) != new.columns.get(field),
    };
    Field::all().filter(is_changed).collect()
}

/// Each target that is set but can never be served, with the field that takes its visitors.
fn shadowed_fields(record: &Record) -> Vec<(Field, Field)> {
    let has_fallback = record.controls_or_default().fallback.is_some();
    let by_split = record.snapshot().program.split_serves_everyone();
    let mut shadowed =
        Vec::from_iter((by_split && has_fallback).then_some((Field::Fallback, Field::Split)));
    if record.target.is_some() && (by_split || has_fallback) {
        shadowed.push((Field::Target, if by_split { Field::Split } else { Field::Fallback }));
    }
    shadowed
}
