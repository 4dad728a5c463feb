//! What `hopd status` shows.
//!
//! `/status` names hosts and paths only to a key. A loopback address proves nothing, since a browser
//! or a proxy on this machine may be asking for somebody else. So `/status` gives the name of an
//! abstract Unix socket, which neither can reach, and `hopd status` reads the whole status there.

use std::{collections::HashMap, net::SocketAddr, time::Duration};

use axum::{Extension, Json, extract::State, http::HeaderMap};
use serde_json::{Map, Value, json};
use tokio::{
    io::AsyncWriteExt,
    net::UnixListener,
    time::{sleep, timeout},
};
use tracing::warn;
use uuid::Uuid;

use super::Admin;
use crate::{
    link::host,
    metrics::{Outcome, Tier, health::HealthCheck},
};

const UNKNOWN_PATHS_SHOWN: usize = 20;
/// The socket's clients are served one at a time, so each has only this long to read.
const WRITE_TIMEOUT: Duration = Duration::from_secs(1);
const BACK_OFF: Duration = Duration::from_millis(10);

pub(super) async fn answer(
    State((admin, local_socket)): State<(Admin, Option<Uuid>)>,
    Extension(peer): Extension<SocketAddr>,
    headers: HeaderMap,
) -> Json<Map<String, Value>> {
    let shows_names =
        admin.access.caller(peer, &headers).await.is_ok_and(|it| it.domains.is_none());
    let mut status = admin.status(shows_names);
    if let Some(id) = local_socket.filter(|_| !shows_names) {
        status.insert("local_socket".into(), json!(id));
    }
    Json(status)
}

/// The name, in the abstract namespace, of the socket whose id `/status` gives as `local_socket`.
pub fn local_socket_name(id: Uuid) -> String {
    format!("hopd-status-{id}")
}

/// Returns the socket's id. It is random, so that no other process can take the name first.
pub(super) fn serve_locally(admin: &Admin) -> Option<Uuid> {
    let (admin, id) = (admin.clone(), Uuid::new_v4());
    let listener = UnixListener::bind(format!("\0{}", local_socket_name(id)))
        .inspect_err(|error| {
            warn!("`hopd status` needs a key, since its socket cannot be opened: {error}")
        })
        .ok()?;
    tokio::spawn(async move {
        loop {
            let Ok((mut stream, _)) = listener.accept().await else {
                sleep(BACK_OFF).await;
                continue;
            };
            let status = Value::Object(admin.status(true)).to_string();
            _ = timeout(WRITE_TIMEOUT, stream.write_all(status.as_bytes())).await;
        }
    });
    Some(id)
}

impl Admin {
    /// Without `shows_names`, the result has no host name or path of anything that is served.
    pub(super) fn status(&self, shows_names: bool) -> Map<String, Value> {
        let metrics = &self.metrics;
        let mut status = self.health.report(HealthCheck::Ready, metrics).fields;
        status.extend(self.about.clone());
        let answers_from = |tier| {
            Outcome::ALL
                .iter()
                .map(|&(outcome, _)| metrics.total(|it| it.answers(outcome, tier)))
                .sum::<u64>()
        };
        let mut set = |name: &str, value: Value| status.insert(name.to_owned(), value);
        set("uptime_seconds", json!(self.started.elapsed().as_secs()));
        set("connections", json!(metrics.total(|it| &it.connections_open)));
        set("answers", json!(Tier::ALL.iter().map(|&(tier, _)| answers_from(tier)).sum::<u64>()));
        set("file_entries", json!(metrics.files.entries.get()));
        set("files_digest", json!(self.table.load().files.digest()));
        set("files_failing", json!(metrics.files.failing.get()));
        if metrics.features.postgres {
            let table = self
                .replica
                .as_ref()
                .map(|it| it.table.load())
                .filter(|it| it.database_id().is_some());
            set("schema", json!(table.map(|it| it.serving_policy().name)));
            let [from_redis, from_postgres] = [Tier::Redis, Tier::Postgres].map(answers_from);
            let hits = answers_from(Tier::Cache) + answers_from(Tier::Shared);
            let thousandths = (hits * 1000).checked_div(hits + from_redis + from_postgres);
            set("hit_ratio", json!(thousandths.map(|it| it as f64 / 1000.0)));
            set("shared_links", json!(metrics.shared.links.get()));
            set("shared_complete", json!(metrics.shared.is_complete.get() == 1));
            set("cache_entries", json!(metrics.total(|it| &it.cache_entries)));
        }
        if metrics.features.origin {
            set("origin_answers_cached", json!(answers_from(Tier::OriginCache)));
            set("origin_fetches", json!(metrics.origin.fetches.get()));
            set("origin_errors", json!(metrics.origin.errors.get()));
        }
        if metrics.features.clicks {
            set("clicks_recorded", json!(metrics.clicks.recorded.get()));
            set(
                "clicks_dropped",
                json!(metrics.dropped_clicks().iter().map(|(_, count)| count).sum::<u64>()),
            );
            set("spool_bytes", json!(metrics.clicks.spool_bytes.get()));
        }
        if !shows_names {
            set("withheld", json!(["certificates", "unknown_paths"]));
            return status;
        }
        if let Some(certificates) = &self.certificates {
            set("certificates", json!(*certificates.list()));
        }
        set("unknown_paths", self.unknown_paths());
        status
    }

    fn unknown_paths(&self) -> Value {
        let mut sums = HashMap::<_, u64>::new();
        for ([authority, path], count) in
            self.metrics.workers.iter().flat_map(|worker| worker.unknown_paths.counts())
        {
            let host = host::split_port(&authority).0.to_ascii_lowercase();
            *sums
                .entry([host, path].map(|it| String::from_utf8_lossy(&it).into_owned()))
                .or_default() += count;
        }
        let mut paths = Vec::from_iter(sums);
        paths.sort_by(|(a_path, a), (b_path, b)| b.cmp(a).then_with(|| a_path.cmp(b_path)));
        let shown = paths.iter().take(UNKNOWN_PATHS_SHOWN);
        shown.map(|([host, path], requests)| json!({ "host": host, "path": path, "requests": requests })).collect()
    }
}
