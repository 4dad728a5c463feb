use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

/// Signals that would end the process, heard from the very start.
pub(super) struct Hangups {
    pub hangup: Signal,
    /// Asking whether a link file has a writer can bring this one.
    _lease_broken: Signal,
    /// A file at its size limit is a full disk, not a reason to die.
    _file_too_large: Signal,
}

impl Hangups {
    pub fn hear() -> io::Result<Self> {
        Ok(Self {
            hangup: signal(SignalKind::hangup())?,
            _lease_broken: signal(SignalKind::io())?,
            _file_too_large: signal(SignalKind::from_raw(libc::SIGXFSZ))?,
        })
    }
}

/// Heard only once there is something to stop in order.
pub(super) struct Stops([Signal; 2]);

impl Stops {
    pub fn hear() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    pub async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
