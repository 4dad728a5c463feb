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
    /// What each core holds under `key`, once it has read its mail.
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

    /// Returns once no core of this replica serves them.
    pub(super) async fn purge_answers(&self, prefix: Prefix) -> anyhow::Result<()> {
        let Some((fetcher, purges)) = &self.fetcher else {
            return Ok(());
        };
        purges.push(Purge::Below(prefix));
        let (reply, settled) = oneshot::channel();
        fetcher.send(FetchRequest::Settle(reply)).await?;
        settled.await?;
        self.inspect(None).await.map(drop)
    }
}
