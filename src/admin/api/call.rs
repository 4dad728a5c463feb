//! What a handler gets: the caller's own access to the database, and one way to write to it.

use std::{sync::Arc, time::Duration};

use axum::{
    Extension, Json,
    body::{Body, Bytes},
    extract::{FromRequest, FromRequestParts, Request},
    http::{StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use futures_util::future::BoxFuture;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::{ApiResult, contract, idempotency::Idempotency, problem::ApiError};
use crate::{
    admin::{Replica, pool::PooledStore},
    database::{Caller, Store, Transaction, backend::Edit, postgres::Timeouts},
    manage::{self, links::Fields},
};

const LOCK_TIMEOUT: Duration = Duration::from_secs(5);
const BETWEEN_TRIES: Duration = Duration::from_millis(200);

pub(super) struct Call {
    pub replica: Arc<Replica>,
    pub caller: Arc<Caller>,
}

impl FromRequestParts<Arc<Replica>> for Call {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, replica: &Arc<Replica>) -> ApiResult<Self> {
        let Extension(caller) = Extension::from_request_parts(parts, replica).await?;
        Ok(Self { replica: Arc::clone(replica), caller })
    }
}

impl Call {
    pub async fn store(&self) -> anyhow::Result<PooledStore> {
        self.replica.pool.get(Arc::clone(&self.caller)).await
    }
}

/// What a call changes, which decides its timeouts and what it waits for afterwards.
#[derive(Clone, Copy)]
pub(super) enum Changed {
    Link,
    ManyLinks,
    Domain,
    Key,
}

/// A call that writes, with its body.
pub(super) struct Write {
    pub call: Call,
    idempotency: Option<Idempotency>,
    /// Most calls have a JSON body. For the others this holds an error that nobody reads.
    body: ApiResult<Fields>,
}

impl FromRequest<Arc<Replica>> for Write {
    type Rejection = ApiError;

    async fn from_request(request: Request, replica: &Arc<Replica>) -> ApiResult<Self> {
        let (mut parts, body) = request.into_parts();
        let call = Call::from_request_parts(&mut parts, replica).await?;
        let bytes = Bytes::from_request(Request::from_parts(parts.clone(), body), replica).await?;
        let idempotency = Idempotency::of(&parts, &bytes)?;
        let body = Json::from_request(Request::from_parts(parts, Body::from(bytes)), replica).await;
        Ok(Self { call, idempotency, body: body.map(|Json(fields)| fields).map_err(Into::into) })
    }
}

impl Write {
    /// Takes the body's fields, after checking them against the named schema.
    pub fn fields(&mut self, schema: &str) -> ApiResult<Fields> {
        contract::checked(std::mem::replace(&mut self.body, Ok(Fields::new()))?, schema)
    }

    /// Runs `work` in a transaction, and answers with its result once this replica serves it.
    ///
    /// If a row is locked, it tries again, and returns its connection to the pool in between so that
    /// other calls can proceed.
    pub async fn run<A: Sync, T: Serialize>(
        &self,
        (changed, status): (Changed, StatusCode),
        arguments: A,
        work: impl for<'a> Fn(&'a Transaction<'a>, &'a A) -> BoxFuture<'a, Result<T, manage::Error>>
        + Sync,
    ) -> ApiResult<Response> {
        let (replica, pool) = (&self.call.replica, &self.call.replica.pool);
        let (permits, timeouts) = match changed {
            Changed::Link => (None, Timeouts::LINK_EDIT),
            Changed::ManyLinks => (Some(&pool.bulk_permits), Timeouts::BULK_EDIT),
            Changed::Domain => (Some(&pool.domain_edit_permits), Timeouts::BULK_EDIT),
            Changed::Key => (None, Timeouts::LINK_EDIT),
        };
        let _permit = match permits {
            Some(permits) => permits.acquire().await.ok(),
            None => None,
        };
        let attempt = async |store: &mut Store| {
            let transaction = manage::begin_edit(store, timeouts).await?;
            if let Some(idempotency) = &self.idempotency
                && let Some(first_answer) = idempotency.claim(&transaction).await?
            {
                return Ok(first_answer);
            }
            let answer = serde_json::to_vec(&work(&transaction, &arguments).await?)
                .expect("its keys are text");
            if let Some(idempotency) = &self.idempotency {
                idempotency.keep(&transaction, &answer).await?;
            }
            transaction.commit().await?;
            Ok(answer)
        };
        let deadline = Instant::now() + LOCK_TIMEOUT;
        let (answer, store) = loop {
            let mut store = self.call.store().await?;
            match attempt(&mut store).await {
                Err(manage::Error::Locked) if Instant::now() < deadline => drop(store),
                outcome => break (outcome?, store),
            }
            sleep(BETWEEN_TRIES.mul_f32(0.5 + fastrand::f32())).await;
        };
        match changed {
            Changed::Link | Changed::ManyLinks => {
                replica.wait_until_applied(&store, Edit::Links).await?
            }
            Changed::Domain => replica.wait_until_applied(&store, Edit::Domains).await?,
            Changed::Key => {}
        }
        Ok(match status {
            StatusCode::NO_CONTENT => status.into_response(),
            _ => (status, [(header::CONTENT_TYPE, "application/json")], answer).into_response(),
        })
    }
}
