//! The style sheet, the script and the icon.

use std::sync::LazyLock;

use axum::{Router, http::header, routing::get};

const ASSETS: [(&str, &str, &str); 3] = [
    ("/console.css", "text/css; charset=utf-8", include_str!("assets/console.css")),
    ("/console.js", "text/javascript; charset=utf-8", include_str!("assets/console.js")),
    ("/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];

/// Pages add this to the assets' URLs, so that a browser fetches them again after an upgrade.
pub(super) static VERSION: LazyLock<u32> =
    LazyLock::new(|| crc32fast::hash(ASSETS.map(|(.., text)| text).concat().as_bytes()));

pub(super) fn routes() -> Router {
    ASSETS.into_iter().fold(Router::new(), |routes, (path, media_type, text)| {
        let headers = [(header::CONTENT_TYPE, media_type), (header::CACHE_CONTROL, "max-age=3600")];
        routes.route(path, get((headers, text)))
    })
}
