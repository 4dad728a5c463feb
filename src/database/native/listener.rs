//! Hears edits through `LISTEN`, and keeps checking that the subscription works.
//!
//! The check is a probe: our own `NOTIFY`, sent over a second connection. A ping would not do,
//! since a connection pooler can answer pings and still deliver no notifications. If the probe
//! never arrives, the change log is polled instead.

use std::{cell::Cell, convert::Infallible, sync::LazyLock, time::Duration};

use anyhow::{anyhow, ensure};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use uuid::Uuid;

use super::{changes, usable::Need};
use crate::{
    database::{
        Announcement, Position,
        feed::{Event, Watch},
        postgres::Connection,
    },
    link::Moment,
};

const POLL_EVERY: Duration = Duration::from_millis(250);
/// How long the change log is polled before `LISTEN` is tried again.
const BETWEEN_ATTEMPTS: Duration = Duration::from_secs(5);

/// The channel for probes. The process keeps the same one for life, since a pooler's connections go
/// on listening to every channel that they were ever given.
static PROBE_CHANNEL: LazyLock<String> =
    LazyLock::new(|| format!("hopd_probe_{}", Uuid::new_v4().simple()));

#[derive(PartialEq)]
enum Heard {
    Change,
    Probe,
}

struct Subscription {
    connection: Connection,
    /// The newest position that a notification or the first probe has reported.
    newest: Position,
    /// The first probe has come back. Until then, a notification may follow one that was missed.
    is_proven: bool,
}

pub(super) async fn run(watch: Watch<'_>) -> anyhow::Result<Infallible> {
    let Watch { control, emit, .. } = watch;
    let (polled_to, mut is_polling) = (Cell::new(watch.position), false);
    loop {
        let subscribed = tokio::select! {
            subscribed = subscribe(&watch) => subscribed,
            error = keep_polling(&watch, &polled_to), if is_polling => return Err(error),
        };
        is_polling = true;
        match subscribed {
            Ok((subscription, probed_at)) => return hear(&watch, subscription, probed_at).await,
            Err(error) => emit(Event::CannotListen(error)),
        }
        // If the triggers do not fire, the change log stays empty too. Cached links then expire
        // by themselves, but the domains have to be read again.
        let check = changes::check_triggers(&control.client);
        emit(Event::Logging(control.ask(watch.probe_answer, check).await.is_ok()));
        poll(&watch, &polled_to).await?;
        if let Ok(error) = timeout(BETWEEN_ATTEMPTS, keep_polling(&watch, &polled_to)).await {
            return Err(error);
        }
    }
}

async fn subscribe(watch: &Watch<'_>) -> anyhow::Result<(Subscription, Moment)> {
    let connection = watch.servers.connect().await?;
    let listening = changes::listen(&connection.client, watch.database_id, &PROBE_CHANNEL);
    connection.within(watch.probe_answer, listening).await?;
    let mut subscription =
        Subscription { connection, newest: Position::default(), is_proven: false };
    let probed_at = Moment::now();
    let position = probe(watch, &mut subscription).await?;
    (subscription.newest, subscription.is_proven) = (subscription.newest.max(position), true);
    Ok((subscription, probed_at))
}

async fn hear(
    watch: &Watch<'_>,
    mut subscription: Subscription,
    probed_at: Moment,
) -> anyhow::Result<Infallible> {
    let Watch { emit, probe_every, .. } = *watch;
    emit(Event::Heard(probed_at));
    emit(Event::Reached(subscription.newest));
    let mut next_probe =
        Instant::now() + probe_every.saturating_sub(Moment::now().since(probed_at));
    loop {
        while let Ok(heard) = timeout_at(next_probe, receive(watch, &mut subscription)).await {
            heard?;
            if Instant::now() >= next_probe {
                break;
            }
        }
        next_probe = Instant::now() + probe_every;
        let (probed_at, before) = (Moment::now(), subscription.newest);
        let position = probe(watch, &mut subscription).await?;
        ensure!(
            (before..=subscription.newest).contains(&position),
            "the database changed unannounced"
        );
        emit(Event::Heard(probed_at));
    }
}

/// Returns the position that the probe saw, once the probe has come back.
async fn probe(watch: &Watch<'_>, subscription: &mut Subscription) -> anyhow::Result<Position> {
    let Watch { control, probe_answer: limit, .. } = *watch;
    let sent = async {
        control.ask(limit, changes::check_triggers(&control.client)).await?;
        control.ask(limit, changes::probe(&control.client, &PROBE_CHANNEL)).await
    };
    let returned = async {
        let until_probe = async {
            while receive(watch, subscription).await? != Heard::Probe {}
            Ok(())
        };
        timeout(limit, until_probe)
            .await
            .unwrap_or_else(|_| Err(anyhow!("our own NOTIFY did not arrive within {limit:?}")))
    };
    tokio::try_join!(sent, returned).map(|(position, ())| position)
}

async fn receive(watch: &Watch<'_>, subscription: &mut Subscription) -> anyhow::Result<Heard> {
    let notification = subscription.connection.notification().await?;
    if notification.channel() == *PROBE_CHANNEL {
        return Ok(Heard::Probe);
    }
    let Announcement { position, change } = serde_json::from_str(notification.payload())?;
    (watch.emit)(Event::Changed(change));
    subscription.newest = subscription.newest.max(position);
    if subscription.is_proven {
        (watch.emit)(Event::Reached(subscription.newest));
    }
    Ok(Heard::Change)
}

async fn keep_polling(watch: &Watch<'_>, polled_to: &Cell<Position>) -> anyhow::Error {
    loop {
        if let Err(error) = poll(watch, polled_to).await {
            return error;
        }
        sleep(POLL_EVERY).await;
    }
}

async fn poll(watch: &Watch<'_>, polled_to: &Cell<Position>) -> anyhow::Result<()> {
    let Watch { control, emit, .. } = *watch;
    let log = changes::since(&control.client, polled_to.get());
    // A log that is half restored would say that every link has changed.
    let log = async { tokio::try_join!(biased; Need::Whole.check(&control.client), log) };
    for Announcement { position, change } in control.ask(watch.probe_answer, log).await?.1 {
        emit(Event::Changed(change));
        emit(Event::Reached(position));
        polled_to.set(position);
    }
    emit(Event::Polled);
    Ok(())
}
