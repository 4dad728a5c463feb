//! HTTP/3: what is particular to it. `same_answers` runs the general tests over it too.

mod clients;
mod early_data;
mod floods;
mod lifecycle;
pub mod raw;
mod relay;
mod streams;

use crate::support::{Certificates, Daemon, Hopd};

const NO_ERROR: u64 = 0x100;
const EXCESSIVE_LOAD: u64 = 0x107;
const REQUEST_CANCELLED: u64 = 0x10c;

fn serving(hopd: Hopd) -> Hopd {
    let hopd = hopd.with_quic(&Certificates::for_names(&["s.example", "too.example"]));
    hopd.links("l.csv", "source,target,status\na,/1,302\npost,/2,307")
}

fn cut(daemon: &Daemon, reason: &str) -> f64 {
    daemon.metric(&format!("connections_cut_total{{reason=\"{reason}\"}}"))
}
