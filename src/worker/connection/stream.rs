//! A connection's socket, which the driver is given only when there is something to wait for.
//!
//! A new connection usually has its request already, and always has room for a response. Plain
//! system calls then answer it sooner than the driver would.

use std::{
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd},
};

use monoio::net::TcpStream;

use crate::system::socket;

pub(super) struct Stream {
    fd: RawFd,
    /// One of these owns `fd`.
    fresh: Option<OwnedFd>,
    driven: Option<TcpStream>,
}

impl Stream {
    pub fn new(socket: OwnedFd) -> Self {
        Self { fd: socket.as_raw_fd(), fresh: Some(socket), driven: None }
    }

    pub fn is_fresh(&self) -> bool {
        self.fresh.is_some()
    }

    /// An error closes the socket, so the connection must end without using it again.
    pub fn driven(&mut self) -> io::Result<&mut TcpStream> {
        if let Some(socket) = self.fresh.take() {
            self.driven = Some(TcpStream::from_std(socket.into())?);
        }
        self.driven.as_mut().ok_or_else(|| io::ErrorKind::NotConnected.into())
    }
}

impl AsRawFd for Stream {
    fn as_raw_fd(&self) -> RawFd {
        self.fd
    }
}

impl AsFd for Stream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        let driven = self.driven.as_ref().map(socket::borrow);
        driven.or(self.fresh.as_ref().map(AsFd::as_fd)).expect("the connection would have ended")
    }
}
