use std::{
    fs, io,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{
    files::{Entry, Problem, Severity, build_table_observed, dialects::ReadOptions, gather, input},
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
        match self.kind {
            FileKind::Links(options, _) => gather(&self.path, options, input::open_regular),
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
                    loops.extend(why.map(|why| Problem::at(line, Severity::Warning, why)));
                };
                let (table, mut problems) =
                    build_table_observed(bytes, options, matching, &mut observe);
                problems.extend(loops);
                (table.map(Arc::new).map(Loaded::Links), problems)
            }
            (Ok(bytes), FileKind::GeoIp) => match Geo::new(bytes.clone()) {
                Ok(geo) => (Some(Loaded::GeoIp(geo)), Vec::new()),
                Err(error) => refuse(format!("is not a MaxMind database: {error}")),
            },
        }
    }
}

/// Whether any process has the file open for writing, or `None` if that cannot be determined.
/// Only the file's owner and root can find out.
///
/// The kernel grants a read lease (`F_SETLEASE`) only if there is no writer. Closing the file
/// releases the lease at once, but a writer that opens it in that instant makes the kernel send
/// SIGIO, which the daemon must survive.
pub(super) fn has_writer(path: &Path) -> Option<bool> {
    fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
    let file = fs::File::open(path).ok()?;
    // Network file systems refuse a lease that their server has not delegated.
    let kind = rustix::fs::fstatfs(&file).ok()?.f_type as u32;
    const NFS_CIFS_SMB2: [u32; 3] = [0x6969, 0xff53_4d42, 0xfe53_4d42];
    if NFS_CIFS_SMB2.contains(&kind) {
        return None;
    }
    // SAFETY: the descriptor is open and the argument is an integer. rustix has no leases.
    #[expect(unsafe_code)]
    let granted = unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK) } == 0;
    let refused = io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock;
    (granted || refused).then_some(!granted)
}
