//! The certificates' thread. It watches the host table, `--tls-dir` and the ACME store, and
//! publishes a new [`Survey`] whenever one of them changes.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    path::PathBuf,
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::{OptionFuture, join_all};
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};
use tracing::debug;

use super::{
    AcmeConfig, Certificates, ChallengePorts, MINUTE,
    acme::{Acme, Records, StateFiles, Store},
    certificate::ByName,
    directory::CertificateDirectory,
    names::Names,
    session::Session,
    survey::Survey,
    ticket_file::TicketFile,
    www::{self, WwwNames},
};
use crate::{
    database::{Database, SslStatus},
    link::Moment,
    metrics::{
        Metrics,
        health::{Essential, Health},
    },
    protocol::tls::TicketKeys,
    system::control::Control,
    table::{HostTable, Published},
};

/// Polling is simpler than watching certbot's symlinks, and a renewal is not urgent.
const DIRECTORY_POLL: Duration = Duration::from_secs(2);
const TABLE_POLL: Duration = Duration::from_millis(250);
const WWW_POLL: Duration = Duration::from_secs(1);
/// Spares the DNS server a flood when there are thousands of names.
const BETWEEN_WWW_LOOKUPS: Duration = Duration::from_millis(250);
/// A survey is made this often even if nothing changes, since certificates expire.
const SURVEY_EVERY: Duration = Duration::from_secs(10);

pub struct KeeperConfig {
    pub tls_dir: Option<PathBuf>,
    pub acme: Option<AcmeConfig>,
    pub state_dir: Option<PathBuf>,
    pub database: Option<Arc<Database>>,
    pub ticket_keys: Arc<TicketKeys>,
    pub table: Arc<Published>,
    pub metrics: Arc<Metrics>,
    pub health: Arc<Health>,
}

/// What has been read from disk, and is ready for its thread.
pub struct Keeper {
    pub served: Arc<Certificates>,
    config: KeeperConfig,
    directory: Option<CertificateDirectory>,
    stored: Option<(StateFiles, Records)>,
    tickets: TicketFile,
}

impl Keeper {
    pub fn open(config: KeeperConfig) -> anyhow::Result<Self> {
        if config.acme.is_some() && config.database.is_some() {
            config.health.needs(Essential::Certificates);
        }
        let state_dir = config.state_dir.as_deref();
        let open_directory = |path| CertificateDirectory::open(path, &config.metrics.tls);
        let open_files = |acme: &AcmeConfig| StateFiles::open(state_dir, &acme.directory);
        Ok(Self {
            served: Arc::default(),
            directory: config.tls_dir.clone().map(open_directory).transpose()?,
            stored: config.acme.as_ref().map(open_files).transpose()?,
            tickets: TicketFile::open(state_dir, Arc::clone(&config.ticket_keys)),
            config,
        })
    }

    /// Calls `ready` once the stored certificates are served, and runs until it is stopped. It
    /// must be run in a `LocalSet`.
    pub async fn run(
        self,
        ports: ChallengePorts,
        control: Control,
        ready: impl FnOnce(),
    ) -> anyhow::Result<()> {
        let Self { served, config, directory, stored, tickets } = self;
        let KeeperConfig { acme, database, table, metrics, health, .. } = config;
        let session = database.map(|it| Rc::new(Session::new(it, Arc::clone(&table))));
        let changed = Rc::new(Notify::new());
        let acme = acme.zip(stored).map(|(config, stored)| {
            let store = Store::new(&config.directory, stored, session.clone(), Rc::clone(&changed));
            Acme::new(config, ports, store, Arc::clone(&served), Arc::clone(&metrics))
        });
        let tasks = Tasks {
            served,
            directory: directory.map(RefCell::new),
            acme: acme.transpose()?,
            names: RefCell::default(),
            www: RefCell::default(),
            changed,
            statuses: watch::Sender::default(),
            session,
            table,
            metrics,
            health,
            knows_domains: Cell::new(false),
        };
        OptionFuture::from(tasks.acme.as_ref().map(|it| it.catch_up())).await;
        tasks.read_names();
        tasks.publish();
        ready();
        tokio::select! {
            () = tasks.watch_directory(tickets, control) => Ok(()),
            () = tasks.watch_table() => Ok(()),
            () = tasks.publish_changes() => Ok(()),
            Some(()) = OptionFuture::from(tasks.session.as_ref().map(|it| tasks.store_statuses(it))) => Ok(()),
            Some(()) = OptionFuture::from(tasks.acme.as_ref().map(|it| tasks.look_up_www(&it.config))) => Ok(()),
            Some(error) = OptionFuture::from(tasks.acme.as_ref().map(Acme::run)) => Err(error),
        }
    }
}

struct Tasks {
    served: Arc<Certificates>,
    directory: Option<RefCell<CertificateDirectory>>,
    acme: Option<Rc<Acme>>,
    names: RefCell<Names>,
    www: RefCell<WwwNames>,
    /// Asks for a new survey.
    changed: Rc<Notify>,
    statuses: watch::Sender<BTreeMap<String, SslStatus>>,
    session: Option<Rc<Session>>,
    table: Arc<Published>,
    metrics: Arc<Metrics>,
    health: Arc<Health>,
    /// Whether `names` has the database's domains.
    knows_domains: Cell<bool>,
}

impl Tasks {
    /// Also rotates the keys of session tickets. This is the only task that ends.
    async fn watch_directory(&self, mut tickets: TicketFile, mut control: Control) {
        loop {
            let is_signalled = timeout(DIRECTORY_POLL, control.next_signal()).await.is_ok();
            if control.is_stopped() {
                return;
            }
            if is_signalled && let Some(acme) = &self.acme {
                acme.retry_early();
                self.www.borrow_mut().ask_again();
            }
            tickets.rotate();
            if self.directory.as_ref().is_some_and(|it| it.borrow_mut().refresh(&self.metrics.tls))
            {
                self.changed.notify_one();
            }
        }
    }

    async fn watch_table(&self) {
        let mut seen = None::<Arc<HostTable>>;
        loop {
            let current = self.table.load();
            if seen.as_ref().is_none_or(|seen| Names::may_differ(seen, &current)) {
                self.read_names();
                self.changed.notify_one();
            }
            seen = Some(current);
            sleep(TABLE_POLL).await;
        }
    }

    fn read_names(&self) {
        let table = self.table.load();
        self.names.replace(Names::of(&table, self.acme.as_ref().map(|it| &it.config)));
        self.www.borrow_mut().keep_only(&self.names.borrow().www);
        self.knows_domains.set(table.database_id().is_some());
    }

    async fn look_up_www(&self, config: &AcmeConfig) {
        loop {
            let due = self.www.borrow().due(&self.names.borrow().www, Moment::now());
            let answers = join_all(due.iter().map(|it| www::look_up(it, config.dns_server))).await;
            let pause = if due.is_empty() { WWW_POLL } else { BETWEEN_WWW_LOOKUPS };
            for (name, leads_here) in due.into_iter().zip(answers) {
                self.www.borrow_mut().note(name, leads_here, Moment::now());
                self.changed.notify_one();
            }
            sleep(pause).await;
        }
    }

    async fn publish_changes(&self) {
        loop {
            _ = timeout(SURVEY_EVERY, self.changed.notified()).await;
            let started = Instant::now();
            let replaced = self.publish();
            // The pause leaves time for orders when there are many names. Holding the replaced map
            // through it spares a worker that is still reading the map from freeing it.
            sleep(Duration::from_millis(10) + 4 * started.elapsed()).await;
            drop(replaced);
        }
    }

    fn publish(&self) -> Arc<ByName> {
        let (names, now) = (self.names.borrow(), Moment::now());
        let directory = self.directory.as_ref().map(RefCell::borrow);
        let records = self.acme.as_ref().map(|it| it.store.records());
        let mut survey = Survey::new(
            &names,
            &self.www.borrow(),
            directory.as_ref().map_or(&ByName::new(), |it| &it.by_name),
            records.as_deref().unwrap_or(&Records::default()),
            now,
        );
        survey.update_metrics(&self.metrics.tls);
        self.statuses.send_if_modified(|statuses| {
            // A domain that has lost its certificate is pending again.
            let status =
                |it| survey.ssl_status(it, now).or(statuses.get(it).map(|_| SslStatus::Pending));
            let new =
                names.domains.iter().filter_map(|it| Some((it.clone(), status(it)?))).collect();
            std::mem::replace(statuses, new) != *statuses
        });
        let list = survey.take_list();
        let replaced = self.served.by_name.swap(Arc::new(survey.by_name));
        self.served.list.store(Arc::new(list));
        if let Some(acme) = &self.acme {
            acme.want(survey.to_order);
            // Certificates that are still to be ordered do not count, since an order needs visitors' traffic.
            if self.knows_domains.get() && acme.store.is_loaded() {
                self.health.has(Essential::Certificates);
            }
        }
        replaced
    }

    /// Writes each `ssl_status` that changes, and all of them every minute in case a write was undone.
    async fn store_statuses(&self, session: &Session) {
        let (mut changes, mut stored) = (self.statuses.subscribe(), BTreeMap::new());
        let mut forgotten_at = Instant::now();
        loop {
            if forgotten_at.elapsed() >= MINUTE {
                (stored, forgotten_at) = (BTreeMap::new(), Instant::now());
            }
            let mut changed = BTreeMap::new();
            {
                let statuses = changes.borrow_and_update();
                stored.retain(|host, status| statuses.get(host) == Some(status));
                let unstored = statuses.iter().filter(|(host, _)| !stored.contains_key(*host));
                changed.extend(unstored.map(|(host, status)| (host.clone(), *status)));
            }
            if let Some(schema) = session.schema().filter(|_| !changed.is_empty()) {
                let write = async |client: &_| schema.set_ssl_statuses(client, &changed).await;
                match session.run(write).await {
                    Ok(()) => stored.extend(changed),
                    Err(error) => debug!("cannot store the domains' ssl_status: {error:#}"),
                }
                // The pause lets a burst of changes share one write.
                sleep(Duration::from_secs(1)).await;
            }
            _ = timeout(MINUTE, changes.changed()).await;
        }
    }
}
