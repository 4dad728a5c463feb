//! `hopd import`.

use std::path::{Path, PathBuf};

use anyhow::Context;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use super::{
    database::DatabaseUrl,
    files::{Reading, open_input},
    output::{Output, printable, section},
};
use crate::{
    files::{Cache, dialects::ReadOptions, gather},
    link::{DomainRecord, Host},
    manage::{
        Serving,
        import::{self, ImportContents, ImportReport, Mode},
    },
};

#[derive(Debug, clap::Args)]
pub(super) struct Import {
    /// A file of links, or - for standard input, which is JSON Lines unless --format says
    file: PathBuf,

    /// Change links and domains that exist already, in the fields that the file has
    #[arg(long)]
    replace: bool,

    /// Put the links that name this host on the default domain; may be repeated
    #[arg(long, value_name = "HOST", value_parser = Host::parse)]
    as_default: Vec<Host>,

    /// The domain for links whose source names no host, or that have none and get a random alias
    #[arg(long, value_name = "NAME", value_parser = Host::parse)]
    host: Option<Host>,

    /// Say what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,

    #[command(flatten)]
    reading: Reading,

    #[command(flatten)]
    database: DatabaseUrl,

    #[command(flatten)]
    output: Output,
}

impl Import {
    pub async fn run(self, serving: Serving) -> anyhow::Result<()> {
        let mode = Mode { replace: self.replace, dry_run: self.dry_run, previewed: None };
        let import = async |store: &mut _| {
            let mut contents = self.read()?;
            contents.put_on(self.host.clone());
            for (_, link, _) in &mut contents.links {
                link.source.host.take_if(|host| self.as_default.contains(host));
            }
            let style = ProgressStyle::with_template(
                "{wide_bar} {human_pos}/{human_len} links, {eta} left",
            )?;
            let bar = ProgressBar::new(contents.links.len() as u64).with_style(style);
            let report =
                import::import(store, &serving, contents, mode, |links| bar.inc(links as u64))
                    .await;
            bar.finish_and_clear();
            Ok(report?)
        };
        let report = self.database.with(import).await?;
        for problem in &report.problems {
            let severity = if problem.is_error() { "error" } else { "warning" };
            eprintln!("{severity}: {}", printable(&problem.in_file(&self.file)));
        }
        anyhow::ensure!(!report.failed(), "nothing was imported");
        let ImportReport { domains, added, replaced, placements, mut named, .. } = report;
        // The aliases of a dry run are not those that the import would get.
        named.retain(|_| !mode.dry_run);
        for ((host, domain), links) in placements {
            let went = match (host, domain.as_str()) {
                (Some(host), DomainRecord::DEFAULT) => {
                    format!("the default domain, since their host {host} is not a domain here")
                }
                (None, DomainRecord::DEFAULT) => "the default domain".into(),
                _ => format!("the domain {domain}"),
            };
            eprintln!("note: links that go to {went}: {links}");
        }
        let start = if mode.dry_run { "a dry run, nothing was changed; it would be " } else { "" };
        let mut counts = json!({ "added": added, "replaced": replaced, "domains": domains, "dry_run": mode.dry_run});
        if !named.is_empty() {
            counts["named"] = json!(named);
        }
        self.output.summary(
            &counts,
            &format!(
                "{start}links added: {added}, links replaced: {replaced}, domains set: {domains}"
            ),
        )?;
        let rows =
            named.iter().filter(|_| !self.output.json).map(|it| it.cells(it.source.clone()).into());
        section(&["line", "source", "target", "title"], rows.collect())
    }

    fn read(&self) -> anyhow::Result<ImportContents> {
        let is_stdin = self.file == Path::new("-");
        let options =
            self.reading.options(if is_stdin { Path::new("-.jsonl") } else { &self.file })?;
        let options = ReadOptions { is_import: true, ..options };
        let bytes = gather(&self.file, options, open_input, &mut Cache::default())
            .with_context(|| format!("cannot read {}", self.file.display()))?;
        Ok(ImportContents::read(&bytes, options, None))
    }
}
