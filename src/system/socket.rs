//! What monoio and the standard library lack for sockets.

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

/// Has the kernel keep a connection until its first bytes are there, or for a second. One wake-up then does for two.
#[expect(unsafe_code)]
pub fn defer_accept(listener: &TcpListener) -> io::Result<()> {
    let seconds: libc::c_int = 1;
    let (value, len) = ((&raw const seconds).cast(), size_of_val(&seconds) as libc::socklen_t);
    // SAFETY: the value is an int, as this option takes, and outlives the call. No crate of ours wraps it.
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

pub fn is_readable(listener: &TcpListener) -> bool {
    poll(&mut [PollFd::new(listener, PollFlags::IN)], Some(&Timespec::default())) != Ok(0)
}
