//! Hears edits by `LISTEN`, and proves that it still does.
//!
//! The proof is our own `NOTIFY`, sent over a second connection: a pooler can answer pings and
//! deliver nothing. Where it never arrives, the change log is polled instead.

use std::{convert::Infallible, time::Duration};

use anyhow::{anyhow, ensure};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::{info, warn};
use uuid::Uuid;

use super::{changes, migrations};
use crate::{
    database::{
        Announcement, Change, Position,
        backend::{Backend, RETRY},
        postgres::{Connection, Database},
    },
    link::Moment,
    linkctrl::edits,
};

const POLL_EVERY: Duration = Duration::from_millis(250);
/// How long it polls before `LISTEN` is tried again.
const BETWEEN_ATTEMPTS: Duration = Duration::from_secs(5);

pub async fn run(backend: &Backend) -> anyhow::Error {
    let probe_channel = format!("hopd_probe_{}", Uuid::new_v4().simple());
    let mut listener = Listener {
        backend,
        probe_channel,
        is_first_attempt: true,
        has_worked: false,
        complained: false,
    };
    loop {
        let Err(error) = listener.attempt().await;
        // Once it has served, a missing schema is more likely a restore under way than a mistake.
        let is_wrong_schema = error
            .downcast_ref()
            .is_some_and(|it| matches!(it, migrations::Mismatch::Newer(_)) || !listener.has_worked);
        if is_wrong_schema
            || (listener.is_first_attempt
                && !listener.has_worked
                && Database::is_misconfigured(&error))
        {
            return error;
        }
        listener.is_first_attempt = false;
        backend.has_started.send_replace(true);
        if !listener.lose(&error) {
            sleep(RETRY).await;
        }
    }
}

struct Listener<'a> {
    backend: &'a Backend,
    /// One for good, since a pooler's connections keep each that they are given.
    probe_channel: String,
    is_first_attempt: bool,
    has_worked: bool,
    complained: bool,
}

#[derive(PartialEq)]
enum Heard {
    Change,
    Probe,
}

struct Subscription {
    connection: Connection,
    probe_channel: String,
    /// The newest position that it has announced or vouched for.
    newest: Position,
}

impl Listener<'_> {
    async fn attempt(&mut self) -> anyhow::Result<Infallible> {
        let backend = self.backend;
        let control = backend.database.connect().await?;
        let install = control
            .within(backend.timeouts.probe_answer, migrations::check(&control.client))
            .await?;
        if backend.install.send_replace(Some(install)).is_some_and(|known| known != install) {
            backend.stop_hearing();
            warn!("this is another database than before; dropping all that is cached");
            backend.apply(&Change::All);
            backend.apply(&Change::Domains);
        }
        if install.is_linkctrl() {
            if !self.has_worked {
                edits::report(backend, &control).await?;
            }
            self.has_worked = true;
            self.complained = false;
            return edits::watch_database(backend, &control).await;
        }
        let mut is_polling = false;
        loop {
            let subscribed = tokio::select! {
                subscribed = self.subscribe(&control, install.id) => subscribed,
                error = self.keep_polling(&control), if is_polling => return Err(error),
            };
            is_polling = true;
            match subscribed {
                Ok((subscription, probed_at)) => {
                    return self.hear(&control, subscription, probed_at).await;
                }
                Err(error) => _ = self.lose(&error),
            }
            // Where triggers do not fire, the log is silent too. Links then age out, but domains would not.
            backend.chores.reload_domains();
            self.poll(&control).await?;
            self.has_worked = true;
            if let Ok(error) = timeout(BETWEEN_ATTEMPTS, self.keep_polling(&control)).await {
                return Err(error);
            }
        }
    }

    async fn subscribe(
        &self,
        control: &Connection,
        install: Uuid,
    ) -> anyhow::Result<(Subscription, Moment)> {
        let connection = self.backend.database.connect().await?;
        let probe_channel = self.probe_channel.clone();
        let listening = changes::listen(&connection.client, install, &probe_channel);
        connection.within(self.backend.timeouts.probe_answer, listening).await?;
        let mut subscription =
            Subscription { connection, probe_channel, newest: Position::default() };
        let probed_at = Moment::now();
        let position = self.probe(control, &mut subscription).await?;
        subscription.newest = subscription.newest.max(position);
        Ok((subscription, probed_at))
    }

    async fn hear(
        &mut self,
        control: &Connection,
        mut subscription: Subscription,
        probed_at: Moment,
    ) -> anyhow::Result<Infallible> {
        let backend = self.backend;
        self.has_worked = true;
        backend.begin_hearing(probed_at);
        backend.advance_to(subscription.newest);
        if std::mem::take(&mut self.complained) {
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
        let channel = subscription.probe_channel.clone();
        let sent = async {
            control.ask(limit, changes::check_triggers(&control.client)).await?;
            control.ask(limit, changes::probe(&control.client, &channel)).await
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
        if notification.channel() == subscription.probe_channel {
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
        for Announcement { position, change } in
            control.ask(backend.timeouts.probe_answer, log).await?
        {
            backend.apply(&change);
            backend.advance_to(position);
        }
        Ok(())
    }

    /// True if edits were being heard until now.
    fn lose(&mut self, error: &anyhow::Error) -> bool {
        let backend = self.backend;
        let is_news = !std::mem::replace(&mut self.complained, true);
        // Attached, it is Redis that tells of edits, and only the lookups need to know.
        if backend.is_attached() {
            if is_news {
                warn!("LinkCtrl's database cannot be read: {error:#}");
                backend.reconnect.send_replace(());
            }
            return false;
        }
        if is_news {
            warn!("edits cannot be heard: {error:#}");
        }
        let was_hearing = backend.stop_hearing();
        if was_hearing {
            backend.reconnect.send_replace(());
        }
        was_hearing
    }
}
