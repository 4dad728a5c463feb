//! Checks signatures against a tenant's secret, which stays here and out of every tier.

use std::{cell::RefCell, time::Duration};

use hashbrown::HashMap;
use tokio::time::Instant;
use uuid::Uuid;

use super::{GateRequest, Signature};
use crate::{
    database::backend::{Backend, LazyConnection},
    link::{Moment, SigningKey},
};

/// A change of secret is never announced.
const SECRET_LASTS: Duration = Duration::from_secs(60);
/// A tenant's secret may be made only when its first URL is signed, and that URL must work.
const ABSENCE_LASTS: Duration = Duration::from_millis(50);

type Secret = Option<Vec<u8>>;

#[derive(Default)]
pub struct TenantSecrets {
    session: LazyConnection,
    by_tenant: RefCell<HashMap<Uuid, (Instant, Secret)>>,
}

impl TenantSecrets {
    pub async fn check(&self, backend: &Backend, request: &GateRequest) -> Signature {
        let Some(secret) = self.secret(backend, request.link.tenant.unwrap_or_default()).await
        else {
            return Signature::Undecided;
        };
        let (domain, key) = request.link.key.parts().unwrap_or_default();
        Signature::check(
            secret.map(|secret| SigningKey { domain, secret }).as_ref(),
            key.as_bytes(),
            &request.query,
            Moment::now(),
        )
    }

    async fn secret(&self, backend: &Backend, tenant: Uuid) -> Option<Secret> {
        let kept = || {
            let (until, secret) = self.by_tenant.borrow().get(&tenant)?.clone();
            (Instant::now() < until).then_some(secret)
        };
        let read = async |client: &_| {
            // Whoever was ahead in the queue may have read it.
            if let Some(secret) = kept() {
                return anyhow::Ok(secret);
            }
            let secret = backend.installed().await.schema.signing_secret(client, tenant).await?;
            let until =
                Instant::now() + if secret.is_some() { SECRET_LASTS } else { ABSENCE_LASTS };
            self.by_tenant.borrow_mut().insert(tenant, (until, secret.clone()));
            Ok(secret)
        };
        match kept() {
            None => self.session.run_for_visitor(backend, backend.gate_timeouts(), read).await.ok(),
            kept => kept,
        }
    }
}
