//! What `/healthz` and `/readyz` say, on every listener.

use std::{
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use rustix::time::{ClockId, clock_gettime};
use serde_json::{Map, Value};

use super::Metrics;

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(250);
/// A backend whose event loop has not run for this long counts as stalled: it hears no edits and
/// answers no cache misses.
const STALLED_AFTER: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub struct Health {
    draining: AtomicBool,
    /// For each [`Essential`], whether this replica has never had it yet.
    lacks: [AtomicBool; 3],
    /// The backend's last heartbeat, in milliseconds of the monotonic clock. Zero without a
    /// backend.
    backend_heartbeat: AtomicU64,
}

/// What a replica of a database needs before it is first ready.
#[derive(Debug, Clone, Copy)]
pub enum Essential {
    Domains,
    Certificates,
    /// A connection for lookups, or links from a dump.
    Links,
}

/// Which health check a request asks for: liveness or readiness.
#[derive(Debug, Clone, Copy)]
pub enum HealthCheck {
    Alive,
    Ready,
}

impl HealthCheck {
    pub fn at(path: &[u8]) -> Option<Self> {
        match path {
            b"/healthz" => Some(Self::Alive),
            b"/readyz" => Some(Self::Ready),
            _ => None,
        }
    }
}

pub struct HealthReport {
    pub ok: bool,
    pub fields: Map<String, Value>,
}

impl HealthReport {
    pub fn json(self) -> String {
        Value::Object(self.fields).to_string()
    }
}

impl Health {
    pub fn needs(&self, essential: Essential) {
        self.lacks[essential as usize].store(true, Relaxed);
    }

    pub fn has(&self, essential: Essential) {
        self.lacks[essential as usize].store(false, Relaxed);
    }

    fn lacking(&self) -> Vec<&'static str> {
        let all = ["domains", "certificates", "links"].into_iter().zip(&self.lacks);
        all.filter(|(_, lacks)| lacks.load(Relaxed)).map(|(name, _)| name).collect()
    }

    pub fn start_draining(&self) {
        self.draining.store(true, Relaxed);
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(Relaxed)
    }

    /// Records heartbeats for ever. It must run on the backend's thread, so that they stop if that
    /// thread stalls.
    pub async fn run_heartbeat(&self) {
        loop {
            self.backend_heartbeat.store(monotonic_millis(), Relaxed);
            tokio::time::sleep(HEARTBEAT_INTERVAL).await;
        }
    }

    pub fn is_stalled(&self) -> bool {
        let beat = self.backend_heartbeat.load(Relaxed);
        beat > 0 && Duration::from_millis(monotonic_millis().saturating_sub(beat)) > STALLED_AFTER
    }

    pub fn report(&self, probe: HealthCheck, metrics: &Metrics) -> HealthReport {
        let lacking = self.lacking();
        let (ok, status) = match probe {
            HealthCheck::Alive => (true, "ok"),
            HealthCheck::Ready if self.is_draining() => (false, "draining"),
            HealthCheck::Ready if self.is_stalled() => (false, "stalled"),
            HealthCheck::Ready if !lacking.is_empty() => (false, "starting"),
            HealthCheck::Ready => (true, "ready"),
        };
        let mut fields = Map::from_iter([("status".to_owned(), status.into())]);
        let (features, backend) = (metrics.features, &metrics.backend);
        if status == "starting" {
            fields.insert("lacks".into(), lacking.into());
        }
        let up = if backend.is_read_only.get() == 1 { "read-only" } else { "up" };
        for (name, is_used, gauge, [no, yes]) in [
            ("postgres", features.postgres, &backend.postgres_up, ["down", up]),
            ("edits", features.postgres, &backend.listening, ["unheard", "heard"]),
            ("redis", features.redis, &backend.redis_up, ["down", "up"]),
        ] {
            if is_used && matches!(probe, HealthCheck::Ready) {
                fields.insert(name.to_owned(), if gauge.get() == 0 { no } else { yes }.into());
            }
        }
        HealthReport { ok, fields }
    }
}

fn monotonic_millis() -> u64 {
    Duration::try_from(clock_gettime(ClockId::Monotonic)).map_or(0, |it| it.as_millis() as u64)
}
