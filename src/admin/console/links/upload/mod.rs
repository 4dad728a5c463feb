//! Importing a spreadsheet: a dry run shows what would change, and a second form confirms it.

mod confirm;

use std::path::Path;

use axum::{body::Bytes, extract::Multipart, http::StatusCode};
use serde_json::{Value, json};
use tokio::task::spawn_blocking;
use uuid::Uuid;

pub use self::confirm::confirm;
use super::domain_names;
use crate::{
    admin::console::{
        form::{Errors, Form},
        page::{Failure, Outcome, csv_download, page},
        viewer::Viewer,
    },
    database::{Transaction, postgres::Timeouts},
    files::{
        dialects::{Format, ReadOptions, spreadsheet},
        input,
    },
    link::{DomainRecord, Host, Invalid, fields::Interface},
    manage::{
        Serving, ensure_own,
        import::{self, ImportContents, ImportReport, Mode},
        sessions,
    },
};

pub const MAX_BYTES: usize = 16 << 20;
/// What a workbook may unpack to.
const MAX_UNPACKED_BYTES: usize = 64 << 20;
/// About 600,000 values in rules' conditions, or a rule for each of the most links.
const MAX_RULES_WEIGHT: usize = 48 << 20;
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
                None => {
                    let typed = part.text().await.map_err(unread)?;
                    upload.host = Some(typed.trim())
                        .filter(|it| !it.is_empty())
                        .map(Host::parse)
                        .transpose()?;
                }
            }
        }
        Ok(upload)
    }

    fn read(&self, frees_health_paths: bool) -> Result<ImportContents, Invalid> {
        let extension = Path::new(&self.name).extension().unwrap_or_default().to_ascii_lowercase();
        let format = match extension.to_str() {
            Some("csv") => Format::Csv,
            Some("tsv") => Format::Tsv,
            Some("xlsx") => Format::Xlsx,
            _ => return Err(Invalid("choose an .xlsx, .csv or .tsv file".into())),
        };
        let options = ReadOptions {
            is_import: true,
            is_format_inferred: true,
            max_entries: MAX_LINKS,
            max_bytes: MAX_UNPACKED_BYTES,
            frees_health_paths,
            ..ReadOptions::new(format)
        };
        input::check_links(&self.bytes, options)?;
        let mut contents = ImportContents::read(&self.bytes, options, Some(MAX_RULES_WEIGHT));
        // An editor may not change domains.
        if contents.has_domains() {
            let why = "this file has domains too, and only links can be uploaded";
            return Err(Invalid(why.into()));
        }
        contents.put_on(self.host.clone().filter(|it| it.as_str() != DomainRecord::DEFAULT));
        Ok(contents)
    }

    async fn contents(&self, serving: &Serving) -> Outcome<ImportContents> {
        let (upload, frees_health_paths) = (self.clone(), serving.table.frees_health_paths);
        Ok(spawn_blocking(move || upload.read(frees_health_paths))
            .await
            .map_err(anyhow::Error::from)??)
    }

    async fn dry_run(&self, viewer: &Viewer) -> Outcome<ImportReport> {
        let call = viewer.call()?;
        let _turn = call.replica.pool.bulk_turns.take(&call.caller).await;
        let contents = self.contents(&call.replica.serving()).await?;
        let mut store = call.store().await?;
        ensure_own(&store.begin(Timeouts::READ).await?)?;
        let mode = Mode { replace: true, dry_run: true, previewed: None };
        Ok(import::import(&mut store, &call.replica.serving(), contents, mode, |_| {}).await?)
    }
}

async fn show(viewer: &Viewer, mut variables: Value) -> Outcome {
    let domains = viewer.call()?.read(async |it| domain_names(viewer, it).await).await??;
    variables["domains"] = json!(domains);
    page("upload.html", variables)
}

fn describe(upload: &Upload, report: &ImportReport) -> Value {
    let mut problems = Vec::from_iter(&report.problems);
    problems.sort_by_key(|it| !it.is_error());
    let shown = problems
        .iter()
        .take(PROBLEMS_SHOWN)
        .map(|it| json!({ "line": it.line, "is_error": it.is_error(), "message": it.remark.words(Interface::Console) }));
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
async fn keep(viewer: &Viewer, bytes: Vec<u8>, hosts: &[String]) -> Outcome<String> {
    let (id, mut store) = (Uuid::new_v4().to_string(), viewer.call()?.store().await?);
    let keep =
        async |it: &Transaction| sessions::keep_file(it, &viewer.session, &id, bytes, hosts).await;
    store.transact(Timeouts::READ, keep).await?;
    Ok(id)
}

pub async fn form(viewer: Viewer) -> Outcome {
    show(&viewer, json!({})).await
}

pub async fn preview(viewer: Viewer, parts: Multipart) -> Outcome {
    match Upload::receive(parts).await {
        Ok(upload) => show_preview(&viewer, upload, None, Errors::default()).await,
        Err(Invalid(why)) => show(&viewer, json!({ "errors": Errors::at("file", why) })).await,
    }
}

/// `kept_as` is the id of an upload that has been previewed before. It keeps that id, so that it is
/// imported once whichever preview is confirmed.
async fn show_preview(
    viewer: &Viewer,
    upload: Upload,
    kept_as: Option<&str>,
    errors: Errors,
) -> Outcome {
    let report = match upload.dry_run(viewer).await {
        Ok(report) => report,
        Err(failure) => {
            return show(viewer, json!({ "errors": Errors::at("file", failure.message) })).await;
        }
    };
    let mut variables = describe(&upload, &report);
    variables["errors"] = json!(errors);
    if !report.failed() {
        variables["pending"] = match kept_as {
            Some(id) => id.into(),
            None => keep(viewer, upload.bytes.into(), &report.hosts).await?.into(),
        };
    }
    show(viewer, variables).await
}

/// A spreadsheet of the links that were given a random alias.
fn named_links(viewer: &Viewer, report: &ImportReport) -> anyhow::Result<Vec<u8>> {
    let mut rows = spreadsheet::Writer::new(Vec::new(), b',');
    rows.write(["line", "short_url", "target", "title"])?;
    for link in &report.named {
        let short_url = viewer.short_url(&link.source).unwrap_or_else(|| link.source.clone());
        rows.write(link.cells(short_url))?;
    }
    Ok(rows.into_inner())
}

pub async fn result(viewer: Viewer, form: Form) -> Outcome {
    let mut store = viewer.call()?.store().await?;
    let transaction = store.begin(Timeouts::READ).await?;
    let file = sessions::kept_file(&transaction, &viewer.session, form.get("id")).await?;
    let why = "This list is no longer kept: another upload has replaced it, or it is more than an hour old.";
    csv_download("short-links", file.ok_or_else(|| Failure::new(StatusCode::GONE, why))?)
}
