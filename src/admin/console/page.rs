//! What a handler answers with.

use axum::{
    Extension,
    http::{StatusCode, header},
    response::{IntoResponse, Redirect, Response},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::admin::api::ApiError;
use crate::files::dialects::spreadsheet::BYTE_ORDER_MARK;

pub(super) type Outcome<T = Response> = Result<T, Failure>;

/// A template and its variables. It travels in the response until [`render`](super::render) takes it.
#[derive(Clone)]
pub(super) struct Page {
    pub template: &'static str,
    pub variables: Value,
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        // Only a form that was refused has `errors`.
        let is_refusal = self.variables["errors"].as_object().is_some_and(|it| !it.is_empty());
        let status = if is_refusal { StatusCode::UNPROCESSABLE_ENTITY } else { StatusCode::OK };
        (status, Extension(self)).into_response()
    }
}

pub(super) fn page(template: &'static str, variables: Value) -> Outcome {
    Ok(Page { template, variables }.into_response())
}

/// What the next page says about a form that was accepted.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Notice {
    pub text: String,
    pub warnings: Vec<String>,
}

/// Sends the browser on, so that reloading the page does not post the form again.
pub(super) fn done(
    url: &str,
    text: impl Into<String>,
    warnings: impl IntoIterator<Item = String>,
) -> Outcome {
    let notice = Notice { text: text.into(), warnings: warnings.into_iter().collect() };
    Ok((Extension(notice), Redirect::to(url)).into_response())
}

/// A path with those of the parameters that are not empty.
pub(super) fn url(path: &str, parameters: &[(&str, &str)]) -> String {
    let filled = parameters.iter().filter(|(_, value)| !value.is_empty());
    let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(filled).finish();
    if query.is_empty() { path.into() } else { format!("{path}?{query}") }
}

pub(super) fn csv_download(name: &str, bytes: Vec<u8>) -> Outcome {
    let headers = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8".into()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename=\"{name}.csv\"")),
    ];
    Ok((headers, [BYTE_ORDER_MARK.as_bytes(), &bytes].concat()).into_response())
}

/// An error, which has the status that the API would give it.
pub struct Failure {
    status: StatusCode,
    pub message: String,
}

impl Failure {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }
}

impl<E: Into<ApiError>> From<E> for Failure {
    fn from(error: E) -> Self {
        let ApiError(status, message) = error.into();
        Self { status, message }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let variables = json!({ "status": self.status.as_u16(), "message": self.message });
        (self.status, Page { template: "error.html", variables }).into_response()
    }
}
