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
    admin::{Admin, pool::PooledStore},
    certificates,
    check::Checker,
    files::input,
    http::{Pages, TrustedProxies},
    link::Moment,
    resolve::dry_run::{DryRun, Explanation, Question, Reader},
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
    let question = Question {
        url: form.get("url").trim(),
        headers: &headers,
        own_host: "localhost",
        client: form.filled("client").map_or(Ok(Ipv4Addr::LOCALHOST.into()), str::parse)?,
        proxies: &TrustedProxies::default(),
        pages: &Pages::default(),
    };
    let store = connect(admin).await;
    dry_run(admin).explain(store.as_deref().map(Reader::from), question).await
}

fn dry_run(admin: &Admin) -> DryRun {
    DryRun::new(HostTable::clone(&admin.table.load()), admin.pipeline.clone(), Moment::now())
}

/// The files can be asked while the database is down.
async fn connect(admin: &Admin) -> Option<PooledStore> {
    admin.replica.as_ref()?.pool.get_for_hopd().await.ok()
}

/// Checks the files as they are on disk, so it also shows why an edit was refused.
pub(super) async fn check(viewer: Viewer) -> Outcome {
    let (admin, permit) = (viewer.admin().clone(), CHECKING.acquire().await);
    let checked = spawn_blocking(move || {
        let _permit = permit;
        let files = admin.files.load().iter().filter_map(|it| it.links().cloned()).collect();
        let (mut run, store) = (dry_run(&admin), Handle::current().block_on(connect(&admin)));
        if store.is_none() {
            run.table.database = DomainState::None;
        }
        let geo = run.table.geo.clone();
        let mut checker = Checker::new(
            files,
            input::open_regular,
            run,
            store.as_deref().map(Reader::from),
            false,
        );
        if let Some(geo) = geo {
            checker.check_geo_rules(&geo);
        }
        let mut findings = checker.findings()?;
        findings.sort_by_key(|it| it.kind);
        let errors = findings.iter().filter(|it| it.is_error()).count();
        anyhow::Ok(json!({
            "paths": Vec::from_iter(checker.paths.iter().map(|it| it.display().to_string())),
            "entries": checker.entries(),
            "error_count": errors,
            "warning_count": findings.len() - errors,
            "findings": findings[..findings.len().min(FINDINGS_SHOWN)],
        }))
    });
    page("check.html", checked.await.map_err(anyhow::Error::from)??)
}
