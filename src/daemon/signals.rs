use std::io;

use tokio::signal::unix::{Signal, SignalKind, signal};

/// Handlers for signals whose default action would end the process. They are installed before
/// anything else starts.
pub(super) struct EarlySignals {
    pub hangup: Signal,
    /// SIGIO. Checking whether a link file has a writer takes a file lease, and the kernel sends
    /// SIGIO if a writer breaks that lease.
    _lease_broken: Signal,
    /// SIGXFSZ. A write past the file size limit should fail as on a full disk, and not end the
    /// process.
    _file_too_large: Signal,
}

impl EarlySignals {
    pub fn install() -> io::Result<Self> {
        Ok(Self {
            hangup: signal(SignalKind::hangup())?,
            _lease_broken: signal(SignalKind::io())?,
            _file_too_large: signal(SignalKind::from_raw(libc::SIGXFSZ))?,
        })
    }
}

/// Handlers for SIGTERM and SIGINT. They are installed only once there is something to shut down
/// gracefully. Until then, these signals end the process at once.
pub(super) struct StopSignals([Signal; 2]);

impl StopSignals {
    pub fn install() -> io::Result<Self> {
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
