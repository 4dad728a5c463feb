//! Finds out who is calling, from the bearer token: the admin token, or a key's secret.

use std::sync::Arc;

use anyhow::ensure;
use axum::http::{HeaderMap, header};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::Replica;
use crate::{
    database::{Caller, postgres::Timeouts},
    manage::{keys, sealed::Seal},
};

const MIN_TOKEN_BYTES: usize = 16;

/// The admin token. Only its digest is kept, so that comparison takes constant time and no log can
/// reveal the token.
#[derive(Clone, Copy)]
pub struct Token([u8; 32]);

impl Token {
    pub fn new(text: &str) -> anyhow::Result<Self> {
        ensure!(
            text.len() >= MIN_TOKEN_BYTES && text.bytes().all(|it| it.is_ascii_graphic()),
            "the admin token needs {MIN_TOKEN_BYTES} or more printable characters, as from `openssl rand -hex 32`"
        );
        Ok(Self(Sha256::digest(text).into()))
    }

    pub(super) fn matches(&self, secret: &str) -> bool {
        Sha256::digest(secret)[..].ct_eq(&self.0).into()
    }

    pub(super) fn caller() -> Caller {
        Caller { author: Some("admin token".into()), ..Caller::OPERATOR }
    }

    /// Any replica that has the same token can open what this seals.
    pub(super) fn seal(&self, purpose: &str) -> Seal {
        Seal::new(purpose, &self.0)
    }
}

#[derive(Clone)]
pub(super) struct Access {
    pub token: Option<Token>,
    pub replica: Option<Arc<Replica>>,
}

impl Access {
    /// `None` if the secret is missing or wrong. An error means that a key could not be checked.
    pub async fn caller(&self, headers: &HeaderMap) -> anyhow::Result<Option<Caller>> {
        let Some(secret) = bearer(headers) else { return Ok(None) };
        if self.token.is_some_and(|token| token.matches(secret)) {
            return Ok(Some(Token::caller()));
        }
        let Some(replica) = self.replica.as_ref().filter(|_| keys::is_secret(secret)) else {
            return Ok(None);
        };
        let store = replica.pool.get_for_hopd().await?;
        let connection = &store.connection;
        connection.within(Timeouts::READ.lock, keys::identify(&connection.client, secret)).await
    }
}

pub(super) fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, secret) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| secret.trim())
}

/// What to tell a caller whose key could not be checked. The cause names the database's address, so
/// it goes only to the log.
pub(super) fn unchecked(error: anyhow::Error) -> &'static str {
    tracing::warn!("cannot check a key: {error:#}");
    "keys cannot be checked while the database is out of reach"
}
