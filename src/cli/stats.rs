//! `hopd stats`.

use std::{
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::Context;
use jiff::Timestamp;

use super::{
    database::DatabaseUrl,
    output::{Output, has_extension, printable, section, start_spreadsheet},
};
use crate::{
    database::{Store, reports::Counts},
    link::Moment,
    manage::{
        Error,
        stats::{self, Count, ReportOptions, ReportRequest, StatsReport, Step},
    },
    values::Usage,
};

const BAR_CELLS: i64 = 40;

#[derive(Debug, clap::Args)]
pub(super) struct Stats {
    #[command(flatten)]
    options: ReportOptions,

    /// Print the values of --by, or else the chart, as CSV, or write them to a file named *.csv
    #[arg(long = "csv", value_name = "FILE", conflicts_with = "json")]
    csv_file: Option<Option<String>>,

    #[command(flatten)]
    database: DatabaseUrl,

    #[command(flatten)]
    output: Output,
}

impl Stats {
    /// The file that `--csv` names. In `--csv promo`, the word is the report's source instead.
    fn take_csv_file(&mut self) -> Option<PathBuf> {
        let word = self.csv_file.as_mut()?.take()?;
        let is_file = has_extension(Path::new(&word), "csv") && !word.contains("://");
        if is_file || self.options.source.is_some() {
            return Some(word.into());
        }
        self.options.source = Some(word);
        None
    }

    /// The request for the link that has the name of the `--csv` file, if the options allow one.
    fn request_for_namesake(&mut self, csv_file: Option<&Path>) -> Option<ReportRequest> {
        let name = csv_file.filter(|_| self.options.source.is_none())?.to_str()?;
        self.options.source = Some(name.into());
        let request = self.options.read(Moment::now());
        self.options.source = None;
        request.ok()
    }

    pub async fn run(mut self) -> anyhow::Result<()> {
        let mut csv_file = self.take_csv_file();
        let namesake = self.request_for_namesake(csv_file.as_deref());
        let request = self.options.read(Moment::now()).map_err(|why| Usage(why.0))?;
        let report = async |store: &mut Store| {
            // `--csv r.csv` prints the report of the link `r.csv`, if there is one.
            if let Some(namesake) = &namesake {
                match stats::report(store, namesake).await {
                    Err(Error::NotFound(_) | Error::Invalid(_)) => {}
                    report => {
                        csv_file = None;
                        return Ok(report?);
                    }
                }
            }
            Ok(stats::report(store, &request).await?)
        };
        let report = self.database.with(report).await?;
        if self.csv_file.is_some() {
            return write_csv(&report, csv_file);
        }
        self.output.summary(&report, &headline(&request, &report))?;
        if self.output.json {
            return Ok(());
        }
        for (field, margin) in &report.margins {
            let field = field.name();
            writeln!(
                io::stdout(),
                "{field} has too many values to count exactly: each count may be off by up to {margin}"
            )?;
        }
        let counts = |title: &str, counts: &[Count]| {
            let row = |Count { name, clicks, bots }: &Count| {
                vec![
                    name.clone(),
                    clicks.to_string(),
                    percent(*clicks as f64 / report.total.clicks.max(1) as f64),
                    bots.to_string(),
                ]
            };
            section(&[title, "CLICKS", "SHARE", "BOTS"], counts.iter().map(row).collect())
        };
        if let Some(breakdown) = &report.breakdown {
            return counts(&breakdown.by.name(), &breakdown.groups);
        }
        section(
            &[report.series.unit(), "CLICKS", "VISITORS", "BOTS"],
            chart(&report.series.steps),
        )?;
        let arms = report.arms.iter().map(|it| {
            vec![
                it.target.clone(),
                it.clicks.to_string(),
                percent(it.share),
                format!("{} ({})", it.weight, percent(it.expected_share)),
            ]
        });
        let title = if report.arms_since > report.since {
            format!("ARM, SINCE THE EDIT OF {}", local(report.arms_since, &request))
        } else {
            "ARM".into()
        };
        section(&[&title, "CLICKS", "SHARE", "WEIGHT"], arms.collect())?;
        counts("LINK", &report.links)?;
        counts("SERVED BY", &report.served_by)?;
        counts("COUNTRY", &report.countries)?;
        counts("REFERRER", &report.referrers)?;
        counts("DEVICE", &report.devices)
    }
}

fn write_csv(report: &StatsReport, path: Option<PathBuf>) -> anyhow::Result<()> {
    let file = match &path {
        Some(path) => {
            File::create(path).with_context(|| format!("cannot write {}", path.display()))?
        }
        None => File::from(rustix::io::dup(io::stdout())?),
    };
    start_spreadsheet(&file, path.is_none())?;
    let mut out = io::BufWriter::new(file);
    for line in String::from_utf8(report.to_csv()?)?.lines() {
        writeln!(out, "{}", printable(line))?;
    }
    Ok(out.flush()?)
}

fn headline(request: &ReportRequest, report: &StatsReport) -> String {
    let Counts { clicks, visitors, bots, refused, .. } = report.total;
    let parts = [
        request.host.as_ref().map(|host| format!(" on {}", host.as_str())),
        request.tag.as_ref().map(|tag| format!(" with the tag {tag}")),
        Some(format!(" since {}", local(report.since, request))),
        report.until.map(|until| format!(" until {}", local(until, request))),
    ];
    let (subject, parts) = (
        request.source.as_deref().unwrap_or("all links"),
        String::from_iter(parts.into_iter().flatten()),
    );
    let refused = if refused > 0 { format!(" ({refused} refused)") } else { String::new() };
    format!("{subject}{parts}: clicks {clicks}{refused}, visitors {visitors}, bots {bots}")
}

fn local(time: Timestamp, request: &ReportRequest) -> String {
    time.to_zoned_datetime(request.zone.clone()).strftime("%F %R %Z").to_string()
}

fn percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

fn chart(steps: &[Step]) -> Vec<Vec<String>> {
    let most = steps.iter().map(|step| step.counts.clicks).max().unwrap_or(0).max(1);
    let row = |Step { name, counts: Counts { clicks, visitors, bots, .. } }: &Step| {
        let bar = "█".repeat(((clicks * BAR_CELLS + most - 1) / most) as usize);
        vec![name.clone(), clicks.to_string(), visitors.to_string(), bots.to_string(), bar]
    };
    steps.iter().map(row).collect()
}
