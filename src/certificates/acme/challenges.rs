//! Makes the workers answer the challenges of all open orders, whichever replica made them.

use std::{collections::HashMap, sync::Arc};

use rcgen::{CertificateParams, CustomExtension, KeyPair};
use rustls::{crypto::aws_lc_rs::sign::any_ecdsa_type, sign::CertifiedKey};
use sha2::{Digest, Sha256};
use tracing::warn;

use super::{Acme, schedule::ORDER_TIMEOUT};
use crate::{certificates::served::Challenge, link::Moment};

impl Acme {
    /// Returns the key authorizations that are now answered with.
    pub(super) fn publish_challenges(&self) -> Vec<String> {
        let (records, before) = (self.store.records(), self.served.challenges.load_full());
        let (mut challenges, mut answers, now) = (HashMap::new(), Vec::new(), Moment::now());
        for record in
            records.by_name.values().filter(|it| now.since(it.attempts.last_at) < ORDER_TIMEOUT)
        {
            let Some(answer) = record.order.as_ref().and_then(|it| it.key_authorization.as_ref())
            else {
                continue;
            };
            let same = before.get(&record.name).filter(|it| it.key_authorization == *answer);
            match same.cloned().map_or_else(|| challenge(&record.name, answer).map(Arc::new), Ok) {
                Ok(challenge) => {
                    challenges.insert(record.name.clone(), challenge);
                    answers.push(answer.clone());
                }
                Err(error) => warn!(name = record.name, "cannot answer a challenge: {error:#}"),
            }
        }
        self.served.challenges.store(Arc::new(challenges));
        answers
    }
}

/// The certificate is self-signed, and carries the digest of the key authorization (RFC 8737, 3).
fn challenge(name: &str, key_authorization: &str) -> anyhow::Result<Challenge> {
    let (mut details, key) = (CertificateParams::new([name.to_owned()])?, KeyPair::generate()?);
    details.custom_extensions =
        vec![CustomExtension::new_acme_identifier(&Sha256::digest(key_authorization))];
    let chain = vec![details.self_signed(&key)?.into()];
    Ok(Challenge {
        key_authorization: key_authorization.to_owned(),
        certificate: Arc::new(CertifiedKey::new(chain, any_ecdsa_type(&key.into())?)),
    })
}
