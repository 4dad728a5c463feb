//! Finds out which `www.` names lead to this server, and so can have a certificate.
//!
//! hopd does not know its own public addresses. It takes those of the name without `www.`, which
//! the operator has asked it to serve.

use std::{
    collections::{BTreeSet, HashMap},
    net::{IpAddr, SocketAddr},
};

use hickory_resolver::{TokioResolver, net::NetError};
use tracing::{info, warn};

use super::{HOUR, MINUTE};
use crate::{link::Moment, system::dns};

/// How many names are looked up at a time.
const BATCH: usize = 32;

/// What DNS has said of each `www.` name.
#[derive(Default)]
pub(super) struct WwwNames(HashMap<String, Known>);

#[derive(Default)]
struct Known {
    /// `None` until a lookup has been answered.
    leads_here: Option<bool>,
    ask_at: Moment,
}

impl WwwNames {
    pub fn leads_here(&self, name: &str) -> Option<bool> {
        self.0.get(name)?.leads_here
    }

    /// The next names to look up.
    pub fn due(&self, names: &BTreeSet<String>, now: Moment) -> Vec<String> {
        let is_due = |name: &&String| self.0.get(*name).is_none_or(|it| it.ask_at <= now);
        names.iter().filter(is_due).take(BATCH).cloned().collect()
    }

    /// A lookup that has failed changes nothing, so an outage of DNS stops no renewal.
    pub fn note(&mut self, name: String, leads_here: Option<bool>, now: Moment) {
        let known = self.0.entry(name).or_default();
        known.leads_here = leads_here.or(known.leads_here);
        known.ask_at = now + if leads_here.is_some() { HOUR } else { MINUTE };
    }

    pub fn ask_again(&mut self) {
        for known in self.0.values_mut() {
            known.ask_at = Moment(0);
        }
    }

    pub fn keep_only(&mut self, names: &BTreeSet<String>) {
        self.0.retain(|name, _| names.contains(name));
    }
}

/// Whether the `www.` name leads where its bare name does, or `None` if DNS does not answer.
pub(super) async fn look_up(name: &str, server: Option<SocketAddr>) -> Option<bool> {
    let compare = async {
        let resolver = dns::resolver(server)?;
        let own = addresses(&resolver, name).await?;
        if own.is_empty() {
            return Ok::<_, NetError>(false);
        }
        // The authority may connect to any one of them.
        let bare = name.strip_prefix("www.").unwrap_or(name);
        let leads_here = own.is_subset(&addresses(&resolver, bare).await?);
        if !leads_here {
            info!(
                name,
                "no certificate is ordered, since the name without www. has other addresses"
            );
        }
        Ok(leads_here)
    };
    let failed = |error: &_| warn!("cannot look up a www. name to give it a certificate: {error}");
    compare.await.inspect_err(failed).ok()
}

async fn addresses(resolver: &TokioResolver, name: &str) -> Result<BTreeSet<IpAddr>, NetError> {
    match resolver.lookup_ip(format!("{name}.")).await {
        Ok(found) => Ok(found.iter().collect()),
        Err(error) if error.is_no_records_found() => Ok(BTreeSet::new()),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_lookup_keeps_the_last_answer_and_is_repeated_sooner() {
        let (mut known, name, start) = (WwwNames::default(), "www.a.example", Moment(0));
        let names = BTreeSet::from([name.to_owned()]);
        known.note(name.into(), Some(true), start);
        assert_eq!([MINUTE, HOUR].map(|it| known.due(&names, start + it).len()), [0, 1]);
        known.note(name.into(), None, start + HOUR);
        assert_eq!(known.leads_here(name), Some(true));
        assert_eq!(known.due(&names, start + HOUR + MINUTE), [name]);
    }
}
