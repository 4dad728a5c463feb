//! Reads what `--links` names: one file, a tree of `.htaccess` files, or a server's configuration with
//! the files that it includes.

mod apache;
mod bulk;
mod cache;
mod includes;
mod tree;

use std::{
    collections::HashMap,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::atomic::Ordering,
};

pub use cache::{Cache, Changes, Role};

use self::cache::{Cached, Contents};
use super::{
    dialects::{Bundle, Format, Part, ReadOptions, WILDCARDS, is_of_server},
    input,
    limits::FileLimits,
};

/// The most files and directories in a tree or a configuration.
const MAX_PATHS: usize = 1_000_000;

/// `open` opens a single file. Whatever `cache` still holds is taken from there.
pub fn gather(
    path: &Path,
    options: ReadOptions,
    open: fn(&Path) -> io::Result<File>,
    cache: &mut Cache,
) -> io::Result<Vec<u8>> {
    let root = |it: &Path| it.to_string_lossy().into_owned();
    let mut gatherer = Gatherer::new(options, cache);
    if options.format == Format::Apache && path.is_dir() {
        gatherer.bundle.root = root(path);
        fs::read_dir(path)?;
        gatherer.read_tree("")?;
    } else {
        let bytes = input::read_links(open(path)?, options)?;
        if !matches!(
            options.format,
            Format::NginxConf | Format::Apache | Format::ApacheConf | Format::Vercel
        ) {
            return Ok(bytes);
        }
        gatherer.bundle.root = path.parent().map(root).unwrap_or_default();
        gatherer
            .bundle
            .parts
            .push(Part::new(root(path.file_name().unwrap_or_default().as_ref()), &bytes));
        if options.format == Format::NginxConf {
            gatherer.read_includes()?;
        } else if options.format == Format::Vercel {
            gatherer.read_bulk_redirects()?;
        } else if is_of_server(&gatherer.bundle, options) {
            gatherer.read_apache_server()?;
        }
        if gatherer.bundle.includes.is_empty() && gatherer.bundle.directories.is_empty() {
            return Ok(bytes);
        }
    }
    gatherer.bundle.to_bytes().map_err(io::Error::other)
}

/// The paths that a glob matches, in order. `cache` learns of the directories that this depends on.
pub fn glob(pattern: &Path, cache: &mut Cache) -> io::Result<Vec<PathBuf>> {
    let mut gatherer = Gatherer::new(ReadOptions::new(Format::Csv), cache);
    gatherer.cache.paths = std::mem::take(&mut gatherer.earlier);
    Ok(gatherer.expand(&pattern.to_string_lossy())?.into_iter().map(PathBuf::from).collect())
}

pub fn is_glob(path: &Path) -> bool {
    path.to_string_lossy().contains(WILDCARDS) && !path.exists()
}

struct Gatherer<'a> {
    bundle: Bundle,
    /// For the path of each part, its index.
    indexes: HashMap<String, u32>,
    options: ReadOptions,
    bytes: u64,
    paths: usize,
    /// What is still needed of this moves back to the cache.
    earlier: HashMap<PathBuf, Cached>,
    cache: &'a mut Cache,
}

impl<'a> Gatherer<'a> {
    fn new(options: ReadOptions, cache: &'a mut Cache) -> Self {
        let (earlier, (bundle, indexes)) = (std::mem::take(&mut cache.paths), Default::default());
        cache.paths.reserve(earlier.len());
        Self { bundle, indexes, options, bytes: 0, paths: 0, earlier, cache }
    }

    fn locate(&self, path: impl AsRef<Path>) -> PathBuf {
        PathBuf::from_iter([Path::new("."), self.bundle.root.as_ref(), path.as_ref()])
    }

    fn reuse(&mut self, path: &Path) -> Option<Contents> {
        let (path, cached) = self.earlier.remove_entry(path)?;
        let contents = cached.contents.clone()?;
        self.cache.paths.insert(path, cached);
        Some(contents)
    }

    fn note_read(&mut self, path: PathBuf, role: Role, contents: Option<Contents>) {
        self.cache.paths.insert(path, Cached { role, contents, is_fresh: true });
    }

    fn add(&mut self, path: String) -> io::Result<()> {
        let located = self.locate(&path);
        let part = if let Some(Contents::Text(text)) = self.reuse(&located) {
            Part { path, text: Ok(text) }
        } else {
            let bytes =
                input::open_regular(&located).and_then(|it| input::read_links(it, self.options));
            let part = match bytes {
                Ok(bytes) => Part::new(path, &bytes),
                Err(error) => Part { path, text: Err(format!("cannot be read: {error}")) },
            };
            self.note_read(located, Role::File, part.text.clone().ok().map(Contents::Text));
            part
        };
        self.bytes += part.text.as_ref().map_or(0, String::len) as u64;
        self.bundle.parts.push(part);
        FileLimits::new(self.options).check_size(self.bytes).map_err(input::invalid_data)
    }

    /// Every step of a walk comes here, so this is also where one is ended early.
    fn count(&mut self, paths: usize) -> io::Result<()> {
        self.paths += paths;
        if self.cache.is_cancelled.load(Ordering::Relaxed) {
            return Err(io::ErrorKind::Interrupted.into());
        }
        if self.paths > MAX_PATHS {
            let why = "it has more than 1,000,000 files and directories";
            return Err(io::Error::new(io::ErrorKind::InvalidData, why));
        }
        Ok(())
    }
}
