//! Asks the kernel whether a file is still being written.

use std::{fs, io, os::fd::AsRawFd, path::Path};

/// Whether any process has the file open for writing, or `None` if that cannot be determined.
/// Only the file's owner and root can find out.
///
/// The kernel grants a read lease (`F_SETLEASE`) only if there is no writer. Closing the file
/// releases the lease at once, but a writer that opens it in that instant makes the kernel send
/// SIGIO, which the daemon must survive.
pub fn has_writer(path: &Path) -> Option<bool> {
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
