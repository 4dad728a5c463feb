//! Background queries, such as reading the domains and pruning.

use std::{rc::Rc, time::Duration};

use tokio::time::sleep;
use tokio_postgres::{Client, error::SqlState};
use tracing::{debug, warn};

use super::{Backend, RETRY};
use crate::{
    database::{
        postgres::{Timeouts, has_sql_state},
        salts,
    },
    link::Moment,
    protocol::tls::TicketKey,
};

const PRUNE_EVERY: Duration = Duration::from_secs(60);

impl Backend {
    pub(super) async fn maintain<T, E: Into<anyhow::Error>>(
        &self,
        work: impl AsyncFnOnce(&Client) -> Result<T, E>,
    ) -> anyhow::Result<T> {
        self.maintenance.run(self.connections.guard(Timeouts::BACKGROUND), work).await
    }
}

pub(super) async fn run(backend: Rc<Backend>) {
    tokio::join!(reload_domains(&backend), prune(&backend));
}

async fn reload_domains(backend: &Backend) {
    loop {
        backend.domains.wanted.notified().await;
        if let Err(error) = read_domains(backend).await {
            debug!("cannot read the domains: {error:#}");
            backend.domains.wanted.notify_one();
            sleep(RETRY).await;
        }
        backend.note_start(|it| it.has_tried_domains = true);
    }
}

async fn read_domains(backend: &Backend) -> anyhow::Result<()> {
    if !backend.needs_all_domains() {
        return backend.read_domains().await;
    }
    // The salt comes first, so that no click is hashed without it.
    fetch_salts(backend).await;
    backend.read_domains().await?;
    share_ticket_keys(backend).await;
    Ok(())
}

async fn prune(backend: &Backend) {
    loop {
        sleep(PRUNE_EVERY).await;
        fetch_salts(backend).await;
        let pruned = backend.maintenance.with(async |connection| {
            let prune = backend.connections.schema().prune(&connection.client);
            connection
                .transact_at_once(backend.connections.guard(Timeouts::BACKGROUND), prune)
                .await
        });
        if let Err(error) = pruned.await {
            debug!("cannot prune: {error:#}");
        }
        share_ticket_keys(backend).await;
    }
}

async fn fetch_salts(backend: &Backend) {
    let (now, servers) = (Moment::now(), &backend.connections.database.servers);
    let fetch = async |client: &_| {
        if servers.is_read_only() {
            return salts::stored(client).await;
        }
        let deleted = backend.connections.schema().delete_expired_salts(client);
        Ok(tokio::try_join!(biased; deleted, salts::current(client, now.day()))?.1)
    };
    match backend.maintain(fetch).await {
        Ok(salts) => salts.iter().for_each(|(day, salt)| backend.secrets.salts.set(*day, salt)),
        Err(error) => debug!("cannot read the salts: {error:#}"),
    }
    backend.secrets.salts.forget_old(now);
}

/// If this fails, the replica goes on with the keys that it has.
async fn share_ticket_keys(backend: &Backend) {
    let Some(keys) = &backend.secrets.ticket_keys else { return };
    let (own, oldest) = (keys.list(), TicketKey::oldest_period(Moment::now()));
    let share = async |client: &_| {
        backend.connections.schema().share_ticket_keys(client, &own, oldest).await
    };
    match backend.maintain(share).await {
        Ok(shared) => keys.update(&shared, Moment::now()),
        Err(error) if has_sql_state(error.as_ref(), &SqlState::INSUFFICIENT_PRIVILEGE) => {
            warn!(
                "other replicas cannot resume this one's TLS sessions: grant SELECT, INSERT and DELETE on hopd_ticket_keys"
            )
        }
        Err(error) => debug!("cannot share the keys of session tickets: {error:#}"),
    }
}
