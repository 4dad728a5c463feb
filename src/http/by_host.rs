use hashbrown::HashMap;

/// Something that a host may have its own version of, such as a file or the error pages.
#[derive(Debug, Clone, Default)]
pub struct ByHost<T> {
    named: HashMap<Vec<u8>, T>,
    default: Option<T>,
}

impl<T> ByHost<T> {
    /// With no host, this sets the default.
    pub fn insert(&mut self, host: Option<&str>, value: T) {
        match host {
            Some(host) => _ = self.named.insert(host.into(), value),
            None => self.default = Some(value),
        }
    }

    pub fn names_hosts(&self) -> bool {
        !self.named.is_empty()
    }

    /// The host's own, or else that of the host without its `www.`, or else the default.
    pub fn for_host(&self, host: &[u8]) -> Option<&T> {
        self.naming(host).or(self.default.as_ref())
    }

    /// Like [`for_host`](Self::for_host), without the default.
    pub fn naming(&self, host: &[u8]) -> Option<&T> {
        self.named.get(host).or_else(|| self.named.get(host.strip_prefix(b"www.")?))
    }
}
