//! Hears edits through `LISTEN`, and keeps checking that the subscription works.
//!
//! The check is a probe: our own `NOTIFY`, sent over a second connection. A ping would not do,
//! since a connection pooler can answer pings and still deliver no notifications. If the probe
//! never arrives, the change log is polled instead.

use std::{convert::Infallible, sync::LazyLock, time::Duration};

use anyhow::{anyhow, ensure};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::info;
use uuid::Uuid;

use super::{changes, usable::Need};
use crate::{
    database::{Announcement, Position, backend::Backend, postgres::Connection},
    link::Moment,
};

const POLL_EVERY: Duration = Duration::from_millis(250);
/// How long the change log is polled before `LISTEN` is tried again.
const BETWEEN_ATTEMPTS: Duration = Duration::from_secs(5);

/// The channel for probes. The process keeps the same one for life, since a pooler's connections go
/// on listening to every channel that they were ever given.
static PROBE_CHANNEL: LazyLock<String> =
    LazyLock::new(|| format!("hopd_probe_{}", Uuid::new_v4().simple()));

pub(super) struct EditListener<'a> {
    pub backend: &'a Backend,
}

#[derive(PartialEq)]
enum Heard {
    Change,
    Probe,
}

struct Subscription {
    connection: Connection,
    /// The newest position that a notification or the first probe has reported.
    newest: Position,
}

impl EditListener<'_> {
    pub async fn run(&self, control: &Connection, database_id: Uuid) -> anyhow::Result<Infallible> {
        let (backend, mut is_polling) = (self.backend, false);
        loop {
            let subscribed = tokio::select! {
                subscribed = self.subscribe(control, database_id) => subscribed,
                error = self.keep_polling(control), if is_polling => return Err(error),
            };
            is_polling = true;
            match subscribed {
                Ok((subscription, probed_at)) => {
                    return self.hear(control, subscription, probed_at).await;
                }
                Err(error) => _ = backend.monitor.report_failure(backend, &error),
            }
            // If the triggers do not fire, the change log stays empty too. Cached links then expire
            // by themselves, but the domains have to be read again.
            let check = changes::check_triggers(&control.client);
            let are_logged = control.ask(backend.timeouts.probe_answer, check).await.is_ok();
            backend.set_domains_logged(are_logged);
            self.poll(control).await?;
            backend.monitor.set_usable();
            if let Ok(error) = timeout(BETWEEN_ATTEMPTS, self.keep_polling(control)).await {
                return Err(error);
            }
        }
    }

    async fn subscribe(
        &self,
        control: &Connection,
        install: Uuid,
    ) -> anyhow::Result<(Subscription, Moment)> {
        let connection = self.backend.database.servers.connect().await?;

        let listening = changes::listen(&connection.client, install, &PROBE_CHANNEL);
        connection.within(self.backend.timeouts.probe_answer, listening).await?;
        let mut subscription = Subscription { connection, newest: Position::default() };
        let probed_at = Moment::now();
        let position = self.probe(control, &mut subscription).await?;
        subscription.newest = subscription.newest.max(position);
        Ok((subscription, probed_at))
    }

    async fn hear(
        &self,
        control: &Connection,
        mut subscription: Subscription,
        probed_at: Moment,
    ) -> anyhow::Result<Infallible> {
        let backend = self.backend;

        backend.begin_hearing(probed_at);
        backend.advance_to(subscription.newest);
        if backend.monitor.set_recovered() {
            info!("edits are heard again");
        }
        let mut next_probe = Instant::now()
            + backend.timeouts.probe_every.saturating_sub(Moment::now().since(probed_at));
        loop {
            while let Ok(heard) = timeout_at(next_probe, self.receive(&mut subscription)).await {
                heard?;
                if Instant::now() >= next_probe {
                    break;
                }
            }
            next_probe = Instant::now() + backend.timeouts.probe_every;
            let (probed_at, before) = (Moment::now(), subscription.newest);
            let position = self.probe(control, &mut subscription).await?;
            ensure!(
                (before..=subscription.newest).contains(&position),
                "the database changed unannounced"
            );
            backend.heard(probed_at);
        }
    }

    /// Returns the position that the probe saw, once the probe has come back.
    async fn probe(
        &self,
        control: &Connection,
        subscription: &mut Subscription,
    ) -> anyhow::Result<Position> {
        let limit = self.backend.timeouts.probe_answer;

        let sent = async {
            control.ask(limit, changes::check_triggers(&control.client)).await?;
            control.ask(limit, changes::probe(&control.client, &PROBE_CHANNEL)).await
        };
        let returned = async {
            let until_probe = async {
                while self.receive(subscription).await? != Heard::Probe {}
                Ok(())
            };
            timeout(limit, until_probe)
                .await
                .unwrap_or_else(|_| Err(anyhow!("our own NOTIFY did not arrive within {limit:?}")))
        };
        tokio::try_join!(sent, returned).map(|(position, ())| position)
    }

    async fn receive(&self, subscription: &mut Subscription) -> anyhow::Result<Heard> {
        let notification = subscription.connection.notification().await?;
        if notification.channel() == *PROBE_CHANNEL {
            return Ok(Heard::Probe);
        }
        let Announcement { position, change } = serde_json::from_str(notification.payload())?;
        self.backend.apply(&change);
        subscription.newest = subscription.newest.max(position);
        if self.backend.coordinator.borrow().is_hearing() {
            self.backend.advance_to(subscription.newest);
        }
        Ok(Heard::Change)
    }

    async fn keep_polling(&self, control: &Connection) -> anyhow::Error {
        loop {
            if let Err(error) = self.poll(control).await {
                return error;
            }
            sleep(POLL_EVERY).await;
        }
    }

    async fn poll(&self, control: &Connection) -> anyhow::Result<()> {
        let backend = self.backend;
        let log = changes::since(&control.client, backend.position.get());
        // A log that is half restored would say that every link has changed.
        let log = async {
            tokio::try_join!(biased; Need::Whole.check(&control.client), log).map(|it| it.1)
        };
        for Announcement { position, change } in
            control.ask(backend.timeouts.probe_answer, log).await?
        {
            backend.apply(&change);
            backend.advance_to(position);
        }
        Ok(())
    }
}
