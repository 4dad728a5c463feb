use std::{io, path::PathBuf, sync::Arc};

use crate::{
    files::{
        Entry, Problem, Severity, build_table,
        dialects::ReadOptions,
        gather::{Cache, gather_changed},
        input,
    },
    link::{Matching, Moment},
    table::{FileTable, HostTable},
    visitor::Geo,
};

/// A file to serve, and how to read it.
#[derive(Debug, Clone)]
pub struct WatchedFile {
    pub path: PathBuf,
    pub kind: FileKind,
}

#[derive(Debug, Clone, Copy)]
pub enum FileKind {
    Links(ReadOptions, Matching),
    /// The GeoIP database.
    GeoIp,
}

pub enum Loaded {
    Links(Arc<FileTable>),
    GeoIp(Geo),
}

impl Loaded {
    pub(super) fn is_empty(&self) -> bool {
        matches!(self, Self::Links(links) if links.entries() == 0)
    }

    /// Puts the contents into `table`. Link files come first among the watched files, so `index` is
    /// also the index into `table.files`.
    pub fn install(self, index: usize, table: &mut HostTable) {
        match self {
            Self::GeoIp(geo) => table.geo = Some(Arc::new(geo)),
            Self::Links(links) if index < table.files.len() => table.files[index] = links,
            Self::Links(links) => table.files.push(links),
        }
    }
}

impl WatchedFile {
    pub fn load(&self) -> (Option<Loaded>, Vec<Problem>) {
        self.build(&self.read())
    }

    pub(super) fn read(&self) -> io::Result<Vec<u8>> {
        self.read_changed(&mut Cache::default())
    }

    pub(super) fn read_changed(&self, cache: &mut Cache) -> io::Result<Vec<u8>> {
        match self.kind {
            FileKind::Links(options, _) => {
                gather_changed(&self.path, options, input::open_regular, cache)
            }
            FileKind::GeoIp => input::read_large(input::open_regular(&self.path)?),
        }
    }

    pub(super) fn build(&self, bytes: &io::Result<Vec<u8>>) -> (Option<Loaded>, Vec<Problem>) {
        let refuse = |why: String| (None, vec![Problem::of_file(why)]);
        match (bytes, self.kind) {
            (Err(error), _) => refuse(format!("cannot be read: {error}")),
            (Ok(bytes), FileKind::Links(options, matching)) => {
                let (now, mut loops) = (Moment::now(), Vec::new());
                let mut observe = |line, entry: &Entry| {
                    let why = entry.loop_warning(options.subject(), now);
                    loops.extend(
                        why.map(|why| (entry.part(), Problem::at(line, Severity::Warning, why))),
                    );
                };
                let (table, mut problems) = build_table(bytes, options, matching, &mut observe);
                let path_of = |part: u32| table.as_ref()?.parts.get(part as usize).cloned();
                problems.extend(
                    loops.into_iter().map(|(part, it)| Problem { part: path_of(part), ..it }),
                );
                (table.map(Arc::new).map(Loaded::Links), problems)
            }
            (Ok(bytes), FileKind::GeoIp) => match Geo::new(bytes.clone()) {
                Ok(geo) => (Some(Loaded::GeoIp(geo)), Vec::new()),
                Err(error) => refuse(format!("is not a MaxMind database: {error}")),
            },
        }
    }
}
