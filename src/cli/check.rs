//! `hopd check`.

use std::{
    fs::File,
    io::{self, BufWriter, IsTerminal, Read, Write},
    path::PathBuf,
};

use anyhow::Context;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;
use tokio::{runtime::Handle, task::spawn_blocking};

use super::{
    files::{LinkSource, open_input, read_input},
    output::{Output, printable},
    serving::ServingFlags,
};
use crate::{
    check::{
        Checker,
        compare::ChangedAnswer,
        findings::{Finding, FindingKind},
        replay::{Purpose, Replay},
    },
    database::Store,
    files::{gather, input},
    link::{Host, Moment},
    resolve::dry_run::Reader,
    values::Usage,
    visitor::Geo,
};

/// On a terminal, more of one kind would scroll the errors out of sight.
const WARNINGS_SHOWN: usize = 10;
const LOST_URLS_SHOWN: usize = 40;

#[derive(Debug, clap::Args)]
pub(super) struct Check {
    /// In the order that they are served [default: those of --links]
    #[arg(value_name = "FILE")]
    paths: Vec<PathBuf>,

    /// Also test lines of `path status location`
    #[arg(long, value_name = "FILE")]
    expect: Option<PathBuf>,

    /// Also list the sources that this earlier version answers differently
    #[arg(long, value_name = "OLD_FILE")]
    against: Option<PathBuf>,

    /// Also report the URLs in this access log, sitemap or list that end in 404; may be repeated
    #[arg(long, value_name = "FILE")]
    replay: Vec<PathBuf>,

    /// Also report the entries that no request in this access log or click log used; may be repeated
    #[arg(long, value_name = "FILE")]
    unused: Vec<PathBuf>,

    /// The host of the requests that name none [default: the files' host, if they name just one]
    #[arg(long, value_name = "NAME", value_parser = Host::parse)]
    host: Option<Host>,

    /// Count a replayed request as kept once it is redirected, because another server has the targets
    #[arg(long)]
    no_follow: bool,

    /// Fail on warnings too
    #[arg(long)]
    strict: bool,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    serving: ServingFlags,
}

impl Check {
    pub async fn run(mut self) -> anyhow::Result<()> {
        if !self.paths.is_empty() {
            self.serving.files.links = self.paths.drain(..).map(LinkSource::from).collect();
        }
        let (database, mut findings) = (&mut self.serving.database, Vec::new());
        database.linkctrl = self.serving.linkctrl.clone();
        let mut store = None;
        if database.parse()?.is_some() {
            // The files are worth checking on a machine that cannot reach the database.
            match database.open().await {
                Ok(opened) => store = Some(opened),
                Err(error) => {
                    let why = format!("its links are left out: {error:#}");
                    let place = "--database-url".into();
                    findings.push(Finding::new(place, None, FindingKind::Skipped, why))
                }
            }
        }
        spawn_blocking(move || self.check(store.as_ref(), findings)).await?
    }

    fn check(&self, store: Option<&Store>, mut findings: Vec<Finding>) -> anyhow::Result<()> {
        let (files, reader, now) = (&self.serving.files, store.map(Reader::from), Moment::now());
        let sources = files.with_options()?;
        let first_options = sources.first().map(|it| it.1);
        if sources.is_empty()
            && (store.is_none() || self.expect.is_none() && self.replay.is_empty())
        {
            return Err(Usage("nothing to check: give a file".into()).into());
        }
        let table = self.serving.empty_table(|why| {
            findings.push(Finding::new("--static".into(), None, FindingKind::Skipped, why))
        })?;
        let checker_for = |sources: Vec<(PathBuf, _)>| {
            let read = sources.into_iter().map(|(path, options)| {
                (path.clone(), options, gather(&path, options, |it| File::open(it)))
            });
            let mut run = self.serving.dry_run(table.clone(), now)?;
            if let Some(reader) = reader {
                Handle::current().block_on(run.read_domains(reader))?;
            }
            anyhow::Ok(Checker::new(read.collect(), run, reader, !self.unused.is_empty()))
        };
        let mut new = checker_for(sources)?;
        if let Some(path) = files.geoip.as_ref().filter(|_| new.loaded()) {
            let geo = Geo::new(read_input(path, input::read_large)?);
            new.check_geo_rules(
                &geo.with_context(|| format!("{} is not a MaxMind database", path.display()))?,
            );
        }
        findings.extend(new.findings()?);
        let mut changes = Vec::new();
        if let Some(path) = self.expect.as_ref().filter(|_| new.loaded()) {
            findings.extend(new.check_expectations(
                &path.display().to_string(),
                &encoding_rs::UTF_8.decode(&read_input(path, input::read_large)?).0,
            )?);
        }
        if let Some(path) = self.against.clone().filter(|_| new.loaded()) {
            let options = files.reading.options(&path).or_else(|why| first_options.ok_or(why))?;
            match checker_for(vec![(path, options)])? {
                old if old.loaded() => changes = new.changes_since(&old)?,
                old => findings.extend(old.findings()?),
            }
        }

        let mut replayed = None;
        if !self.replay.is_empty() && new.loaded() {
            let purpose = Purpose::Losses { follows_redirects: !self.no_follow };
            let replay = self.read_requests(&new, purpose, &self.replay, &mut findings);
            replayed = Some(replay.requests);
            let names = Vec::from_iter(self.replay.iter().map(|it| it.display().to_string()));
            let name = if let [name] = &names[..] { name } else { "--replay" };
            findings.extend(replay.not_found(name));
        }
        if !self.unused.is_empty() && new.loaded() {
            let replay = self.read_requests(&new, Purpose::Use, &self.unused, &mut findings);
            findings.extend(replay.unused().into_iter().filter(|_| replay.requests > 0));
        }
        findings.sort_by_key(|it| it.kind);

        let errors = findings.iter().filter(|finding| finding.is_error()).count();
        let (entries, warnings) = (new.entries(), findings.len() - errors);
        let mut text = format!("entries: {entries}, errors: {errors}, warnings: {warnings}");
        text.extend(self.against.as_ref().map(|_| format!(", changed: {}", changes.len())));
        text.extend(replayed.map(|count| format!(", replayed: {count}")));
        if self.output.json {
            self.output.summary(&json!({ "entries": entries, "errors": errors, "warnings": warnings, "findings": findings, "changes": changes, "replayed": replayed }), "")?;
        } else {
            print(&findings, &changes, &text)?;
        }
        anyhow::ensure!(errors == 0 && !(self.strict && warnings > 0), "the check failed");
        Ok(())
    }

    fn read_requests<'a>(
        &'a self,
        checker: &'a Checker<'a>,
        purpose: Purpose,
        paths: &[PathBuf],
        findings: &mut Vec<Finding>,
    ) -> Replay<'a> {
        let mut replay = Replay::new(checker, purpose, self.host.as_ref().map(Host::as_str));
        for path in paths {
            findings.extend(
                replay.read(&path.display().to_string(), open_input(path).map(with_progress_bar)),
            );
        }
        replay
    }
}

/// The bar is drawn only on a terminal.
fn with_progress_bar(file: File) -> impl Read {
    let style = ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}")
        .unwrap_or(ProgressStyle::default_bar());
    let bar = match file.metadata().map(|it| it.len()) {
        Ok(len @ 1..) => ProgressBar::new(len).with_style(style),
        _ => ProgressBar::new_spinner(),
    };
    bar.with_finish(ProgressFinish::AndClear).wrap_read(file)
}

fn print(findings: &[Finding], changes: &[ChangedAnswer], summary: &str) -> io::Result<()> {
    let (is_terminal, mut out) = (io::stdout().is_terminal(), BufWriter::new(io::stdout()));
    let mut print = |line: String| writeln!(out, "{}", printable(&line));
    for kind in findings.chunk_by(|a, b| a.kind == b.kind) {
        let shown = kind.len().min(match &kind[0] {
            first if is_terminal && first.kind == FindingKind::NotFound => LOST_URLS_SHOWN,
            first if is_terminal && !first.is_error() => WARNINGS_SHOWN,
            _ => usize::MAX,
        });
        for it in &kind[..shown] {
            let line = it.line.map(|line| format!(":{line}")).unwrap_or_default();
            print(format!("{}{line}: {}: {}", it.file, it.severity, it.message))?;
        }
        if shown < kind.len() {
            print(format!(
                "… and {} more like these; pipe the output to see all",
                kind.len() - shown
            ))?;
        }
    }
    for ChangedAnswer { source, before, after, place } in changes {
        let place = place.as_deref().unwrap_or_default();
        print(format!("{place}: changed: {source} was {before}, and is {after}"))?;
    }
    writeln!(out, "{summary}")?;
    out.flush()
}
