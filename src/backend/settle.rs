//! Tells a writer on this replica when its edit has been applied here.

use std::{rc::Rc, time::Duration};

use tokio::{
    sync::{mpsc, oneshot},
    task::spawn_local,
    time::sleep,
};

use super::Backend;
use crate::store::{Position, postgres::domains};

const LOOK_EVERY: Duration = Duration::from_millis(1);

pub struct Settlement {
    pub position: Position,
    pub touches_domains: bool,
    /// Answered once every change up to `position` is in the workers' mailboxes and the host table.
    pub reply: oneshot::Sender<()>,
}

impl Backend {
    pub async fn settle(self: Rc<Self>, mut settlements: mpsc::Receiver<Settlement>) {
        while let Some(settlement) = settlements.recv().await {
            spawn_local(Rc::clone(&self).settle_one(settlement));
        }
    }

    async fn settle_one(
        self: Rc<Self>,
        Settlement { position, touches_domains, reply }: Settlement,
    ) {
        while self.position.get() < position {
            if reply.is_closed() {
                return;
            }
            sleep(LOOK_EVERY).await;
        }
        if touches_domains {
            let Ok(rows) = self.chores.with(&self, async |client| domains::all(client).await).await
            else {
                return;
            };
            self.publish_domains(rows.into_iter().map(Into::into).collect());
        }
        _ = reply.send(());
    }
}
