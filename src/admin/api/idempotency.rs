//! `Idempotency-Key`: a POST that is sent again gets its first answer.
//!
//! The answer is stored in the transaction of the write itself, so neither can exist without the
//! other. It is encrypted with the caller's secret, which the database does not have.

use axum::http::{Method, request::Parts};
use sha2::{Digest, Sha256};

use super::answer::Answer;
use crate::{
    admin::access,
    database::{
        Transaction,
        native::answers::{self, Claim},
    },
    link::Invalid,
    manage::{self, sealed::Seal},
};

const MAX_KEY_BYTES: usize = 255;

pub(super) struct Idempotency {
    /// Differs between callers, even if they choose the same key.
    id: [u8; 32],
    seal: Seal,
    /// A digest of the path, the query and the body.
    request: [u8; 32],
}

impl Idempotency {
    pub fn of(parts: &Parts, body: &[u8]) -> Result<Option<Self>, Invalid> {
        let Some(key) =
            parts.headers.get("idempotency-key").filter(|_| parts.method == Method::POST)
        else {
            return Ok(None);
        };
        if !(1..=MAX_KEY_BYTES).contains(&key.len()) {
            return Err(Invalid(format!("an Idempotency-Key has 1 to {MAX_KEY_BYTES} characters")));
        }
        let secret =
            [access::bearer(&parts.headers).unwrap_or_default().as_bytes(), key.as_bytes()]
                .join(&b'\n');
        let request =
            Sha256::new().chain_update(parts.uri.to_string()).chain_update("\n").chain_update(body);
        Ok(Some(Self {
            id: Sha256::digest(&secret).into(),
            seal: Seal::new("answer", &secret),
            request: request.finalize().into(),
        }))
    }

    /// Returns the first answer, or `None` if this is the first call.
    pub async fn claim(
        &self,
        transaction: &Transaction<'_>,
    ) -> Result<Option<Vec<u8>>, manage::Error> {
        let reused = || Invalid("this Idempotency-Key was used for another request".into()).into();
        match answers::claim(transaction, &self.id).await? {
            Claim::First => Ok(None),
            Claim::Answered(sealed) => {
                self.seal.open(&self.request, sealed).map(Some).ok_or_else(reused)
            }
            Claim::Erased => Err(manage::Error::conflict(
                "a call with this Idempotency-Key was carried out, and what it made has been erased",
            )),
        }
    }

    pub async fn keep(
        &self,
        transaction: &Transaction<'_>,
        answer: &Answer,
    ) -> Result<(), manage::Error> {
        let sealed = self.seal.close(&self.request, answer.json.clone());
        Ok(answers::keep(transaction, &self.id, &sealed, &answer.subjects).await?)
    }
}
