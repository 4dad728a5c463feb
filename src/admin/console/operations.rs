//! The pages for operators: the console's `hopd status`, `hopd explain` and `hopd check`.

use std::net::Ipv4Addr;

use serde_json::json;
use tokio::{runtime::Handle, sync::Semaphore, task::spawn_blocking};

use super::{
    form::{Errors, Form},
    page::{Outcome, page},
    viewer::Viewer,
};
use crate::{
    admin::Admin,
    certificates,
    database::postgres::Timeouts,
    files::{check::Checker, gather, input, reload::FileKind},
    link::Moment,
    resolve::explain::{self, Explanation, Question},
    table::{DomainState, HostTable},
};

const FINDINGS_SHOWN: usize = 200;
const CERTIFICATES_SHOWN: usize = 50;
/// A check holds a second copy of every file, so only one runs at a time.
static CHECKING: Semaphore = Semaphore::const_new(1);

pub(super) async fn health(viewer: Viewer) -> Outcome {
    let (admin, mut status) = (viewer.admin(), viewer.admin().status(true));

    if let Some(listed) = status.get_mut("certificates").and_then(|it| it.as_array_mut()) {
        certificates::sort_by_need_of_attention(listed);
        listed.truncate(CERTIFICATES_SHOWN);
    }
    page(
        "health.html",
        json!({ "status": status, "certificate_count": admin.certificates.as_ref().map(|it| it.list().len()) }),
    )
}

pub(super) async fn explain(viewer: Viewer, form: Form) -> Outcome {
    let mut variables = json!({ "form": form.values() });
    if form.filled("url").is_some() {
        let admin = viewer.admin().clone();
        // Matching may take milliseconds, and keeps state that cannot move between threads.
        let explained =
            spawn_blocking(move || Handle::current().block_on(explanation(&admin, &form)));
        match explained.await.map_err(anyhow::Error::from)? {
            Ok(explanation) => variables["answer"] = json!(explanation),
            Err(why) => variables["errors"] = json!(Errors::at("url", format!("{why:#}"))),
        }
    }
    page("explain.html", variables)
}

async fn explanation(admin: &Admin, form: &Form) -> anyhow::Result<Explanation> {
    let headers = Vec::from_iter(
        form.get("headers").lines().map(str::trim).filter(|it| !it.is_empty()).map(String::from),
    );
    let (scheme, request) = explain::request_for(form.get("url").trim(), &headers, "localhost")?;
    let client = form.filled("client").map_or(Ok(Ipv4Addr::LOCALHOST.into()), str::parse)?;
    let question = Question { request: request.as_bytes(), scheme, client, at: Moment::now() };
    // Links in files can be explained while the database is down.
    let mut store = match &admin.replica {
        Some(replica) => replica.pool.get_for_hopd().await.ok(),
        None => None,
    };
    let transaction = match &mut store {
        Some(store) => Some(store.begin(Timeouts::READ).await?),
        None => None,
    };
    let paths = Vec::from_iter(admin.files.iter().map(|it| it.path.clone()));
    explain::explain(&admin.table.load(), &admin.origins, &paths, transaction.as_ref(), question)
        .await
}

/// Checks the files as they are on disk, so it also shows why an edit was refused.
pub(super) async fn check(viewer: Viewer) -> Outcome {
    let (admin, permit) = (viewer.admin().clone(), CHECKING.acquire().await);
    let checked = spawn_blocking(move || {
        let _permit = permit;
        let files = admin.files.iter().filter_map(|file| {
            let FileKind::Links(options, _) = file.kind else { return None };
            Some((file.path.clone(), options, gather(&file.path, options, input::open_regular)))
        });
        let served = admin.table.load();
        let empty = HostTable {
            files: Vec::new(),
            database: DomainState::default(),
            ..HostTable::clone(&served)
        };
        let mut checker = Checker::new(files.collect(), empty, false, Moment::now());
        served.geo.iter().for_each(|geo| checker.check_geo_rules(geo));
        let mut findings = checker.findings();
        findings.sort_by_key(|it| it.kind);
        let errors = findings.iter().filter(|it| it.is_error()).count();
        json!({
            "paths": Vec::from_iter(checker.paths.iter().map(|it| it.display().to_string())),
            "entries": checker.entries(),
            "error_count": errors,
            "warning_count": findings.len() - errors,
            "findings": findings[..findings.len().min(FINDINGS_SHOWN)],
        })
    });
    page("check.html", checked.await.map_err(anyhow::Error::from)?)
}
