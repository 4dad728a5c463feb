//! Verifies through DNS that the operator controls a domain.

use std::net::SocketAddr;

use hickory_resolver::{net::NetError, proto::rr::RData};

use super::DnsRecord;
use crate::{database::DomainRow, manage::Error, system::dns};

/// The TXT record to publish.
pub(super) fn challenge(row: &DomainRow) -> DnsRecord {
    DnsRecord {
        name: format!("_hopd-challenge.{}", row.record.domain),
        value: format!("hopd-verify={}", row.id.simple()),
    }
}

/// Checks that the record is published, by asking `server`, or else the system's resolvers.
pub(super) async fn check(challenge: &DnsRecord, server: Option<SocketAddr>) -> Result<(), Error> {
    let DnsRecord { name, value } = challenge;
    let found = match txt_records(name, server).await {
        Ok(texts) if texts.contains(value) => return Ok(()),
        Ok(texts) => format!("has {texts:?}"),
        Err(error) if error.is_no_records_found() => "has no TXT record yet".into(),
        Err(error) => format!("cannot be looked up ({error})"),
    };
    Err(Error::conflict(format!("{name} {found}; it needs the TXT record \"{value}\"")))
}

async fn txt_records(name: &str, server: Option<SocketAddr>) -> Result<Vec<String>, NetError> {
    let lookup = dns::resolver(server)?.txt_lookup(format!("{name}.")).await?;
    let txt_records = lookup.answers().iter().filter_map(|record| match &record.data {
        RData::TXT(text) => Some(text.to_string()),
        _ => None,
    });
    Ok(txt_records.collect())
}
