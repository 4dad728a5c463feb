//! What a handler answers with.

use std::fmt::Display;

use axum::{
    Extension,
    http::{StatusCode, header},
    response::{IntoResponse, Redirect, Response},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use tracing::warn;

use crate::{
    admin::api::ApiError,
    database::native::usable::Unusable,
    files::dialects::spreadsheet::BYTE_ORDER_MARK,
    link::{
        Invalid,
        fields::{Interface, Remark},
    },
    manage,
};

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

pub(super) fn in_words(warnings: impl IntoIterator<Item = Remark>) -> Vec<String> {
    warnings.into_iter().map(|it| it.words(Interface::Console)).collect()
}

/// Sends the browser on, so that reloading the page does not post the form again.
pub(super) fn done(
    url: &str,
    text: impl Into<String>,
    warnings: impl IntoIterator<Item = Remark>,
) -> Outcome {
    let notice = Notice { text: text.into(), warnings: in_words(warnings) };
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

impl From<ApiError> for Failure {
    fn from(ApiError(status, message): ApiError) -> Self {
        Self { status, message }
    }
}

/// PostgreSQL's own words are for the log.
fn database_failure(status: StatusCode, error: &dyn Display) -> Failure {
    warn!("the console's call failed in the database: {error:#}");
    let why = if status.is_client_error() {
        "the database cannot store one of these values"
    } else {
        "the database is out of reach, or could not do this; try again in a moment"
    };
    Failure::new(status, why)
}

impl From<manage::Error> for Failure {
    fn from(error: manage::Error) -> Self {
        let (message, is_raw) =
            (error.words(Interface::Console), matches!(error, manage::Error::Database(_)));
        let ApiError(status, detail) = error.into();
        if is_raw { database_failure(status, &detail) } else { Self { status, message } }
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        if error.is::<tokio_postgres::Error>() && Unusable::of(error.as_ref()).is_none() {
            return database_failure(StatusCode::SERVICE_UNAVAILABLE, &error);
        }
        ApiError::from(error).into()
    }
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Self {
        manage::Error::from(error).into()
    }
}

impl From<Invalid> for Failure {
    fn from(why: Invalid) -> Self {
        manage::Error::from(why).into()
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let variables = json!({ "status": self.status.as_u16(), "message": self.message });
        (self.status, Page { template: "error.html", variables }).into_response()
    }
}
