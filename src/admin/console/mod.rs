//! The web console: pages that are rendered here, from the same functions of `manage` as the API uses.
//!
//! A handler returns a [`Page`](page::Page), which names a file in `templates/`. The
//! guard renders it, with what all pages share.

mod assets;
mod domains;
mod form;
mod guard;
mod keys;
mod links;
mod operations;
mod page;
mod render;
mod reports;
mod session;
mod sign_outs;
mod viewer;

use std::sync::Arc;

use axum::{
    Router,
    extract::DefaultBodyLimit,
    http::StatusCode,
    middleware::from_fn_with_state,
    response::Redirect,
    routing::{get, post},
};

use self::{
    page::Failure,
    sign_outs::SignOuts,
    viewer::{Permission, Viewer},
};
use super::{Admin, admission::SMALL_BODY_BYTES};
use crate::link::Moment;

pub struct Console {
    admin: Admin,
    sign_outs: SignOuts,
}

pub(super) fn routes(admin: Admin) -> Router {
    let console = Arc::new(Console { admin, sign_outs: SignOuts::new(Moment::now()) });
    if console.admin.replica.is_some() {
        tokio::spawn(sign_outs::keep_in_sync(Arc::clone(&console)));
    }
    let upload = get(links::upload::form).post(links::upload::preview);
    let by_permission = [
        (
            Permission::ReadLinks,
            Router::new()
                .route("/links", get(links::list::show))
                .route("/link", get(links::edit::show))
                .route("/link/qr", get(links::edit::qr_code))
                .route("/link/history", get(links::history::show))
                .route("/reports", get(reports::show))
                .route("/domains", get(domains::list))
                .route("/domain", get(domains::show)),
        ),
        (
            Permission::EditLinks,
            Router::new()
                .route("/links", post(links::list::change_many))
                .route("/links/new", get(links::edit::new).post(links::edit::add))
                .route("/link", post(links::edit::save))
                .route("/link/delete", post(links::edit::delete))
                .route("/link/restore", post(links::history::restore))
                .route("/upload", upload.layer(DefaultBodyLimit::max(links::upload::MAX_BYTES)))
                .route("/upload/confirm", post(links::upload::confirm))
                .route("/upload/result", get(links::upload::result)),
        ),
        (
            Permission::EditDomains,
            Router::new()
                .route("/domains", post(domains::add))
                .route("/domain", post(domains::save))
                .route("/domain/verify", post(domains::verify))
                .route("/domain/remove", post(domains::remove)),
        ),
        (
            Permission::ManageKeys,
            Router::new()
                .route("/keys", get(keys::list).post(keys::add))
                .route("/keys/revoke", post(keys::revoke)),
        ),
        (
            Permission::Operate,
            Router::new()
                .route("/health", get(operations::health))
                .route("/explain", get(operations::explain))
                .route("/check", get(operations::check)),
        ),
    ];
    let mut pages = Router::new().route("/", get(home));
    for (permission, routes) in by_permission {
        pages = pages.merge(routes.route_layer(from_fn_with_state(permission, guard::permit)));
    }
    pages
        .route_layer(from_fn_with_state(Arc::clone(&console), guard::identify))
        .route(
            "/sign-in",
            get(session::signed_out)
                .post(session::sign_in)
                .layer(DefaultBodyLimit::max(SMALL_BODY_BYTES))
                .with_state(Arc::clone(&console)),
        )
        .route("/sign-out", post(session::sign_out).with_state(Arc::clone(&console)))
        .fallback(async || Failure::new(StatusCode::NOT_FOUND, "There is no such page."))
        .layer(axum::middleware::from_fn_with_state(console, guard::protect))
        .merge(assets::routes())
}

async fn home(viewer: Viewer) -> Redirect {
    Redirect::to(if viewer.may(Permission::ReadLinks) { "/links" } else { "/health" })
}
