//! Handles imported links whose path is already taken. With `--replace`, only the fields that the
//! file has are changed, except that hopd's own JSON Lines export replaces the whole link.

use std::collections::HashMap;

use super::{
    ImportReport, ImportedLink, Mode, is_foreign, lacks_password, lookalike,
    with_advice_to_keep_both,
};
use crate::{
    database::{LinkRow, batch::Batch, native::links},
    files::Problem,
    link::{
        State, Status,
        fields::{Field, Patch, Producer, Remark},
    },
    manage::{
        Error,
        domains::DomainIndex,
        links::{Change, LinkView, apply, exists},
        trial::Trial,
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
        trial: &mut Trial<'_>,
        imported: &[ImportedLink],
        rows: &[LinkRow],
        mut taken: &[usize],
        report: &mut ImportReport,
    ) -> Result<(), Error> {
        // The stored links may be far larger than the file's, and so take several batches.
        while !taken.is_empty() {
            let wanted = Vec::from_iter(taken.iter().map(|&at| &rows[at]));
            let Batch { items: stored, is_cut } = links::at_paths_of(trial.editor, &wanted).await?;
            let (now, later) = taken.split_at(if is_cut { stored.len() } else { taken.len() });
            let now = now.iter().map(|&at| (imported[at], &rows[at]));
            let (lines, replacements): (Vec<_>, Vec<_>) =
                self.replacements(now, &stored, report)?.into_iter().unzip();
            if !replacements.is_empty() {
                links::replace(trial.editor, &replacements).await?;
                report
                    .try_out(trial, &Vec::from_iter(lines.into_iter().zip(&replacements)))
                    .await?;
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
    ) -> Result<Vec<(ImportedLink, LinkRow)>, Error> {
        let stored: HashMap<_, _> = stored.iter().map(|row| (row.path(), row)).collect();
        let mut replacements = Vec::new();
        for (imported, row) in rows {
            let Some(old) = stored.get(&row.path()) else {
                let why = format!("{} was removed during the import; try again", row.source());
                return Err(Error::conflict(why));
            };
            // Other shorteners distinguish `Sale` from `sale`, so a link of theirs with another
            // spelling is not an update of the existing one.
            let (count, why) = match lookalike(row, old) {
                Some(_) if is_foreign(imported.supplied) || !self.mode.replace => (
                    &mut self.lookalikes,
                    with_advice_to_keep_both(exists(row).to_string(), row, old),
                ),
                _ if !self.mode.replace => (&mut self.existing, exists(row)),
                _ => {
                    match self.merge(old, row, imported, report) {
                        Ok(merged) => {
                            let may_loop = imported.may_loop || merged.change != Change::Answer;
                            replacements.push((ImportedLink { may_loop, ..imported }, merged.row));
                        }
                        Err(faults) => {
                            for why in faults {
                                let link = Some("with the fields that it keeps".into());
                                report.refuse(imported.line, Remark { link, ..why });
                            }
                        }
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
    ) -> Result<LinkView, Vec<Remark>> {
        let (line, source) = (imported.line, new.source());
        let has_password = |row: &LinkRow| !row.columns.get(Field::PasswordHash).is_null();
        let mut link = apply(Some(old), patch_of(new, imported, old)?, self.domain_index)?;
        // The file's reader has warned of the values that are in the file.
        for why in link.warnings.drain(..).filter(|it| it.field.is_none()) {
            report.warn(line, Remark { link: Some(source.clone()), ..why });
        }
        let is_export = imported.supplied.producer == Producer::Exported;
        if has_password(old) && !has_password(&link.row) {
            let why = if is_export { "the export has none" } else { "its password_hash is empty" };
            report.warn(line, format!("{source} loses its password, since {why}"));
        } else if imported.supplied.hides_password && !has_password(old) {
            report.warn(line, lacks_password(new));
        }
        if is_export {
            (link.row.consumed, link.row.rotation) = (new.consumed, new.rotation);
            report.keep_spent(line, old, &mut link.row);
        }
        report.check_limits(&imported, &link.row, Some(old));
        if self.mode.dry_run || self.mode.previewed.is_some() {
            report.preview_change(line, old, &link.row);
        }
        Ok(link)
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

/// What a file's row asks of the link that it replaces.
fn patch_of(new: &LinkRow, imported: ImportedLink, old: &LinkRow) -> Result<Patch, Vec<Remark>> {
    let (supplied, mut patch) = (imported.supplied, Patch::default());
    let is_gone = |row: &LinkRow| row.columns.get(Field::Status) == 410;
    new.copy_to(&mut patch, |field| match field {
        _ if supplied.producer == Producer::Exported => true,
        Field::PasswordHash if supplied.hides_password => false,
        Field::Target => !(is_gone(new) && new.columns.get(field).is_null()),
        _ => supplied.fields.contains(field),
    })?;
    // A list that is imported again must not undo a takedown, unless its author wrote a status.
    // Another shortener's status is only the one that it uses by default.
    if is_gone(old) && (is_foreign(supplied) || !patch.named.contains(Field::Status)) {
        patch.named.insert(Field::Status);
        patch.values.status = Status::Gone;
    }
    if supplied.hides_password {
        patch.values.state = imported.state;
        if old.columns.get(Field::PasswordHash).is_null() {
            patch.named.insert(Field::State);
            patch.values.state = State::Disabled;
        }
    }
    Ok(patch)
}
