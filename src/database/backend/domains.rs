//! Keeps the host table's domains current, reading only those that the change log names.
//!
//! A domain's `matching` decides its links' keys, so a key that was made under one matching and looked
//! up under another is not found. Two rules keep that from being a 404:
//!
//! - Domains are published only after the edits of links that came with them, and workers use no older
//!   lookup for them ([`Domain::keyed_after`]).
//! - "Not found" reaches the workers only once the domains are as new as the read that said so.

use std::{
    cell::{Cell, RefCell},
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tokio_postgres::{Client, Error};
use uuid::Uuid;

use super::Backend;
use crate::{
    cache::dump::DumpHeader,
    database::{
        DatabaseIdentity, Position,
        native::{
            changes::{self, DomainEdits},
            domains,
        },
        postgres::Timeouts,
    },
    link::{Domain, DomainChanges, host},
    metrics::health::Essential,
    table::{DomainState, Domains},
};

const POLL_EVERY: Duration = Duration::from_millis(1);

pub(super) struct DomainSync {
    /// Starts a read. Any number of notifications during one read cause just one more.
    pub wanted: Notify,
    /// The published domains have every change up to this position.
    through: Cell<Position>,
    /// How many reads have been requested, and how many of those requests have been served.
    requested: Cell<u64>,
    served: Cell<u64>,
    needs_all: Cell<bool>,
    /// False while the triggers that write the log do not work.
    are_logged: Cell<bool>,
    id_by_name: RefCell<HashMap<String, Uuid>>,
    name_by_id: RefCell<HashMap<Uuid, String>>,
}

impl Default for DomainSync {
    fn default() -> Self {
        Self {
            wanted: Notify::new(),
            through: Cell::default(),
            requested: Cell::new(1),
            served: Cell::new(0),
            needs_all: Cell::new(true),
            are_logged: Cell::new(true),
            id_by_name: RefCell::default(),
            name_by_id: RefCell::default(),
        }
    }
}

impl DomainSync {
    pub(super) fn name_of(&self, id: Uuid) -> Option<String> {
        self.name_by_id.borrow().get(&id).cloned()
    }

    pub(super) fn have_been_read(&self) -> bool {
        self.served.get() > 0
    }

    pub(super) fn has(&self, id: Uuid) -> bool {
        self.name_by_id.borrow().contains_key(&id)
    }

    /// Records the ids that these names have now. Returns the names whose former id no longer
    /// exists, as after an erasure.
    fn update_ids(&self, ids: Vec<(String, Option<Uuid>)>) -> HashSet<String> {
        let (mut id_by_name, mut name_by_id) =
            (self.id_by_name.borrow_mut(), self.name_by_id.borrow_mut());
        let former =
            Vec::from_iter(ids.iter().filter_map(|(name, _)| id_by_name.remove_entry(name)));
        for (_, id) in &former {
            name_by_id.remove(id);
        }
        for (name, id) in ids.into_iter().filter_map(|(name, id)| Some((name, id?))) {
            name_by_id.insert(id, name.clone());
            id_by_name.insert(name, id);
        }
        former.into_iter().filter(|(_, id)| !name_by_id.contains_key(id)).map(|it| it.0).collect()
    }
}

enum Read {
    All(Vec<Domain>),
    Changed(DomainChanges),
}

impl Backend {
    /// The published domains have every change up to this position.
    pub(super) fn domains_through(&self) -> Position {
        let sync = &self.domains;
        if sync.served.get() == sync.requested.get() {
            // A change of a domain that had been heard would have made a request.
            sync.through.get().max(self.position.get())
        } else {
            sync.through.get()
        }
    }

    pub(super) fn request_changed_domains(&self) {
        self.domains.through.set(self.domains_through());
        self.domains.requested.update(|count| count + 1);
        self.domains.wanted.notify_one();
    }

    pub(super) fn request_all_domains(&self) {
        self.domains.needs_all.set(true);
        self.request_changed_domains();
    }

    /// Whether the next read is of all the domains.
    pub(super) fn needs_all_domains(&self) -> bool {
        self.domains.needs_all.get() || !self.connections.schema().has_change_log()
    }

    /// Called regularly while edits are polled for.
    pub(super) fn set_domains_logged(&self, are_logged: bool) {
        self.domains.are_logged.set(are_logged);
        if !are_logged || self.domains.needs_all.get() {
            self.request_all_domains();
        }
    }

    /// Waits until the published domains have every change up to `position`, and, if edits are not
    /// logged, every change so far.
    pub(super) async fn wait_for_domains(&self, position: Position) {
        let mut request = 0;
        if !self.domains.are_logged.get() && !self.coordinator.borrow().is_hearing() {
            self.request_all_domains();
            request = self.domains.requested.get();
        } else if self.domains_through() < position {
            self.request_changed_domains();
        }
        while self.domains_through() < position || self.domains.served.get() < request {
            sleep(POLL_EVERY).await;
        }
    }

    /// Reads and publishes what has been requested. Only one call may run at a time.
    pub(super) async fn read_domains(&self) -> anyhow::Result<()> {
        let sync = &self.domains;
        let (request, needs_all) = (sync.requested.get(), sync.needs_all.take());
        let read = async |client: &Client| {
            if self.connections.schema().has_change_log() {
                return read_own(client, (!needs_all).then(|| sync.through.get())).await;
            }
            let rows = self.connections.schema().domains(client).await?;
            Ok((Read::All(rows.into_iter().map(Into::into).collect()), Default::default()))
        };
        let read = self.maintenance.with(async |connection| {
            self.check_is_current(connection).await?;
            let timeouts = self.connections.guard(Timeouts::BACKGROUND);
            connection.transact(timeouts, read(&connection.client)).await
        });
        let (read, [before, after]) =
            read.await.inspect_err(|_| sync.needs_all.update(|it| it || needs_all))?;
        // If the edits are not heard within the lease, the workers no longer trust their caches.
        _ = timeout(self.lease(), self.wait_for_position(after)).await;
        match read {
            Read::All(domains) => self.publish_domains(domains),
            Read::Changed(changes) if changes.is_empty() => {}
            Read::Changed(changes) => self.publish_changes(changes),
        }
        sync.through.set(before);
        sync.served.set(request);
        Ok(())
    }

    pub(super) fn publish_domains(&self, mut domains: Vec<Domain>) {
        let Some(DatabaseIdentity { id, schema }) = *self.connections.identity.borrow() else {
            return;
        };
        let policy = schema.serving_policy();
        let head =
            DumpHeader { database_id: id, schema: policy.name.into(), domains: domains.clone() };
        let keyed_after = self.coordinator.borrow().last_edit().number();
        for domain in &mut domains {
            domain.keyed_after = keyed_after;
        }
        self.table.update(|table| {
            table.database = DomainState::Read(Arc::new(Domains::new(id, policy, &domains, table)));
        });
        self.health.has(Essential::Domains);
        let mut ids =
            Vec::from_iter(self.domains.id_by_name.borrow().keys().map(|it| (it.clone(), None)));
        ids.extend(domains.iter().map(|it| (it.name().to_owned(), Some(it.id))));
        self.dump_handle.head(head, self.forget_erased(ids));
    }

    fn publish_changes(&self, mut changes: DomainChanges) {
        let (dumped, keyed_after) =
            (changes.clone(), self.coordinator.borrow().last_edit().number());
        for domain in changes.values_mut().flatten() {
            domain.keyed_after = keyed_after;
        }
        self.table.update(|table| {
            if let DomainState::Read(domains) = &table.database {
                table.database = DomainState::Read(Arc::new(domains.with(&changes, table)));
            }
        });
        let ids = changes.into_iter().map(|(name, it)| (name, it.map(|it| it.id))).collect();
        self.dump_handle.domains_changed(dumped, self.forget_erased(ids));
    }

    /// Returns true if a domain has ceased to exist.
    fn forget_erased(&self, ids: Vec<(String, Option<Uuid>)>) -> bool {
        let erased = self.domains.update_ids(ids);
        if erased.is_empty() {
            return false;
        }
        let is_erased = |host: &str| {
            erased.contains(host) || host.strip_prefix("www.").is_some_and(|it| erased.contains(it))
        };
        for worker in self.metrics.workers.iter() {
            worker.unknown_paths.forget(|authority| {
                let name = host::split_port(authority).0;
                is_erased(&String::from_utf8_lossy(name).to_ascii_lowercase())
            });
        }
        true
    }
}

/// The domains that have changed since `known`, or else all, and the newest positions before and after
/// they were read.
async fn read_own(
    client: &Client,
    known: Option<Position>,
) -> Result<(Read, [Position; 2]), Error> {
    let read_all = async || {
        let (newest, all) = (|| changes::newest(client), domains::all(client));
        let (before, rows, after) = tokio::try_join!(biased; newest(), all, newest())?;
        Ok((Read::All(rows.into_iter().map(Into::into).collect()), [before, after]))
    };
    let Some(known) = known else { return read_all().await };
    let DomainEdits { until: before, names } = changes::of_domains_since(client, known).await?;
    let Some(names) = names.map(Vec::from_iter) else { return read_all().await };
    if names.is_empty() {
        return Ok((Read::Changed(DomainChanges::new()), [before, Position::default()]));
    }
    let (rows, after) =
        tokio::try_join!(biased; domains::named(client, &names), changes::newest(client))?;
    let mut changes = DomainChanges::from_iter(names.into_iter().map(|it| (it, None)));
    changes.extend(rows.into_iter().map(|it| (it.record.domain.clone(), Some(it.into()))));
    Ok((Read::Changed(changes), [before, after]))
}
