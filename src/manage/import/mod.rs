//! Putting a file's domains and links in the database, all or none.

mod domains;
mod replace;

use std::collections::{BTreeMap, HashMap, HashSet};

use uuid::Uuid;

use super::{Error, domains::DomainIndex, ensure_writable};
use crate::{
    database::{LinkRow, Store, Transaction, native::links, postgres::Timeouts},
    files::{
        Entry, Problem, Severity,
        dialects::{self, NO_LINKS, ReadOptions},
    },
    link::{
        DomainRecord, Host, Matching, Record, State, WrittenDomain,
        fields::{Field, Producer, Supplied},
        key,
    },
};

const ROWS_PER_STATEMENT: usize = 10_000;

/// A file's contents, each with its line.
#[derive(Debug, Default)]
pub struct ImportContents {
    domains: Vec<(usize, WrittenDomain)>,
    pub links: Vec<(usize, Record, Supplied)>,
    pub problems: Vec<Problem>,
}

impl ImportContents {
    pub fn read(bytes: &[u8], options: ReadOptions) -> Self {
        let (mut domains, mut links) = (Vec::new(), Vec::new());
        let mut problems = dialects::read(bytes, options, &mut |line, entry| {
            match entry {
                Entry::Link(record, supplied) => links.push((line, record, supplied)),
                Entry::Pattern(pattern) => {
                    let fields = [Field::Source, Field::Target, Field::Status, Field::ForwardQuery];
                    let supplied =
                        Supplied { fields: fields.into_iter().collect(), ..Supplied::default() };
                    links.push((line, pattern.to_record()?, supplied))
                }
                Entry::Domain(domain) => domains.push((line, domain)),
            }
            Ok(())
        });
        problems
            .iter_mut()
            .filter(|it| it.message == NO_LINKS)
            .for_each(|it| it.severity = Severity::Error);
        Self { domains, links, problems }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Mode {
    pub replace: bool,
    pub dry_run: bool,
}

#[derive(Debug, Default)]
pub struct ImportReport {
    pub domains: usize,
    pub added: usize,
    pub replaced: usize,
    /// Where another shortener's links went: how many, by their host there and their domain here.
    pub placements: BTreeMap<(Option<String>, String), usize>,
    /// If any is an error, nothing was imported.
    pub problems: Vec<Problem>,
}

impl ImportReport {
    pub fn failed(&self) -> bool {
        self.problems.iter().any(Problem::is_error)
    }

    fn refuse(&mut self, line: usize, why: impl ToString) {
        self.problems.push(Problem::at(line, Severity::Error, why));
    }

    fn warn(&mut self, line: usize, why: impl ToString) {
        self.problems.push(Problem::at(line, Severity::Warning, why));
    }
}

/// Where in the file a row came from, and what the file says of it.
#[derive(Clone, Copy)]
struct ImportedLink {
    line: usize,
    supplied: Supplied,
    /// The id that an export gave it.
    id: Option<Uuid>,
    /// As in the file. The row of a link whose password is hidden is disabled.
    state: State,
}

/// A dry run does all the same work, and rolls it back. `progress` hears of each batch of links.
pub async fn import(
    store: &mut Store,
    contents: ImportContents,
    mode: Mode,
    progress: impl Fn(usize),
) -> Result<ImportReport, Error> {
    ensure_writable(store)?;
    let mut report = ImportReport { problems: contents.problems, ..ImportReport::default() };
    let transaction = store.begin(Timeouts::COMMAND).await?;
    domains::import(&transaction, contents.domains, mode, &mut report).await?;
    let domain_index = DomainIndex::read(&transaction).await?;
    let (written, mut rows) = to_row(contents.links, &domain_index, &mut report);
    if !report.failed() {
        let mut clashes = replace::Clashes::new(&domain_index, mode);
        for (written, rows) in
            written.chunks(ROWS_PER_STATEMENT).zip(rows.chunks_mut(ROWS_PER_STATEMENT))
        {
            restore_ids(&transaction, written, rows).await?;
            let taken = links::insert(&transaction, rows).await?;
            clashes.settle(&transaction, written, rows, &taken, &mut report).await?;
            links::set_counts(&transaction, rows, true).await?;
            let is_new = |at: &usize| taken.binary_search(at).is_err();
            for at in
                (0..rows.len()).filter(|&at| written[at].supplied.hides_password).filter(is_new)
            {
                report.warn(written[at].line, lacks_password(&rows[at]));
            }
            report.added += rows.len() - taken.len();
            report.replaced += taken.len();
            progress(rows.len());
        }
        report.problems.extend(clashes.summary());
    }
    report.problems.sort_by_key(|problem| problem.line.unwrap_or(usize::MAX));
    if mode.dry_run || report.failed() {
        transaction.rollback().await?;
    } else {
        transaction.commit().await?;
    }
    Ok(report)
}

/// Rows in the order of the index, which then fills page by page.
/// A repeated link is taken once, and what is wrong with a host is reported once.
fn to_row(
    records: Vec<(usize, Record, Supplied)>,
    domain_index: &DomainIndex,
    report: &mut ImportReport,
) -> (Vec<ImportedLink>, Vec<LinkRow>) {
    let (mut placed, mut reported) = (Vec::with_capacity(records.len()), HashSet::new());
    let (mut ids, mut hosts) = (HashSet::new(), HashMap::new());
    for (line, mut record, supplied) in records {
        let host = record.source.host.clone();
        if supplied.producer == Producer::ForeignOnMainHost {
            let domain = host.as_ref().and_then(|host| domain_index.serving(host));
            record.source.host = domain.and_then(|it| Host::parse(&it.record.domain).ok());
        }
        if matches!(supplied.producer, Producer::Foreign | Producer::ForeignOnMainHost) {
            let domain = record.source.host.as_ref().map_or(DomainRecord::DEFAULT, Host::as_str);
            *report
                .placements
                .entry((host.map(|it| it.as_str().into()), domain.into()))
                .or_default() += 1;
        }
        // A row that was copied in a spreadsheet has the id of its original.
        let id = record.exported_id.0.filter(|&id| ids.insert(id));
        let written = ImportedLink { line, supplied, id, state: record.state };
        if supplied.hides_password {
            record.state = State::Disabled;
        }
        match domain_index.to_row(record) {
            Ok(row) => {
                row.host.iter().for_each(|host| _ = hosts.entry(host.clone()).or_insert(line));
                placed.push((written, Box::new(row)))
            }
            Err(why) if reported.insert(why.0.clone()) => report.refuse(line, why),
            Err(_) => {}
        }
    }
    for (host, line) in hosts {
        domain_index.unserved(Some(&host)).into_iter().for_each(|why| report.warn(line, why));
    }
    placed.sort_by(|(_, a), (_, b)| a.path().cmp(&b.path()));
    placed.dedup_by(|(written, row), (first, earlier)| {
        let is_repeat = row.path() == earlier.path();
        if is_repeat && !row.answers_like(earlier) {
            let advice = keep_apart(row, earlier).map(|it| format!("; {it}")).unwrap_or_default();
            let why = format!(
                "source {} already has another answer on line {}{advice}",
                row.source(),
                first.line
            );
            report.refuse(written.line, why);
        }
        is_repeat
    });
    placed.into_iter().map(|(written, row)| (written, *row)).unzip()
}

/// An exported link gets its id back, and so its clicks, unless another link has it now.
async fn restore_ids(
    transaction: &Transaction<'_>,
    written: &[ImportedLink],
    rows: &mut [LinkRow],
) -> Result<(), Error> {
    let wanted: Vec<_> = written.iter().filter_map(|it| it.id).collect();
    if wanted.is_empty() {
        return Ok(());
    }
    let in_use: HashSet<_> = links::ids_in_use(transaction, &wanted).await?.into_iter().collect();
    for (written, row) in written.iter().zip(rows) {
        row.id = written.id.filter(|id| !in_use.contains(id)).unwrap_or(row.id);
    }
    Ok(())
}

/// How to have both of two links whose sources differ only in what their domain's matching ignores.
fn keep_apart(row: &LinkRow, other: &LinkRow) -> Option<String> {
    let (difference, matching) =
        match key::matching_that_separates(&row.typed_path(), &other.typed_path())? {
            Matching::Exact => ("a trailing slash", "exact"),
            _ => ("case", "case-sensitive"),
        };
    let domain = row.host.as_deref().unwrap_or(DomainRecord::DEFAULT);
    Some(format!(
        "{} differs only in {difference}, and to keep both, first run `hopd domain set {domain} --matching {matching}`",
        other.source()
    ))
}

fn lacks_password(row: &LinkRow) -> String {
    format!("{} had a password that the file leaves out, so it arrives disabled", row.source())
}
