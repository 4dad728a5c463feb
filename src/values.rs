//! Parsers for the values of flags and settings, such as sizes, durations and addresses.

use std::{
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    time::Duration,
};

use ipnet::IpNet;
use url::Url;

use crate::link::Status;

pub(super) fn bytes(text: &str) -> Result<usize, String> {
    let size = text.parse::<bytesize::ByteSize>().ok().and_then(|size| size.0.try_into().ok());
    size.ok_or_else(|| "write a size such as 4096, 16KiB or 64MiB".into())
}

pub(super) fn duration(text: &str) -> Result<Duration, String> {
    const CENTURY: Duration = Duration::from_secs(100 * 366 * 24 * 3600);
    let duration =
        humantime::parse_duration(text).ok().filter(|it| !it.is_zero() && *it <= CENTURY);
    duration.ok_or_else(|| "write a time with its unit, such as 500ms, 10s or 1h".into())
}

pub(super) fn web_url(text: &str) -> Result<Url, String> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https") && url.query().or(url.fragment()).is_none()
    };
    Url::parse(text)
        .ok()
        .filter(is_plain)
        .ok_or_else(|| "write an address such as https://go.example".into())
}

pub(super) fn address(text: &str) -> Result<SocketAddr, String> {
    let address = text.trim().to_socket_addrs().ok().and_then(|found| found.min());
    address.ok_or_else(|| "write an address and a port, such as 0.0.0.0:8080 or [::]:8080".into())
}

pub(super) fn network(text: &str) -> Result<IpNet, String> {
    let text = text.trim();
    let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    network.map_err(|_| "write an address or a network, such as 10.0.0.0/8".into())
}

pub(super) fn redirect_status(text: &str) -> Result<Status, String> {
    let status = Status::parse(text).ok().filter(|status| *status != Status::Gone);
    status.ok_or_else(|| "write 301, 302, 303, 307 or 308".into())
}

/// An error in the command line or the settings, as opposed to a failure at run time.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);
