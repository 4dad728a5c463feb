//! Handles imported links whose path is already taken. With `--replace`, only the fields that the
//! file has are changed, except that hopd's own JSON Lines export replaces the whole link.

use std::collections::HashMap;

use super::{ImportReport, ImportedLink, Mode, advice_to_keep_both, lacks_password};
use crate::{
    database::{LinkRow, Transaction, batch::Batch, native::links},
    files::Problem,
    link::{
        Invalid, Status,
        fields::{Draft, Field, Producer},
    },
    manage::{
        Error,
        domains::DomainIndex,
        links::{exists, without_effect},
    },
};

/// For each kind of conflict, this many links are reported one by one. The rest are only counted.
const MAX_REPORTED: usize = 20;

pub(super) struct Conflicts<'a> {
    domain_index: &'a DomainIndex,
    mode: Mode,
    /// How many links were refused because `--replace` was not given.
    existing: usize,
    /// How many links were refused because the existing link's source is spelled differently, so
    /// that the two may be different links.
    lookalikes: usize,
}

impl<'a> Conflicts<'a> {
    pub fn new(domain_index: &'a DomainIndex, mode: Mode) -> Self {
        Self { domain_index, mode, existing: 0, lookalikes: 0 }
    }

    /// For each row whose index is in `taken`, either refuses the row or replaces the existing
    /// link.
    pub async fn resolve(
        &mut self,
        transaction: &Transaction<'_>,
        imported: &[ImportedLink],
        rows: &[LinkRow],
        mut taken: &[usize],
        report: &mut ImportReport,
    ) -> Result<(), Error> {
        // The stored links may be far larger than the file's, and so take several batches.
        while !taken.is_empty() {
            let wanted = Vec::from_iter(taken.iter().map(|&at| &rows[at]));
            let Batch { items: stored, is_cut } = links::at_paths_of(transaction, &wanted).await?;
            let (now, later) = taken.split_at(if is_cut { stored.len() } else { taken.len() });
            let now = now.iter().map(|&at| (imported[at], &rows[at]));
            let replacements = self.replacements(now, &stored, report)?;
            if !replacements.is_empty() {
                links::replace(transaction, &replacements).await?;
            }
            taken = later;
        }
        Ok(())
    }

    fn replacements<'r>(
        &mut self,
        rows: impl Iterator<Item = (ImportedLink, &'r LinkRow)>,
        stored: &[LinkRow],
        report: &mut ImportReport,
    ) -> Result<Vec<LinkRow>, Error> {
        let stored: HashMap<_, _> = stored.iter().map(|row| (row.path(), row)).collect();
        let mut replacements = Vec::new();
        for (imported, row) in rows {
            let Some(old) = stored.get(&row.path()) else {
                return Err(Error::Conflict(format!(
                    "{} was removed during the import; try again",
                    row.source()
                )));
            };
            // Other shorteners distinguish `Sale` from `sale`, so a link of theirs with another
            // spelling is not an update of the existing one.
            let is_foreign = matches!(
                imported.supplied.producer,
                Producer::Foreign | Producer::ForeignOnMainHost
            );
            let (count, why) = match advice_to_keep_both(row, old) {
                Some(advice) if is_foreign || !self.mode.replace => {
                    (&mut self.lookalikes, format!("{}: {advice}", exists(row)))
                }
                _ if !self.mode.replace => (&mut self.existing, exists(row)),
                _ => {
                    match self.merge(old, row, imported, report) {
                        Ok(merged) => {
                            report.check_limits(&imported, &merged, Some(old));
                            if self.mode.dry_run || self.mode.previewed.is_some() {
                                report.preview_change(imported.line, old, &merged);
                            }
                            replacements.push(merged)
                        }
                        Err(faults) => faults.into_iter().for_each(|why| {
                            report.refuse(
                                imported.line,
                                format!("with the fields that it keeps, {why}"),
                            )
                        }),
                    }
                    continue;
                }
            };
            *count += 1;
            if *count <= MAX_REPORTED {
                report.refuse(imported.line, why);
            }
        }
        Ok(replacements)
    }

    fn merge(
        &self,
        old: &LinkRow,
        new: &LinkRow,
        imported: ImportedLink,
        report: &mut ImportReport,
    ) -> Result<LinkRow, Vec<Invalid>> {
        let ImportedLink { line, supplied, state, .. } = imported;
        let (mut fields, mut changes) = (old.to_object(), new.to_object());
        let [password, status] = [Field::PasswordHash, Field::Status].map(Field::name);
        if supplied.producer == Producer::Exported {
            if fields.contains_key(password) && !changes.contains_key(password) {
                report.warn(
                    line,
                    format!("{} loses its password, since the export has none", new.source()),
                );
            }
            let mut whole = new.clone();
            report.keep_spent(line, old, &mut whole);
            return Ok(whole);
        }
        let was_gone = fields[status] == 410;
        let is_named = |field: &Field| match field {
            Field::PasswordHash if supplied.hides_password => false,
            Field::State if supplied.hides_password => true,
            // Another shortener's status is only the one it uses by default, so it must not reopen
            // a link that answers 410.
            Field::Status if supplied.producer != Producer::Written && fields[status] == 410 => {
                false
            }
            Field::Target => changes[status] != 410 || changes.contains_key(field.name()),
            Field::Consumed | Field::Rotation | Field::LinkId => false,
            _ => supplied.fields.contains(*field),
        };
        let named: Vec<_> = Field::all().filter(is_named).collect();
        match (supplied.hides_password, fields.contains_key(password)) {
            (true, true) if supplied.fields.contains(Field::State) => {
                changes["state"] = state.name().into()
            }
            (true, true) => changes["state"] = fields["state"].clone(),
            (true, false) => report.warn(line, lacks_password(new)),
            (false, true)
                if named.contains(&Field::PasswordHash) && !changes.contains_key(password) =>
            {
                report.warn(
                    line,
                    format!(
                        "{} loses its password, since its password_hash is empty",
                        new.source()
                    ),
                )
            }
            _ => {}
        }
        let mut changed = Vec::new();
        for field in named {
            let value = changes.remove(field.name());
            changed.extend(
                (value.is_some() && fields.get(field.name()) != value.as_ref()).then_some(field),
            );
            fields.insert(field.name().into(), value.unwrap_or_default());
        }
        let record = Draft::from_object(&fields).finish()?;
        match (was_gone, record.status == Status::Gone) {
            (true, false) => {
                report.warn(line, format!("{} answered 410, and redirects again", new.source()))
            }
            (true, true) if changed.contains(&Field::Target) => report.warn(
                line,
                format!(
                    "{} still answers 410: give it a status to use its new target",
                    new.source()
                ),
            ),
            _ => {}
        }
        if let Some(why) = without_effect(&record, |field| changed.contains(&field)) {
            report.warn(line, format!("{}: {why}", new.source()));
        }
        self.domain_index.to_row(record).map_err(|why| vec![why])
    }

    pub fn summary(&self) -> impl Iterator<Item = Problem> {
        [
            (self.existing, "links that exist already", "--replace changes them"),
            (
                self.lookalikes,
                "links that differ from one here only in case or a slash",
                "change the domain's matching",
            ),
        ]
        .into_iter()
        .filter(|(count, ..)| *count > 0)
        .map(|(count, what, advice)| Problem::of_file(format!("{what}: {count}; {advice}")))
    }
}
