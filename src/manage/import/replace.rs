//! Links of an import whose path is taken. Only a restore changes more than the file names.

use std::collections::HashMap;

use super::{ImportReport, ImportedLink, Mode, keep_apart, lacks_password};
use crate::{
    database::{LinkRow, Transaction, native::links},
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

/// How many links of each kind of refusal get a line of their own.
const NAMED: usize = 20;

pub(super) struct Clashes<'a> {
    domain_index: &'a DomainIndex,
    mode: Mode,
    /// Refused for want of `--replace`.
    existing: usize,
    /// Refused because the link in the way is spelled otherwise, and may be another one.
    lookalikes: usize,
}

impl<'a> Clashes<'a> {
    pub fn new(domain_index: &'a DomainIndex, mode: Mode) -> Self {
        Self { domain_index, mode, existing: 0, lookalikes: 0 }
    }

    /// Refuses or replaces the links that are in the way of the rows at the positions `taken`.
    pub async fn settle(
        &mut self,
        transaction: &Transaction<'_>,
        written: &[ImportedLink],
        rows: &[LinkRow],
        taken: &[usize],
        report: &mut ImportReport,
    ) -> Result<(), Error> {
        if taken.is_empty() {
            return Ok(());
        }
        let stored =
            links::at_paths_of(transaction, &Vec::from_iter(taken.iter().map(|&at| &rows[at])))
                .await?;
        let stored: HashMap<_, _> = stored.iter().map(|row| (row.path(), row)).collect();
        let mut replacements = Vec::new();
        for (written, row) in taken.iter().map(|&at| (written[at], &rows[at])) {
            let Some(old) = stored.get(&row.path()) else {
                return Err(Error::Conflict(format!(
                    "{} was removed during the import; try again",
                    row.source()
                )));
            };
            // Other shorteners tell `Sale` from `sale`, so theirs is no new version of ours.
            let is_foreign = matches!(
                written.supplied.producer,
                Producer::Foreign | Producer::ForeignOnMainHost
            );
            let (count, why) = match keep_apart(row, old) {
                Some(advice) if is_foreign || !self.mode.replace => {
                    (&mut self.lookalikes, format!("{}: {advice}", exists(row)))
                }
                _ if !self.mode.replace => (&mut self.existing, exists(row)),
                _ => {
                    match self.merge(old, row, written, report) {
                        Ok(merged) => replacements.push(merged),
                        Err(faults) => faults.into_iter().for_each(|why| {
                            report.refuse(
                                written.line,
                                format!("with the fields that it keeps, {why}"),
                            )
                        }),
                    }
                    continue;
                }
            };
            *count += 1;
            if *count <= NAMED {
                report.refuse(written.line, why);
            }
        }
        if !replacements.is_empty() {
            links::replace(transaction, &replacements).await?;
        }
        Ok(())
    }

    fn merge(
        &self,
        old: &LinkRow,
        new: &LinkRow,
        written: ImportedLink,
        report: &mut ImportReport,
    ) -> Result<LinkRow, Vec<Invalid>> {
        let ImportedLink { line, supplied, state, .. } = written;
        let (mut fields, mut changes) = (old.to_object(), new.to_object());
        let [password, status] = [Field::PasswordHash, Field::Status].map(Field::name);
        if supplied.producer == Producer::Exported {
            if fields.contains_key(password) && !changes.contains_key(password) {
                report.warn(
                    line,
                    format!("{} loses its password, since the export has none", new.source()),
                );
            }
            return Ok(new.clone());
        }
        let was_gone = fields[status] == 410;
        let is_named = |field: &Field| match field {
            Field::PasswordHash if supplied.hides_password => false,
            Field::State if supplied.hides_password => true,
            // Another shortener's status is only its habit, and no reason to bring a link back.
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
