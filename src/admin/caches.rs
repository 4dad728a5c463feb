//! The workers' caches, as the admin listener reaches them.

use futures_util::future::try_join_all;
use tokio::sync::{mpsc, oneshot};

use crate::{
    cache::{EntryInfo, coherence::InspectRequest},
    link::StoredKey,
    origin::{Prefix, Purge, PurgeQueue, messages::FetchRequest},
};

#[derive(Clone)]
pub struct Caches {
    pub workers: Vec<mpsc::Sender<InspectRequest>>,
    pub fetcher: Option<(mpsc::Sender<FetchRequest>, PurgeQueue)>,
}

impl Caches {
    /// What each worker has cached under `key`, after it has applied the messages in its mailboxes.
    /// With no key, this only waits until every worker has applied them.
    pub(super) async fn inspect(
        &self,
        key: Option<StoredKey>,
    ) -> anyhow::Result<Vec<Option<EntryInfo>>> {
        let mut entries = Vec::new();
        for worker in &self.workers {
            let (reply, entry_info) = oneshot::channel();
            worker.send(InspectRequest { key: key.clone(), reply }).await?;
            entries.push(entry_info);
        }
        Ok(try_join_all(entries).await?)
    }

    /// Purges the origin responses that `prefix` covers, and returns once no worker of this replica
    /// serves them.
    pub(super) async fn purge_responses(&self, prefix: Prefix) -> anyhow::Result<()> {
        let Some((fetcher, purges)) = &self.fetcher else {
            return Ok(());
        };
        purges.push(Purge::Below(prefix));
        let (reply, posted) = oneshot::channel();
        fetcher.send(FetchRequest::Barrier(reply)).await?;
        posted.await?;
        self.inspect(None).await.map(drop)
    }
}
