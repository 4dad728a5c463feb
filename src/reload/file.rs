use std::{fs, io, os::fd::AsRawFd, path::PathBuf};

use crate::{
    formats::{Options, Problem},
    link::Matching,
    table::FileTable,
};

/// A file to serve, and how to read it.
#[derive(Debug, Clone)]
pub struct LinkFile {
    pub path: PathBuf,
    pub options: Options,
    pub matching: Matching,
}

impl LinkFile {
    pub fn load(&self) -> (Option<FileTable>, Vec<Problem>) {
        self.build(self.read())
    }

    pub(super) fn read(&self) -> io::Result<Vec<u8>> {
        // A pipe or a device could block the reader for ever, and cannot be read twice.
        if !fs::metadata(&self.path)?.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        fs::read(&self.path)
    }

    /// Whether any process has the file open for writing. Only its owner and root can find out.
    ///
    /// The kernel grants a read lease only if none has. Closing the file gives it back at once,
    /// but a writer in that instant makes the kernel send SIGIO, which the daemon must survive.
    pub(super) fn has_writer(&self) -> Option<bool> {
        fs::metadata(&self.path).ok().filter(fs::Metadata::is_file)?;
        let file = fs::File::open(&self.path).ok()?;
        // Network file systems refuse a lease that their server has not delegated.
        let kind = rustix::fs::fstatfs(&file).ok()?.f_type as u32;
        const NFS_CIFS_SMB2: [u32; 3] = [0x6969, 0xff53_4d42, 0xfe53_4d42];
        if NFS_CIFS_SMB2.contains(&kind) {
            return None;
        }
        // SAFETY: the descriptor is open and the argument is an integer. rustix has no leases.
        #[expect(unsafe_code)]
        let granted =
            unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK) } == 0;
        let refused = io::Error::last_os_error().kind() == io::ErrorKind::WouldBlock;
        (granted || refused).then_some(!granted)
    }

    pub(super) fn build(&self, bytes: io::Result<Vec<u8>>) -> (Option<FileTable>, Vec<Problem>) {
        match bytes {
            Ok(bytes) => FileTable::build(&bytes, self.options, self.matching),
            Err(error) => (None, vec![Problem::of_file(format!("cannot be read: {error}"))]),
        }
    }
}
