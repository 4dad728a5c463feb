//! A file that is served and kept current: one of links, or the GeoIP database.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::names::Names;
use crate::{
    files::{Cache, LinkFile, Problem, Severity, input},
    link::Moment,
    table::{FileTable, HostTable},
    visitor::Geo,
};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum WatchedFile {
    Links(LinkFile),
    GeoIp(PathBuf),
}

#[derive(Clone)]
pub enum Loaded {
    /// With its entries' names, if they were asked for.
    Links(Arc<FileTable>, Arc<Names>),
    GeoIp(Arc<Geo>),
}

impl Loaded {
    pub(super) fn links(&self) -> Option<&Arc<FileTable>> {
        if let Self::Links(links, _) = self { Some(links) } else { None }
    }

    pub(super) fn names(&self) -> Option<&Names> {
        if let Self::Links(_, names) = self { Some(names) } else { None }
    }

    pub(super) fn has_entries(&self) -> bool {
        self.links().is_some_and(|it| it.entries() > 0)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.links().is_some_and(|it| it.entries() == 0)
    }

    /// Makes these the table's files.
    pub fn install<'a>(all: impl IntoIterator<Item = &'a Self>, table: &mut HostTable) {
        let mut files = Vec::new();
        for loaded in all {
            match loaded {
                Self::GeoIp(geo) => table.geo = Some(Arc::clone(geo)),
                Self::Links(links, _) => files.push(Arc::clone(links)),
            }
        }
        table.files = files.into();
    }
}

pub(super) fn hash(bytes: &[u8]) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(bytes)
}

impl WatchedFile {
    pub fn path(&self) -> &Path {
        match self {
            Self::Links(LinkFile { path, .. }) | Self::GeoIp(path) => path,
        }
    }

    pub fn links(&self) -> Option<&LinkFile> {
        if let Self::Links(file) = self { Some(file) } else { None }
    }

    pub fn load(&self) -> (Option<Loaded>, Vec<Problem>) {
        self.build(&self.read(&mut Cache::default()), false)
    }

    pub(super) fn read(&self, cache: &mut Cache) -> io::Result<Vec<u8>> {
        match self {
            Self::Links(file) => file.read(input::open_regular, cache),
            Self::GeoIp(path) => input::read_large(input::open_regular(path)?),
        }
    }

    pub(super) fn build(
        &self,
        bytes: &io::Result<Vec<u8>>,
        keeps_names: bool,
    ) -> (Option<Loaded>, Vec<Problem>) {
        let refuse = |why: String| (None, vec![Problem::of_file(why)]);
        match (self, bytes) {
            (Self::Links(file), _) => build_links(file, bytes, keeps_names),
            (Self::GeoIp(_), Err(error)) => refuse(format!("cannot be read: {error}")),
            (Self::GeoIp(_), Ok(bytes)) => match Geo::new(bytes.clone()) {
                Ok(geo) => (Some(Loaded::GeoIp(geo.into())), Vec::new()),
                Err(error) => refuse(format!("is not a MaxMind database: {error}")),
            },
        }
    }
}

fn build_links(
    file: &LinkFile,
    bytes: &io::Result<Vec<u8>>,
    keeps_names: bool,
) -> (Option<Loaded>, Vec<Problem>) {
    let (now, mut loops, mut names) = (Moment::now(), Vec::new(), Names::default());
    let (table, mut problems) = file.build(bytes, &mut |line, entry| {
        let why = entry.loop_warning(file.options.subject(), now);
        loops.extend(why.map(|why| (entry.part(), Problem::at(line, Severity::Warning, why))));
        if keeps_names {
            names.add(entry, file.options.matching(file.matching));
        }
    });
    let path_of = |part: u32| table.as_ref()?.parts.get(part as usize).cloned();
    problems.extend(loops.into_iter().map(|(part, it)| Problem { part: path_of(part), ..it }));
    (table.map(|it| Loaded::Links(it.into(), names.into())), problems)
}
