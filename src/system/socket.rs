//! Socket operations that monoio and the standard library do not provide.

use std::{
    io,
    net::TcpListener,
    os::fd::{AsFd, AsRawFd, BorrowedFd},
};

use libc::{BPF_K, BPF_RET, c_int, sock_filter, sock_fprog};
use monoio::net::TcpStream;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// For [`steer`]: chooses the socket that was bound first.
pub const TO_FIRST: [sock_filter; 1] = [instruction(BPF_RET | BPF_K, 0)];
/// For [`steer`]: chooses no socket, so that the kernel goes by the client's address as usual.
pub const BY_ADDRESS: [sock_filter; 1] = [instruction(BPF_RET | BPF_K, u32::MAX)];

#[expect(unsafe_code)]
pub fn borrow(stream: &TcpStream) -> BorrowedFd<'_> {
    // SAFETY: `stream` keeps the descriptor open for as long as it is borrowed.
    unsafe { BorrowedFd::borrow_raw(stream.as_raw_fd()) }
}

/// An instruction of classic BPF.
pub const fn instruction(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

/// Has `program` choose among the sockets that share this one's address, for each new connection or
/// datagram. It returns an index, in the order in which they were bound. This fails if there are no others.
pub fn steer(socket: impl AsFd, program: &[sock_filter]) -> io::Result<()> {
    let program = sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut() };
    set_option(socket, libc::SOL_SOCKET, libc::SO_ATTACH_REUSEPORT_CBPF, &program)
}

/// Sets or clears `TCP_DEFER_ACCEPT`, with which the kernel holds a new connection back until its first
/// bytes arrive, or for a second.
pub fn defer_accept(listener: &TcpListener, defers: bool) -> io::Result<()> {
    let seconds = c_int::from(defers);
    set_option(listener, libc::IPPROTO_TCP, libc::TCP_DEFER_ACCEPT, &seconds)
}

/// Sets `SO_BUSY_POLL`, which a listener's connections inherit. Before Linux 6.4 that needs a
/// privilege, without which the network card's interrupts do the work as usual.
pub fn allow_busy_poll(socket: impl AsFd) {
    let microseconds: c_int = 1;
    _ = set_option(socket, libc::SOL_SOCKET, libc::SO_BUSY_POLL, &microseconds);
}

/// Whether a connection is waiting to be accepted. Does not block.
pub fn is_readable(listener: &TcpListener) -> bool {
    poll(&mut [PollFd::new(listener, PollFlags::IN)], Some(&Timespec::default())) != Ok(0)
}

#[expect(unsafe_code)]
fn set_option<T>(socket: impl AsFd, level: c_int, name: c_int, value: &T) -> io::Result<()> {
    let (fd, len) = (socket.as_fd().as_raw_fd(), size_of::<T>() as libc::socklen_t);
    // SAFETY: the kernel only reads the value, which outlives the call. None of hopd's dependencies
    // has safe wrappers for these options.
    match unsafe { libc::setsockopt(fd, level, name, std::ptr::from_ref(value).cast(), len) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
