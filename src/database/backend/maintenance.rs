//! Background queries, such as reading the domains and pruning. They have a connection of their
//! own, so that they delay neither visitors nor the subscription.

use std::{rc::Rc, time::Duration};

use tokio::{sync::Notify, time::sleep};
use tokio_postgres::{Client, error::SqlState};
use tracing::{debug, warn};

use super::{Backend, LazyConnection, RETRY};
use crate::{
    database::{
        postgres::{Timeouts, has_sql_state},
        salts,
    },
    link::Moment,
    protocol::tls::TicketKey,
};

const TIMEOUT: Duration = Duration::from_secs(5);
const PRUNE_EVERY: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Maintenance {
    session: LazyConnection,
    domains_changed: Notify,
}

impl Maintenance {
    /// Requests a reload. Any number of requests during one reload cause just one more.
    pub fn reload_domains(&self) {
        self.domains_changed.notify_one();
    }

    pub async fn with<T, E: Into<anyhow::Error>>(
        &self,
        backend: &Backend,
        work: impl AsyncFnOnce(&Client) -> Result<T, E>,
    ) -> anyhow::Result<T> {
        self.session
            .run(backend, Timeouts { idle: TIMEOUT, ..Timeouts::within(TIMEOUT) }, work)
            .await
    }
}

pub(super) async fn run(backend: Rc<Backend>) {
    tokio::join!(reload_domains(&backend), prune(&backend));
}

async fn reload_domains(backend: &Backend) {
    let maintenance = &backend.maintenance;
    loop {
        maintenance.domains_changed.notified().await;
        if let Err(error) = read_domains(backend).await {
            debug!("cannot read the domains: {error:#}");
            maintenance.reload_domains();
            sleep(RETRY).await;
        }
        backend.has_started.send_replace(true);
    }
}

async fn read_domains(backend: &Backend) -> anyhow::Result<()> {
    if !backend.needs_all_domains() {
        return backend.read_domains().await;
    }
    // The salt comes first, so that no click is hashed without it.
    _ = backend.maintenance.with(backend, async |client| fetch_salts(backend, client).await).await;
    backend.read_domains().await?;
    share_ticket_keys(backend).await;
    Ok(())
}

async fn prune(backend: &Backend) {
    loop {
        sleep(PRUNE_EVERY).await;
        let prune = async |client: &_| {
            fetch_salts(backend, client).await?;
            backend.schema().prune(client).await
        };
        if let Err(error) = backend.maintenance.with(backend, prune).await {
            debug!("cannot prune: {error:#}");
        }
        share_ticket_keys(backend).await;
    }
}

async fn fetch_salts(backend: &Backend, client: &Client) -> Result<(), tokio_postgres::Error> {
    let now = Moment::now();
    backend.schema().delete_expired_salts(client).await?;
    salts::current(client, now.day())
        .await?
        .iter()
        .for_each(|(day, salt)| backend.secrets.salts.set(*day, salt));
    backend.secrets.salts.forget_old(now);
    Ok(())
}

/// If this fails, the replica goes on with the keys that it has.
async fn share_ticket_keys(backend: &Backend) {
    let Some(keys) = &backend.secrets.ticket_keys else { return };
    let (own, oldest) = (keys.list(), TicketKey::oldest_period(Moment::now()));
    let share = async |client: &_| backend.schema().share_ticket_keys(client, &own, oldest).await;
    match backend.maintenance.with(backend, share).await {
        Ok(shared) => keys.update(&shared, Moment::now()),
        Err(error) if has_sql_state(error.as_ref(), &SqlState::INSUFFICIENT_PRIVILEGE) => {
            warn!(
                "other replicas cannot resume this one's TLS sessions: grant SELECT, INSERT and DELETE on hopd_ticket_keys"
            )
        }
        Err(error) => debug!("cannot share the keys of session tickets: {error:#}"),
    }
}
