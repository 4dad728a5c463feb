//! Importing a spreadsheet: a dry run shows what would change, and a second form confirms it.

use std::path::Path;

use axum::{body::Bytes, extract::Multipart, http::StatusCode};
use serde_json::{Value, json};
use tokio::task::spawn_blocking;
use uuid::Uuid;

use super::domain_names;
use crate::{
    admin::console::{
        form::{Errors, Form},
        page::{Failure, Outcome, csv_download, page},
        viewer::Viewer,
    },
    database::{backend::Edit, postgres::Timeouts},
    files::{
        dialects::{Format, ReadOptions, spreadsheet},
        input,
    },
    link::{Host, Invalid},
    manage::{
        ensure_current,
        import::{self, ImportContents, ImportReport, Mode},
        sessions,
    },
};

pub const MAX_BYTES: usize = 16 << 20;
const MAX_LINKS: usize = 100_000;
const PROBLEMS_SHOWN: usize = 50;

#[derive(Clone)]
struct Upload {
    name: String,
    host: Option<Host>,
    bytes: Bytes,
}

impl Upload {
    async fn receive(mut parts: Multipart) -> Result<Self, Invalid> {
        let unread = |error: axum::extract::multipart::MultipartError| match error.status() {
            StatusCode::PAYLOAD_TOO_LARGE => {
                Invalid("the file is larger than 16 MiB; split it into several".into())
            }
            _ => Invalid(error.body_text()),
        };
        let mut upload = Self { name: String::new(), host: None, bytes: Bytes::new() };
        while let Some(part) = parts.next_field().await.map_err(unread)? {
            match part.file_name().map(String::from) {
                Some(name) => {
                    (upload.name, upload.bytes) = (name, part.bytes().await.map_err(unread)?)
                }
                None => upload.host = Some(Host::parse(&part.text().await.map_err(unread)?)?),
            }
        }
        Ok(upload)
    }

    fn read(&self) -> Result<ImportContents, Invalid> {
        let extension = Path::new(&self.name).extension().unwrap_or_default().to_ascii_lowercase();
        let format = match extension.to_str() {
            Some("csv") => Format::Csv,
            Some("tsv") => Format::Tsv,
            _ => {
                return Err(Invalid(
                    "choose a .csv or .tsv file. In Excel, save the sheet as \"CSV UTF-8\"".into(),
                ));
            }
        };
        let options = ReadOptions {
            is_import: true,
            is_format_inferred: true,
            max_entries: MAX_LINKS,
            ..ReadOptions::new(format)
        };
        input::check_links(&self.bytes, options)?;
        let mut contents = ImportContents::read(&self.bytes, options);
        // An editor may not change domains.
        if contents.has_domains() {
            return Err(Invalid(
                "this file has domains too, and only links can be uploaded".into(),
            ));
        }
        contents.put_on(
            self.host.clone().filter(|it| it.as_str() != crate::link::DomainRecord::DEFAULT),
        );
        Ok(contents)
    }

    /// Without the checksum of a preview, this is a dry run.
    async fn import(&self, viewer: &Viewer, previewed: Option<u32>) -> Outcome<ImportReport> {
        let (call, upload) = (viewer.call()?, self.clone());
        let _permit = call.replica.pool.bulk_permits.acquire().await;
        let contents =
            spawn_blocking(move || upload.read()).await.map_err(anyhow::Error::from)??;
        let mut store = call.store().await?;
        ensure_current(&store.begin(Timeouts::READ).await?).await?;
        let mode = Mode { replace: true, dry_run: previewed.is_none(), previewed };
        let report = import::import(&mut store, contents, mode, |_| {}).await?;
        if !mode.dry_run {
            // It is stored, and a failure to confirm that must not invite a second import.
            _ = call.replica.wait_until_applied(&store, Edit::Links).await;
        }
        Ok(report)
    }
}

async fn show(viewer: &Viewer, mut variables: Value) -> Outcome {
    variables["domains"] = json!(
        domain_names(viewer, &viewer.call()?.store().await?.begin(Timeouts::READ).await?).await?
    );
    page("upload.html", variables)
}

fn describe(upload: &Upload, report: &ImportReport) -> Value {
    let mut problems = Vec::from_iter(&report.problems);
    problems.sort_by_key(|it| !it.is_error());
    let shown = problems
        .iter()
        .take(PROBLEMS_SHOWN)
        .map(|it| json!({ "line": it.line, "is_error": it.is_error(), "message": it.message }));
    json!({
        "form": { "name": upload.name, "domain": upload.host.as_ref().map(Host::as_str) },
        "existing": report.existing,
        "has_failed": report.failed(),
        "problems": Vec::from_iter(shown),
        "problem_count": problems.len(),
        "added": report.added,
        "changed": report.replaced - report.unchanged,
        "unchanged": report.unchanged,
        "additions": report.additions,
        "changes": report.changes,
    })
}

/// Keeps a file for the session's next page, and returns the id to ask for it with.
async fn keep(viewer: &Viewer, bytes: Vec<u8>) -> Outcome<String> {
    let (id, store) = (Uuid::new_v4().to_string(), viewer.call()?.store().await?);
    let connection = &store.connection;
    connection
        .within(
            Timeouts::READ.statement,
            sessions::keep_file(&connection.client, &viewer.session, &id, bytes),
        )
        .await?;
    Ok(id)
}

async fn kept(viewer: &Viewer, id: &str) -> Outcome<Vec<u8>> {
    let store = viewer.call()?.store().await?;
    let file = store.connection.within(
        Timeouts::READ.statement,
        sessions::kept_file(&store.connection.client, &viewer.session, id),
    );
    let why = "This upload is over: it was imported already, another has replaced it, or it is more than an hour old.";
    file.await?.ok_or_else(|| Failure::new(StatusCode::GONE, why))
}

pub async fn form(viewer: Viewer) -> Outcome {
    show(&viewer, json!({})).await
}

pub async fn preview(viewer: Viewer, parts: Multipart) -> Outcome {
    match Upload::receive(parts).await {
        Ok(upload) => show_preview(&viewer, upload, Errors::default()).await,
        Err(Invalid(why)) => show(&viewer, json!({ "errors": Errors::at("file", why) })).await,
    }
}

async fn show_preview(viewer: &Viewer, upload: Upload, errors: Errors) -> Outcome {
    let report = match upload.import(viewer, None).await {
        Ok(report) => report,
        Err(failure) => {
            return show(viewer, json!({ "errors": Errors::at("file", failure.message) })).await;
        }
    };
    let mut variables = describe(&upload, &report);
    variables["errors"] = json!(errors);
    if !report.failed() {
        variables["pending"] = keep(viewer, upload.bytes.into()).await?.into();
    }
    show(viewer, variables).await
}

pub async fn confirm(viewer: Viewer, form: Form) -> Outcome {
    let bytes = kept(&viewer, form.get("id")).await?.into();
    let upload = Upload { name: form.get("name").into(), host: form.host("domain")?, bytes };
    // Rows with no source would be added twice if the form were sent again.
    keep(&viewer, Vec::new()).await?;
    let report = match upload.import(&viewer, Some(form.get("existing").parse().unwrap_or(0))).await
    {
        Ok(report) => report,
        Err(failure) => {
            return show_preview(&viewer, upload, Errors::at("form", failure.message)).await;
        }
    };
    let mut variables = describe(&upload, &report);
    variables["is_done"] = (!report.failed()).into();
    if !report.failed() && !report.named.is_empty() {
        variables["result"] = keep(&viewer, named_links(&viewer, &report)?).await?.into();
    }
    show(&viewer, variables).await
}

/// A spreadsheet of the links that were given a random alias.
fn named_links(viewer: &Viewer, report: &ImportReport) -> anyhow::Result<Vec<u8>> {
    let mut rows = csv::Writer::from_writer(Vec::new());
    rows.write_record(["line", "short_url", "target", "title"])?;
    for link in &report.named {
        let short_url = viewer.short_url(&link.source).unwrap_or_else(|| link.source.clone());
        let texts = [Some(short_url), link.target.clone().map(String::from), link.title.clone()];
        rows.serialize((link.line, texts.map(|it| spreadsheet::guard(it.unwrap_or_default()))))?;
    }
    Ok(rows.into_inner()?)
}

pub async fn result(viewer: Viewer, form: Form) -> Outcome {
    csv_download("short-links", kept(&viewer, form.get("id")).await?)
}
