//! `hopd stats`.

use super::{
    database::DatabaseUrl,
    output::{Output, section},
};
use crate::{
    link::Moment,
    manage::stats::{self, Count, Day, StatsReport},
    values,
};

const BAR_CELLS: i64 = 40;

#[derive(Debug, clap::Args)]
pub(super) struct Stats {
    /// One link [default: all]
    source: Option<String>,

    /// A time ago, such as 7d, or a date
    #[arg(long, value_name = "TIME", value_parser = values::since, default_value = "30d")]
    since: Moment,

    #[command(flatten)]
    database: DatabaseUrl,

    #[command(flatten)]
    output: Output,
}

impl Stats {
    pub async fn run(self) -> anyhow::Result<()> {
        let report = self
            .database
            .with(async |store| Ok(stats::report(store, self.source.as_deref(), self.since).await?))
            .await?;
        let StatsReport { clicks, visitors, bots, refused, .. } = report;
        let (subject, since) =
            (self.source.as_deref().unwrap_or("all links"), report.since.strftime("%F %R UTC"));
        let refused = if refused > 0 { format!(" ({refused} refused)") } else { String::new() };
        self.output.summary(&report, &format!("{subject} since {since}: clicks {clicks}{refused}, visitors {visitors}, bots {bots}"))?;
        if self.output.json {
            return Ok(());
        }
        section(&["DAY", "CLICKS", "VISITORS", "BOTS"], chart(&report.days))?;
        let percent = |share: f64| format!("{:.1}%", share * 100.0);
        let arms = report.arms.iter().map(|it| {
            vec![
                it.target.clone(),
                it.clicks.to_string(),
                percent(it.share),
                format!("{} ({})", it.weight, percent(it.expected_share)),
            ]
        });
        let title = match report.arms_since > report.since {
            true => report.arms_since.strftime("ARM, SINCE THE EDIT OF %F %R").to_string(),
            false => "ARM".into(),
        };
        section(&[&title, "CLICKS", "SHARE", "WEIGHT"], arms.collect())?;
        for (title, counts) in [
            ("LINK", &report.links),
            ("SERVED BY", &report.served_by),
            ("COUNTRY", &report.countries),
            ("REFERRER", &report.referrers),
            ("DEVICE", &report.devices),
        ] {
            let row = |it: &Count| {
                vec![
                    it.name.clone(),
                    it.clicks.to_string(),
                    percent(it.clicks as f64 / clicks as f64),
                ]
            };
            section(&[title, "CLICKS", "SHARE"], counts.iter().map(row).collect())?;
        }
        Ok(())
    }
}

/// One row for each day from the first to the last, including days with no clicks.
fn chart(days: &[Day]) -> Vec<Vec<String>> {
    let Some((first, last)) = days.first().zip(days.last()) else { return Vec::new() };
    let most = days.iter().map(|day| day.clicks).max().unwrap_or(0).max(1);
    let row = |date| {
        let Day { clicks, visitors, bots, .. } =
            *days.iter().find(|it| it.day == date).unwrap_or(&Day::default());
        let bar = "█".repeat(((clicks * BAR_CELLS + most - 1) / most) as usize);
        vec![format!("{date}"), clicks.to_string(), visitors.to_string(), bots.to_string(), bar]
    };
    first
        .day
        .series(jiff::Span::new().days(1))
        .take_while(|date| *date <= last.day)
        .map(row)
        .collect()
}
