//! Keeps one control connection to Postgres, identifies the database, and runs the schema's task
//! that watches for edits.

use std::{cell::Cell, convert::Infallible, time::Duration};

use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::{Backend, Connections, RETRY};
use crate::database::{Change, feed::Watch, postgres::Servers, schema::SchemaMismatch};

/// How often the domains are read again if there is no change log, since an edit made by SQL is then
/// never announced.
const DOMAINS_LIFETIME: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Monitor {
    /// Whether the database has been usable at any time since the start.
    has_worked: Cell<bool>,
    is_failing: Cell<bool>,
    /// When a poll on the present control connection last had the domains read.
    domains_read_at: Cell<Option<Instant>>,
}

impl Backend {
    pub(super) fn polled(&self) {
        let Monitor { has_worked, is_failing, domains_read_at } = &self.monitor;
        has_worked.set(true);
        if self.connections.schema().has_change_log() {
            return;
        }
        is_failing.set(false);
        let is_hearing = self.coordinator.borrow().is_hearing();
        let lifetime = if is_hearing { DOMAINS_LIFETIME } else { self.lifetimes.unheard };
        let last_chance =
            lifetime.min(self.lifetimes.link).saturating_sub(self.connections.timeouts.probe_every);
        if domains_read_at.get().is_none_or(|at| at.elapsed() > last_chance) {
            domains_read_at.set(Some(Instant::now()));
            self.domains.wanted.notify_one();
        }
    }

    pub(super) fn report_hearing(&self) {
        if !self.connections.schema().has_change_log() {
            return info!("edits are heard in Redis");
        }
        self.monitor.has_worked.set(true);
        if self.monitor.is_failing.take() {
            info!("edits are heard again");
        }
    }

    /// Returns true if the next attempt should be made at once.
    pub(super) fn report_failure(&self, error: &anyhow::Error) -> bool {
        let is_first = !self.monitor.is_failing.replace(true);
        // Without a change log, edits come through Redis and are still heard.
        let has_log = self.connections.schema().has_change_log();
        let was_hearing = has_log && self.stop_hearing();
        if is_first {
            let what =
                if has_log { "edits cannot be heard" } else { "the database cannot be read" };
            warn!("{what}: {error:#}");
        }
        if was_hearing || (is_first && !has_log) {
            self.connections.database.servers.reconnects.send_replace(());
        }
        was_hearing
    }
}

/// Returns only for an error that trying again cannot cure.
pub(super) async fn run(backend: &Backend) -> anyhow::Error {
    let mut is_first_attempt = true;
    loop {
        let Err(error) = attempt(backend).await;
        // Once the database has worked, for this process or for the one that wrote the dump, a missing
        // schema is more likely a restore under way than a mistake.
        let has_worked = backend.monitor.has_worked.get();
        let is_known = has_worked || backend.connections.identity.borrow().is_some();
        let is_wrong_schema =
            error.downcast_ref().is_some_and(|it: &SchemaMismatch| it.is_newer || !is_known);
        if is_wrong_schema || (is_first_attempt && !has_worked && Servers::is_misconfigured(&error))
        {
            return error;
        }
        is_first_attempt = false;
        backend.has_started.send_replace(true);
        if !backend.report_failure(&error) {
            sleep(RETRY).await;
        }
    }
}

async fn attempt(backend: &Backend) -> anyhow::Result<Infallible> {
    let Connections { database, timeouts, identity, .. } = &*backend.connections;
    let control = database.servers.connect().await?;
    let found = control.within(timeouts.probe_answer, database.identify(&control.client)).await?;
    if identity.send_replace(Some(found)).is_some_and(|known| known != found) {
        backend.stop_hearing();
        warn!("this is another database than before; dropping all that is cached");
        backend.apply(&Change::All);
        backend.apply(&Change::Domains);
    }
    backend.monitor.domains_read_at.take();
    let watch = Watch {
        servers: &database.servers,
        control: &control,
        database_id: found.id,
        position: backend.position.get(),
        is_first: !backend.monitor.has_worked.get(),
        has_redis: backend.redis.is_some(),
        probe_every: timeouts.probe_every,
        probe_answer: timeouts.probe_answer,
        unheard_lifetime: backend.lifetimes.unheard,
        emit: &|event| backend.handle(event),
    };
    found.schema.watch_postgres(watch).await
}
