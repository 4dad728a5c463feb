//! Imports a file's domains and links in one transaction, so either all are stored or none.

mod domains;
mod replace;

use std::{
    cmp::Ordering,
    collections::{BTreeMap, HashMap, HashSet},
};

use serde::Serialize;
use uuid::Uuid;

use super::{
    Editor, Error, Serving, begin_edit,
    domains::DomainIndex,
    links::{Fields, aliases::random_paths, history, spent},
    trial::Trial,
};
use crate::{
    database::{
        LinkRow, Store, Transaction, batch,
        native::{history::counts_of_deleted, links},
        postgres::Timeouts,
    },
    files::{
        Entry, Problem, Severity,
        dialects::{self, ReadOptions},
    },
    link::{
        DomainRecord, Host, Record, Source, State, Target, WrittenDomain,
        fields::{Cause, Field, FieldSet, Producer, Remark, Supplied},
        key,
    },
};

const ROWS_PER_STATEMENT: usize = 20_000;
const MAX_TRIAL_WARNINGS: usize = 1000;
const MAX_PREVIEWS: usize = 50;
const KEPT_IF_UNSET: [Field; 3] = [Field::CreatedAt, Field::Consumed, Field::Rotation];

/// The domains and links of a file, each with its line number.
#[derive(Debug, Default)]
pub struct ImportContents {
    domains: Vec<(usize, WrittenDomain)>,
    pub links: Vec<(usize, Record, Supplied)>,
    pub problems: Vec<Problem>,
}

impl ImportContents {
    pub fn has_domains(&self) -> bool {
        !self.domains.is_empty()
    }

    /// Makes `host` the domain of the links that name none.
    pub fn put_on(&mut self, host: Option<Host>) {
        for (_, link, _) in &mut self.links {
            link.source.host = link.source.host.take().or(host.clone());
        }
    }

    /// Rules can take forty times as much memory as their text, so the file's size does not bound
    /// that. `max_rules_weight` does.
    pub fn read(bytes: &[u8], options: ReadOptions, max_rules_weight: Option<usize>) -> Self {
        let (mut domains, mut links, mut rules_weight) = (Vec::new(), Vec::new(), 0);
        let mut problems = dialects::read(bytes, options, &mut |line, entry| {
            match entry {
                Entry::Link(record, supplied) => {
                    if let Some(max) = max_rules_weight {
                        rules_weight += batch::weight(&Field::Rules.member().to_json(&record));
                        if rules_weight > max {
                            return Err(
                                "the file has too many rules; split it before this row".into()
                            );
                        }
                    }
                    links.push((line, record, supplied))
                }
                Entry::Pattern(pattern) => {
                    let fields = [Field::Source, Field::Target, Field::Status, Field::ForwardQuery];
                    let supplied =
                        Supplied { fields: fields.into_iter().collect(), ..Supplied::default() };
                    let record = pattern.to_record()?;
                    if record.source.is_health_check() && !options.frees_health_paths {
                        return Err(Source::reserved(&record.source.path).into());
                    }
                    links.push((line, record, supplied))
                }
                Entry::Rule(_) => {
                    return Err(Cause::OnlyInFiles("a rule cannot be stored".into()).into());
                }
                Entry::Rules(..) => {}
                Entry::Domain(domain) => domains.push((line, domain)),
            }
            Ok(())
        });
        for problem in problems.iter_mut().filter(|it| it.remark.cause == Cause::NoLinks) {
            problem.severity = Severity::Error;
        }
        Self { domains, links, problems }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Mode {
    pub replace: bool,
    pub dry_run: bool,
    /// The [`existing`](ImportReport::existing) of a dry run. The import fails if it no longer holds.
    pub previewed: Option<u32>,
}

#[derive(Debug, Default)]
pub struct ImportReport {
    pub domains: usize,
    pub added: usize,
    pub replaced: usize,
    /// For another shortener's export: the number of links, by their host in that shortener and the
    /// domain that they were put on.
    pub placements: BTreeMap<(Option<String>, String), usize>,
    /// The domains that the links are on, other than the default one.
    pub hosts: Vec<String>,
    /// The links that were given a random alias, in the file's order.
    pub named: Vec<NamedLink>,
    /// For a dry run, or an import that confirms one: a checksum of the links that would be replaced, as they are now.
    pub existing: u32,
    /// For the same: how many of the replaced links would stay as they are.
    pub unchanged: usize,
    /// For a dry run: the first of the links that would be added, and of those that would change.
    pub additions: Vec<Preview>,
    pub changes: Vec<Preview>,
    previewed_weight: usize,
    trial_warnings: usize,
    /// If any is an error, nothing was imported.
    pub problems: Vec<Problem>,
}

#[derive(Debug, Serialize)]
pub struct NamedLink {
    pub line: usize,
    pub source: String,
    pub target: Option<Target>,
    pub title: Option<String>,
}

impl NamedLink {
    /// Its row in a table, in which `address` stands for its source.
    pub fn cells(&self, address: String) -> [String; 4] {
        let target = self.target.clone().map(String::from).unwrap_or_default();
        [self.line.to_string(), address, target, self.title.clone().unwrap_or_default()]
    }
}

#[derive(Debug, Serialize)]
pub struct Preview {
    pub line: usize,
    /// `None` for a link that gets a random alias.
    pub source: Option<String>,
    /// A new link's fields, or else each field that changes, with its values `from` and `to`.
    pub fields: Fields,
}

impl ImportReport {
    pub fn failed(&self) -> bool {
        self.problems.iter().any(Problem::is_error)
    }

    fn preview_addition(&mut self, imported: &ImportedLink, row: &LinkRow) {
        if self.additions.len() < MAX_PREVIEWS && self.has_room_for(row.weight()) {
            let source = (!imported.supplied.needs_alias).then(|| row.source());
            self.additions.push(Preview {
                line: imported.line,
                source,
                fields: row.to_public_object(),
            });
        }
    }

    fn preview_change(&mut self, line: usize, old: &LinkRow, new: &LinkRow) {
        self.existing ^= crc32fast::hash(history::fingerprint(old).as_bytes());
        let mut fields = history::differences(old, new);
        // A row without these leaves them as they are.
        fields.retain(|name, change| {
            !change["to"].is_null() || !KEPT_IF_UNSET.iter().any(|it| it.name() == name)
        });
        if fields.is_empty() {
            self.unchanged += 1;
        } else if self.changes.len() < MAX_PREVIEWS
            && self.has_room_for(fields.values().map(batch::weight).sum())
        {
            self.changes.push(Preview { line, source: Some(old.source()), fields });
        }
    }

    /// `old` is the link that `row` replaces.
    fn check_limits(&mut self, imported: &ImportedLink, row: &LinkRow, old: Option<&LinkRow>) {
        for why in row.check_limits(old).err().into_iter().flatten() {
            if imported.may_exceed_limits {
                self.warn(imported.line, format!("{why}, but is restored as it was exported"));
            } else {
                self.refuse(imported.line, why);
            }
        }
    }

    async fn try_out(
        &mut self,
        trial: &mut Trial<'_>,
        links: &[(ImportedLink, &LinkRow)],
    ) -> Result<(), Error> {
        let rows = links.iter().map(|(it, row)| (*row, (!it.may_loop).then_some(it.line)));
        for ((imported, _), warnings) in
            links.iter().zip(trial.warnings(&Vec::from_iter(rows)).await?)
        {
            for why in warnings {
                self.trial_warnings += 1;
                match self.trial_warnings.cmp(&MAX_TRIAL_WARNINGS) {
                    Ordering::Less => self.warn(imported.line, why),
                    Ordering::Equal => {
                        self.warn(imported.line, "too many warnings; the rest are not listed")
                    }
                    Ordering::Greater => {}
                }
            }
        }
        Ok(())
    }

    fn keep_spent(&mut self, line: usize, latest: &LinkRow, exported: &mut LinkRow) {
        if spent::carry_over(latest, exported) {
            self.warn(line, format!("{}: {}", exported.source(), spent::KEEPS_LIMIT));
        }
    }

    /// Counts a preview of this weight, and returns whether there is room for it.
    fn has_room_for(&mut self, weight: usize) -> bool {
        self.previewed_weight += weight;
        self.previewed_weight - weight < batch::MAX_WEIGHT
    }

    fn refuse(&mut self, line: usize, why: impl Into<Remark>) {
        self.problems.push(Problem::at(line, Severity::Error, why));
    }

    fn warn(&mut self, line: usize, why: impl Into<Remark>) {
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
    /// The state that the file gives. The row's state may differ: a link whose password the file
    /// hides is imported as disabled.
    state: State,
    /// It is from an export, which has to be restored whole. A tenant's file is never taken for one.
    may_exceed_limits: bool,
    /// It is from some shortener's export, or leaves its link's answer as it was. A loop is then only a warning.
    may_loop: bool,
}

/// A dry run does all the same work, and rolls it back. `progress` is called with the number of
/// links in each batch.
pub async fn import(
    store: &mut Store,
    serving: &Serving,
    contents: ImportContents,
    mode: Mode,
    progress: impl Fn(usize),
) -> Result<ImportReport, Error> {
    let editor = Editor { transaction: begin_edit(store, Timeouts::COMMAND).await?, serving };
    let report = write(&editor, contents, mode, progress).await?;
    let transaction = editor.transaction;
    if mode.dry_run || report.failed() {
        transaction.rollback().await?;
    } else {
        transaction.commit().await?;
    }
    Ok(report)
}

/// The work of [`import`]. The caller must not commit after a dry run, or if the report has failed.
pub async fn write(
    transaction: &Editor<'_>,
    mut contents: ImportContents,
    mode: Mode,
    progress: impl Fn(usize),
) -> Result<ImportReport, Error> {
    let mut report = ImportReport { problems: contents.problems, ..ImportReport::default() };
    domains::import(transaction, contents.domains, mode, &mut report).await?;
    let domain_index = DomainIndex::read(transaction).await?;
    // The console's lists give the default domain's links by their short URLs.
    let public_host = transaction.serving.public_host.as_ref();
    if let Some(host) = public_host.filter(|it| domain_index.serving(it).is_none()) {
        for (_, link, supplied) in &mut contents.links {
            if link.source.host.as_ref() == Some(host) && !is_foreign(*supplied) {
                link.source.host = Some(Host::parse(DomainRecord::DEFAULT)?);
            }
        }
    }
    name_links(transaction, &domain_index, &mut contents.links, &mut report).await?;
    let (imported, mut rows) = to_rows(contents.links, &domain_index, &mut report);
    if !report.failed() {
        let mut conflicts = replace::Conflicts::new(&domain_index, mode);
        let (mut trial, mut done) = (Trial::begin(transaction).await?, 0);
        while done < rows.len() {
            let len = batch::len(rows[done..].iter().take(ROWS_PER_STATEMENT).map(LinkRow::weight));
            let (imported, rows) = (&imported[done..][..len], &mut rows[done..][..len]);
            done += len;
            restore_ids(transaction, imported, rows, &mut report).await?;
            let taken = links::insert(transaction, rows).await?;
            conflicts.resolve(&mut trial, imported, rows, &taken, &mut report).await?;
            let counted = taken
                .iter()
                .map(|&at| &rows[at])
                .filter(|it| it.consumed.or(it.rotation).is_some());
            links::edit_counts(transaction, &Vec::from_iter(counted.cloned()), FieldSet::default())
                .await?;
            links::set_counts(transaction, rows, FieldSet::default()).await?;
            let is_new = |at: &usize| taken.binary_search(at).is_err();
            let added =
                Vec::from_iter((0..rows.len()).filter(is_new).map(|at| (imported[at], &rows[at])));
            for (imported, row) in &added {
                if imported.supplied.hides_password {
                    report.warn(imported.line, lacks_password(row));
                }
                report.check_limits(imported, row, None);
                if mode.dry_run {
                    report.preview_addition(imported, row);
                }
            }
            report.try_out(&mut trial, &added).await?;
            report.added += rows.len() - taken.len();
            report.replaced += taken.len();
            progress(rows.len());
        }
        report.problems.extend(conflicts.summary());
        let commits = !mode.dry_run && !report.failed();
        let loops = if commits { trial.finish().await } else { trial.finish_alone().await };
        for closed in loops? {
            report.refuse(closed.place, closed.why);
        }
    }
    // Freeing a million rows takes over a second.
    std::thread::spawn(move || drop(rows));
    report.problems.sort_by_key(|problem| problem.line.unwrap_or(usize::MAX));
    if !report.failed() && mode.previewed.is_some_and(|it| it != report.existing) {
        return Err(Error::conflict(
            "some of the file's links have changed since the preview, so nothing was imported",
        ));
    }
    Ok(report)
}

/// Gives a random alias to each link that has no source.
async fn name_links(
    transaction: &Transaction<'_>,
    domain_index: &DomainIndex,
    links: &mut [(usize, Record, Supplied)],
    report: &mut ImportReport,
) -> Result<(), Error> {
    let mut by_host = HashMap::<_, Vec<_>>::new();
    for (line, record, _) in links.iter_mut().filter(|(.., supplied)| supplied.needs_alias) {
        by_host.entry(record.source.host.clone()).or_default().push((*line, record));
    }
    for (host, unnamed) in by_host {
        let domain = domain_index.find(host.as_ref())?;
        let host = (!domain.record.is_default())
            .then(|| Host::parse(&domain.record.domain))
            .transpose()?;
        let paths = random_paths(transaction, domain.id, unnamed.len()).await?;
        for ((line, record), path) in unnamed.into_iter().zip(paths) {
            record.source = Source { host: host.clone(), path, ..Source::default() };
            let (target, title) = (record.target.clone(), record.title.clone());
            report.named.push(NamedLink { line, source: record.source.to_string(), target, title });
        }
    }
    report.named.sort_by_key(|it| it.line);
    Ok(())
}

/// Builds the rows, sorted in index order so that inserting them fills the index page by page. A
/// repeated link is imported once, and a problem with a host is reported once.
fn to_rows(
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
        if is_foreign(supplied) {
            let domain = record.source.host.as_ref().map_or(DomainRecord::DEFAULT, Host::as_str);
            *report
                .placements
                .entry((host.map(|it| it.as_str().into()), domain.into()))
                .or_default() += 1;
        }
        // A row that was copied in a spreadsheet has its original's id, so only the first row with
        // an id keeps it.
        // An id brings its clicks with it, which may be another customer's.
        let id = record.exported_id.0.filter(|&id| !domain_index.is_limited() && ids.insert(id));
        let may_exceed_limits =
            id.is_some() || supplied.producer == Producer::Exported && !domain_index.is_limited();
        let may_loop = id.is_some() || supplied.producer != Producer::Written;
        let imported =
            ImportedLink { line, supplied, id, state: record.state, may_exceed_limits, may_loop };
        if supplied.hides_password {
            record.state = State::Disabled;
        }
        match domain_index.to_row(record) {
            Ok(row) => {
                if let Some(host) = &row.host {
                    hosts.entry(host.clone()).or_insert(line);
                }
                placed.push((imported, Box::new(row)))
            }
            Err(why) if reported.insert(why.to_string()) => report.refuse(line, why),
            Err(_) => {}
        }
    }
    for (host, line) in hosts {
        if let Some(why) = domain_index.unserved(Some(&host)) {
            report.warn(line, why);
        }
        report.hosts.push(host);
    }
    // Sorting by the first bytes alone follows no pointers, and leaves little for the full comparison.
    placed.sort_by_cached_key(|(_, row)| (row.domain_id, first_bytes(&row.lookup_key)));
    placed.sort_by(|(_, a), (_, b)| a.path().cmp(&b.path()));
    placed.dedup_by(|(imported, row), (first, earlier)| {
        let is_repeat = row.path() == earlier.path();
        if is_repeat && !row.answers_like(earlier) {
            let why = format!(
                "source {} already has another answer on line {}",
                row.source(),
                first.line
            );
            report.refuse(imported.line, with_advice_to_keep_both(why, row, earlier));
        }
        is_repeat
    });
    placed.into_iter().map(|(imported, row)| (imported, *row)).unzip()
}

/// Whether a link is from another shortener's export.
fn is_foreign(supplied: Supplied) -> bool {
    matches!(supplied.producer, Producer::Foreign | Producer::ForeignOnMainHost)
}

fn first_bytes(key: &str) -> u128 {
    u128::from_be_bytes(std::array::from_fn(|at| key.as_bytes().get(at).copied().unwrap_or(0)))
}

/// Gives each exported link its old id, unless another link has the id. With that it has its recorded
/// clicks again, and those that it had spent when it was deleted.
async fn restore_ids(
    transaction: &Transaction<'_>,
    imported: &[ImportedLink],
    rows: &mut [LinkRow],
    report: &mut ImportReport,
) -> Result<(), Error> {
    let wanted: Vec<_> = imported.iter().filter_map(|it| it.id).collect();
    if wanted.is_empty() {
        return Ok(());
    }
    let in_use: HashSet<_> = links::ids_in_use(transaction, &wanted).await?.into_iter().collect();
    let deleted = counts_of_deleted(transaction, &wanted).await?;
    let deleted: HashMap<_, _> = deleted.iter().map(|it| (it.id, it)).collect();
    for (imported, row) in imported.iter().zip(rows) {
        row.id = imported.id.filter(|id| !in_use.contains(id)).unwrap_or(row.id);
        if let Some(latest) = deleted.get(&row.id) {
            report.keep_spent(imported.line, latest, row);
        }
    }
    Ok(())
}

/// Set if two sources differ only in something that their domain's matching ignores.
fn lookalike(row: &LinkRow, other: &LinkRow) -> Option<Cause> {
    Some(Cause::Lookalike {
        separating: key::matching_that_separates(&row.typed_path(), &other.typed_path())?,
        other: other.source(),
        domain: row.host.as_deref().unwrap_or(DomainRecord::DEFAULT).into(),
    })
}

fn with_advice_to_keep_both(why: String, row: &LinkRow, other: &LinkRow) -> Remark {
    match lookalike(row, other) {
        Some(cause) => Remark { link: Some(why), ..cause.into() },
        None => why.into(),
    }
}

fn lacks_password(row: &LinkRow) -> String {
    format!("{} had a password that the file leaves out, so it arrives disabled", row.source())
}
