//! How a schema reports its edits. It emits events, and the backend decides what follows from them.

use std::{convert::Infallible, time::Duration};

use async_trait::async_trait;
use redis::{Msg, RedisResult, aio::PubSub};
use tokio_postgres::{Client, Error};
use uuid::Uuid;

use super::{
    Change, Position,
    postgres::{Connection, Servers, Session},
};
use crate::link::Moment;

pub enum Event {
    /// The newest change that is known of is at this position. It may not have been emitted yet.
    Announced(Position),
    Changed(Change),
    /// The log has an edit of any link. That is also how a gap in the log is closed.
    AllLogged,
    /// Every change up to this position has been emitted.
    Reached(Position),
    /// A probe that was sent at this time has come back, so every earlier edit has been emitted.
    Heard(Moment),
    /// Postgres has answered a poll.
    Polled,
    /// The subscription cannot be made, so the change log is polled.
    CannotListen(anyhow::Error),
    /// Whether the triggers that write the change log work. It is emitted regularly while polling.
    Logging(bool),
    /// Whether the change log lacks some earlier edits, so that what was kept current by it cannot be used.
    LogHasGap(bool),
    /// Edits may be made that this feed will not hear of.
    Deaf,
}

/// What a feed is given to watch Postgres with.
pub struct Watch<'a> {
    pub servers: &'a Servers,
    pub control: &'a Connection,
    /// For long answers, which would delay the probes.
    pub background: &'a Session,
    pub database_id: Uuid,
    /// Every change up to this position has been applied before.
    pub position: Position,
    /// The last [`Event::Announced`].
    pub announced: Position,
    /// The database has not been usable since this process started.
    pub is_first: bool,
    pub has_redis: bool,
    pub probe_every: Duration,
    pub probe_answer: Duration,
    /// How long a link is cached while edits are not heard.
    pub unheard_lifetime: Duration,
    /// The event has been applied when this returns.
    pub emit: &'a dyn Fn(Event),
}

/// All of this runs on the backend's thread.
#[async_trait(?Send)]
pub trait EditFeed {
    /// Whether the database has a change log. If not, its edits are announced only in Redis, and
    /// positions are assigned and kept there.
    fn has_change_log(&self) -> bool;

    /// Runs for as long as the control connection works.
    async fn watch_postgres(&self, watch: Watch<'_>) -> anyhow::Result<Infallible>;

    /// Subscribes to the Redis channels on which edits are announced.
    async fn subscribe(&self, redis: &mut PubSub, database_id: Uuid) -> RedisResult<()>;

    /// What a message on those channels says, apart from changes up to the `known` position.
    fn read_message(&self, message: &Msg, known: Position) -> Vec<Event>;

    /// Whether every edit is announced there, so that a ping can serve as the probe.
    fn announces_all_in_redis(&self) -> bool;

    /// Deletes rows that are no longer needed. It is called once a minute, and sends all its
    /// statements at once.
    async fn prune(&self, _client: &Client) -> Result<(), Error> {
        Ok(())
    }
}
