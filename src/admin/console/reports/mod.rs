//! Reports on clicks. The whole view is in the page's query, so its address can be shared.

mod chart;

use jiff::civil::Date;
use serde_json::{Value, json};

use super::{
    form::{Errors, Form},
    page::{Outcome, csv_download, page, url},
    viewer::Viewer,
};
use crate::{
    database::postgres::Timeouts,
    link::{Invalid, Moment},
    manage::{
        self, domains,
        stats::{self, ReportOptions, ReportRequest},
    },
};

const FIELDS: [&str; 9] = ["source", "host", "tag", "since", "from", "to", "interval", "tz", "by"];
/// Over a longer period, the chart runs only from the first click to the last.
const MAX_EMPTY_DAYS: i64 = 400;

pub(super) async fn show(viewer: Viewer, sent: Form) -> Outcome {
    let (call, now) = (viewer.call()?, Moment::now());
    let mut form = Form(sent.0.clone());
    form.0.retain(|(name, value)| FIELDS.contains(&name.as_str()) && !value.trim().is_empty());
    if form.filled("tz").is_none() {
        form.0.push(("tz".into(), viewer.zone_name().into()));
    }
    let _turn = call.replica.pool.report_turns.take(&call.caller).await;
    let mut store = call.store().await?;
    let mut variables = json!({
        "form": form.values(),
        "url": url("/reports", &Vec::from_iter(form.values())),
        "domains": domains::list(&store.begin(Timeouts::READ).await?).await?,
    });
    match async { stats::report(&mut store, &request(&form, now)?).await }.await {
        Ok(report) if sent.filled("csv").is_some() => {
            return csv_download("clicks", report.to_csv().map_err(anyhow::Error::from)?);
        }
        Ok(report) => {
            variables["chart"] = json!(chart::Chart::of(&report.series));
            variables["report"] = json!(report);
        }
        Err(why @ (manage::Error::Invalid(_) | manage::Error::NotFound(_))) => {
            variables["errors"] = json!(Errors::at("form", why.to_string()));
        }
        Err(error) => return Err(error.into()),
    }
    page("reports.html", variables)
}

/// The dates `from` and `to` are both included, and take the place of `since`.
fn request(form: &Form, now: Moment) -> Result<ReportRequest, Invalid> {
    let mut options: Value =
        form.read(&["source", "host", "tag", "since", "interval", "tz", "by"])?;
    if let Some(from) = form.filled("from") {
        options["since"] = from.into();
    }
    if let Some(to) = form.filled("to") {
        let day_after = to
            .parse::<Date>()
            .and_then(Date::tomorrow)
            .map_err(|_| Invalid::new(to, "is not a date"))?;
        if form.filled("from").is_none_or(|from| from > to) {
            return Err(Invalid("choose a date for From that is not after To".into()));
        }
        options["until"] = day_after.to_string().into();
    }
    if options["interval"].is_null() && options["since"] == "24h" {
        options["interval"] = "hour".into();
    }
    let options =
        serde_json::from_value::<ReportOptions>(options).map_err(|why| Invalid(why.to_string()))?;
    let mut request = options.read(now)?;
    let (first, last) = (request.period.start, now.min(Moment(request.period.end.0 - 1)));
    if first <= last && last.day() - first.day() <= MAX_EMPTY_DAYS {
        request.charted = vec![first, last];
    }
    Ok(request)
}
