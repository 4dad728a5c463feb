//! What monoio's sockets lack.

use std::os::fd::{AsRawFd, BorrowedFd};

use monoio::net::TcpStream;

#[expect(unsafe_code)]
pub fn borrow(stream: &TcpStream) -> BorrowedFd<'_> {
    // SAFETY: `stream` keeps the descriptor open for as long as it is borrowed.
    unsafe { BorrowedFd::borrow_raw(stream.as_raw_fd()) }
}
