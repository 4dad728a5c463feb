//! Import and export.

use std::{collections::HashSet, io::Write};

use tokio_postgres::{Client, IsolationLevel, Transaction};

use super::{
    Error,
    domains::{self, Directory},
    ensure_writable,
    links::{exists, for_each},
};
use crate::{
    formats::{self, DomainRecord, Entry, Options, Problem, Severity, fields::Draft},
    link::{Host, Record, Schema, linkctrl},
    store::postgres::{self, LinkRow, domains::DomainRow, links::Page, schema},
};

const ROWS_PER_STATEMENT: usize = 10_000;
/// How many of the links that are in the way get a line of their own.
const CLASHES_NAMED: usize = 20;

/// A file's contents, each with its line.
#[derive(Debug, Default)]
pub struct Contents {
    domains: Vec<(usize, DomainRecord)>,
    pub links: Vec<(usize, Record)>,
    pub problems: Vec<Problem>,
}

impl Contents {
    pub fn read(bytes: &[u8], options: Options) -> Self {
        let (mut domains, mut links) = (Vec::new(), Vec::new());
        let problems = formats::read(bytes, options, &mut |line, entry| {
            match entry {
                Entry::Link(record) => links.push((line, record)),
                Entry::Pattern(pattern) => links.push((line, pattern.to_record()?)),
                Entry::Domain(domain) => domains.push((line, domain)),
            }
            Ok(())
        });
        Self { domains, links, problems }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Mode {
    pub replace: bool,
    pub dry_run: bool,
}

#[derive(Debug, Default)]
pub struct Report {
    pub domains: usize,
    pub added: usize,
    pub replaced: usize,
    /// If any is an error, nothing was imported.
    pub problems: Vec<Problem>,
}

impl Report {
    pub fn failed(&self) -> bool {
        self.problems.iter().any(Problem::is_error)
    }

    fn refuse(&mut self, line: usize, why: impl ToString) {
        self.problems.push(Problem::at(line, Severity::Error, why));
    }
}

/// A dry run does all the same work, and rolls it back. `progress` hears of each batch of links.
pub async fn import(
    client: &mut Client,
    contents: Contents,
    mode: Mode,
    progress: impl Fn(usize),
) -> Result<Report, Error> {
    ensure_writable(client).await?;
    let mut report = Report { problems: contents.problems, ..Report::default() };
    let transaction = client.transaction().await?;
    import_domains(&transaction, contents.domains, mode, &mut report).await?;
    let (lines, rows) = place(contents.links, &Directory::read(&transaction).await?, &mut report);
    if !report.failed() {
        import_links(&transaction, &lines, &rows, mode, &mut report, progress).await?;
    }
    report.problems.sort_by_key(|problem| problem.line.unwrap_or(usize::MAX));
    if mode.dry_run || report.failed() {
        transaction.rollback().await?;
    } else {
        transaction.commit().await?;
    }
    Ok(report)
}

async fn import_domains(
    transaction: &Transaction<'_>,
    given: Vec<(usize, DomainRecord)>,
    mode: Mode,
    report: &mut Report,
) -> Result<(), Error> {
    if !given.is_empty() {
        postgres::domains::lock(transaction).await?;
    }
    let directory = Directory::read(transaction).await?;
    for (line, record) in given {
        if let Ok(old) = directory.find(Some(&Host::parse(&record.domain)?))
            && !mode.replace
            && let Some(loss) = loss(transaction, old, &record).await?
        {
            report.refuse(
                line,
                format!("the domain {} {loss}; --replace overwrites it", record.domain),
            );
            continue;
        }
        domains::put(transaction, &record).await?;
        report.domains += 1;
    }
    Ok(())
}

/// What putting `new` in the place of `old` would undo.
async fn loss(
    transaction: &Transaction<'_>,
    old: &DomainRow,
    new: &DomainRecord,
) -> Result<Option<&'static str>, Error> {
    let settings = |it: &DomainRecord| DomainRecord { id: None, ..it.clone().without_secret() };
    let as_added = DomainRecord {
        domain: new.domain.clone(),
        verified: old.record.verified && new.verified,
        ..DomainRecord::default()
    };
    let (has_links, has_signed_links) = postgres::domains::has_links(transaction, old.id).await?;
    let is_in_use = has_links || settings(&old.record) != as_added;
    let changes_key = new.id.is_some_and(|id| id != old.id)
        || new.secret().is_some_and(|it| Some(it) != old.record.secret());
    Ok(if is_in_use && settings(&old.record) != settings(new) {
        Some("has other settings here")
    } else {
        (has_signed_links && changes_key).then_some("has signed links under another key here")
    })
}

/// Rows and their lines, in the order of the index, which then fills page by page.
/// A repeated link is taken once, and an unknown host is reported once.
fn place(
    records: Vec<(usize, Record)>,
    directory: &Directory,
    report: &mut Report,
) -> (Vec<usize>, Vec<LinkRow>) {
    let (mut placed, mut reported) = (Vec::with_capacity(records.len()), HashSet::new());
    for (line, record) in records {
        match directory.place(record) {
            Ok(row) => placed.push((line, Box::new(row))),
            Err(why) if reported.insert(why.0.clone()) => report.refuse(line, why),
            Err(_) => {}
        }
    }
    placed.sort_by(|(_, a), (_, b)| a.path().cmp(&b.path()));
    placed.dedup_by(|(line, row), (earlier_line, earlier)| {
        let is_repeat = row.path() == earlier.path();
        if is_repeat && !row.answers_like(earlier) {
            let advice =
                "if they differ in case or a slash, see `hopd domain set --matching exact`";
            report.refuse(
                *line,
                format!(
                    "source {} already has another answer on line {earlier_line} ({advice})",
                    row.source()
                ),
            );
        }
        is_repeat
    });
    placed.into_iter().map(|(line, row)| (line, *row)).unzip()
}

async fn import_links(
    transaction: &Transaction<'_>,
    lines: &[usize],
    rows: &[LinkRow],
    mode: Mode,
    report: &mut Report,
    progress: impl Fn(usize),
) -> Result<(), Error> {
    let batches = lines.chunks(ROWS_PER_STATEMENT).zip(rows.chunks(ROWS_PER_STATEMENT));
    for (lines, rows) in batches {
        let taken = postgres::links::insert(transaction, rows).await?;
        if !mode.replace {
            for &at in taken.iter().take(CLASHES_NAMED.saturating_sub(report.replaced)) {
                report.refuse(lines[at], exists(&rows[at]));
            }
        } else if !taken.is_empty() {
            postgres::links::replace(
                transaction,
                &taken.iter().map(|&at| &rows[at]).collect::<Vec<_>>(),
            )
            .await?;
        }
        postgres::links::set_counts(transaction, rows, true).await?;
        report.added += rows.len() - taken.len();
        report.replaced += taken.len();
        progress(rows.len());
    }
    if !mode.replace && report.replaced > 0 {
        report.problems.push(Problem::of_file(format!(
            "links that exist already: {}; --replace overwrites them",
            report.replaced
        )));
    }
    Ok(())
}

/// Writes one consistent state of the database. `warn` hears of what an import would not bring back.
pub async fn export(
    client: &mut Client,
    out: &mut impl Write,
    attached: &linkctrl::Settings,
    warn: impl Fn(String),
) -> anyhow::Result<()> {
    let transaction = client
        .build_transaction()
        .isolation_level(IsolationLevel::RepeatableRead)
        .read_only(true)
        .start()
        .await?;
    let is_attached = schema::kind(&transaction).await? == Schema::LinkCtrl;
    let secrets = if is_attached {
        postgres::linkctrl::signing_secrets(&transaction).await?
    } else {
        Vec::new()
    };
    for mut domain in postgres::domains::all(&transaction).await? {
        // LinkCtrl has a secret for each workspace, and we have one for each domain.
        for (_, secret, links) in secrets.iter().filter(|(id, ..)| *id == domain.id) {
            if domain.record.signing_secret.get_or_insert(secret.clone()) != secret {
                warn(format!(
                    "{links} signed links on {} are of another workspace than most, and their URLs must be signed again",
                    domain.record.domain
                ));
            }
        }
        writeln!(out, "{}", serde_json::to_string(&domain.record)?)?;
    }

    for_each(&transaction, Page::default(), |rows| {
        for row in rows {
            let mut object = row.to_object();
            if is_attached {
                object["status"] = (attached.status as u16).into();
            }
            Draft::from_object(&object)
                .finish()
                .err()
                .iter()
                .flatten()
                .for_each(|why| warn(format!("import will refuse {}: {why}", row.source())));
            writeln!(out, "{}", serde_json::to_string(&object)?)?;
        }
        Ok(())
    })
    .await
}
