//! Socket activation, readiness notification and the watchdog. Without systemd, these do nothing.

use std::{
    net::{TcpListener, UdpSocket},
    os::fd::FromRawFd,
    sync::Arc,
};

use anyhow::{Context, bail};
use rustix::{
    fs::fchown,
    process::geteuid,
    thread::{CapabilitySet, capabilities, set_capabilities},
};
use sd_notify::NotifyState;
use socket2::{Socket, Type};

use crate::metrics::{Metrics, health::Health};

/// The sockets that systemd passed in.
#[derive(Default)]
pub struct Inherited {
    /// Each with its `FileDescriptorName`.
    pub(super) tcp: Vec<(String, TcpListener)>,
    pub(super) quic: Vec<UdpSocket>,
}

impl Inherited {
    /// Call this once, before any thread is started that stays, since each has capabilities of its own.
    pub fn take() -> anyhow::Result<Self> {
        let mut inherited = Self::default();
        let passed = sd_notify::listen_fds_with_names().context("cannot take systemd's sockets")?;
        let may_chown =
            capabilities(None).is_ok_and(|it| it.effective.contains(CapabilitySet::CHOWN));
        for (fd, name) in passed {
            // SAFETY: the protocol gives these descriptors to this process, and nothing else here
            // claims them.
            #[expect(unsafe_code)]
            let socket = unsafe { Socket::from_raw_fd(fd) };
            socket.set_nonblocking(true)?;
            if may_chown {
                // Only a socket's owner can bind others beside it. If this fails, that will say so.
                _ = fchown(&socket, Some(geteuid()), None);
            }
            match (name.as_str(), socket.local_addr()?.as_socket().and(Some(socket.r#type()?))) {
                ("quic", Some(Type::DGRAM)) => inherited.quic.push(socket.into()),
                ("quic", _) => bail!("the inherited socket quic is no UDP socket"),
                (_, Some(Type::STREAM)) if socket.is_listener()? => {
                    socket.set_tcp_nodelay(true)?;
                    inherited.tcp.push((name, socket.into()));
                }
                _ => {
                    bail!("the inherited socket {name} is no TCP listener; name a UDP socket quic")
                }
            }
        }
        if may_chown && !geteuid().is_root() {
            give_up_chown().context("cannot give up CAP_CHOWN")?;
        }
        Ok(inherited)
    }
}

/// The unit grants this capability only so that hopd can own its sockets.
fn give_up_chown() -> rustix::io::Result<()> {
    let mut sets = capabilities(None)?;
    for set in [&mut sets.effective, &mut sets.permitted, &mut sets.inheritable] {
        set.remove(CapabilitySet::CHOWN);
    }
    set_capabilities(None, sets)
}

pub(super) fn notify_ready() {
    if let Err(error) = sd_notify::notify(&[NotifyState::Ready]) {
        tracing::warn!("cannot reach NOTIFY_SOCKET, which must be a path: {error}");
    }
}

pub(super) fn notify_stopping() {
    _ = sd_notify::notify(&[NotifyState::Stopping]);
}

/// Pings systemd's watchdog, but only if the backend is not stalled and every worker has ticked
/// since the last ping.
pub(super) async fn ping_watchdog(metrics: Arc<Metrics>, health: Arc<Health>) {
    let Some(watchdog_timeout) = sd_notify::watchdog_enabled() else { return };
    let ticks = || metrics.workers.iter().map(|worker| worker.ticks.get());
    let mut ticks_at_last_ping: Vec<_> = ticks().collect();
    loop {
        tokio::time::sleep(watchdog_timeout / 4).await;
        if !health.is_stalled() && ticks().zip(&ticks_at_last_ping).all(|(now, &then)| now != then)
        {
            ticks_at_last_ping = ticks().collect();
            _ = sd_notify::notify(&[NotifyState::Watchdog]);
        }
    }
}
