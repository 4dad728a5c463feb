//! Tells a writer on this replica when its edit has been applied here.

use std::{rc::Rc, time::Duration};

use anyhow::Context;
use redis::AsyncTypedCommands;
use tokio::{
    sync::{mpsc, oneshot},
    task::spawn_local,
    time::sleep,
};

use super::Backend;
use crate::database::{Change, Position, feed::Event, redis::PURGES};

const POLL_EVERY: Duration = Duration::from_millis(1);

pub enum Edit {
    /// Edits of links, up to this position in the change log.
    Links(Position),
    /// Edits up to this position, among which are edits of domains.
    Domains(Position),
    /// A purge in a database that has no change log.
    Unlogged(Change),
}

pub struct Barrier {
    pub edit: Edit,
    /// Answered once the edit is in the workers' mailboxes and the host table.
    pub reply: oneshot::Sender<anyhow::Result<()>>,
}

impl Backend {
    pub async fn wait_until_applied(self: Rc<Self>, mut barriers: mpsc::Receiver<Barrier>) {
        while let Some(Barrier { edit, mut reply }) = barriers.recv().await {
            let backend = Rc::clone(&self);
            spawn_local(async move {
                tokio::select! {
                    outcome = backend.apply_edit(edit) => drop(reply.send(outcome)),
                    () = reply.closed() => {}
                }
            });
        }
    }

    async fn apply_edit(&self, edit: Edit) -> anyhow::Result<()> {
        match edit {
            Edit::Links(position) => self.wait_for_position(position).await,
            Edit::Domains(position) => {
                self.wait_for_position(position).await;
                self.wait_for_domains(position).await;
            }
            Edit::Unlogged(change) => self.announce_purge(change).await?,
        }
        Ok(())
    }

    /// Tells every replica of a purge, in a database that has no change log to write it to.
    async fn announce_purge(&self, change: Change) -> anyhow::Result<()> {
        let message = serde_json::to_string(&change)?;
        self.handle(Event::Changed(change));
        if self.redis.is_some() {
            let redis = self.connections.redis();
            let mut redis =
                redis.context("Redis is out of reach, and so are the other replicas")?;
            redis.connection.publish(redis.prefix + PURGES, message).await?;
        }
        Ok(())
    }

    pub(super) async fn wait_for_position(&self, position: Position) {
        while self.position.get() < position {
            sleep(POLL_EVERY).await;
        }
    }
}
