//! Keeps one control connection to Postgres, identifies the database, and runs the schema's task
//! that watches for edits.

use std::{cell::Cell, time::Duration};

use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::{Backend, Connections, RETRY};
use crate::{
    database::{
        Change, Position,
        feed::Watch,
        native::changes::Behind,
        postgres::{Access, Connection, Servers},
        schema::SchemaMismatch,
    },
    link::Moment,
};

/// How often the domains are read again if there is no change log, since an edit made by SQL is then
/// never announced.
const DOMAINS_LIFETIME: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Monitor {
    /// Whether the database has been usable at any time since the start.
    has_worked: Cell<bool>,
    is_failing: Cell<bool>,
    /// The change log is being polled, since a subscription could not be made.
    pub is_polling: Cell<bool>,
    /// How often a subscription has been expected since edits were last heard or polled for.
    pub times_expected: Cell<u8>,
    /// When a poll on the present control connection last had the domains read.
    domains_read_at: Cell<Option<Instant>>,
}

impl Backend {
    pub(super) fn polled(&self) {
        let Monitor { has_worked, is_failing, is_polling, times_expected, domains_read_at } =
            &self.monitor;
        times_expected.take();
        has_worked.set(true);
        is_polling.set(self.connections.schema().has_change_log());
        self.coordinator.borrow_mut().change_lifetimes(|it| it.subscribing_until = Moment(0));
        if is_polling.get() {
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

    /// What identifying the database needs beyond the usual allowance, since it takes several round trips.
    pub(super) fn time_to_identify(&self) -> Duration {
        2 * self.connections.allowance()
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
    let (servers, mut is_first_attempt) = (&backend.connections.database.servers, true);
    let mut was_behind = false;
    loop {
        let ended = attempt(backend).await;
        if backend.monitor.is_polling.take() {
            backend.expect_subscription();
        }
        let Err(error) = ended else {
            if backend.connections.schema().has_change_log() {
                backend.stop_hearing();
            }
            servers.became_writable.send_replace(());
            continue;
        };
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
        backend.note_start(|it| it.has_tried_domains = true);
        // Only an outage's first error is logged, and that is usually the loss of the primary.
        let is_behind = error.is::<Behind>();
        if is_behind && !was_behind && backend.monitor.is_failing.get() {
            warn!("the database cannot be read: {error:#}");
        }
        was_behind = is_behind;
        if !backend.report_failure(&error) {
            sleep(RETRY).await;
        }
        if servers.is_read_only() {
            servers.look_for_writable().await;
        }
    }
}

/// Succeeds when there is a better host to move to.
async fn attempt(backend: &Backend) -> anyhow::Result<()> {
    let Connections { database, timeouts, identity, .. } = &*backend.connections;
    let control = database.servers.connect().await?;
    backend.note_distance();
    let limit = timeouts.probe_answer + backend.time_to_identify();
    let found = control.within(limit, database.identify(&control.client)).await?;
    if identity.send_replace(Some(found)).is_some_and(|known| known != found) {
        backend.stop_hearing();
        warn!("this is another database than before; dropping all that is cached");
        backend.announce(Position::default());
        backend.apply(&Change::All);
        backend.apply(&Change::Domains);
    }
    backend.monitor.domains_read_at.take();
    let watch = Watch {
        servers: &database.servers,
        control: &control,
        background: &backend.maintenance,
        database_id: found.id,
        position: backend.position.get(),
        announced: backend.announced.get(),
        is_first: !backend.monitor.has_worked.get(),
        has_redis: backend.redis.is_some(),
        probe_every: timeouts.probe_every,
        probe_answer: timeouts.probe_answer,
        unheard_lifetime: backend.lifetimes.unheard,
        emit: &|event| backend.handle(event),
    };
    tokio::select! {
        Err(error) = found.schema.watch_postgres(watch) => Err(error),
        () = keep_pinging(backend, &control) => Ok(()),
    }
}

/// Keeps the distance current. While no host accepts writes, it looks for one that does, and returns
/// if there is a better host than the control connection's.
async fn keep_pinging(backend: &Backend, control: &Connection) {
    let Connections { database, timeouts, .. } = &*backend.connections;
    loop {
        // It is for the feed to notice a connection that has failed.
        let is_writable =
            async || control.ping().await.unwrap_or(control.access) == Access::ReadWrite;
        let was_writable = is_writable().await;
        if (!was_writable || database.servers.is_read_only())
            && database.servers.look_for_better_than(control).await
        {
            return;
        }
        backend.note_distance();
        // Subscribing again takes long, so a connection that has come to accept writes is kept.
        if !database.servers.is_read_only() && !was_writable && !is_writable().await {
            return;
        }
        sleep(timeouts.probe_every).await;
    }
}
