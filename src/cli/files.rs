//! The settings that say which files are served, and how.

use std::{
    collections::HashSet,
    fs::File,
    io,
    os::fd::AsFd,
    path::{Path, PathBuf},
};

use anyhow::Context;
use serde::Deserialize;

use crate::{
    files::{
        self, Cache, LinkFile, MaxRemoved, StaticDir,
        dialects::{Format, MapKey, ReadOptions},
        reload::{FileList, Matches, WatchedFile},
    },
    link::{DomainBots, DomainPolicy, Host, Invalid, Matching, Status, Target},
    table::{HostTable, Placement},
    values::{self, Usage},
};

/// A link file, with any options that the config file sets for this file only.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct LinkSource {
    path: PathBuf,
    format: Option<Format>,
    default_status: Option<u16>,
    map_key: Option<MapKey>,
    map_forward_query: Option<bool>,
    #[serde(default)]
    hosts: Vec<String>,
    #[serde(default)]
    after_database: bool,
}

impl LinkSource {
    /// Parses a path, or a table of the config file, which is passed on as JSON.
    fn parse(text: &str) -> Result<Self, String> {
        if !text.starts_with("{\"") {
            return Ok(PathBuf::from(text).into());
        }
        let source: Self = serde_json::from_str(text).map_err(|error| error.to_string())?;
        source.default_status.map(|code| values::redirect_status(&code.to_string())).transpose()?;
        source.placement().map_err(|why| why.0)?;
        Ok(source)
    }

    fn placement(&self) -> Result<Placement, Invalid> {
        let host = |written: &String| {
            let parent = written.trim().strip_prefix("*.");
            let host = Host::parse(parent.unwrap_or(written.trim()))?;
            Ok([parent.map_or("", |_| "."), host.as_str()].concat())
        };
        let hosts = self.hosts.iter().map(host).collect::<Result<_, Invalid>>()?;
        Ok(Placement { hosts, is_after_database: self.after_database })
    }

    /// The same file under the settings that it would be served with, if `configured` has any for it.
    pub fn as_in(path: PathBuf, configured: &[Self]) -> Self {
        let own = location(&path);
        let names_it = |it: &&Self| !files::is_glob(&it.path) && location(&it.path) == own;
        let matches_it = |it: &&Self| {
            files::is_glob(&it.path)
                && it
                    .search(&mut Cache::default())
                    .is_ok_and(|paths| paths.iter().any(|it| location(it) == own))
        };
        let source =
            configured.iter().find(names_it).or_else(|| configured.iter().find(matches_it));
        Self { path, ..source.cloned().unwrap_or_default() }
    }

    pub fn is_among(&self, paths: &[PathBuf]) -> bool {
        paths.iter().any(|it| location(it) == location(&self.path))
    }

    /// The files that its glob matches.
    fn search(&self, cache: &mut Cache) -> anyhow::Result<Vec<PathBuf>> {
        let mut paths = files::glob(&self.path, cache)
            .with_context(|| format!("cannot search {}", self.path.display()))?;
        paths.retain(|it| !is_editors_file(it));
        Ok(paths)
    }

    /// Whether the directory in which its glob starts is missing.
    fn lacks_directory(&self) -> bool {
        let start = self.path.ancestors().find(|it| !files::is_glob(it));
        start.is_some_and(|it| !Path::new(".").join(it).is_dir())
    }
}

impl From<PathBuf> for LinkSource {
    fn from(path: PathBuf) -> Self {
        Self { path, ..Self::default() }
    }
}

/// How link files are read.
#[derive(Debug, Clone, clap::Args)]
pub(super) struct Reading {
    /// The files' format [default: from each file's name]
    #[arg(long, env = "HOPD_FORMAT", value_name = "NAME")]
    format: Option<Format>,

    /// The status of entries that name none [default: the format's]
    #[arg(long, env = "HOPD_DEFAULT_STATUS", value_name = "STATUS", value_parser = values::redirect_status)]
    default_status: Option<Status>,

    /// What the keys of an nginx map are compared with
    #[arg(long, env = "HOPD_MAP_KEY", value_name = "VARIABLE")]
    map_key: Option<MapKey>,

    /// Add the visitor's query to an nginx map's values, as `rewrite` does and `return` does not
    #[arg(long, env = "HOPD_MAP_FORWARD_QUERY")]
    map_forward_query: bool,

    /// Leave /healthz and /readyz to the links; the admin listener still answers them
    #[arg(long, env = "HOPD_NO_PUBLIC_HEALTH", value_parser = clap::builder::BoolishValueParser::new())]
    no_public_health: bool,

    /// The most entries in one file
    #[arg(long, env = "HOPD_MAX_ENTRIES", value_name = "COUNT", default_value_t = ReadOptions::DEFAULT_MAX_ENTRIES)]
    max_entries: usize,

    /// The most bytes in one file
    #[arg(long, env = "HOPD_MAX_FILE_SIZE", value_name = "SIZE", value_parser = values::bytes, default_value = "4GiB")]
    max_file_size: usize,
}

impl Reading {
    pub fn options(&self, path: &Path) -> Result<ReadOptions, Usage> {
        self.options_of(&path.to_owned().into())
    }

    fn options_of(&self, source: &LinkSource) -> Result<ReadOptions, Usage> {
        let lacks = |what: &str| Usage(format!("{}: {what}", source.path.display()));
        let format = source.format.or(self.format).or_else(|| Format::of(&source.path));
        let format =
            format.ok_or_else(|| lacks("the name does not tell the format; give --format"))?;
        let default_status =
            source.default_status.and_then(Status::from_code).or(self.default_status);
        let map_key = source.map_key.or(self.map_key);
        if format == Format::Nginx && (map_key.is_none() || default_status.is_none()) {
            return Err(lacks(
                "a map says neither what its keys are nor its status; give --map-key and --default-status",
            ));
        }
        let map_forwards_query = source.map_forward_query.unwrap_or(self.map_forward_query);
        Ok(ReadOptions {
            is_import: false,
            format,
            is_format_inferred: source.format.or(self.format).is_none(),
            default_status,
            map_key: map_key.unwrap_or_default(),
            map_forwards_query,
            max_entries: self.max_entries,
            max_bytes: self.max_file_size,
            frees_health_paths: self.no_public_health,
        })
    }
}

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Files")]
pub(super) struct Files {
    /// A file of links, a tree or a glob; repeat it for more, and the first that matches answers
    #[arg(long, env = "HOPD_LINKS", value_name = "FILE", value_parser = LinkSource::parse)]
    pub links: Vec<LinkSource>,

    #[command(flatten)]
    pub reading: Reading,

    /// Refuse a reload, or fail `check --against`, if it removes more entries than this, or a share such as 5%
    #[arg(long, env = "HOPD_MAX_REMOVED", value_name = "COUNT")]
    pub max_removed: Option<MaxRemoved>,

    /// How paths are compared with the sources in files of hopd's own formats
    #[arg(long, env = "HOPD_MATCHING", value_name = "HOW", default_value = "forgiving")]
    pub matching: Matching,

    /// Where / leads, unless a link says
    #[arg(long, env = "HOPD_ROOT_TARGET", value_name = "URL", value_parser = Target::parse)]
    root_target: Option<Target>,

    /// Where unknown paths lead, in place of the 404 page
    #[arg(long, env = "HOPD_NOT_FOUND_TARGET", value_name = "URL", value_parser = Target::parse)]
    not_found_target: Option<Target>,

    /// What bots get from links in files that do not say
    #[arg(long, env = "HOPD_BOTS", value_name = "POLICY", default_value = "allow")]
    bots: DomainBots,

    /// Small files to serve before any link: DIR/HOST/PATH, or else DIR/default/PATH
    #[arg(id = "static", long = "static", env = "HOPD_STATIC", value_name = "DIR")]
    pub static_dir: Option<PathBuf>,

    /// A MaxMind-format database, for rules that name a location
    #[arg(long, env = "HOPD_GEOIP", value_name = "FILE")]
    pub geoip: Option<PathBuf>,
}

impl Files {
    /// The files in order. A glob passes over files whose names tell no format, those that have an
    /// entry of their own, and those of an earlier glob.
    pub fn link_files(&self, cache: &mut Cache) -> anyhow::Result<Vec<LinkFile>> {
        self.list(cache, &mut Matches::new())
    }

    /// A missing directory is no mistake in the settings, since the state directory may have its files.
    pub fn check_usage(&self) -> anyhow::Result<()> {
        let none = self.links.iter().map(|it| (files::absolute(&it.path), Vec::new()));
        self.list(&mut Cache::default(), &mut none.collect()).map(drop)
    }

    fn list(&self, cache: &mut Cache, matches: &mut Matches) -> anyhow::Result<Vec<LinkFile>> {
        let named = self.links.iter().filter(|it| !files::is_glob(&it.path));
        let named = HashSet::<_>::from_iter(named.map(|it| location(&it.path)));
        let (mut files, mut seen) = (Vec::new(), HashSet::new());
        let globs = HashSet::<_>::from_iter(self.links.iter().map(|it| files::absolute(&it.path)));
        matches.retain(|glob, _| globs.contains(glob));
        for source in &self.links {
            if !files::is_glob(&source.path) {
                files.push(self.link_file(source)?);
                continue;
            }
            let (found, glob) = (source.search(cache)?, files::absolute(&source.path));
            // A missing directory is more likely a failed mount or deployment than a removal. Its
            // files stay listed, and so are treated as any missing file is.
            if !found.is_empty() || !source.lacks_directory() {
                matches.insert(glob.clone(), found);
            }
            let paths = matches.get(&glob).with_context(|| {
                format!("{}: its directory is not there", source.path.display())
            })?;
            let has_format =
                |it: &Path| source.format.or(self.reading.format).or(Format::of(it)).is_some();
            // If none has a format, the first one's error says so.
            let skips_others = paths.iter().any(|it| has_format(it));
            for path in paths.iter().filter(|it| !skips_others || has_format(it)) {
                let is_named = !named.is_empty() && named.contains(&location(path));
                if !is_named && seen.insert(files::absolute(path)) {
                    files.push(
                        self.link_file(&LinkSource { path: path.clone(), ..source.clone() })?,
                    );
                }
            }
        }
        Ok(files)
    }

    pub fn link_file(&self, source: &LinkSource) -> Result<LinkFile, Usage> {
        let placement = source.placement().map_err(|why| Usage(why.0))?;
        let options = self.reading.options_of(source)?;
        Ok(LinkFile { path: source.path.clone(), options, matching: self.matching, placement })
    }

    pub fn watched(&self, cache: &mut Cache) -> anyhow::Result<Vec<WatchedFile>> {
        self.files(cache, &mut Matches::new())
    }

    /// Puts the files of `--static` into `table`.
    pub fn read_static_dir(
        &self,
        table: &mut HostTable,
        warn: impl FnMut(String),
    ) -> anyhow::Result<Option<StaticDir>> {
        let Some(directory) = self.static_dir.clone().map(StaticDir::open).transpose()? else {
            return Ok(None);
        };
        let (files, warnings) = directory.load();
        warnings.into_iter().for_each(warn);
        table.statics = Some(files.into());
        Ok(Some(directory))
    }

    pub fn empty_table(&self) -> HostTable {
        let policy = DomainPolicy {
            root_target: self.root_target.clone(),
            not_found_target: self.not_found_target.clone(),
            bots: self.bots,
            signing_key: None,
        };
        let frees_health_paths = self.reading.no_public_health;
        HostTable { matching: self.matching, policy, frees_health_paths, ..HostTable::default() }
    }
}

impl FileList for Files {
    fn files(&self, cache: &mut Cache, matches: &mut Matches) -> anyhow::Result<Vec<WatchedFile>> {
        let links = self.list(cache, matches)?.into_iter().map(WatchedFile::Links);
        Ok(links.chain(self.geoip.clone().map(WatchedFile::GeoIp)).collect())
    }

    fn is_empty(&self) -> bool {
        self.links.is_empty()
    }

    fn names(&self, path: &Path) -> bool {
        self.links.iter().map(|it| &it.path).chain(&self.geoip).any(|it| it == path)
    }

    fn read_again(&mut self) -> anyhow::Result<()> {
        let Self { links, max_removed, .. } = super::files_to_serve()?;
        (self.links, self.max_removed) = (links, max_removed);
        Ok(())
    }

    fn max_removed(&self) -> Option<MaxRemoved> {
        self.max_removed
    }
}

/// The same for every spelling of a file's path. A symlink to a file counts as another file.
fn location(path: &Path) -> PathBuf {
    let path = files::absolute(path);
    let resolved = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    resolved().unwrap_or(path)
}

/// A lock that Excel keeps beside an open workbook, or an editor's copy.
fn is_editors_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with("~$") || name.ends_with('~')
}

/// Reads a file, or standard input if the path is `-`.
pub(super) fn read_input(
    path: &Path,
    read: impl FnOnce(File) -> io::Result<Vec<u8>>,
) -> anyhow::Result<Vec<u8>> {
    open_input(path).and_then(read).with_context(|| format!("cannot read {}", path.display()))
}

pub(super) fn open_input(path: &Path) -> io::Result<File> {
    if path == Path::new("-") {
        io::stdin().as_fd().try_clone_to_owned().map(File::from)
    } else {
        File::open(path)
    }
}
