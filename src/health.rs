//! What `/healthz` and `/readyz` say, on every listener.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[derive(Debug, Default)]
pub struct Health {
    draining: AtomicBool,
}

#[derive(Debug, Clone, Copy)]
pub enum Probe {
    Alive,
    Ready,
}

impl Probe {
    pub fn at(path: &[u8]) -> Option<Self> {
        match path {
            b"/healthz" => Some(Self::Alive),
            b"/readyz" => Some(Self::Ready),
            _ => None,
        }
    }
}

pub struct Report {
    pub ok: bool,
    pub json: String,
}

impl Health {
    pub fn start_draining(&self) {
        self.draining.store(true, Relaxed);
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(Relaxed)
    }

    pub fn report(&self, probe: Probe) -> Report {
        let (ok, status) = match probe {
            Probe::Alive => (true, "ok"),
            Probe::Ready if self.is_draining() => (false, "draining"),
            Probe::Ready => (true, "ready"),
        };
        Report { ok, json: serde_json::json!({ "status": status }).to_string() }
    }
}
