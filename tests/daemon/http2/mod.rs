//! HTTP/2: the same answers as HTTP/1.1, and what is particular to it.

mod clients;
mod limits;

mod streams;

use crate::support::{Daemon, Hopd, http2::Http2Client};

const NO_ERROR: u32 = 0;
const PROTOCOL_ERROR: u32 = 1;
const REFUSED_STREAM: u32 = 7;
const CANCEL: u32 = 8;
const ENHANCE_YOUR_CALM: u32 = 11;

fn with_links(hopd: Hopd) -> Hopd {
    hopd.links("l.csv", "source,target,status\na,/1,302\npost,/2,307")
}

fn connect(daemon: &Daemon) -> Http2Client {
    Http2Client::connect(daemon.address)
}
