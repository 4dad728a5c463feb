//! What `/healthz` and `/readyz` say, on every listener.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::{Map, Value};

use crate::metrics::Metrics;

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
    pub fields: Map<String, Value>,
}

impl Report {
    pub fn json(self) -> String {
        Value::Object(self.fields).to_string()
    }
}

impl Health {
    pub fn start_draining(&self) {
        self.draining.store(true, Relaxed);
    }

    pub fn is_draining(&self) -> bool {
        self.draining.load(Relaxed)
    }

    pub fn report(&self, probe: Probe, metrics: &Metrics) -> Report {
        let (ok, status) = match probe {
            Probe::Alive => (true, "ok"),
            Probe::Ready if self.is_draining() => (false, "draining"),
            Probe::Ready => (true, "ready"),
        };
        let mut fields = Map::from_iter([("status".to_owned(), status.into())]);
        let (stores, backend) = (metrics.stores, &metrics.backend);
        for (name, is_used, gauge, [no, yes]) in [
            ("postgres", stores.postgres, &backend.postgres_up, ["down", "up"]),
            ("edits", stores.postgres, &backend.listening, ["unheard", "heard"]),
            ("redis", stores.redis, &backend.redis_up, ["down", "up"]),
        ] {
            if is_used && matches!(probe, Probe::Ready) {
                fields.insert(name.to_owned(), if gauge.get() == 0 { no } else { yes }.into());
            }
        }
        Report { ok, fields }
    }
}
