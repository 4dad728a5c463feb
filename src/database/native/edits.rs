//! Edits in hopd's own tables. Triggers write each to the change log, and announce it by `NOTIFY`.

use std::convert::Infallible;

use async_trait::async_trait;
use redis::{Msg, RedisResult, aio::PubSub};
use tokio_postgres::{Client, Error};
use uuid::Uuid;

use super::{Native, changes, gates, listener};
use crate::database::{
    Announcement, Change, Position,
    feed::{EditFeed, Event, Watch},
    redis::{CHANGES, prefix},
};

#[async_trait(?Send)]
impl EditFeed for Native {
    fn has_change_log(&self) -> bool {
        true
    }

    async fn watch_postgres(&self, watch: Watch<'_>) -> anyhow::Result<Infallible> {
        listener::run(watch).await
    }

    async fn subscribe(&self, redis: &mut PubSub, database_id: Uuid) -> RedisResult<()> {
        redis.subscribe(prefix(database_id) + CHANGES).await
    }

    fn read_message(&self, message: &Msg, known: Position) -> Vec<Event> {
        match serde_json::from_slice(message.get_payload_bytes()) {
            // Only the database can say which links an edit of "all" is really about.
            Ok(Announcement { position, change }) if position > known && change != Change::All => {
                vec![Event::Changed(change)]
            }
            _ => Vec::new(),
        }
    }

    /// The edits that other replicas publish in Redis matter only while our own `LISTEN` has gone
    /// silent and no probe has noticed yet.
    fn announces_all_in_redis(&self) -> bool {
        false
    }

    async fn prune(&self, client: &Client) -> Result<(), Error> {
        tokio::try_join!(biased; changes::prune(client), gates::prune(client)).map(drop)
    }
}
