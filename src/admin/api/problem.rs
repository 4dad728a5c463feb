//! API errors, as RFC 9457 problem details.

use axum::{
    extract::rejection::{
        BytesRejection, ExtensionRejection, JsonRejection, PathRejection, QueryRejection,
    },
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use serde_json::json;

use crate::{
    database::native::usable::Unusable,
    link::{Invalid, fields::Interface},
    manage,
};

#[derive(Debug, Clone)]
pub struct ApiError(pub StatusCode, pub String);

impl ApiError {
    pub fn malformed(detail: impl Into<String>) -> Self {
        Self(StatusCode::BAD_REQUEST, detail.into())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let Self(status, detail) = self;
        let body = json!({ "type": "about:blank", "title": status.canonical_reason(), "status": status.as_u16(), "detail": detail });
        (status, [(header::CONTENT_TYPE, "application/problem+json")], body.to_string())
            .into_response()
    }
}

impl From<manage::Error> for ApiError {
    fn from(error: manage::Error) -> Self {
        let status = match &error {
            manage::Error::Invalid(_) => StatusCode::UNPROCESSABLE_ENTITY,
            manage::Error::NotFound(_) => StatusCode::NOT_FOUND,
            manage::Error::Forbidden(_) => StatusCode::FORBIDDEN,
            manage::Error::Conflict(_) => StatusCode::CONFLICT,
            manage::Error::Locked | manage::Error::ReadOnly | manage::Error::Unavailable(_) => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            manage::Error::Database(error) => {
                // Data exceptions (SQLSTATE class 22) and constraint violations (class 23) are the
                // caller's fault.
                let refusal = error.as_db_error().filter(|it| {
                    ["22", "23"].iter().any(|class| it.code().code().starts_with(class))
                });
                return match refusal {
                    Some(refusal) => {
                        Self(StatusCode::UNPROCESSABLE_ENTITY, refusal.message().into())
                    }
                    None => Self(
                        StatusCode::SERVICE_UNAVAILABLE,
                        format!("the database failed: {error}"),
                    ),
                };
            }
        };
        Self(status, error.words(Interface::Api))
    }
}

impl From<tokio_postgres::Error> for ApiError {
    fn from(error: tokio_postgres::Error) -> Self {
        manage::Error::from(error).into()
    }
}

impl From<Invalid> for ApiError {
    fn from(why: Invalid) -> Self {
        manage::Error::from(why).into()
    }
}

impl From<anyhow::Error> for ApiError {
    fn from(error: anyhow::Error) -> Self {
        let error = Unusable::of(error.as_ref()).map_or(error, Into::into);
        Self(StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}"))
    }
}

macro_rules! from_rejections {
    ($($rejection:ty),+) => {$(
        impl From<$rejection> for ApiError {
            fn from(rejection: $rejection) -> Self {
                Self(rejection.status(), rejection.body_text())
            }
        }
    )+};
}
from_rejections!(BytesRejection, ExtensionRejection, JsonRejection, PathRejection, QueryRejection);
