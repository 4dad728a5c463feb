//! Reads `--static` into memory, and again whenever it changes.

use std::{
    fs::{self, File, Metadata},
    io::{self, Read},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use tracing::{info, warn};

use crate::{
    http::Page,
    link::{DomainRecord, Host, Matching, key},
    system::control::Control,
    table::{Published, StaticFiles},
};

const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_TOTAL_BYTES: u64 = 64 << 20;
/// Counts directories too, so it also ends a loop of symlinks.
const MAX_ENTRIES: usize = 10_000;
/// A tool such as certbot writes a file, and has it fetched within a second.
const POLL_EVERY: Duration = Duration::from_millis(200);

pub struct StaticDir {
    path: PathBuf,
    /// What the directory held when it was last read.
    listing: Listing,
}

#[derive(Default, PartialEq)]
struct Listing {
    /// Each file's path below the directory, its real path, and a version that any write changes.
    files: Vec<(PathBuf, PathBuf, [i64; 4])>,
    skipped: Vec<(PathBuf, String)>,
    entries: usize,
    bytes: u64,
}

impl StaticDir {
    pub fn open(path: PathBuf) -> anyhow::Result<Self> {
        Ok(Self { listing: Listing::of(&path)?, path })
    }

    /// Polls until it is stopped. If the directory cannot be read or exceeds a
    /// limit, the files from before are still served.
    pub fn keep_current(mut self, table: &Published, control: &Control) {
        let (mut pause, mut has_warned) = (POLL_EVERY, false);
        while control.sleep(pause) {
            let (started, listing) = (Instant::now(), Listing::of(&self.path));
            pause = POLL_EVERY.max(50 * started.elapsed());
            let had_warned = std::mem::replace(&mut has_warned, listing.is_err());
            match listing {
                Ok(listing) if listing != self.listing => {
                    self.listing = listing;
                    let (files, warnings) = self.load();
                    for warning in warnings {
                        warn!("{warning}");
                    }
                    table.update(|table| table.statics = Some(Arc::new(files)));
                    info!(directory = %self.path.display(), files = self.listing.files.len(), "loaded");
                }
                Err(error) if !had_warned => warn!("serving the last good static files: {error:#}"),
                _ => {}
            }
        }
    }

    /// Returns the files, and why any others are not served.
    pub fn load(&self) -> (StaticFiles, Vec<String>) {
        let (mut files, mut skipped) = (StaticFiles::default(), self.listing.skipped.clone());
        for (path, real, _) in &self.listing.files {
            skipped.extend(
                add(path, real, &mut files).err().map(|why| (path.clone(), why.to_string())),
            );
        }
        let describe =
            |(path, why): (PathBuf, _)| format!("{:?} is not served: {why}", self.path.join(path));
        (files, skipped.into_iter().map(describe).collect())
    }
}

fn add(path: &Path, real: &Path, files: &mut StaticFiles) -> anyhow::Result<()> {
    let mut segments = path.iter().map(OsStrExt::as_bytes);
    let host = Host::parse(&String::from_utf8_lossy(segments.next().unwrap_or_default()))?;
    let host = Some(host.as_str()).filter(|it| *it != DomainRecord::DEFAULT);
    let url: String =
        segments.map(|it| format!("/{}", percent_encode(it, NON_ALPHANUMERIC))).collect();
    ensure!(!url.is_empty(), "put it in a directory named default, or named for its host");
    let (mut key, mut body) = (Vec::new(), Vec::new());
    key::write(url.as_bytes(), Matching::Exact, &mut key);
    File::open(real)?.take(MAX_FILE_BYTES).read_to_end(&mut body)?;
    let page = Page::file(&content_type(path, &body), body);
    if let Some(directory) = key.strip_suffix(b"index.html").filter(|it| it.ends_with(b"/")) {
        files.entry(directory.to_vec()).or_default().insert(host, page.clone());
    }
    files.entry(key).or_default().insert(host, page);
    Ok(())
}

fn content_type(path: &Path, body: &[u8]) -> String {
    match mime_guess::from_path(path).first_raw() {
        _ if path.ends_with("apple-app-site-association") => "application/json".into(),
        Some(text) if text.starts_with("text/") => format!("{text}; charset=utf-8"),
        Some(other) => other.into(),
        None if str::from_utf8(body).is_ok() => "text/plain; charset=utf-8".into(),
        None => "application/octet-stream".into(),
    }
}

impl Listing {
    fn of(path: &Path) -> anyhow::Result<Self> {
        let mut listing = Self::default();
        let listed = fs::canonicalize(path).and_then(|root| listing.walk(&root, Path::new("")));
        listed.with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(listing.entries <= MAX_ENTRIES, "{} has more than 10,000 files", path.display());
        ensure!(listing.bytes <= MAX_TOTAL_BYTES, "{} holds more than 64 MiB", path.display());
        Ok(listing)
    }

    fn walk(&mut self, root: &Path, below: &Path) -> io::Result<()> {
        for entry in fs::read_dir(root.join(below))? {
            let name = entry?.file_name();
            self.entries += 1;
            if self.entries > MAX_ENTRIES {
                break;
            }
            // Hidden files, such as `.git` or an editor's copy, are not meant for visitors.
            let is_hidden = matches!(name.as_bytes(), [b'.', ..] | [.., b'~']);
            if !is_hidden || name == ".well-known" {
                let path = below.join(name);
                if let Err(why) = self.visit(root, &path) {
                    self.skipped.push((path, why.to_string()));
                }
            }
        }
        Ok(())
    }

    fn visit(&mut self, root: &Path, path: &Path) -> anyhow::Result<()> {
        let real = fs::canonicalize(root.join(path))?;
        ensure!(real.starts_with(root), "it is a symlink that leads out of the directory");
        let metadata = fs::metadata(&real)?;
        if metadata.is_dir() {
            ensure!(
                !fs::canonicalize(root.join(path.parent().unwrap_or(path)))?.starts_with(&real),
                "it is a symlink to its own parent"
            );
            return Ok(self.walk(root, path)?);
        }
        ensure!(metadata.is_file(), "it is not a regular file");
        ensure!(metadata.len() <= MAX_FILE_BYTES, "it is larger than 4 MiB");
        self.bytes += metadata.len();
        self.files.push((path.to_owned(), real, version(&metadata)));
        Ok(())
    }
}

fn version(file: &Metadata) -> [i64; 4] {
    [file.ino() as i64, file.len() as i64, file.ctime(), file.ctime_nsec()]
}
