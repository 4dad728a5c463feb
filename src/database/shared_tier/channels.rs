//! What passes between the backend and the shared tier's thread. The backend never waits for it.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot, watch};
use uuid::Uuid;

use crate::{
    cache::{
        coherence::{Edited, Mailbox, Sequence},
        shared::Publication,
    },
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
    /// Every change up to here has been applied. `None` while edits cannot be heard.
    pub position: Option<Position>,
    /// The newest change that has been heard of, which a standby must have.
    pub announced: Position,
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
    pub edits: Arc<Mailbox<Edited>>,
    pub heard: watch::Sender<Heard>,
}

/// The tier's end.
pub struct TierChannels {
    pub(super) edits: Arc<Mailbox<Edited>>,
    pub(super) heard: watch::Receiver<Heard>,
    pub(super) publisher: mpsc::Sender<Delivery>,
}

pub fn channels() -> (Announcer, mpsc::Receiver<Delivery>, TierChannels) {
    let (edits, heard) = (Arc::new(Mailbox::new(MAX_EDITS)), watch::Sender::default());
    let (publisher, deliveries) = mpsc::channel(1);
    let tier = TierChannels { edits: Arc::clone(&edits), heard: heard.subscribe(), publisher };
    (Announcer { edits, heard }, deliveries, tier)
}
