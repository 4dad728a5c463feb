//! Socket operations that monoio and the standard library do not provide.

use std::{
    io,
    net::TcpListener,
    os::fd::{AsRawFd, BorrowedFd},
};

use monoio::net::TcpStream;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

#[expect(unsafe_code)]
pub fn borrow(stream: &TcpStream) -> BorrowedFd<'_> {
    // SAFETY: `stream` keeps the descriptor open for as long as it is borrowed.
    unsafe { BorrowedFd::borrow_raw(stream.as_raw_fd()) }
}

/// Sets `TCP_DEFER_ACCEPT`: the kernel holds a new connection back until its first bytes arrive, or
/// for a second. One wake-up then covers both the accept and the first read.
#[expect(unsafe_code)]
pub fn defer_accept(listener: &TcpListener) -> io::Result<()> {
    let seconds: libc::c_int = 1;
    let (value, len) = ((&raw const seconds).cast(), size_of_val(&seconds) as libc::socklen_t);
    // SAFETY: the value is an int, as this option requires, and outlives the call. None of hopd's
    // dependencies has a safe wrapper for this option.
    match unsafe {
        libc::setsockopt(
            listener.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_DEFER_ACCEPT,
            value,
            len,
        )
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Whether a connection is waiting to be accepted. Does not block.
pub fn is_readable(listener: &TcpListener) -> bool {
    poll(&mut [PollFd::new(listener, PollFlags::IN)], Some(&Timespec::default())) != Ok(0)
}
