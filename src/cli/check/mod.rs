//! `hopd check`.

mod compare;
mod print;

use std::{
    fs::File,
    io::Read,
    net::IpAddr,
    path::{Path, PathBuf},
};

use anyhow::Context;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;
use tokio::{runtime::Handle, task::spawn_blocking};

use self::{compare::Comparison, print::print};
use super::{
    files::{LinkSource, open_input, read_input},
    output::Output,
    serving::ServingFlags,
};
use crate::{
    check::{
        Checker,
        against::Changes,
        baseline::Baseline,
        findings::{Finding, FindingKind},
        replay::{Purpose, Replay},
        request::Request,
    },
    database::Store,
    files::{Cache, LinkFile, input},
    link::{Host, Moment},
    resolve::dry_run::Reader,
    table::HostTable,
    values::Usage,
    visitor::Geo,
};

#[derive(Debug, clap::Args)]
pub(super) struct Check {
    /// In the order that they are served [default: those of --links]
    #[arg(value_name = "FILE")]
    paths: Vec<PathBuf>,

    /// Also test lines of `path status location`
    #[arg(long, value_name = "FILE")]
    expect: Option<PathBuf>,

    /// Also list the sources that this earlier version, of a file or of the config file, answers differently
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

    /// The visitor's address, for the rules that test it [default: one in none of their networks]
    #[arg(long, value_name = "ADDRESS")]
    client_ip: Option<IpAddr>,

    #[command(flatten)]
    comparison: Comparison,

    /// Count only the findings that are not in this earlier output of --json; may be repeated
    #[arg(long, value_name = "FILE")]
    baseline: Vec<PathBuf>,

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
            let configured = &mut self.serving.files.links;
            self.comparison.is_of_a_part = configured.iter().any(|it| !it.is_among(&self.paths));
            *configured =
                self.paths.drain(..).map(|it| LinkSource::as_in(it, configured)).collect();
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
        let files = &self.serving.files;
        let sources = files.link_files(&mut Cache::default())?;
        if sources.is_empty()
            && (store.is_none() || self.expect.is_none() && self.replay.is_empty())
        {
            return Err(Usage("nothing to check: give a file".into()).into());
        }
        let table = self.serving.empty_table(|why| {
            findings.push(Finding::new("--static".into(), None, FindingKind::Skipped, why))
        })?;
        let mut new = self.checker(&self.serving, sources.clone(), table.clone(), store)?;
        if let Some(path) = files.geoip.as_ref().filter(|_| new.loaded()) {
            let geo = Geo::new(read_input(path, input::read_large)?);
            new.check_geo_rules(
                &geo.with_context(|| format!("{} is not a MaxMind database", path.display()))?,
            );
        }
        findings.extend(new.findings()?);
        if let Some(path) = self.expect.as_ref().filter(|_| new.loaded()) {
            findings.extend(new.check_expectations(
                &path.display().to_string(),
                &encoding_rs::UTF_8.decode(&read_input(path, input::read_large)?).0,
            )?);
        }

        let (mut replayed, mut past) = (None, Vec::new());
        if !self.replay.is_empty() && new.loaded() {
            replayed = Some(self.replay(&new, &mut past, &mut findings));
        }
        let mut changes = Vec::new();
        if let Some(path) = self.against.as_ref().filter(|_| new.loaded()) {
            match self.old_version(path, sources.first(), table, store)? {
                old if old.loaded() => {
                    let Changes { answers, used, removed } = new.changes_since(&old, &past)?;
                    let refusal = files.max_removed.and_then(|it| it.check(removed, used).err());
                    findings.extend(refusal.map(|it| {
                        Finding::new("--against".into(), None, FindingKind::Removed, it.0)
                    }));
                    changes = answers;
                }
                old => findings.extend(old.findings()?),
            }
        }
        let mut compared = None;
        if !self.comparison.compare.is_empty() && new.loaded() {
            let requests = if self.replay.is_empty() { new.generated() } else { past };
            let host = self.host.as_ref().map(Host::as_str);
            compared = Some(self.comparison.run(&new, requests, host, &mut findings)?);
        }
        if !self.unused.is_empty() && new.loaded() {
            let replay = self.read_requests(&new, Purpose::Use, &self.unused, &mut findings);
            findings.extend(replay.unused().into_iter().filter(|_| replay.requests > 0));
        }
        findings.sort_by_key(|it| it.kind);
        let different = findings.iter().filter(|it| it.kind == FindingKind::Different).count();
        let mut known = Baseline::default();
        for path in &self.baseline {
            let text = read_input(path, input::read_large)?;
            let baseline = serde_json::from_str::<Baseline>(&encoding_rs::UTF_8.decode(&text).0);
            known.add(baseline.with_context(|| {
                format!("{} is not the output of `hopd check --json`", path.display())
            })?);
        }
        if !self.baseline.is_empty() {
            known.remove_known(&mut findings, &new);
        }

        let errors = findings.iter().filter(|finding| finding.is_error()).count();
        let (entries, warnings) = (new.entries(), findings.len() - errors);
        let mut text = format!("entries: {entries}, errors: {errors}, warnings: {warnings}");
        text.extend(self.against.as_ref().map(|_| format!(", changed: {}", changes.len())));
        text.extend(replayed.map(|count| format!(", replayed: {count}")));
        text.extend(compared.map(|count| format!(", compared: {count}, different: {different}")));
        if self.output.json {
            self.output.summary(&json!({ "entries": entries, "errors": errors, "warnings": warnings, "findings": findings, "changes": changes, "replayed": replayed, "compared": compared }), "")?;
        } else {
            print(&findings, &changes, &text)?;
        }
        anyhow::ensure!(errors == 0 && !(self.strict && warnings > 0), "the check failed");
        Ok(())
    }

    fn checker<'a>(
        &self,
        serving: &ServingFlags,
        files: Vec<LinkFile>,
        table: HostTable,
        store: Option<&'a Store>,
    ) -> anyhow::Result<Checker<'a>> {
        let (mut run, reader) = (serving.dry_run(table, Moment::now())?, store.map(Reader::from));
        run.client = self.client_ip.map(|it| it.to_canonical());
        if let Some(reader) = reader {
            Handle::current().block_on(run.read_domains(reader))?;
        }
        let keeps_names = !self.unused.is_empty() || !self.comparison.compare.is_empty();
        Ok(Checker::new(files, |it| File::open(it), run, reader, keeps_names))
    }

    /// `path` is a config file, or else a file of links, which gets the settings of the `first` new one.
    fn old_version<'a>(
        &self,
        path: &Path,
        first: Option<&LinkFile>,
        table: HostTable,
        store: Option<&'a Store>,
    ) -> anyhow::Result<Checker<'a>> {
        if super::config::is_config_file(path) {
            let serving = super::configured_flags(Some(path))?;
            let files = serving.files.link_files(&mut Cache::default())?;
            return self.checker(&serving, files, serving.empty_table(drop)?, store);
        }
        let own = self.serving.files.link_file(&path.to_owned().into());
        let file = match (own, first.cloned()) {
            (Ok(own), Some(first)) if own.options.format != first.options.format => {
                LinkFile { placement: first.placement, ..own }
            }
            (_, Some(first)) => LinkFile { path: path.into(), ..first },
            (own, None) => own?,
        };
        self.checker(&self.serving, vec![file], table, store)
    }

    /// Returns the number of requests. Those that another comparison needs are put in `past`.
    fn replay(
        &self,
        checker: &Checker,
        past: &mut Vec<Request>,
        findings: &mut Vec<Finding>,
    ) -> u64 {
        let purpose = Purpose::Losses { follows_redirects: !self.no_follow };
        let mut replay = self.read_requests(checker, purpose, &self.replay, findings);
        past.extend(replay.kept.take().into_iter().flatten());
        past.sort_unstable_by(|a, b| a.url.cmp(&b.url));
        let requests = replay.requests;
        // The old server itself says more than its log.
        if self.comparison.compare.is_empty() {
            let names = Vec::from_iter(self.replay.iter().map(|it| it.display().to_string()));
            findings.extend(replay.other_statuses());
            findings.extend(replay.not_found(if let [name] = &names[..] {
                name
            } else {
                "--replay"
            }));
        }
        requests
    }

    fn read_requests<'a>(
        &'a self,
        checker: &'a Checker<'a>,
        purpose: Purpose,
        paths: &[PathBuf],
        findings: &mut Vec<Finding>,
    ) -> Replay<'a> {
        let mut replay = Replay::new(checker, purpose, self.host.as_ref().map(Host::as_str));
        replay.kept =
            (self.against.is_some() || !self.comparison.compare.is_empty()).then(Default::default);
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
