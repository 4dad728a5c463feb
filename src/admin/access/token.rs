//! The admin token.

use anyhow::ensure;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::{database::Caller, manage::sealed::Seal};

const MIN_TOKEN_BYTES: usize = 16;

/// Only its digest is kept, so that comparison takes constant time and no log can reveal the token.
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

    pub(in crate::admin) fn caller() -> Caller {
        Caller { author: Some("admin token".into()), ..Caller::OPERATOR }
    }

    /// Any replica that has the same token can open what this seals.
    pub(in crate::admin) fn seal(&self, purpose: &str) -> Seal {
        Seal::new(purpose, &self.0)
    }
}
