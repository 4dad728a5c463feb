//! `hopd stats`.

use std::io::Write;

use jiff::Timestamp;

use super::{
    database::DatabaseUrl,
    output::{Output, printable, section},
};
use crate::{
    database::reports::Counts,
    link::Moment,
    manage::stats::{self, Count, ReportOptions, ReportRequest, StatsReport, Step},
    values::Usage,
};

const BAR_CELLS: i64 = 40;

#[derive(Debug, clap::Args)]
pub(super) struct Stats {
    #[command(flatten)]
    options: ReportOptions,

    #[command(flatten)]
    database: DatabaseUrl,

    #[command(flatten)]
    output: Output,
}

impl Stats {
    pub async fn run(self) -> anyhow::Result<()> {
        let request = self.options.read(Moment::now()).map_err(|why| Usage(why.0))?;
        let report =
            self.database.with(async |store| Ok(stats::report(store, &request).await?)).await?;
        if self.options.csv {
            let csv = String::from_utf8(report.to_csv()?)?;
            return Ok(csv
                .lines()
                .try_for_each(|line| writeln!(std::io::stdout(), "{}", printable(line)))?);
        }
        self.output.summary(&report, &headline(&request, &report))?;
        if self.output.json {
            return Ok(());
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
            return counts(&breakdown.title(), &breakdown.groups);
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
        let title = match report.arms_since > report.since {
            true => format!("ARM, SINCE THE EDIT OF {}", local(report.arms_since, &request)),
            false => "ARM".into(),
        };
        section(&[&title, "CLICKS", "SHARE", "WEIGHT"], arms.collect())?;
        counts("LINK", &report.links)?;
        counts("SERVED BY", &report.served_by)?;
        counts("COUNTRY", &report.countries)?;
        counts("REFERRER", &report.referrers)?;
        counts("DEVICE", &report.devices)
    }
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
