//! A worker's side of the shared tier. The tier is always a little behind the edits that the worker
//! has heard, so this keeps track of which of its links may be used.

use std::sync::Arc;

use hashbrown::HashMap;

use super::{KeySet, Publication, Record, Records, View};
use crate::{
    cache::{Cache, CacheEntry, Metadata, coherence::Sequence},
    link::StoredKey,
    system::memory::Prefetch,
};

/// More edited keys than this are packed into a set.
const MAX_EDITED: usize = 16_384;
/// Room for this many is kept after a large edit.
const KEPT_EDITED: usize = 256;
/// With more sets than this, which is tens of millions of keys, the tier is not used until it has caught up.
const MAX_SETS: usize = 1024;

#[derive(Default)]
pub struct SharedReader {
    /// All the view's links are as current as one cache entry with this metadata, so the cache's
    /// rules on leases and outages apply to them unchanged.
    current: Option<(Arc<View>, Metadata)>,
    /// The keys that were edited after the view was read, each with the message that said so.
    edited: HashMap<StoredKey, Sequence>,
    many_edited: Vec<(Arc<KeySet>, Sequence)>,
    /// A view from before this message must not be used at all.
    voided_by: Sequence,
    /// A view from before this message is unconfirmed.
    epoch_began: Sequence,
    /// False while edits are polled for. A link is then in use before the tier has it, so a key that
    /// the view lacks is looked up.
    is_prompt: bool,
}

impl SharedReader {
    #[inline(always)]
    pub fn entry<'a>(&'a self, key: &'a [u8]) -> Option<CacheEntry<'a>> {
        let (view, metadata) = self.current.as_ref()?;
        if self.is_edited(key) {
            return None;
        }
        let payload = view.get(key).filter(|it| self.is_prompt || !it.is_empty())?;
        Some(CacheEntry { key, payload, metadata: *metadata })
    }

    #[inline(always)]
    pub fn is_edited(&self, key: &[u8]) -> bool {
        (!self.edited.is_empty() && self.edited.contains_key(key))
            || (!self.many_edited.is_empty()
                && KeySet::any_has(self.many_edited.iter().map(|(set, _)| &**set), key))
    }

    /// Returns false if there is no view, so that the caller should prefetch from its own cache.
    pub fn prefetch(&self, key: &[u8], what: Prefetch) -> bool {
        let Some((view, _)) = &self.current else { return false };
        view.prefetch(key, what);
        true
    }

    pub fn edited(&mut self, keys: &[StoredKey], sequence: Sequence) {
        self.edited.extend(keys.iter().map(|key| (key.clone(), sequence)));
        if self.edited.len() > MAX_EDITED {
            let keys = std::mem::take(&mut self.edited);
            self.many_edited(Arc::new(keys.keys().collect()), sequence);
        }
    }

    pub fn many_edited(&mut self, keys: Arc<KeySet>, sequence: Sequence) {
        // Without a view, as when the tier is off, nothing would ever clear the list.
        if self.many_edited.len() >= if self.current.is_some() { MAX_SETS } else { 1 } {
            return self.all_edited(sequence);
        }
        self.many_edited.push((keys, sequence));
    }

    pub fn all_edited(&mut self, sequence: Sequence) {
        (self.current, self.edited, self.voided_by) = (None, HashMap::new(), sequence);
        self.many_edited.clear();
    }

    pub fn begin_epoch(&mut self, sequence: Sequence) {
        self.epoch_began = sequence;
    }

    /// `None` withdraws the view.
    pub fn receive(&mut self, publication: Option<&Publication>, cache: &mut Cache) {
        self.is_prompt = cache.epochs.heard_at.is_some();
        let old = self.current.take();
        let was_served =
            |key| old.as_ref().and_then(|it| it.0.get(key)).is_some_and(|it| !it.is_empty());
        self.current = publication.filter(|it| it.as_of >= self.voided_by).map(|it| {
            self.edited.retain(|_, edit| *edit > it.as_of);
            self.edited.shrink_to(KEPT_EDITED);
            self.many_edited.retain(|(_, edit)| *edit > it.as_of);
            let is_confirmed = it.is_confirmed && it.as_of >= self.epoch_began;
            for Record { key, payload } in Records(&it.evicted) {
                // The rest of a large import must leave room for the links that have visitors.
                if !self.is_edited(key) && (was_served(key) || cache.fifo.is_half_empty()) {
                    cache.store(key, payload, it.read_at, is_confirmed);
                }
            }
            (Arc::clone(&it.view), cache.metadata(it.read_at, is_confirmed))
        });
    }
}

/// The checks that the simulation switches off, one at a time, to show that it needs them.
#[cfg(test)]
impl SharedReader {
    pub fn forget_edited_keys(&mut self) {
        self.edited.clear();
    }

    pub fn forget_bulk_edits(&mut self) {
        self.voided_by = Sequence::default();
    }

    pub fn forget_epochs(&mut self) {
        self.epoch_began = Sequence::default();
    }
}
