//! Writes the dump on a thread of its own, and appends each edit that is heard afterwards. So even
//! after a crash, the dump never brings back a link that the daemon knew to have changed.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{self, BufWriter, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use rustix::fs::{Access, access};
use tokio::{
    sync::{Notify, mpsc, oneshot},
    time::{Instant, sleep_until},
};
use tracing::{debug, info, warn};

use super::{Dump, DumpHeader, Retry};
use crate::{
    cache::{
        coherence::{DumpRequest, Edited, Mailbox},
        dump,
    },
    link::{DomainChanges, StoredKey},
    metrics::{Metrics, Outcome, Tier},
    system::{control::Control, private_file},
    table::HOPD_POLICY,
};

/// The most edits that may wait to be appended. If more arrive, the whole dump is marked as
/// outdated.
const MAX_EDITS: usize = 16_384;

/// What has happened, apart from edits of links, since the dumper last looked.
#[derive(Default)]
struct News {
    head: Option<DumpHeader>,
    /// These came after `head`.
    changes: DomainChanges,
    /// A domain has ceased to exist, so its links must leave the file.
    has_erasure: bool,
    wants_final_dump: bool,
}

struct Inbox {
    edits: Mailbox<Edited>,
    news: Mutex<News>,
    announced: AtomicI64,
    has_news: Notify,
}

/// A handle to the dumper's thread. None of its methods waits for the disk.
#[derive(Clone)]
pub struct DumpHandle(Arc<Inbox>);

impl DumpHandle {
    pub fn edited(&self, edited: &Edited) {
        self.0.edits.post(edited, &Edited::All);
    }

    /// `position` is the newest in the change log that has been heard of.
    pub fn announced(&self, position: i64) {
        self.0.announced.store(position, Relaxed);
        self.0.has_news.notify_one();
    }

    /// With `has_erasure`, a domain has ceased to exist, and the dump is written anew.
    pub fn head(&self, head: DumpHeader, has_erasure: bool) {
        self.tell(has_erasure, |news| {
            (news.head, news.changes) = (Some(head), DomainChanges::new())
        });
    }

    /// Like [`head`](Self::head), for some of the domains.
    pub fn domains_changed(&self, changes: DomainChanges, has_erasure: bool) {
        self.tell(has_erasure, |news| news.changes.extend(changes));
    }

    fn tell(&self, has_erasure: bool, add: impl FnOnce(&mut News)) {
        let mut news = self.0.news.lock().unwrap_or_else(PoisonError::into_inner);
        add(&mut news);
        news.has_erasure |= has_erasure;
        self.0.has_news.notify_one();
    }

    /// Asks for the final dump. The workers may exit once it has been written.
    pub fn dump_for_shutdown(&self) {
        self.tell(false, |news| news.wants_final_dump = true);
    }
}

pub struct Dumper {
    path: Option<PathBuf>,
    every: Duration,
    inbox: Arc<Inbox>,
    workers: Vec<mpsc::Sender<DumpRequest>>,
    pub coordinator: Option<mpsc::Sender<DumpRequest>>,
    metrics: Arc<Metrics>,
}

impl Dumper {
    pub fn new(
        directory: Option<&Path>,
        address: &str,
        every: Duration,
        workers: Vec<mpsc::Sender<DumpRequest>>,
        metrics: Arc<Metrics>,
    ) -> (Self, DumpHandle) {
        let edits = Mailbox::new(MAX_EDITS);
        let inbox = Arc::new(Inbox {
            edits,
            news: Mutex::default(),
            announced: 0.into(),
            has_news: Notify::new(),
        });
        let (path, handle) =
            (directory.map(|it| path_in(it, "cache", address)), DumpHandle(Arc::clone(&inbox)));
        (Self { path, every, inbox, workers, coordinator: None, metrics }, handle)
    }

    /// Returns the header and the bytes of the dump on disk, if there is one that can be used.
    pub fn read(&self) -> Option<(DumpHeader, Vec<u8>)> {
        let path = self.path.as_ref()?;
        let unused = |why: &dyn std::fmt::Display| warn!(file = %path.display(), "the dump is not used: {why}");
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
            bytes => bytes.inspect_err(|error| unused(error)).ok()?,
        };
        // A dump that cannot be written would miss this run's edits, and may have missed those of
        // the previous run too.
        let directory = path.parent().unwrap_or(path);
        if let Some(error) =
            [path, directory].into_iter().find_map(|it| access(it, Access::WRITE_OK).err())
        {
            unused(&format_args!("it cannot be kept current: {error}"));
            invalidate(path);
            return None;
        }
        let discard = |damage: &dump::DumpError| {
            unused(damage);
            invalidate(path);
        };
        let head = Dump::read(&bytes).inspect_err(discard).ok()?.head;
        info!(file = %path.display(), bytes = bytes.len(), "restoring the cache");
        Some((head, bytes))
    }

    /// When it is stopped, it first appends the edits so far.
    pub async fn run(mut self, control: Control) -> anyhow::Result<()> {
        let (mut head, mut due) = (None::<DumpHeader>, Instant::now() + self.every);
        // What `head` lacks. Applying changes takes a pass over all the domains, so it is put off.
        let (mut later_changes, mut announced) = (DomainChanges::new(), 0);
        let (mut retry, is_failing) = (Retry::default(), &self.metrics.shared.cache_dump_failing);

        loop {
            tokio::select! {
                () = self.inbox.edits.arrival() => {}
                () = self.inbox.has_news.notified() => {}
                () = control.stopped() => {}
                () = sleep_until(due) => {}
            }
            let is_last = control.is_stopped();
            // The news is taken first, so that no edit from before an erasure is appended after it.
            let News { head: newer, changes, has_erasure, wants_final_dump } = std::mem::take(
                &mut *self.inbox.news.lock().unwrap_or_else(PoisonError::into_inner),
            );
            if !self.append_edits(&mut announced) && head.is_some() && is_failing.get() == 0 {
                due = Instant::now();
            }
            let mut sections = Vec::new();
            if let Some(newer) =
                newer.filter(|it| head.as_ref() != Some(it) || !later_changes.is_empty())
            {
                sections.push(dump::head(&newer));
                (head, later_changes) = (Some(newer), DomainChanges::new());
            }
            if !changes.is_empty() {
                sections.push(dump::changed_domains(&changes));
                later_changes.extend(changes);
            }
            // If there is no dump to append the domains to, write one at once: they are what the next
            // start needs most.
            if has_erasure || !sections.iter().all(|it| it.as_ref().is_ok_and(|it| self.append(it)))
            {
                due = Instant::now();
            }
            if wants_final_dump || Instant::now() >= due {
                let mut pause = self.every;
                if let (Some(path), Some(head)) = (&self.path, &mut head) {
                    head.apply(std::mem::take(&mut later_changes));
                    let is_written = self.replace(path, head).await;
                    is_failing.set((!is_written).into());
                    if is_written {
                        retry = Retry::default();
                    } else {
                        pause = pause.min(retry.next_pause());
                    }
                    if !is_written && has_erasure {
                        invalidate(path);
                    }
                }
                due = Instant::now() + pause;
            }
            if wants_final_dump {
                self.workers.clear();
            }
            if is_last {
                return Ok(());
            }
        }
    }

    /// Writes the dump anew, and returns whether that worked.
    async fn replace(&self, path: &Path, head: &DumpHeader) -> bool {
        if self.workers.is_empty() {
            return false;
        }
        let Err(error) = self.write(path, head).await else {
            debug!("wrote the dump");
            return true;
        };
        warn!(file = %path.display(), "cannot write the dump: {error:#}");
        // The old dump lacks any edits that were made while hopd was not hearing them.
        if error.is::<io::Error>() {
            invalidate(path);
        }
        false
    }

    /// `appended` is the position that the file has. Returns false if this has cost the dump.
    fn append_edits(&self, appended: &mut i64) -> bool {
        // The mailbox holds no more than this, and each later edit wakes the thread again.
        let edits = std::iter::from_fn(|| self.inbox.edits.take()).take(MAX_EDITS);
        let mut sections = Vec::from_iter(edits.flat_map(|it| dump::edit(&it.stored())));
        let announced = self.inbox.announced.load(Relaxed);
        if std::mem::replace(appended, announced) != announced {
            sections.extend(dump::announced(announced));
        }
        sections.is_empty() || self.append(&sections)
    }

    /// Appends to the dump, and returns whether that worked. On failure the dump is discarded,
    /// since it would otherwise bring back a link that has been edited.
    fn append(&self, sections: &[u8]) -> bool {
        let Some(path) = &self.path else { return false };
        let appended =
            File::options().append(true).open(path).and_then(|mut file| file.write_all(sections));
        appended.inspect_err(|_| invalidate(path)).is_ok()
    }

    async fn write(&self, path: &Path, head: &DumpHeader) -> anyhow::Result<()> {
        private_file::create_directory(path.parent().unwrap_or(path))?;
        let unfinished = path.with_extension("unfinished");
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(&unfinished)?;
        file.try_lock().map_err(|_| {
            anyhow::anyhow!("another daemon is writing it; give each its own --state-dir")
        })?;
        let written = self
            .write_sections(&file, head)
            .await
            .and_then(|()| Ok(fs::rename(&unfinished, path)?));
        written.inspect_err(|_| _ = fs::remove_file(&unfinished))
    }

    /// The coordinator's cache has what any worker has fetched lately. The busiest worker's adds the
    /// links that stay popular, and the origins' responses.
    async fn write_sections(&self, file: &File, head: &DumpHeader) -> anyhow::Result<()> {
        let hits = |&index: &usize| {
            self.metrics.workers[index].answers(Outcome::Redirect, Tier::Cache).get()
        };
        let worker = &self.workers[(0..self.workers.len()).max_by_key(hits).unwrap_or(0)];
        // A cache may still hold the links of an erased domain.
        let ids = HashSet::<&[u8]>::from_iter(head.domains.iter().map(|it| &it.id.as_bytes()[..]));
        let has_domain = |key: &[u8]| {
            StoredKey::is_response(key)
                || head.schema != HOPD_POLICY.name
                || key.get(..size_of::<uuid::Uuid>()).is_some_and(|id| ids.contains(id))
        };
        file.set_len(0)?;
        let mut out = BufWriter::new(file);
        out.write_all(&dump::start(head)?)?;
        for cache in self.coordinator.iter().chain([worker]) {
            let mut next = Some(0);
            while let Some(position) = next {
                let (reply, answer) = oneshot::channel();
                cache
                    .send(DumpRequest { position, reply })
                    .await
                    .map_err(|_| anyhow::anyhow!("the cache's thread has ended"))?;
                let body;
                (body, next) = answer.await?;
                let mut kept = Vec::new();
                for entry in dump::entries_in(&body).filter(|(key, ..)| has_domain(key)) {
                    dump::put_entry(entry, &mut kept);
                }
                out.write_all(&dump::links(&kept))?;
            }
        }
        out.write_all(&dump::done())?;
        out.write_all(&dump::announced(self.inbox.announced.load(Relaxed)))?;
        out.flush()?;
        Ok(file.sync_all()?)
    }
}

/// Daemons on different databases may share the directory, so the name depends on the address.
pub fn path_in(directory: &Path, kind: &str, address: &str) -> PathBuf {
    directory.join(format!("{kind}-{:08x}.dump", crc32fast::hash(address.as_bytes())))
}

/// Removes the dump, or truncates it if its directory does not allow removal.
pub fn invalidate(path: &Path) {
    _ = fs::remove_file(path)
        .or_else(|_| File::options().write(true).truncate(true).open(path).map(drop));
}
