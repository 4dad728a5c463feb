//! `hopd check`.

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::PathBuf,
};

use anyhow::Context;
use serde_json::json;

use super::{
    files::{Files, LinkSource, read_input},
    output::{Output, printable},
};
use crate::{
    files::{check::Checker, input},
    link::Moment,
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

    /// Also list the sources that this earlier version answers differently
    #[arg(long, value_name = "OLD_FILE")]
    against: Option<PathBuf>,

    #[command(flatten)]
    files: Files,

    #[command(flatten)]
    output: Output,
}

impl Check {
    pub fn run(mut self) -> anyhow::Result<()> {
        if !self.paths.is_empty() {
            self.files.links = self.paths.drain(..).map(LinkSource::from).collect();
        }
        let sources = self.files.with_options()?;
        let Some(&(_, first_options)) = sources.first() else {
            return Err(Usage("nothing to check: give a file".into()).into());
        };
        let now = Moment::now();
        let checker_for = |sources: Vec<(PathBuf, _)>| {
            let read = sources.into_iter().map(|(path, options)| {
                (
                    path.clone(),
                    options,
                    File::open(path).and_then(|file| input::read_links(file, options)),
                )
            });
            Checker::new(read.collect(), self.files.matching, self.files.policy(), now)
        };
        let mut new = checker_for(sources);
        if let Some(path) = self.files.geoip.as_ref().filter(|_| new.loaded()) {
            let geo = Geo::new(read_input(path, input::read_large)?);
            new.check_geo_rules(
                &geo.with_context(|| format!("{} is not a MaxMind database", path.display()))?,
            );
        }
        let (mut findings, mut changes) = (new.findings(), Vec::new());
        if let Some(path) = self.expect.as_ref().filter(|_| new.loaded()) {
            findings.extend(new.check_expectations(
                &path.display().to_string(),
                &encoding_rs::UTF_8.decode(&read_input(path, input::read_large)?).0,
            ));
        }
        if let Some(path) = self.against.clone().filter(|_| new.loaded()) {
            let options = self.files.reading.options(&path).unwrap_or(first_options);
            match checker_for(vec![(path, options)]) {
                old if old.loaded() => changes = new.changes_since(&old),
                old => findings.extend(old.findings()),
            }
        }

        let errors = findings.iter().filter(|finding| finding.is_error()).count();
        let (entries, warnings) = (new.entries(), findings.len() - errors);
        let mut text = format!("entries: {entries}, errors: {errors}, warnings: {warnings}");
        text.extend(self.against.as_ref().map(|_| format!(", changed: {}", changes.len())));
        if self.output.json {
            self.output.summary(&json!({ "entries": entries, "errors": errors, "warnings": warnings, "findings": findings, "changes": changes }), "")?;
        } else {
            let mut out = BufWriter::new(io::stdout());
            for it in &findings {
                let line = it.line.map(|line| format!(":{line}")).unwrap_or_default();
                writeln!(
                    out,
                    "{}",
                    printable(&format!("{}{line}: {}: {}", it.file, it.severity, it.message))
                )?;
            }
            for it in &changes {
                let place = it.place.as_deref().unwrap_or_default();
                writeln!(
                    out,
                    "{}",
                    printable(&format!(
                        "{place}: changed: {} was {}, and is {}",
                        it.source, it.before, it.after
                    ))
                )?;
            }
            writeln!(out, "{text}")?;
            out.flush()?;
        }
        anyhow::ensure!(errors == 0, "the check failed");
        Ok(())
    }
}
