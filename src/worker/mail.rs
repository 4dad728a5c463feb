//! The tasks that let other threads reach a worker's cache.

use std::{rc::Rc, sync::Arc};

use tokio::sync::mpsc;

use super::Worker;
use crate::{
    cache::coherence::{DumpRequest, InspectRequest, Mailbox},
    link::Moment,
    origin::messages::OriginUpdate,
    resolve::{StoreChannels, Stores},
};

/// Everything that wakes a worker, other than its sockets.
pub struct Inboxes {
    links: Arc<Mailbox>,
    origins: Option<Arc<Mailbox<OriginUpdate>>>,
    dump_requests: mpsc::Receiver<DumpRequest>,
    inspections: mpsc::Receiver<InspectRequest>,
}

impl Inboxes {
    pub fn new(
        stores: &StoreChannels,
        dump_requests: mpsc::Receiver<DumpRequest>,
        inspections: mpsc::Receiver<InspectRequest>,
    ) -> Self {
        let origins = stores.origin.as_ref().map(|it| Arc::clone(&it.updates));
        Self { links: Arc::clone(&stores.mailbox), origins, dump_requests, inspections }
    }

    /// Starts a task for each inbox. The returned future ends once the last dump has been taken.
    pub(super) fn spawn(self, worker: &Rc<Worker>) -> impl Future<Output = ()> + use<> {
        let Self { links, origins, mut dump_requests, mut inspections } = self;
        monoio::spawn(read_on_arrival(Rc::clone(worker), links));
        if let Some(mailbox) = origins {
            monoio::spawn(read_on_arrival(Rc::clone(worker), mailbox));
        }
        let [inspected, dumped] = [worker; 2].map(Rc::clone);
        monoio::spawn(async move {
            while let Some(InspectRequest { key, reply }) = inspections.recv().await {
                inspected.with_stores(|stores| _ = reply.send(stores.inspect(key, Moment::now())));
            }
        });
        monoio::spawn(async move {
            while let Some(DumpRequest { position, reply }) = dump_requests.recv().await {
                dumped.with_stores(|stores| _ = reply.send(stores.dump_from(position)));
            }
        })
    }
}

async fn read_on_arrival<M: Clone>(worker: Rc<Worker>, mailbox: Arc<Mailbox<M>>) {
    loop {
        mailbox.arrival().await;
        worker.with_stores(Stores::read_mail);
    }
}

impl Worker {
    fn with_stores(&self, work: impl FnOnce(&mut Stores)) {
        if let Some(stores) = &mut self.responder.borrow_mut().resolver.stores {
            work(stores);
        }
    }
}
