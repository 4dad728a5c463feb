//! Checks signatures against a tenant's secret. Secrets are kept only here on the backend, and
//! never reach the workers' caches, Redis or the dump.

use std::{cell::RefCell, time::Duration};

use hashbrown::HashMap;
use tokio::time::Instant;
use uuid::Uuid;

use super::{GateRequest, GateStores, Signature};
use crate::{database::postgres::Session, link::Moment};

/// How long a secret is cached. It has to expire, since a change of secret is never announced.
const SECRET_LASTS: Duration = Duration::from_secs(60);
/// How long the lack of a secret is cached. This is short, since a tenant's secret may be created
/// only when its first URL is signed, and that URL must work.
const ABSENCE_LASTS: Duration = Duration::from_millis(50);

/// `None` if the tenant has no secret.
type Secret = Option<Vec<u8>>;

pub struct TenantSecrets {
    session: Session,
    by_tenant: RefCell<HashMap<Uuid, (Instant, Secret)>>,
}

impl TenantSecrets {
    pub fn new(session: Session) -> Self {
        Self { session, by_tenant: RefCell::default() }
    }

    pub async fn check(&self, stores: &GateStores, request: &GateRequest) -> Signature {
        let Some(secret) = self.secret(stores, request.link.tenant.unwrap_or_default()).await
        else {
            return Signature::Undecided;
        };
        Signature::check_for_tenant(secret, &request.link.key, &request.query, Moment::now())
    }

    /// Returns `None` if the database could not be asked.
    async fn secret(&self, stores: &GateStores, tenant: Uuid) -> Option<Secret> {
        let cached = || {
            let (until, secret) = self.by_tenant.borrow().get(&tenant)?.clone();
            (Instant::now() < until).then_some(secret)
        };
        let read = async |client: &_| {
            // Another request may have read the secret while this one waited for the connection.
            if let Some(secret) = cached() {
                return anyhow::Ok(secret);
            }
            let secret =
                stores.connections.identified().await.schema.signing_secret(client, tenant).await?;
            let until =
                Instant::now() + if secret.is_some() { SECRET_LASTS } else { ABSENCE_LASTS };
            self.by_tenant.borrow_mut().insert(tenant, (until, secret.clone()));
            Ok(secret)
        };
        match cached() {
            None => stores.for_visitor(self.session.run(stores.timeouts(), read)).await.ok(),
            cached => cached,
        }
    }
}
