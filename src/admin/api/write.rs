//! What a handler gets: the [`Call`], and for a call that writes, its body and its idempotency key.

use std::sync::Arc;

use axum::{
    Extension, Json,
    body::{Body, Bytes},
    extract::{FromRequest, FromRequestParts, Request},
    http::{StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use serde::{Deserialize, de::IgnoredAny};

use super::{ApiResult, answer::Answer, contract, idempotency::Idempotency, problem::ApiError};
use crate::{
    admin::{
        Replica,
        call::{Call, Changed},
    },
    manage::{self, Editor, links::Fields},
};

impl FromRequestParts<Arc<Replica>> for Call {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, replica: &Arc<Replica>) -> ApiResult<Self> {
        let Extension(caller) = Extension::from_request_parts(parts, replica).await?;
        Ok(Self { replica: Arc::clone(replica), caller })
    }
}

/// A call that writes, with its body. That stays as it was sent, since parsed JSON can be thirty times larger.
pub(super) struct Write {
    pub call: Call,
    idempotency: Option<Idempotency>,
    /// Most calls have a JSON body. For the others this holds an error that nobody reads.
    body: ApiResult<Bytes>,
}

impl FromRequest<Arc<Replica>> for Write {
    type Rejection = ApiError;

    async fn from_request(request: Request, replica: &Arc<Replica>) -> ApiResult<Self> {
        let (mut parts, body) = request.into_parts();
        let call = Call::from_request_parts(&mut parts, replica).await?;
        let bytes = Bytes::from_request(Request::from_parts(parts.clone(), body), replica).await?;
        let idempotency = Idempotency::of(&parts, &bytes)?;
        let body =
            Json::from_request(Request::from_parts(parts, Body::from(bytes.clone())), replica)
                .await;
        Ok(Self { call, idempotency, body: body.map(|Json(IgnoredAny)| bytes).map_err(Into::into) })
    }
}

impl Write {
    pub fn body<'a, T: Deserialize<'a>>(&'a self) -> ApiResult<T> {
        let bytes = self.body.as_ref().map_err(ApiError::clone)?;
        serde_json::from_slice(bytes).map_err(|error| ApiError::malformed(error.to_string()))
    }

    /// The body's fields, after checking them against the named schema.
    pub fn fields(&self, schema: &str) -> ApiResult<Fields> {
        contract::checked(self.body()?, schema)
    }

    /// Runs `work` in a transaction, and answers with its result once this replica serves it.
    pub async fn run<T: Into<Answer>>(
        &self,
        changed: Changed,
        status: StatusCode,
        work: impl AsyncFnOnce(&Editor) -> Result<T, manage::Error> + Clone,
    ) -> ApiResult<Response> {
        let written = self.call.write(changed, async move |editor| {
            if let Some(idempotency) = &self.idempotency
                && let Some(first_answer) = idempotency.claim(editor).await?
            {
                return Ok(first_answer);
            }
            let answer = work(editor).await?.into();
            if let Some(idempotency) = &self.idempotency {
                idempotency.keep(editor, &answer).await?;
            }
            Ok(answer.json)
        });
        let answer = written.await??;
        Ok(match status {
            StatusCode::NO_CONTENT => status.into_response(),
            _ => (status, [(header::CONTENT_TYPE, "application/json")], answer).into_response(),
        })
    }
}
