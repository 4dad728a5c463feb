//! Hears edits by `LISTEN`, and proves that it still does.
//!
//! The proof is our own `NOTIFY`, sent over a second connection: a pooler can answer pings and
//! deliver nothing. Where it never arrives, the change log is polled instead.

use std::{convert::Infallible, time::Duration};

use anyhow::ensure;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{info, warn};
use uuid::Uuid;

use super::{Backend, RETRY};
use crate::{
    link::Moment,
    store::{
        Announcement, Change, Position,
        postgres::{Connection, Database, changes, schema},
    },
};

const POLL_EVERY: Duration = Duration::from_millis(250);
/// How many polls pass before `LISTEN` is tried again.
const POLLS_BETWEEN_ATTEMPTS: usize = 20;

pub(super) async fn run(backend: &Backend) -> anyhow::Error {
    let mut listener = Listener { backend, is_first_attempt: true, complained: false };
    loop {
        let Err(error) = listener.attempt().await;
        if error.is::<schema::Mismatch>()
            || (listener.is_first_attempt && Database::is_misconfigured(&error))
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
    is_first_attempt: bool,
    complained: bool,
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
        let install =
            control.within(backend.timeouts.probe_answer, schema::check(&control.client)).await?;
        self.is_first_attempt = false;
        if backend.install.send_replace(Some(install)).is_some_and(|known| known != install) {
            warn!("this is another database than before; dropping all that is cached");
            backend.apply(&Change::All);
        }
        loop {
            match self.subscribe(&control, install).await {
                Ok((subscription, probed_at)) => {
                    return self.hear(&control, subscription, probed_at).await;
                }
                Err(error) => _ = self.lose(&error),
            }
            for _ in 0..POLLS_BETWEEN_ATTEMPTS {
                self.poll(&control).await?;
                sleep(POLL_EVERY).await;
            }
        }
    }

    async fn subscribe(
        &self,
        control: &Connection,
        install: Uuid,
    ) -> anyhow::Result<(Subscription, Moment)> {
        let connection = self.backend.database.connect().await?;
        let probe_channel = format!("hopd_probe_{}", Uuid::new_v4().simple());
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
        backend.coordinator.borrow_mut().begin_epoch(Some(probed_at));
        backend.heard_at.set(Some(probed_at));
        backend.advance_to(subscription.newest);
        backend.chores.reload_domains();
        backend.metrics.backend.listening.set(1);
        backend.metrics.backend.subscriptions.add(1);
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
            backend.coordinator.borrow_mut().heard(probed_at);
            backend.heard_at.set(Some(probed_at));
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
        let sent = control.within(limit, changes::probe(&control.client, &channel));
        let returned = async {
            let deadline = Instant::now() + limit;
            loop {
                let heard = timeout_at(deadline, self.receive(subscription)).await;
                if heard.map_err(|_| {
                    anyhow::anyhow!("our own NOTIFY did not arrive within {limit:?}")
                })?? {
                    return Ok(());
                }
            }
        };
        tokio::try_join!(sent, returned).map(|(position, ())| position)
    }

    /// Applies one notification, and says whether it was the probe.
    async fn receive(&self, subscription: &mut Subscription) -> anyhow::Result<bool> {
        let notification = subscription.connection.notification().await?;
        if notification.channel() == subscription.probe_channel {
            return Ok(true);
        }
        let Announcement { position, change } = serde_json::from_str(notification.payload())?;
        self.backend.apply(&change);
        subscription.newest = subscription.newest.max(position);
        if self.backend.coordinator.borrow().is_hearing() {
            self.backend.advance_to(subscription.newest);
        }
        Ok(false)
    }

    async fn poll(&self, control: &Connection) -> anyhow::Result<()> {
        let backend = self.backend;
        let log = changes::since(&control.client, backend.position.get());
        for Announcement { position, change } in
            control.within(backend.timeouts.probe_answer, log).await?
        {
            backend.apply(&change);
            backend.advance_to(position);
        }
        Ok(())
    }

    /// True if edits were being heard until now.
    fn lose(&mut self, error: &anyhow::Error) -> bool {
        let backend = self.backend;
        if !std::mem::replace(&mut self.complained, true) {
            warn!("edits cannot be heard: {error:#}");
        }
        let was_hearing = backend.coordinator.borrow().is_hearing();
        if was_hearing {
            backend.coordinator.borrow_mut().begin_epoch(None);
            backend.metrics.backend.listening.set(0);
            backend.reconnect.send_replace(());
        }
        was_hearing
    }
}
