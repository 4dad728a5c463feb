//! The running daemon's share of the database, as the admin listener reaches it.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use futures_util::future::try_join_all;
use tokio::sync::{mpsc, oneshot};
use tokio_postgres::Client;

use super::Pool;
use crate::{
    backend::Settlement, cache::Holding, link::StoredKey, miss::Inspection,
    store::postgres::changes, table::Published,
};

const SETTLE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Replica {
    pub pool: Pool,
    pub table: Arc<Published>,
    pub settlements: mpsc::Sender<Settlement>,
    pub workers: Vec<mpsc::Sender<Inspection>>,
    pub dns_server: Option<SocketAddr>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Edit {
    Links,
    Domains,
}

impl Replica {
    /// Returns once every core serves all that `client` has committed.
    pub(super) async fn settle(&self, client: &Client, edit: Edit) -> anyhow::Result<()> {
        let settled = async {
            let (position, (reply, applied)) = (changes::newest(client).await?, oneshot::channel());
            let touches_domains = edit == Edit::Domains;
            self.settlements.send(Settlement { position, touches_domains, reply }).await?;
            applied.await?;
            self.inspect(None).await.map(drop)
        };
        let settled = tokio::time::timeout(SETTLE_TIMEOUT, settled).await;
        settled
            .unwrap_or_else(|late| Err(late.into()))
            .context("it is stored, but this replica may not serve it yet")
    }

    /// What each core holds under `key`, once it has read its mail.
    pub(super) async fn inspect(
        &self,
        key: Option<StoredKey>,
    ) -> anyhow::Result<Vec<Option<Holding>>> {
        let mut holdings = Vec::new();
        for worker in &self.workers {
            let (reply, holding) = oneshot::channel();
            worker.send(Inspection { key: key.clone(), reply }).await?;
            holdings.push(holding);
        }
        Ok(try_join_all(holdings).await?)
    }
}
