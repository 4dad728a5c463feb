//! Keeps the keys of session tickets in the state directory, so that they outlast a restart.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use tracing::warn;

use crate::{
    link::Moment,
    protocol::tls::{TicketKey, TicketKeys},
    system::private_file,
};

pub(super) struct TicketFile {
    path: Option<PathBuf>,
    keys: Arc<TicketKeys>,
    saved: Vec<TicketKey>,
}

impl TicketFile {
    /// A file that is missing or damaged costs each returning visitor one full handshake, so it is
    /// simply replaced.
    pub fn open(state_dir: Option<&Path>, keys: Arc<TicketKeys>) -> Self {
        let path = state_dir.map(|it| it.join("ticket-keys"));
        let bytes = path.iter().flat_map(fs::read).next().unwrap_or_default();
        let saved: Vec<TicketKey> = postcard::from_bytes(&bytes).unwrap_or_default();
        keys.update(&saved, Moment::now());
        let mut file = Self { path, keys, saved };
        file.rotate();
        file
    }

    /// Rotates the keys if that is due, and saves them if they have changed for any reason.
    pub fn rotate(&mut self) {
        self.keys.update(&[], Moment::now());
        let keys = self.keys.list();
        let Some(path) = self.path.as_ref().filter(|_| keys != self.saved) else { return };
        let written = postcard::to_stdvec(&keys).map_err(std::io::Error::other);
        if let Err(error) = written.and_then(|bytes| private_file::replace(path, &bytes)) {
            warn!(file = %path.display(), "TLS sessions will not be resumed after a restart: {error}");
        }
        self.saved = keys;
    }
}
