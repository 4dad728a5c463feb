//! Importing a spreadsheet: a dry run shows what would change, and a second form confirms it.

use std::path::Path;

use axum::{extract::Multipart, http::StatusCode};
use serde_json::{Value, json};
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
        import::{self, ImportContents, ImportReport, Mode},
        sessions,
    },
};

pub const MAX_BYTES: usize = 16 << 20;
const MAX_LINKS: usize = 100_000;
const PROBLEMS_SHOWN: usize = 50;

struct Upload {
    name: String,
    host: Option<Host>,
    bytes: Vec<u8>,
}

impl Upload {
    async fn receive(mut parts: Multipart) -> Result<Self, Invalid> {
        let unread = |error: axum::extract::multipart::MultipartError| match error.status() {
            StatusCode::PAYLOAD_TOO_LARGE => {
                Invalid("the file is larger than 16 MiB; split it into several".into())
            }
            _ => Invalid(error.body_text()),
        };
        let mut upload = Self { name: String::new(), host: None, bytes: Vec::new() };
        while let Some(part) = parts.next_field().await.map_err(unread)? {
            match part.file_name().map(String::from) {
                Some(name) => {
                    (upload.name, upload.bytes) = (name, part.bytes().await.map_err(unread)?.into())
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

    /// Returns the upload too, since it is read on another thread.
    async fn import(self, viewer: &Viewer, dry_run: bool) -> Outcome<(Self, ImportReport)> {
        let call = viewer.call()?;
        let _permit = call.replica.pool.bulk_permits.acquire().await;
        let read = tokio::task::spawn_blocking(move || (self.read(), self));
        let (contents, upload) = read.await.map_err(anyhow::Error::from)?;
        let (contents, mut store) = (contents?, call.store().await?);
        let report =
            import::import(&mut store, contents, Mode { replace: true, dry_run }, |_| {}).await?;
        if !dry_run {
            call.replica.wait_until_applied(&store, Edit::Links).await?;
        }
        Ok((upload, report))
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
    let tried = async { Upload::receive(parts).await?.import(&viewer, true).await };
    let (upload, report) = match tried.await {
        Ok(tried) => tried,
        Err(failure) => {
            return show(&viewer, json!({ "errors": Errors::at("file", failure.message) })).await;
        }
    };
    let mut variables = describe(&upload, &report);
    if !report.failed() {
        variables["pending"] = keep(&viewer, upload.bytes).await?.into();
    }
    show(&viewer, variables).await
}

pub async fn confirm(viewer: Viewer, form: Form) -> Outcome {
    let upload = Upload {
        name: form.get("name").into(),
        host: form.host("domain")?,
        bytes: kept(&viewer, form.get("id")).await?,
    };
    // Rows with no source would be added twice if the form were sent again.
    keep(&viewer, Vec::new()).await?;
    let (upload, report) = upload.import(&viewer, false).await?;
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
