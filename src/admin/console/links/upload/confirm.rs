//! Confirming an upload, exactly once.
//!
//! An upload's id serves as an idempotency key. Its outcome is stored in the import's own
//! transaction, so a second confirmation finds either the links and the outcome, or neither.

use axum::{http::StatusCode, response::IntoResponse};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Upload, describe, named_links, show, show_preview};
use crate::{
    admin::console::{
        form::{Errors, Form},
        page::{Failure, Outcome},
        viewer::Viewer,
    },
    database::{
        backend::Edit,
        native::answers::{self, Claim, Subjects},
        postgres::Timeouts,
    },
    link::fields::Interface,
    manage::{
        self, Editor, begin_edit,
        import::{self, Mode},
        sessions,
    },
};

/// What is remembered of an import. It holds nothing of any link.
#[derive(Serialize, Deserialize)]
struct Summary {
    added: usize,
    changed: usize,
    unchanged: usize,
    /// The id of the session's file of new short links, if there are any.
    result: Option<String>,
}

enum Confirmation {
    /// The variables of the page with the import's report. If the file has errors now, nothing was imported.
    Reported(Value),
    ImportedBefore(Summary),
    /// The preview no longer holds, for this reason.
    Outdated(Upload, String),
}

pub async fn confirm(viewer: Viewer, form: Form) -> Outcome {
    match import_once(&viewer, &form).await? {
        Confirmation::Reported(variables) => show(&viewer, variables).await,
        Confirmation::ImportedBefore(summary) => {
            let mut variables = json!(summary);
            (variables["is_done"], variables["is_repeat"]) = (true.into(), true.into());
            Ok((StatusCode::GONE, show(&viewer, variables).await?).into_response())
        }
        Confirmation::Outdated(upload, why) => {
            show_preview(&viewer, upload, Some(form.get("id")), Errors::at("form", why)).await
        }
    }
}

/// After an error the upload is still there under its id, unless it was imported after all. Either
/// way, the form can safely be sent again.
async fn import_once(viewer: &Viewer, form: &Form) -> Outcome<Confirmation> {
    let (call, session, id) = (viewer.call()?, &viewer.session, form.get("id"));
    let _turn = call.replica.pool.bulk_turns.take(&call.caller).await;
    let mut store = call.store().await?;
    let serving = &call.replica.serving();
    let editor = Editor { transaction: begin_edit(&mut store, Timeouts::COMMAND).await?, serving };
    let answer_id = sessions::id_of(&format!("{session}\n{id}"));
    if let Claim::Answered(answer) = answers::claim(&editor, &answer_id).await? {
        let summary = serde_json::from_slice(&answer).map_err(anyhow::Error::from)?;
        return Ok(Confirmation::ImportedBefore(summary));
    }
    let Some(bytes) = sessions::kept_file(&editor, session, id).await? else {
        let why = "Nothing was imported: another upload has replaced this one, or it is more than an hour old. Upload the file again.";
        return Err(Failure::new(StatusCode::GONE, why));
    };
    let upload =
        Upload { name: form.get("name").into(), host: form.host("domain")?, bytes: bytes.into() };
    let previewed = Some(form.get("existing").parse().unwrap_or(0));
    let mode = Mode { replace: true, dry_run: false, previewed };
    let report =
        match import::write(&editor, upload.contents(editor.serving).await?, mode, |_| {}).await {
            Ok(report) => report,
            Err(manage::Error::Conflict(why)) => {
                return Ok(Confirmation::Outdated(upload, why.words(Interface::Console)));
            }
            Err(error) => return Err(error.into()),
        };
    let mut variables = describe(&upload, &report);
    if report.failed() {
        return Ok(Confirmation::Reported(variables));
    }

    // The result takes the place of the upload, as the session's one file.
    let result = format!("{id}-result");
    let file = named_links(viewer, &report)?;
    sessions::keep_file(&editor, session, &result, file, &report.hosts).await?;
    let summary = Summary {
        added: report.added,
        changed: report.replaced - report.unchanged,
        unchanged: report.unchanged,
        result: (!report.named.is_empty()).then_some(result),
    };
    answers::keep(&editor, &answer_id, json!(summary).to_string().as_bytes(), &Subjects::default())
        .await?;
    editor.commit().await?;
    // The links are stored, whether or not this replica serves them yet.
    _ = call.replica.wait_until_applied(&store, Edit::Links).await;
    (variables["is_done"], variables["result"]) = (true.into(), summary.result.into());
    Ok(Confirmation::Reported(variables))
}
