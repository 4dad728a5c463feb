//! Hearing LinkCtrl's edits. Its database has no change log, and it announces its edits in Redis.
//! LinkCtrl's cached links there can be a day old, so hopd neither reads nor writes them.

use std::{convert::Infallible, sync::atomic::Ordering::Relaxed};

use async_trait::async_trait;
use redis::{Msg, RedisResult, aio::PubSub};
use serde::Deserialize;
use tokio::time::sleep;
use tracing::{info, warn};
use uuid::Uuid;

use super::{LinkCtrl, tables};
use crate::database::{
    Change, Position,
    feed::{EditFeed, Event, Watch},
    redis::{PURGES, prefix},
};

const CHANNEL: &str = "lc:inval:v3";
const ANY_VERSION: &str = "lc:inval:*";
const KEY_PREFIX: &str = "lc:a:v3:";

#[async_trait(?Send)]
impl EditFeed for LinkCtrl {
    fn has_change_log(&self) -> bool {
        false
    }

    /// Notices an upgrade of LinkCtrl.
    async fn watch_postgres(&self, watch: Watch<'_>) -> anyhow::Result<Infallible> {
        let Watch { control, emit, .. } = watch;
        if watch.is_first {
            report(&watch).await?;
        }
        loop {
            let version = control.ask(watch.probe_answer, tables::version(&control.client)).await?;
            if version > tables::KNOWN_VERSION {
                emit(self.found_newer(format_args!("its schema is version {version}")));
            }
            emit(Event::Polled);
            sleep(watch.probe_every).await;
        }
    }

    async fn subscribe(&self, redis: &mut PubSub, database_id: Uuid) -> RedisResult<()> {
        redis.psubscribe(ANY_VERSION).await?;
        redis.subscribe(prefix(database_id) + PURGES).await
    }

    fn read_message(&self, message: &Msg, _: Position) -> Vec<Event> {
        let payload = message.get_payload_bytes();
        match message.get_channel_name() {
            CHANNEL => changes(payload).into_iter().flatten().map(Event::Changed).collect(),
            other if message.from_pattern() => {
                let deaf = self.found_newer(format_args!("it announces on {other:?}"));
                vec![deaf, Event::Changed(Change::Domains), Event::Changed(Change::All)]
            }
            _ => serde_json::from_slice(payload).into_iter().map(Event::Changed).collect(),
        }
    }

    fn announces_all_in_redis(&self) -> bool {
        !self.is_newer.load(Relaxed)
    }
}

impl LinkCtrl {
    /// Stops hearing edits for good. A later version of LinkCtrl may announce edits in a way that
    /// hopd does not hear, so silence would not show that the cache is current. `sign` says how the
    /// later version was noticed.
    fn found_newer(&self, sign: std::fmt::Arguments) -> Event {
        if !self.is_newer.swap(true, Relaxed) {
            warn!(
                "this LinkCtrl is newer than hopd knows ({sign}): links are cached only briefly, as without Redis, and its new features do not apply; upgrade hopd"
            );
        }
        Event::Deaf
    }
}

fn changes(payload: &[u8]) -> Option<Vec<Change>> {
    #[derive(Deserialize)]
    struct Message {
        k: String,
        key: Option<String>,
    }
    let Message { k: kind, key } = serde_json::from_slice(payload).ok()?;
    Some(match (kind.as_str(), key.filter(|key| !key.is_empty())) {
        ("a", Some(key)) => {
            let (domain, alias) = key.strip_prefix(KEY_PREFIX)?.split_once(':')?;
            vec![Change::Links(vec![(domain.parse().ok()?, format!("/{alias}"))])]
        }
        ("d", Some(_)) => vec![Change::Domains, Change::All],
        ("r" | "h", _) => vec![Change::Domains],
        _ => return None,
    })
}

/// Logs that hopd is attached to LinkCtrl's database, and warns about anything that will not work.
async fn report(watch: &Watch<'_>) -> anyhow::Result<()> {
    let lacking = tables::lacking_grants(&watch.control.client);
    let lacking = watch.control.within(watch.probe_answer, lacking).await?.join(", ");
    info!("this database is LinkCtrl's; attached to it");
    if !lacking.is_empty() {
        warn!("clicks, click limits or rotations will fail, since this role lacks {lacking}");
    }
    if !watch.has_redis {
        warn!(
            "LinkCtrl announces its edits in Redis: without --redis-url, they take up to {:?} to arrive",
            watch.unheard_lifetime
        );
    }
    Ok(())
}
