//! Counts the wrong keys of each address, for a minute from its first one.

use std::{
    collections::{HashMap, VecDeque},
    net::{IpAddr, Ipv6Addr},
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use crate::http::network_of;

const ALLOWED: u8 = 10;
const WINDOW: Duration = Duration::from_secs(60);
/// While this many addresses are being counted, all further ones share one count.
const MAX_ADDRESSES: usize = 10_000;

/// `None` stands for the addresses that share a count.
type Network = Option<Ipv6Addr>;

#[derive(Default)]
pub(super) struct WrongKeys(Mutex<Windows>);

#[derive(Default)]
struct Windows {
    /// When each network's window ends, and its count.
    counts: HashMap<Network, (Instant, u8)>,
    /// The same networks, in the order in which their windows end.
    order: VecDeque<Network>,
}

impl WrongKeys {
    /// How long the address has to wait, if it has no wrong keys left.
    pub fn wait(&self, address: IpAddr, now: Instant) -> Option<Duration> {
        let mut windows = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let network = windows.network(address, now);
        let &(end, count) = windows.counts.get(&network)?;
        (count >= ALLOWED).then(|| end - now)
    }

    pub fn count(&self, address: IpAddr, now: Instant) {
        let mut windows = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let network = windows.network(address, now);
        let Windows { counts, order } = &mut *windows;
        let (_, count) = counts.entry(network).or_insert_with(|| {
            order.push_back(network);
            (now + WINDOW, 0)
        });
        *count = count.saturating_add(1);
    }
}

impl Windows {
    /// Forgets the windows that have ended, and returns what the address is counted under.
    fn network(&mut self, address: IpAddr, now: Instant) -> Network {
        while let Some(ended) = self.order.pop_front_if(|it| self.counts[it].0 <= now) {
            self.counts.remove(&ended);
        }
        let own = Some(network_of(address));
        own.filter(|_| self.counts.len() < MAX_ADDRESSES || self.counts.contains_key(&own))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_network_has_ten_for_a_minute_and_memory_is_bounded() {
        let (wrong, now) = (WrongKeys::default(), Instant::now());
        let address = |text: &str| text.parse::<IpAddr>().unwrap();
        for n in 0..10 {
            assert_eq!(wrong.wait(address("2001:db8::1"), now), None);
            wrong.count(address(&format!("2001:db8::{n}")), now);
        }
        assert_eq!(wrong.wait(address("2001:db8::ff"), now), Some(WINDOW));
        assert_eq!(wrong.wait(address("2001:db8:1::1"), now), None);

        for n in 0..30_000 {
            wrong.count(std::net::Ipv4Addr::from_bits(n).into(), now);
        }
        assert_eq!(wrong.0.lock().unwrap().counts.len(), MAX_ADDRESSES + 1);
        assert!(wrong.wait(address("2001:db8::1"), now).is_some());
        assert_eq!(wrong.wait(address("2001:db8::1"), now + WINDOW), None);
        assert!(wrong.0.lock().unwrap().counts.is_empty());
    }
}
