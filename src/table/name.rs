use super::site::WWW;
use crate::link::{Matching, Visit, host, key};

/// Which of the files' entries a lookup is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    /// The entries that name the visited host.
    Named,
    /// The links that name the visited host without its `www.`. Patterns are left out: they follow
    /// other servers' rules, and match only the hosts that they name.
    WithoutWww,
    /// The links for the subdomains of a parent of the visited host. That parent's dot is at this
    /// offset in the host.
    Subdomains(u16),
    /// The entries that name no host.
    Default,
    /// The entries for any host whose condition, or whose key in a map, names the visited one.
    ByCondition,
}

/// A visit's host followed by its path's key. A file's links are indexed by this name.
#[derive(Debug, Clone, Copy)]
pub(super) struct Name<'a> {
    bytes: &'a [u8],
    host_len: usize,
}

impl<'a> Name<'a> {
    pub fn of(visit: &Visit, matching: Matching, buffer: &'a mut Vec<u8>) -> Self {
        buffer.clear();
        host::write(visit.authority, buffer);
        let host_len = buffer.len();
        key::write(visit.path, matching, buffer);
        Self { bytes: buffer, host_len }
    }

    pub fn with_key<'b>(self, key: &[u8], buffer: &'b mut Vec<u8>) -> Name<'b> {
        self.host().clone_into(buffer);
        buffer.extend_from_slice(key);
        Name { bytes: buffer, host_len: self.host_len }
    }

    pub fn host(self) -> &'a [u8] {
        &self.bytes[..self.host_len]
    }

    pub fn key(self) -> &'a [u8] {
        &self.bytes[self.host_len..]
    }

    pub fn truncate_key(self, key_len: usize) -> Self {
        Self { bytes: &self.bytes[..self.host_len + key_len], ..self }
    }

    /// The bytes to look up in `scope`: the whole name, the name without `www.`, or only the key.
    pub fn for_scope(self, scope: Scope) -> &'a [u8] {
        match scope {
            Scope::Named => self.bytes,
            Scope::WithoutWww => &self.bytes[WWW.len()..],
            Scope::Subdomains(dot) => &self.bytes[dot.into()..],
            Scope::Default | Scope::ByCondition => self.key(),
        }
    }
}
