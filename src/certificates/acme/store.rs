//! Reads and writes the records.
//!
//! With hopd's own database, that is where they are kept, and the state directory has a copy to
//! start from during an outage. Otherwise they are in the state directory alone.

use std::{
    cell::{Cell, Ref, RefCell},
    collections::BTreeSet,
    rc::Rc,
    time::{Duration, Instant},
};

use anyhow::Context;
use tokio::{sync::Notify, time::sleep};
use tracing::warn;
use uuid::Uuid;

use super::{
    StateFiles,
    record::{ACCOUNT, Record, Records},
    tables::Tables,
};
use crate::{
    certificates::session::Session,
    database::native::usable::{Unusable, is_unreadable, lacks_table},
    link::Moment,
};

const RECORDS_PER_QUERY: usize = 500;
/// Each file is synced to disk, so a large copy is spread over many calls.
const COPIES_AT_ONCE: usize = 50;
const ANNOUNCE_EVERY: Duration = Duration::from_secs(5);
/// A replica that takes longer than this to answer a challenge has probably stopped.
const WAIT_FOR_REPLICAS: Duration = Duration::from_secs(5);

pub struct Store {
    records: RefCell<Records>,
    files: StateFiles,
    tables: Option<Tables>,
    /// The names whose copy in the state directory is out of date.
    to_copy: RefCell<BTreeSet<String>>,
    announced: RefCell<Option<(Instant, Vec<String>)>>,
    /// How many records this replica has written.
    writes: Cell<u64>,
    /// The records came from the state directory, or the database has given all that it has.
    is_loaded: Cell<bool>,
    changed: Rc<Notify>,
}

impl Store {
    /// `changed` is notified whenever the records change.
    pub(in crate::certificates) fn new(
        authority: &str,
        (files, records): (StateFiles, Records),
        session: Option<Rc<Session>>,
        changed: Rc<Notify>,
    ) -> Self {
        let (authority, replica) = (authority.to_owned(), Uuid::new_v4());
        Self {
            is_loaded: Cell::new(!records.by_name.is_empty()),
            records: RefCell::new(records),
            files,
            tables: session.map(|session| Tables { session, authority, replica }),
            to_copy: RefCell::default(),
            announced: RefCell::default(),
            writes: Cell::new(0),
            changed,
        }
    }

    pub fn records(&self) -> Ref<'_, Records> {
        self.records.borrow()
    }

    pub fn is_loaded(&self) -> bool {
        self.is_loaded.get()
    }

    pub(super) fn change(&self, change: impl FnOnce(&mut Records)) {
        change(&mut self.records.borrow_mut());
        self.changed.notify_one();
    }

    /// `None` if the records are in the state directory alone.
    fn database(&self) -> anyhow::Result<Option<&Tables>> {
        let Some(tables) = &self.tables else { return Ok(None) };
        let schema = tables.session.schema();
        let schema =
            schema.context("the database has not been reached yet, or needs `hopd migrate`")?;
        Ok(schema.read_only_reason().is_none().then_some(tables))
    }

    /// Whether other replicas can read the records.
    pub(super) fn is_shared(&self) -> bool {
        !matches!(self.database(), Ok(None))
    }

    /// Stores `record` under a new version. Returns false if it has been written by another since it
    /// was read.
    pub(super) async fn save(&self, record: &mut Record) -> anyhow::Result<bool> {
        let outcome = self.write(record).await;
        if let Err(error) = &outcome {
            self.set_error(Some(error));
        }
        outcome
    }

    async fn write(&self, record: &mut Record) -> anyhow::Result<bool> {
        let new = Record { version: rand::random(), ..record.clone() };
        if let Some(tables) = self.database()? {
            let (versions, json) = ([record.version, new.version], serde_json::to_string(&new)?);
            if !tables.write(&new.name, versions, &json).await? {
                return Ok(false);
            }
            self.to_copy.borrow_mut().insert(new.name.clone());
        } else {
            self.files.write(&new)?;
        }
        record.version = new.version;
        self.writes.update(|it| it + 1);
        self.change(|records| _ = records.by_name.insert(new.name.clone(), new));
        self.copy_to_files();
        Ok(true)
    }

    /// Takes in what other replicas have written, and deletes what is obsolete.
    pub(super) async fn sync(&self, wanted: &[String]) {
        let outcome = async {
            match self.database()? {
                Some(tables) => self.read_changes(tables).await?,
                // Nothing else would show that the directory can be written to again.
                None if self.records().store_error.is_some() => {
                    let account = self.records().get(ACCOUNT);
                    self.files.write(&account)?
                }
                None => {}
            }
            self.prune(wanted).await;
            anyhow::Ok(())
        };
        let error = outcome.await.err();
        // Waiting would not bring a table that is missing or forbidden.
        let is_final = error.as_ref().is_none_or(|it| is_unreadable(it.as_ref()));
        if is_final && !self.is_loaded.replace(true) {
            self.changed.notify_one();
        }
        self.set_error(error.as_ref());
        self.copy_to_files();
    }

    async fn read_changes(&self, tables: &Tables) -> anyhow::Result<()> {
        let writes_before = self.writes.get();
        let known = self.records().by_name.values().fold(0, |all, it| all ^ it.version);
        let Some(versions) = tables.versions(known).await? else {
            return Ok(());
        };
        let is_known = |name, version| {
            self.records().by_name.get(name).is_some_and(|it| it.version == version)
        };
        let changed = versions.iter().filter(|&(name, &version)| !is_known(name, version));
        for names in Vec::from_iter(changed.map(|it| it.0)).chunks(RECORDS_PER_QUERY) {
            for (name, version, json) in tables.read(names).await? {
                // A damaged record is taken as empty, and so gets replaced.
                let record = Record {
                    name: name.clone(),
                    version,
                    ..Record::parse(json.as_bytes()).unwrap_or_default()
                };
                self.to_copy.borrow_mut().insert(name.clone());
                self.change(|records| _ = records.by_name.insert(name, record));
            }
            self.copy_to_files();
        }
        // A record that was first written since the query began would seem to be absent.
        if self.writes.get() != writes_before {
            return Ok(());
        }
        // The database may be new, or restored without this table. Nothing is ordered again for that.
        let mut absent = Vec::from_iter(
            self.records().by_name.keys().filter(|it| !versions.contains_key(*it)).cloned(),
        );
        // The order is random, so that a record that cannot be written holds up no other for good.
        fastrand::shuffle(&mut absent);
        for name in absent {
            let mut record = self.records().get(&name);
            if record.is_obsolete(Moment::now()) {
                self.forget(&name);
            } else if let Err(error) = self.write(&mut record).await {
                warn!(name, "this certificate is only in the state directory for now: {error:#}");
                break;
            }
        }
        Ok(())
    }

    /// Deletes one obsolete record. It is picked at random, so that one that cannot be deleted holds
    /// up no other.
    async fn prune(&self, wanted: &[String]) {
        let now = Moment::now();
        let is_obsolete =
            |it: &&Record| it.is_obsolete(now) && wanted.binary_search(&it.name).is_err();
        let obsolete =
            fastrand::choice(Vec::from_iter(self.records().by_name.values().filter(is_obsolete)))
                .cloned();
        let Some(Record { name, version, .. }) = obsolete else { return };
        if let Ok(Some(tables)) = self.database()
            && let Err(error) = tables.delete(&name, version).await
        {
            return warn!(name, "an obsolete certificate cannot be deleted: {error:#}");
        }
        self.forget(&name);
    }

    fn forget(&self, name: &str) {
        self.files.remove(name);
        self.change(|records| _ = records.by_name.remove(name));
    }

    fn copy_to_files(&self) {
        let records = self.records();
        let names = std::iter::from_fn(|| self.to_copy.borrow_mut().pop_first());
        for record in names.take(COPIES_AT_ONCE).filter_map(|name| records.by_name.get(&name)) {
            if let Err(error) = self.files.write(record) {
                warn!("a restart while PostgreSQL is down would lack certificates: {error:#}");
            }
        }
    }

    fn set_error(&self, error: Option<&anyhow::Error>) {
        let text = error.map(|error| match Unusable::of(error.as_ref()) {
            Some(unusable) => format!("certificates cannot be stored: {unusable}"),
            None if lacks_table(error.as_ref()) => {
                "the database has no table for certificates: run `hopd migrate`".into()
            }
            None => format!("certificates cannot be stored: {error:#}"),
        });
        if text != self.records().store_error {
            if let Some(text) = &text {
                warn!("{text}");
            }
            self.change(|records| records.store_error = text);
        }
    }

    /// Tells the other replicas which challenges this one answers.
    pub(super) async fn announce(&self, challenges: Vec<String>) {
        let is_current =
            |(at, said): &(Instant, _)| at.elapsed() < ANNOUNCE_EVERY && *said == challenges;
        if let Ok(Some(tables)) = self.database()
            && !self.announced.borrow().as_ref().is_some_and(is_current)
            && tables.announce(&challenges).await.is_ok()
        {
            self.announced.replace(Some((Instant::now(), challenges)));
        }
    }

    pub(super) async fn wait_until_replicas_answer(&self, challenge: &str) -> anyhow::Result<()> {
        let Some(tables) = self.database()? else { return Ok(()) };
        let started = Instant::now();
        while !tables.all_answer(challenge).await? && started.elapsed() < WAIT_FOR_REPLICAS {
            sleep(Duration::from_millis(200)).await;
        }
        Ok(())
    }
}
