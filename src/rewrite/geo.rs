//! Values by network, as in nginx's `geo`.

use std::net::IpAddr;

use hashbrown::HashMap;
use ipnet::IpNet;

#[derive(Debug)]
pub struct Networks<T> {
    values: HashMap<IpNet, T>,
    /// The distinct lengths of their prefixes, longest first.
    prefix_lens: Vec<u8>,
}

impl<T> Networks<T> {
    pub fn new(values: HashMap<IpNet, T>) -> Self {
        let mut prefix_lens = Vec::from_iter(values.keys().map(IpNet::prefix_len));
        prefix_lens.sort_unstable_by(|a, b| b.cmp(a));
        prefix_lens.dedup();
        Self { values, prefix_lens }
    }

    /// The smallest network that holds the address wins.
    pub(super) fn get(&self, address: IpAddr) -> Option<&T> {
        let network = |len| Some(IpNet::new(address, len).ok()?.trunc());
        self.prefix_lens.iter().find_map(|&len| self.values.get(&network(len)?))
    }
}
