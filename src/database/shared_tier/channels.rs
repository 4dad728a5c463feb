//! What passes between the backend and the shared tier's thread. The backend never waits for it.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use tokio::sync::{mpsc, oneshot, watch};
use uuid::Uuid;

use crate::{
    cache::{coherence::Sequence, shared::Publication},
    database::Position,
    link::StoredKey,
};

/// The most edits that may wait for the journal. If more arrive, all keys count as edited.
const MAX_EDITS: usize = 16_384;

/// How far the backend has got.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Heard {
    /// The last message to the workers that could outdate the tier.
    pub sequence: Sequence,
    /// The newest position that has been announced. `None` while edits cannot be heard.
    pub position: Option<Position>,
    pub subscriptions: u64,
}

/// A view for the backend to post to the workers, or with `None` its withdrawal.
pub struct Delivery {
    pub publication: Option<(Uuid, Publication)>,
    /// Keys that the view is known to have wrong.
    pub edited: Vec<StoredKey>,
    /// No key in the view was found to have no link later than at this position.
    pub read_in: Position,
    pub posted: oneshot::Sender<()>,
}

/// The backend's end.
pub struct Announcer {
    edits: mpsc::Sender<Arc<[StoredKey]>>,
    has_overflowed: Arc<AtomicBool>,
    heard: watch::Sender<Heard>,
}

impl Announcer {
    /// An empty list stands for all keys.
    pub fn edited(&self, keys: Arc<[StoredKey]>) {
        if self.edits.try_send(keys).is_err() {
            self.has_overflowed.store(true, Relaxed);
        }
    }

    pub fn heard(&self, heard: Heard) {
        self.heard.send_replace(heard);
    }
}

/// The tier's end.
pub struct TierChannels {
    pub(super) edits: Edits,
    pub(super) heard: watch::Receiver<Heard>,
    pub(super) publisher: mpsc::Sender<Delivery>,
}

pub(super) struct Edits {
    queue: mpsc::Receiver<Arc<[StoredKey]>>,
    has_overflowed: Arc<AtomicBool>,
}

impl Edits {
    pub async fn next(&mut self) -> Option<Arc<[StoredKey]>> {
        match self.has_overflowed.swap(false, Relaxed) {
            true => Some(Arc::default()),
            false => self.queue.recv().await,
        }
    }

    /// Those that have arrived already.
    pub fn rest(mut self) -> impl Iterator<Item = Arc<[StoredKey]>> {
        let all = self.has_overflowed.load(Relaxed).then(Arc::default);
        std::iter::from_fn(move || self.queue.try_recv().ok()).chain(all)
    }
}

pub fn channels() -> (Announcer, mpsc::Receiver<Delivery>, TierChannels) {
    let ((edits, queue), has_overflowed) = (mpsc::channel(MAX_EDITS), Arc::<AtomicBool>::default());
    let ((heard_sender, heard), (publisher, deliveries)) =
        (watch::channel(Heard::default()), mpsc::channel(1));
    let announcer =
        Announcer { edits, has_overflowed: Arc::clone(&has_overflowed), heard: heard_sender };
    (
        announcer,
        deliveries,
        TierChannels { edits: Edits { queue, has_overflowed }, heard, publisher },
    )
}
