//! Hears edits through `LISTEN`, and keeps checking that the subscription works.
//!
//! The check is a probe: our own `NOTIFY`, sent over a second connection. A ping would not do,
//! since a connection pooler can answer pings and still deliver no notifications. If the probe
//! never arrives, the change log is polled instead.

use std::{cell::Cell, convert::Infallible, sync::LazyLock, time::Duration};

use anyhow::{anyhow, ensure};
use tokio::{
    sync::{Notify, mpsc},
    time::{Instant, sleep, timeout_at},
};
use uuid::Uuid;

use super::{
    bulk_edits::{self, Step},
    changes::{self, Log},
    usable::Need,
};
use crate::{
    database::{
        Announcement, Change, Position,
        feed::{Event, Watch},
        postgres::{Access, Connection, while_awake},
    },
    link::Moment,
};

const POLL_EVERY: Duration = Duration::from_millis(250);
/// A standby may be promoted at any moment, and its edits then begin before a subscription can be made.
const POLL_STANDBY_EVERY: Duration = Duration::from_millis(25);
/// The longest that the change log is polled before `LISTEN` is tried again. The first attempts come sooner,
/// since a failure may be only the end of an outage.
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
    /// As the last probe found it.
    log: Log,
}

/// What the listener reports through. An edit of a few links is emitted at once. That all edits up to
/// some point have been emitted is said only once it is true of the bulk edits too.
struct Feed<'a> {
    watch: &'a Watch<'a>,
    steps: mpsc::UnboundedSender<Step>,
    /// A poll and a new subscription may both report one edit.
    last_bulk_edit: Cell<Option<Position>>,
    /// The log has been found to have no gap, so the next poll reads the entry that closed any.
    is_found_complete: Cell<bool>,
}

impl Feed<'_> {
    fn changed(&self, Announcement { position, change }: Announcement) {
        (self.watch.emit)(Event::Announced(position));
        match change {
            Change::All if self.last_bulk_edit.replace(Some(position)) == Some(position) => {}
            Change::All => _ = self.steps.send(Step::ReadKeys(position)),
            change => (self.watch.emit)(Event::Changed(change)),
        }
    }

    fn emit_in_turn(&self, event: Event) {
        _ = self.steps.send(Step::Emit(event));
    }
}

pub(super) async fn run(watch: Watch<'_>) -> anyhow::Result<Infallible> {
    changes::check_is_current(watch.control, watch.announced).await?;
    let (steps, mut to_take) = mpsc::unbounded_channel();
    let feed = Feed {
        watch: &watch,
        steps,
        last_bulk_edit: Cell::default(),
        is_found_complete: Cell::default(),
    };
    tokio::select! {
        biased;
        Err(error) = bulk_edits::take_steps(&watch, &mut to_take) => Err(error),
        ended = listen_or_poll(&feed) => ended,
    }
}

/// Polling starts at the first failure to subscribe, and later attempts neither interrupt nor delay it.
async fn listen_or_poll(feed: &Feed<'_>) -> anyhow::Result<Infallible> {
    let has_failed = Notify::new();
    let polling = async {
        has_failed.notified().await;
        keep_polling(feed).await
    };
    let (subscription, probed_at) = tokio::select! {
        subscribed = keep_subscribing(feed, &has_failed) => subscribed,
        error = polling => return Err(error),
    };
    hear(feed, subscription, probed_at).await
}

async fn keep_subscribing(feed: &Feed<'_>, has_failed: &Notify) -> (Subscription, Moment) {
    let watch @ Watch { control, emit, .. } = feed.watch;
    // Asking a standby whether it has been promoted costs next to nothing.
    let longest = if control.access == Access::Standby { 4 * POLL_EVERY } else { BETWEEN_ATTEMPTS };
    let mut pause = POLL_EVERY;
    loop {
        match subscribe(feed).await {
            Ok(subscribed) => return subscribed,
            Err(error) => emit(Event::CannotListen(error)),
        }
        // If the triggers do not fire, the change log stays empty too. Cached links then expire
        // by themselves, but the domains have to be read again.
        let log = changes::check_triggers(control, watch.probe_answer).await.ok();
        emit(Event::Logging(log == Some(Log::Complete)));
        feed.is_found_complete.set(log == Some(Log::Complete));
        if log == Some(Log::HasGap) {
            emit(Event::LogHasGap(true));
        }
        has_failed.notify_one();
        sleep(pause).await;
        pause = longest.min(2 * pause);
    }
}

async fn subscribe(feed: &Feed<'_>) -> anyhow::Result<(Subscription, Moment)> {
    let watch = feed.watch;
    if watch.control.access == Access::Standby {
        let access = watch.control.within(watch.probe_answer, watch.control.ping()).await?;
        ensure!(access != Access::Standby, "a standby delivers no notifications");
    }
    let connection = watch.servers.connect().await?;
    let listening = changes::listen(&connection.client, watch.database_id, &PROBE_CHANNEL);
    connection.within(watch.probe_answer, listening).await?;
    let mut subscription = Subscription {
        connection,
        newest: Position::default(),
        is_proven: false,
        log: Log::HasGap,
    };
    let probed_at = Moment::now();
    let position = probe(feed, &mut subscription).await?;
    (subscription.newest, subscription.is_proven) = (subscription.newest.max(position), true);
    Ok((subscription, probed_at))
}

async fn hear(
    feed: &Feed<'_>,
    mut subscription: Subscription,
    probed_at: Moment,
) -> anyhow::Result<Infallible> {
    let probe_every = feed.watch.probe_every;
    (feed.watch.emit)(Event::Announced(subscription.newest));
    feed.emit_in_turn(Event::Heard(probed_at));
    feed.emit_in_turn(Event::Reached(subscription.newest));
    let mut next_probe =
        Instant::now() + probe_every.saturating_sub(Moment::now().since(probed_at));
    loop {
        while let Ok(heard) = timeout_at(next_probe, receive(feed, &mut subscription)).await {
            heard?;
            if Instant::now() >= next_probe {
                break;
            }
        }
        next_probe = Instant::now() + probe_every;
        let (probed_at, before) = (Moment::now(), subscription.newest);
        let position = probe(feed, &mut subscription).await?;
        ensure!(
            (before..=subscription.newest).contains(&position),
            "the database changed unannounced"
        );
        feed.emit_in_turn(Event::Heard(probed_at));
    }
}

/// Returns the position that the probe saw, once the probe has come back.
async fn probe(feed: &Feed<'_>, subscription: &mut Subscription) -> anyhow::Result<Position> {
    let Watch { control, probe_answer: limit, .. } = *feed.watch;
    // Two transactions in one round trip. The first may announce a change, which the probe follows.
    let sent = async {
        let checked = changes::check_triggers(control, limit);
        let probed = control.ask(limit, changes::probe(&control.client, &PROBE_CHANNEL));
        let (checked, position) = tokio::join!(biased; checked, probed);
        anyhow::Ok((checked?, position?))
    };
    let returned = async {
        let limit = limit + control.round_trip().allowance();
        let until_probe = async {
            while receive(feed, subscription).await? != Heard::Probe {}
            Ok(())
        };
        while_awake(limit, until_probe)
            .await
            .unwrap_or_else(|| Err(anyhow!("our own NOTIFY did not arrive within {limit:?}")))
    };
    let ((log, position), ()) = tokio::try_join!(sent, returned)?;
    // A new subscription has every cached link checked, which makes up for a gap from before it.
    let is_new_gap = std::mem::replace(&mut subscription.log, log) != log && log == Log::HasGap;
    ensure!(!is_new_gap, "the database changed unannounced");
    feed.emit_in_turn(Event::LogHasGap(log == Log::HasGap));
    Ok(position)
}

async fn receive(feed: &Feed<'_>, subscription: &mut Subscription) -> anyhow::Result<Heard> {
    let notification = subscription.connection.notification().await?;
    if notification.channel() == *PROBE_CHANNEL {
        return Ok(Heard::Probe);
    }
    let announcement: Announcement = serde_json::from_str(notification.payload())?;
    subscription.newest = subscription.newest.max(announcement.position);
    feed.changed(announcement);
    if subscription.is_proven {
        feed.emit_in_turn(Event::Reached(subscription.newest));
    }
    Ok(Heard::Change)
}

async fn keep_polling(feed: &Feed<'_>) -> anyhow::Error {
    let is_standby = feed.watch.control.access == Access::Standby;
    let (mut polled_to, mut check_at) = (feed.watch.position, Instant::now());
    loop {
        // Checking the schema costs far more than reading the log.
        let checks_schema = Instant::now() >= check_at;
        if checks_schema {
            check_at = Instant::now() + POLL_EVERY;
        }
        if let Err(error) = poll(feed, &mut polled_to, checks_schema).await {
            return error;
        }
        sleep(if is_standby { POLL_STANDBY_EVERY } else { POLL_EVERY }).await;
    }
}

async fn poll(
    feed: &Feed<'_>,
    polled_to: &mut Position,
    checks_schema: bool,
) -> anyhow::Result<()> {
    let Watch { control, emit, probe_answer: limit, .. } = *feed.watch;
    let (client, was_complete) = (&control.client, feed.is_found_complete.take());
    let is_whole = async { if checks_schema { Need::Whole.check(client).await } else { Ok(()) } };
    let log = changes::after(client, *polled_to);
    let read = async { tokio::try_join!(biased; is_whole, log, changes::newest(client)) };
    let mut reached = |position| {
        feed.emit_in_turn(Event::Reached(position));
        *polled_to = position;
    };
    match control.ask(limit, read).await? {
        ((), Some(log), _) => {
            for announcement @ Announcement { position, .. } in log {
                feed.changed(announcement);
                reached(position);
            }
        }
        // A log that is half restored would say that every link has changed.
        ((), None, _) if !checks_schema => return Ok(()),
        ((), None, newest) => {
            emit(Event::Announced(newest));
            emit(Event::Changed(Change::Domains));
            emit(Event::Changed(Change::All));
            reached(newest);
        }
    }
    if was_complete {
        feed.emit_in_turn(Event::LogHasGap(false));
    }
    emit(Event::Polled);
    Ok(())
}
