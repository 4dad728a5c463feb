//! Wires the backend, the dumper and each worker's line together.

use std::{net::SocketAddr, path::PathBuf, rc::Rc, sync::Arc, time::Duration};

use tokio::{
    sync::mpsc,
    task::{JoinHandle, spawn_local},
    time::timeout,
};

use crate::{
    admin::{self, Pool, Replica},
    backend::{
        self, Backend, Passwords,
        dumper::{Dumper, Journal},
    },
    clicks::Salts,
    metrics::Metrics,
    miss::Mailbox,
    table::Published,
    worker::Line,
};

/// Messages that a worker may fall behind by. Past it, its whole cache is distrusted.
const MAILBOX_CAPACITY: usize = 4096;
/// Wants on their way to the backend.
const WANTS_CAPACITY: usize = 16_384;
const PETITIONS_CAPACITY: usize = 4096;
const CERTIFICATE_ASKS_CAPACITY: usize = 64;
/// How long the start waits for Postgres before it serves without.
const FIRST_CONTACT: Duration = Duration::from_secs(2);

pub struct Config {
    pub backend: backend::Config,
    pub cache_bytes: usize,
    pub state_dir: Option<PathBuf>,
    pub dump_every: Duration,
    pub password_attempts_a_minute: u16,
    pub not_founds_a_minute: u32,
    pub throttled_lookups_a_second: u32,
}

pub(super) struct Started {
    pub lines: Vec<Line>,
    pub replica: Arc<Replica>,
    pub dumper: Dumper,
    pub journal: Journal,
    pub failure: JoinHandle<anyhow::Error>,
}

pub(super) async fn start(
    config: Config,
    dns_server: Option<SocketAddr>,
    salts: &Arc<Salts>,
    table: &Arc<Published>,
    metrics: &Arc<Metrics>,
) -> anyhow::Result<Started> {
    let Config { backend, cache_bytes, state_dir, dump_every, .. } = config;
    let (lifetimes, timeouts) = (backend.lifetimes, backend.timeouts);
    let mailboxes: Vec<_> =
        metrics.workers.iter().map(|_| Arc::new(Mailbox::new(MAILBOX_CAPACITY))).collect();
    let (dump_senders, dump_receivers): (Vec<_>, Vec<_>) =
        mailboxes.iter().map(|_| mpsc::channel(1)).unzip();
    let (dumper, journal) = Dumper::new(
        state_dir.as_deref(),
        backend.database.address(),
        dump_every,
        dump_senders,
        Arc::clone(metrics),
    );
    let (head, dump) = dumper.read().unzip();

    let pool = Pool::new(Arc::clone(&backend.database));
    let backend = Backend::new(
        backend,
        mailboxes.clone(),
        journal.clone(),
        Arc::clone(salts),
        Arc::clone(table),
        Arc::clone(metrics),
    );
    head.into_iter().for_each(|head| backend.restore(head));
    let (wants, wants_receiver) = mpsc::channel(WANTS_CAPACITY);
    let (petitions, petitions_receiver) = mpsc::channel(PETITIONS_CAPACITY);
    let passwords = Passwords::start(config.password_attempts_a_minute)?;
    let mut failure =
        spawn_local(Rc::clone(&backend).run(wants_receiver, petitions_receiver, passwords));
    tokio::select! {
        biased;
        error = &mut failure => return Err(error?),
        _ = timeout(FIRST_CONTACT, backend.started()) => {}
    }

    let (settlements, to_settle) = mpsc::channel(1);
    spawn_local(backend.settle(to_settle));
    let (workers, inspections): (Vec<_>, Vec<_>) =
        mailboxes.iter().map(|_| mpsc::channel(1)).unzip();

    let replica =
        Arc::new(Replica { pool, table: Arc::clone(table), settlements, workers, dns_server });
    let (certificate_asks, asked) = mpsc::channel(CERTIFICATE_ASKS_CAPACITY);
    spawn_local(admin::mark_publicly_asked(Arc::clone(&replica), asked));
    let dump = dump.map(Arc::new);
    let patience = 2 * (timeouts.postgres + timeouts.redis) + Duration::from_secs(1);
    let line = |((mailbox, dump_requests), inspections)| Line {
        inspections,
        mailbox,
        wants: wants.clone(),
        petitions: petitions.clone(),
        certificate_asks: certificate_asks.clone(),
        dump_requests,
        dump: dump.clone(),
        cache_bytes,
        lifetimes,
        patience,
    };
    Ok(Started {
        lines: mailboxes.into_iter().zip(dump_receivers).zip(inspections).map(line).collect(),
        replica,
        dumper,
        journal,
        failure,
    })
}
